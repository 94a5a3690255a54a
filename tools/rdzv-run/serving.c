/* SPDX-License-Identifier: MIT */
/* Node 0 serves. If the nodes have no numbers yet, the one that has the endpoint's address does. */
#include "tools/rdzv-run/serving.h"

#include <poll.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/peer.h"
#include "common/units.h"
#include "tools/rdzv-run/report.h"

enum {
    RESOLVE_RETRY_MS = 500
};

static bool spells_loopback(const char *host)
{
    return strcasecmp(host, "localhost") == 0 || strcasecmp(host, "ip6-localhost") == 0 ||
           rdzv_is_loopback_number(host);
}

enum key_need serving_key_need(const struct options *options)
{
    struct rdzv_address address;

    if (options->serving == SERVE_NONE ||
        rdzv_address_parse(options->endpoint, &address) != RDZV_OK || address.is_unix)
        return KEY_UNUSED;
    if (!spells_loopback(address.host))
        return KEY_REQUIRED;
    return options->serving == SERVE_IMPLIED ? KEY_USEFUL : KEY_UNUSED;
}

static enum rdzv_status wait_for_name(const struct options *options,
                                      const struct rdzv_address *address,
                                      struct rdzv_sockaddr out[RDZV_RESOLVED_MAX], size_t *count)
{
    uint64_t deadline_ms = rdzv_after(rdzv_now_ms(), options->timeout_ms);
    enum rdzv_status status;

    for (int tries = 0; (status = rdzv_address_resolve(address, out, count)) != RDZV_OK; tries++) {
        if (rdzv_remaining_ms(deadline_ms) == 0)
            return rdzv_fail(status, "no address to meet at after %s: %s",
                             RDZV_DURATION(options->timeout_ms), rdzv_errmsg());
        if (tries == 0)
            report("waiting for the name: %s", rdzv_errmsg());
        poll(NULL, 0, (int)MIN(RESOLVE_RETRY_MS, rdzv_remaining_ms(deadline_ms)));
    }
    return RDZV_OK;
}

static void listen_at(struct serving_plan *plan, const char *host, uint16_t port)
{
    struct rdzv_address address = {.port = port};

    snprintf(address.host, sizeof(address.host), "%s", host);
    rdzv_address_format(plan->listen[plan->count++], &address);
}

static void listen_everywhere(struct serving_plan *plan, uint16_t port)
{
    const struct rdzv_sockaddr any = {.size = sizeof(any.v6), .v6.sin6_family = AF_INET6};

    listen_at(plan, "0.0.0.0", port);
    if (port != 0 && rdzv_sockaddr_can_bind(&any))
        listen_at(plan, "::", port);
}

/* It may be the address of a service that forwards to us, or the user has the wrong node. */
static enum rdzv_status plan_for_foreign_address(const struct options *options,
                                                 const struct rdzv_address *address,
                                                 struct serving_plan *out)
{
    if (options->serving == SERVE_ASKED)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "--serve: %s is not an address of this node: give node 0's own. If it "
                         "forwards to this node, as a service's does, give this node "
                         "--endpoint 0.0.0.0:%u",
                         address->host, address->port);
    report("%s is not an address of this node, so the others get here only if it is forwarded; if "
           "it is not, give node 0's own address",
           address->host);
    listen_everywhere(out, address->port);
    return RDZV_OK;
}

static enum rdzv_status plan_for_tcp(const struct options *options, bool has_key,
                                     const struct rdzv_address *address, struct serving_plan *out)
{
    struct rdzv_sockaddr resolved[RDZV_RESOLVED_MAX];
    bool has_ours = false, has_loopback = false;
    size_t count = 0;
    enum rdzv_status status = wait_for_name(options, address, resolved, &count);

    if (status != RDZV_OK)
        return status;
    for (size_t i = 0; i < count; i++) {
        has_ours |= rdzv_sockaddr_can_bind(&resolved[i]);
        has_loopback |= rdzv_is_loopback(&resolved[i]);
    }
    if (!has_ours)
        return options->node_rank == 0 || options->is_host == HOST_YES
                   ? plan_for_foreign_address(options, address, out)
                   : RDZV_OK;
    /* On Debian a machine's name means 127.0.1.1 to itself, and another address to the others. */
    if (has_loopback && has_key && serving_key_need(options) != KEY_UNUSED &&
        options_have_peers(options))
        listen_everywhere(out, address->port);
    else
        listen_at(out, address->host, address->port);
    return RDZV_OK;
}

enum rdzv_status serving_plan(const struct options *options, bool has_key, struct serving_plan *out)
{
    struct rdzv_address address;

    out->count = 0;
    if (options->serving == SERVE_NONE || options->node_rank > 0 || options->is_host == HOST_NO)
        return RDZV_OK;

    enum rdzv_status status = rdzv_address_parse(options->endpoint, &address);
    if (status != RDZV_OK)
        return status;
    if (!address.is_unix)
        return plan_for_tcp(options, has_key, &address, out);
    rdzv_address_format(out->listen[out->count++], &address);
    return RDZV_OK;
}

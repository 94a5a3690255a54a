/* SPDX-License-Identifier: MIT */
/* Staggers the attempts on an endpoint's addresses, as Happy Eyeballs does, and sums them up. */
#include "client/connector.h"

#include <stdio.h>

#include "common/clock.h"
#include "common/path.h"

enum {
    HEAD_START_MS = 250, /* Of the preferred address, unless it fails sooner. */
    /* A standby opens no port, so for a moment in each takeover every address refuses. */
    TAKEOVER_MS = 5000,
};

void rdzv_connector_init(struct rdzv_connector *connector, const struct rdzv_endpoint *endpoint)
{
    *connector = (struct rdzv_connector){.count = endpoint->count, .began_at = RDZV_NEVER};
    for (size_t i = 0; i < endpoint->count; i++) {
        struct rdzv_address *address = &connector->candidates[i].dialer.endpoint;

        *address = endpoint->addresses[i];
        rdzv_address_make_absolute(address); /* The program may call chdir(). */
    }
}

/* Another daemon costs nothing to ask. A new link to the same one costs it a handshake. */
uint64_t rdzv_connector_start_at(struct rdzv_connector *connector,
                                 const struct rdzv_candidate *candidate,
                                 const struct rdzv_link *link, uint64_t peer_timeout_ms,
                                 uint64_t now)
{
    const struct rdzv_candidate *preferred = &connector->candidates[connector->preferred];

    if (link)
        return candidate == preferred ? rdzv_link_silent_at(link, peer_timeout_ms)
                                      : rdzv_link_quiet_at(link, peer_timeout_ms);
    connector->began_at = MIN(connector->began_at, now);
    return candidate == preferred || preferred->error[0] ? 0 : connector->began_at + HEAD_START_MS;
}

enum rdzv_status rdzv_candidate_open(struct rdzv_candidate *candidate,
                                     const struct rdzv_sockaddr *address,
                                     const struct rdzv_security *security,
                                     const struct rdzv_wire_request *hello, uint64_t now)
{
    enum rdzv_status status = rdzv_link_open(address, security, hello, &candidate->link);

    candidate->due_at = now + rdzv_dialer_timeout_ms(&candidate->dialer);
    if (status == RDZV_OK)
        candidate->link->number = hello->hello.connection;
    return status;
}

bool rdzv_candidate_was_dropped(const struct rdzv_candidate *candidate)
{
    return candidate->link && candidate->link->transport.connected &&
           rdzv_now_ms() < candidate->due_at;
}

static void give_every_reason(struct rdzv_connector *connector)
{
    bool differ = false;

    RDZV_CANDIDATE_FOREACH (each, connector)
        differ |= strcmp(each->error, connector->candidates[0].error) != 0;
    if (!differ)
        return;
    rdzv_set_errmsg("%s", "");
    RDZV_CANDIDATE_FOREACH (each, connector) {
        char address[RDZV_ADDRESS_TEXT_MAX];

        rdzv_address_format(address, &each->dialer.endpoint);
        rdzv_set_errmsg("%s%s%s (%s)", rdzv_errmsg(), each == connector->candidates ? "" : "; ",
                        each->error[0] ? each->error : "no answer yet",
                        RDZV_ESCAPED(rdzv_str(address)));
    }
}

/* A stranger on the standby's free port is no reason to fail while the active daemon may answer. */
static enum rdzv_status end_round(struct rdzv_connector *connector)
{
    enum rdzv_status status = RDZV_ERR_UNREACHABLE;

    RDZV_CANDIDATE_FOREACH (each, connector) {
        if (each->failure == RDZV_OK)
            return RDZV_OK;
        if (status == RDZV_ERR_UNREACHABLE)
            status = each->failure;
    }
    RDZV_CANDIDATE_FOREACH (each, connector)
        each->failure = RDZV_OK;

    bool may_be_taking_over =
        connector->count > 1 && rdzv_now_ms() < rdzv_after(connector->began_at, TAKEOVER_MS);
    return status == RDZV_ERR_UNREACHABLE && may_be_taking_over ? RDZV_OK : status;
}

enum rdzv_status rdzv_connector_fail(struct rdzv_connector *connector,
                                     struct rdzv_candidate *candidate, enum rdzv_status status)
{
    snprintf(candidate->error, sizeof(candidate->error), "%s", rdzv_errmsg());
    if (rdzv_dialer_failed(&candidate->dialer, rdzv_candidate_was_dropped(candidate)) ||
        status != RDZV_ERR_UNREACHABLE)
        candidate->failure = status;
    rdzv_link_close(candidate->link);
    candidate->link = NULL;
    give_every_reason(connector);
    return end_round(connector);
}

struct rdzv_link *rdzv_connector_accept(struct rdzv_connector *connector,
                                        struct rdzv_candidate *candidate)
{
    struct rdzv_link *link = candidate->link;

    candidate->link = NULL;
    link->welcomed = true;
    connector->preferred = (size_t)(candidate - connector->candidates);
    rdzv_connector_reset(connector);
    return link;
}

void rdzv_connector_reset(struct rdzv_connector *connector)
{
    connector->began_at = RDZV_NEVER;
    RDZV_CANDIDATE_FOREACH (each, connector) {
        rdzv_dialer_reset(&each->dialer);
        each->failure = RDZV_OK;
        each->error[0] = '\0';
    }
}

void rdzv_connector_abandon(struct rdzv_connector *connector)
{
    RDZV_CANDIDATE_FOREACH (each, connector) {
        rdzv_link_close(each->link);
        each->link = NULL;
    }
}

void rdzv_connector_release(struct rdzv_connector *connector)
{
    rdzv_connector_abandon(connector);
    RDZV_CANDIDATE_FOREACH (each, connector)
        rdzv_dialer_release(&each->dialer);
}

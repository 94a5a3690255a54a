/* SPDX-License-Identifier: MIT */
/* Asks the kernel which of our addresses leads to the daemon. */
#include "tools/rdzv-run/route.h"

#include "common/error.h"
#include "common/node_address.h"

/* PyTorch may choose any of a name's addresses. */
static enum rdzv_status add_sources(const struct rdzv_address *address, struct route *out)
{
    struct rdzv_sockaddr resolved[RDZV_RESOLVED_MAX];
    size_t count = 0;
    enum rdzv_status status = rdzv_address_resolve(address, resolved, &count);

    for (size_t i = 0; i < count; i++) {
        struct rdzv_sockaddr own;
        struct rdzv_address source;

        if (!rdzv_address_source(&resolved[i], &own))
            continue;
        rdzv_address_from_sockaddr(&own, &source);
        *strchrnul(source.host, '%') = '\0'; /* The interface means nothing to another host. */
        if (json_array_append_new(out->sources, json_string(source.host)) != 0)
            return rdzv_fail_nomem("this node's addresses");
    }
    if (status == RDZV_OK && json_array_size(out->sources) == 0)
        return rdzv_fail_errno("find this node's address towards %s", address->host);
    return status;
}

/*
 * This node reaches the daemon on a Unix socket. But other nodes make the port admit a list of
 * addresses, which must then include ours, so we need the daemon's TCP address.
 */
static enum rdzv_status find_advertised(const struct daemon *daemon, struct rdzv_address *out)
{
    const struct rdzv_wire_request request = {.op = RDZV_OP_JOB_ENV, .key = rdzv_str(daemon->job)};
    const char *text = "";
    struct rdzv_endpoint endpoint;
    json_t *answer;
    enum rdzv_status status = daemon_request(daemon, &request, RDZV_DEFAULT_TIMEOUT, &answer);

    json_unpack(answer, "{s{ss}}", "env", "RDZV_ENDPOINT", &text);
    if (status == RDZV_OK)
        status = rdzv_endpoint_parse(text, &endpoint);
    json_decref(answer);
    if (status != RDZV_OK)
        return status;

    const struct rdzv_address *own = rdzv_find_own_address(&endpoint);
    *out = own ? *own : endpoint.addresses[0];
    return out->is_unix ? rdzv_address_parse(RDZV_DEFAULT_ENDPOINT, out) : RDZV_OK;
}

enum rdzv_status route_find(const struct daemon *daemon, const struct options *options,
                            struct route *out)
{
    struct rdzv_endpoint endpoint;
    enum rdzv_status status = rdzv_endpoint_parse(daemon->endpoint, &endpoint);

    *out = (struct route){0};
    if (status == RDZV_OK && rdzv_endpoint_is_unix(&endpoint) && options_have_peers(options)) {
        status = find_advertised(daemon, endpoint.addresses);
        endpoint.count = 1;
    }
    if (status != RDZV_OK || rdzv_endpoint_is_unix(&endpoint))
        return status;
    memcpy(out->host, endpoint.addresses[0].host, sizeof(out->host));
    out->sources = json_array();
    /* A head node that is down may have no address or no route. */
    for (size_t i = 0; i < endpoint.count; i++)
        status = add_sources(&endpoint.addresses[i], out);
    return endpoint.count > 1 && json_array_size(out->sources) > 0 ? RDZV_OK : status;
}

/* If no daemon answers, the attempt's own first request will say so. */
void route_follow_takeover(const struct daemon *daemon, struct route *route)
{
    struct rdzv_endpoint endpoint;
    struct rdzv_client *client;

    if (!route->host[0] || rdzv_endpoint_parse(daemon->endpoint, &endpoint) != RDZV_OK ||
        endpoint.count == 1 || rdzv_endpoint_is_unix(&endpoint))
        return;
    if (daemon_connect(daemon, NULL, RDZV_DEFAULT_TIMEOUT, true, &client) == RDZV_OK)
        memcpy(route->host, rdzv_client_daemon(client)->host, sizeof(route->host));
    rdzv_client_free(client);
}

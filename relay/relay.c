/* SPDX-License-Identifier: MIT */
/* Sets a relay up, and runs its event loop. */
#include "relay/relay.h"

#include "client/environment.h"

enum rdzv_status relay_init(struct relay *relay, const struct rdzv_client_options *options)
{
    enum rdzv_status status = peer_finder_open(&relay->peer_finder);

    if (status == RDZV_OK)
        status = rdzv_configure_client(options, options->job != NULL, &relay->config);
    if (status == RDZV_OK)
        status = rdzv_relay_digest(relay->config.endpoint, &relay->config.token, relay->digest);
    if (status != RDZV_OK)
        return status;
    relay->base = event_base_new();
    if (!relay->base)
        return rdzv_fail_errno("create the event loop");
    return mux_init(&relay->mux, relay->base, &relay->config);
}

/* All that the clients send in one turn leaves in one write. */
enum rdzv_status relay_take_turn(struct relay *relay)
{
    enum rdzv_status status = upstream_take_turn(&relay->mux.upstream);

    if (status == RDZV_OK && event_base_loop(relay->base, EVLOOP_ONCE) < 0)
        return rdzv_fail_errno("wait for events");
    return status;
}

void relay_finish(struct relay *relay)
{
    if (relay->base) {
        mux_finish(&relay->mux);
        event_base_free(relay->base);
    }
    peer_finder_close(&relay->peer_finder);
    explicit_bzero(&relay->config.token, sizeof(relay->config.token));
}

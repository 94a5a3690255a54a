/* SPDX-License-Identifier: MIT */
/* Stands in for the daemon's network layer. */
#include "tests/fuzz/peer.h"

#include "daemon/commands/attach.h"
#include "daemon/proto/native.h"

static void ignore_wake(struct channel *channel)
{
    (void)channel;
}

static void check_drop(struct channel *channel, const char *reason)
{
    (void)channel;
    require(reason[0] != '\0');
}

/* One peer never gets to run two requests in a row. */
static bool turn_is_over(struct channel *channel)
{
    return container_of(channel, struct peer, channel)->number == 1;
}

void peer_cut(struct peer *peer, bool by_peer)
{
    if (peer->connected)
        channel_finish(&peer->channel, by_peer);
    peer->connected = false;
}

void peer_feed(struct peer *peer, struct rdzv_bytes bytes)
{
    channel_feed(&peer->channel, bytes.data, bytes.size);
}

void peer_connect(struct peer *peer, struct rig *rig, struct job *torch_job)
{
    static const struct channel_owner owner = {
        .wake = ignore_wake, .log_drop = check_drop, .turn_is_over = turn_is_over};
    struct link *link = &peer->channel.link;

    peer_cut(peer, false);
    channel_init(&peer->channel, rig->core, peer->protocol, &owner);
    link->identity.role = ROLE_ADMIN;
    peer->connected = true;
    rig->has_had_sessionless |= peer->protocol != &native_protocol;
    if (peer->protocol == &native_protocol)
        peer_feed(peer, rdzv_mem(RDZV_CLIENT_MAGIC "\2\0", RDZV_GREETING_SIZE));
    else if (core_attach_torch(torch_job, link, "host:1") != RDZV_OK)
        channel_close(link);
}

void peer_flush(struct peer *peer)
{
    struct output *output = &peer->channel.output;
    uint8_t scratch[100];

    while (peer->connected && peer->channel.yielded)
        peer_feed(peer, rdzv_str(""));
    while (peer->connected && output->pending > 0) {
        size_t size = output_peek(output, scratch, sizeof(scratch)).size;

        require(size > 0 && size <= output->pending);
        output_consume(output, size);
    }
    if (peer->channel.state == CHANNEL_CLOSING)
        peer_cut(peer, false);
}

void peers_restart(struct peer *peers, size_t count, struct rig *rig)
{
    rig->core->recorder = NULL;
    for (size_t i = 0; i < count; i++)
        peer_cut(&peers[i], false);
    rig_restart(rig);
}

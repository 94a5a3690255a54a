/* SPDX-License-Identifier: MIT */
/* A connection to the rig's core, through a channel with no socket. */
#pragma once

#include "daemon/proto/channel.h"
#include "tests/fuzz/rig.h"

struct peer {
    struct channel channel;
    const struct protocol *protocol;
    bool connected;
    uint8_t number;
    uint64_t connection, last_id;
};

/**
 * Replace the peer's connection with a new one. A native peer greets, as an admin.
 * @param torch_job The job on whose port a peer with PyTorch's protocol connects.
 */
void peer_connect(struct peer *peer, struct rig *rig, struct job *torch_job);

void peer_feed(struct peer *peer, struct rdzv_bytes bytes);

/** Run what the peer has sent, discard the replies, and close the connection if that is due. */
void peer_flush(struct peer *peer);

void peer_cut(struct peer *peer, bool by_peer);

/** Cut the peers without a record, as a crash does, and call rig_restart(). */
void peers_restart(struct peer *peers, size_t count, struct rig *rig);

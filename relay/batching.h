/* SPDX-License-Identifier: MIT */
/*
 * Decides how long a native client's bytes may wait for those of the node's other ranks, so that
 * the daemon reads once for all of them. Bytes that may not wait take the waiting ones along.
 */
#pragma once

#include "common/wire.h"

/** The clients that were last answered together. They are likely to ask together too. */
struct batch {
    uint64_t id;
    unsigned awaited; /* Those of them that have not asked since. */
    bool is_open;     /* Nobody has asked since, so the next one that is answered belongs to it. */
};

struct batch_client {
    uint64_t awaited_in; /* A batch's id; or 0. */
    uint64_t heard_at;
};

/** Note that the daemon has sent @p client something. */
void batch_note_reply(struct batch *batch, struct batch_client *client);

/** Note that @p client has sent @p bytes, and return the milliseconds that they may wait. */
uint64_t batch_note_request(struct batch *batch, struct batch_client *client,
                            struct rdzv_bytes bytes, uint64_t now);

/* SPDX-License-Identifier: MIT */
/*
 * A round cannot end before its last rank has come, so the earlier ones lose nothing by waiting for
 * it. The short delay is for the case that an awaited client has no part in the round.
 */
#include "relay/batching.h"

enum {
    ROUND_DELAY_MS = 2,
    /* A heartbeat waits for a small part of its interval. */
    HEARTBEAT_DELAY_MAX_MS = 20,
    HEARTBEAT_DELAY_DIVISOR = 16,
};

/* 0 unless @p bytes are one whole frame. A wrong guess, inside a frame, only delays those bytes. */
static unsigned operation_of(struct rdzv_bytes bytes)
{
    const uint8_t *frame = bytes.data;

    if (bytes.size < RDZV_REQUEST_HEADER_SIZE || rdzv_load_u32(frame) != bytes.size)
        return 0;
    return rdzv_load_u16(frame + sizeof(uint32_t));
}

void batch_note_reply(struct batch *batch, struct batch_client *client)
{
    if (!batch->is_open)
        *batch = (struct batch){.id = batch->id + 1, .is_open = true};
    batch->awaited += client->awaited_in != batch->id;
    client->awaited_in = batch->id;
}

uint64_t batch_note_request(struct batch *batch, struct batch_client *client,
                            struct rdzv_bytes bytes, uint64_t now)
{
    uint64_t idle_ms = now - client->heard_at;

    batch->is_open = false;
    batch->awaited -= client->awaited_in != 0 && client->awaited_in == batch->id;
    *client = (struct batch_client){.heard_at = now};

    switch (operation_of(bytes)) {
    case RDZV_OP_HEARTBEAT:
        return MIN(idle_ms / HEARTBEAT_DELAY_DIVISOR, HEARTBEAT_DELAY_MAX_MS);
    case RDZV_OP_JOIN:
    case RDZV_OP_BARRIER:
    case RDZV_OP_BROADCAST:
    case RDZV_OP_BROADCASTV:
    case RDZV_OP_ALL_GATHER:
    case RDZV_OP_ALL_GATHERV:
    case RDZV_OP_GATHERV:
    case RDZV_OP_SPLIT:
        return batch->awaited > 0 ? ROUND_DELAY_MS : 0;
    default:
        return 0;
    }
}

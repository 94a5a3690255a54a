/* SPDX-License-Identifier: MIT */
/* What the relay, its clients and the daemon agree on beyond the frames of wire.h. */
#pragma once

#include "common/token.h"

enum {
    /* Credit-based flow control, as in SSH: the bytes that a stream may have in flight each way. */
    RDZV_STREAM_WINDOW = 512 * 1024,
    /* The largest frame that a relay sends. It bounds how long one stream holds up the others. */
    RDZV_RELAY_FRAME_MAX = 64 * 1024,
    RDZV_RELAY_MESSAGE_MAX = 256, /* Of a relay's name, and of a message to another relay. */
    RDZV_RELAY_DIGEST_SIZE = 32,
};

/** Hash an endpoint and a token, so that a client and a relay can tell if theirs are the same. */
enum rdzv_status rdzv_relay_digest(const char *endpoint, const struct rdzv_token *token,
                                   uint8_t out[RDZV_RELAY_DIGEST_SIZE]);

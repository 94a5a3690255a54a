/* SPDX-License-Identifier: MIT */
/*
 * A one-entry reply cache for PyTorch's all-gather, in which every rank gets the same long list of
 * values. A job keeps that reply for a second, in PyTorch's encoding, so that it is encoded once.
 */
#pragma once

#include "daemon/core/state.h"

/** All zeroes is an empty cache. */
struct torch_reply_cache {
    struct blob *bytes;
    struct blob *previous; /* The reply before, which relays hold until they are sent the next. */
    uint64_t last_size;    /* Of the last miss. A second miss of the same size fills the cache. */
    struct timer timer;
};

/** A reference to the encoded reply for @p values, or NULL if they are better sent one by one. */
struct blob *torch_reply_cache_obtain(struct job *job, struct blob *const *values, uint32_t count);

void torch_reply_cache_drop(struct job *job);

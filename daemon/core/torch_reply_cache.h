/* SPDX-License-Identifier: MIT */
/*
 * PyTorch's all-gather ends with every rank getting the same many values. A job keeps one such
 * answer for a moment, in PyTorch's encoding, so that it is put together once and not for each.
 */
#pragma once

#include "daemon/core/state.h"

/** All zeroes holds none. */
struct torch_reply_cache {
    struct blob *bytes;
    uint64_t last_size; /* Of the last answer that was asked for, shared or not. */
    struct timer timer;
};

/** A reference to the answer that lists @p values, or NULL if it is better sent value by value. */
struct blob *torch_reply_cache_obtain(struct job *job, struct blob *const *values, uint32_t count);

void torch_reply_cache_drop(struct job *job);

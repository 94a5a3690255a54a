/* SPDX-License-Identifier: MIT */
/*
 * Journals what a PyTorch session does to a run. A session outlives a restart, and so must its run:
 * otherwise its next request would begin a new run, and delete the keys of its own.
 */
#pragma once

#include "daemon/core/torch_run.h"

/** A run, and one client's part in it. All zeroes is a run that does not exist. */
struct run_state {
    enum torch_run_kind kind;
    struct rdzv_bytes prefix; /* Borrowed. */
    uint64_t epoch;
    uint64_t ended_at;
    uint64_t address;
    unsigned flags;
};

struct run_state run_state_of(struct client *client, enum torch_run_kind kind,
                              struct rdzv_bytes prefix);

/** If the state has changed, fill in the command that records the change, and return true. */
bool run_state_describe_change(const struct run_state *before, const struct run_state *after,
                               struct rdzv_wire_request *out);

/* SPDX-License-Identifier: MIT */
/* The daemon's core with small limits, and its journal in memory. */
#pragma once

#include "daemon/journal/archive.h"
#include "daemon/settings.h"
#include "tests/fuzz/fuzz.h"

struct rig {
    struct settings settings;
    struct logger logger;
    struct core_host host;
    struct recorder recorder;
    struct archive journal;
    struct core *core;
    /* What a PyTorch connection with no session does to a run is not journalled. */
    bool has_had_sessionless;
};

void rig_init(struct rig *rig);

/** Links must be detached first. Requires that every account is back at zero. */
void rig_finish(struct rig *rig);

/** Replace the core with one that is loaded from @p file. Links must be detached first. */
enum rdzv_status rig_load(struct rig *rig, struct rdzv_bytes file);

/** Like rig_load(), from the rig's own journal. Requires that the same state comes back. */
void rig_restart(struct rig *rig);

/** Replace the journal with a snapshot. */
void rig_compact(struct rig *rig);

void rig_advance(struct rig *rig, uint64_t ms);

/* SPDX-License-Identifier: MIT */
/* Snapshots of the core. Each entry belongs to the last job, client or group before it. */
#pragma once

#include "daemon/core/group.h"
#include "daemon/core/job.h"
#include "daemon/journal/archive.h"

/** @param with_torch Save PyTorch's clients and their waits too, which only a hand-over needs. */
void snapshot_save(struct archive *archive, struct core *core, bool with_torch);

struct snapshot_loader {
    struct archive *archive;
    struct core *core; /* Fresh from core_new(). */
    bool with_torch;
    bool started, ended;
    struct job *job;
    struct client *client;
    struct group *group;
};

/** Load an entry after its type. One that contradicts earlier entries fails the archive. */
void snapshot_load_entry(struct snapshot_loader *loader, uint64_t type);

/** Free every client, group and wait, even if they were only half loaded. Keys stay. */
void snapshot_drop_clients(struct core *core);

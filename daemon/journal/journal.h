/* SPDX-License-Identifier: MIT */
/*
 * The journal of a running daemon. Commands gather in memory, and each batch of them becomes one
 * block of the file. The loop holds back the replies that depend on a batch until it is stored.
 */
#pragma once

#include "daemon/journal/archive.h"
#include "daemon/journal/commit_delay.h"
#include "daemon/journal/disk_space.h"
#include "daemon/journal/state_dir.h"
#include "daemon/journal/syncer.h"
#include "daemon/net/loop.h"

struct journal {
    struct recorder recorder;
    struct loop *loop;
    struct journal_files files;
    struct disk_space space;
    struct event *syncer_done, *poll_timer;

    struct archive archive; /* Its block is the open batch, which is the one after sealed_batch. */
    uint64_t sealed_batch;
    uint64_t stored_size; /* Of the file, up to the end of the stored batch. */
    bool has_gap; /* The file lacks commands, or is of an old format. Nothing is appended. */
    bool has_failed;

    struct syncer syncer;
    struct commit_delay commit_delay;
    bool needs_sync; /* These three are for sync = interval. */
    bool had_failed_sync;
    uint64_t next_sync_ms;

    struct compactor compactor;
    uint64_t batch_at_fork;
    uint64_t compaction_failed_ms; /* RDZV_NEVER unless the last one failed. */
    bool must_compact;
};

/**
 * Record the loop's core from now on, after a file that holds its present state. Nothing is written
 * until the first commit. Takes over the descriptors, even on failure.
 */
enum rdzv_status journal_start(struct loop *loop, const struct journal_files *files,
                               struct journal **out);

/**
 * Stop any compaction, and wait until every command is stored and synced in the newest format. The
 * journal stays usable after success, and after RDZV_ERR_LIMIT, which means that the disk is full.
 */
enum rdzv_status journal_settle(struct journal *journal);

/** For a dry run: refuse a journal that must be written anew, if there is no room. Accepts NULL. */
enum rdzv_status journal_check_room(const struct journal *journal);

/** Settle and close. What happens to the core afterwards is not recorded. Accepts NULL. */
void journal_close(struct journal *journal);

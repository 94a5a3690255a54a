/* SPDX-License-Identifier: MIT */
/*
 * The write-ahead log, with group commit. Commands collect in memory, and each batch becomes one
 * block of the file. net/sync_wait.c holds the replies that depend on a batch until it is stored.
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

    struct archive archive; /* Its block is the open batch, number sealed_batch + 1. */
    uint64_t sealed_batch;  /* The last batch that was closed to new commands. */
    uint64_t stored_size;   /* The file's size, up to the end of the last stored batch. */
    bool has_gap;    /* The file lacks commands, is inherited or has an old format: replace it. */
    bool has_failed; /* An I/O error other than a lack of space, or a lost lease. It is final. */

    struct syncer syncer;
    struct commit_delay commit_delay;
    bool needs_sync; /* These three are for sync = interval. */
    bool had_failed_sync;
    uint64_t next_sync_ms;

    struct compactor compactor;
    uint64_t batch_at_fork;        /* The last batch that the compaction's snapshot includes. */
    uint64_t compaction_failed_ms; /* RDZV_NEVER unless the last one failed. */
    bool must_compact;
};

/**
 * Start recording the commands of the loop's core. The journal in @p files must hold its present
 * state. Nothing is written until the first commit. Takes over the descriptors, even on failure.
 */
enum rdzv_status journal_start(struct loop *loop, const struct journal_files *files,
                               struct journal **out);

/**
 * Stop any compaction, and wait until every command is stored and synced in the newest format. The
 * journal stays usable after success, and after RDZV_ERR_LIMIT, which means that the disk is full.
 */
enum rdzv_status journal_settle(struct journal *journal);

/** For a dry run: fail if the journal must be rewritten and there is no room. Accepts NULL. */
enum rdzv_status journal_check_room(const struct journal *journal);

/** Settle and close. What happens to the core afterwards is not recorded. Accepts NULL. */
void journal_close(struct journal *journal);

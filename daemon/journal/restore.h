/* SPDX-License-Identifier: MIT */
/* Rebuilds a core from the bytes of a journal or a hand-over. It writes to no file. */
#pragma once

#include "daemon/core/state.h"
#include "daemon/journal/archive.h"

struct loop;

struct restore {
    struct core *core;              /* Fresh from core_new(). */
    struct loop *loop;              /* Receives resting ports. If NULL, the file may have none. */
    struct core_settings *settings; /* The core's. The limits are lifted during the load. */
    struct rdzv_bytes file;         /* The whole file; only its size after restore_from(). */
    int fd;
    bool copies; /* The storage may fail meanwhile, which would be SIGBUS in a mapping. */

    /* Results. */
    uint32_t version;
    size_t snapshot_size; /* With the file's header; 0 if the snapshot is not whole. */
    size_t good_size;     /* Up to the end of the last good block. */
};

/** Make the restore read @p fd through a sliding mmap window. Sets errno on failure. */
bool restore_from(struct restore *restore, int fd);

/**
 * Load a journal. A torn last block is no failure: it leaves good_size short of the file's size.
 * After a failure the core is consistent: it has the keys from before the damage, and no clients.
 */
enum rdzv_status restore_journal(struct restore *restore);

/** Loads one of the entries that follow a hand-over's snapshot. */
typedef enum rdzv_status restore_entry_fn(void *context, struct archive *archive, uint64_t type);

enum rdzv_status restore_handover(struct restore *restore, restore_entry_fn *load_entry,
                                  void *context);

/** Give every native client its peer timeout to come back. Set the core's recorder first. */
void restore_await_clients(struct core *core);

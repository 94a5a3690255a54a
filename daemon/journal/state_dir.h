/* SPDX-License-Identifier: MIT */
/* The state folder: its locks, and the atomic replacement of the journal by write and rename. */
#pragma once

#include "daemon/core/state.h"

struct loop;

#define JOURNAL_FILE "journal"
#define NEW_JOURNAL_FILE "journal.new"
#define SPARE_FILE "journal.spare"
#define DAMAGED_FILE "journal.damaged"

enum {
    STATE_DIR_LOCKS = 2
};

/** The descriptors that a journal owns, and that an upgrade passes on. */
struct journal_files {
    int folder, journal;
    int locks[STATE_DIR_LOCKS];
    uint64_t snapshot_size;
    uint32_t version;
};

/** Close the descriptors. Those of the journal and the locks may be -1. */
void journal_files_close(const struct journal_files *files);

/** Create the folder if need be, make it private, and keep this machine's other daemons out. */
enum rdzv_status state_dir_open(const char *path, int *out);

/**
 * Lock out the daemons of every machine, while the descriptors in @p out stay open. Call this
 * before touching any other file in the folder.
 * @param name The folder's name, escaped for messages.
 * @param out  Descriptors or -1, which the caller closes, after a failure too.
 */
enum rdzv_status state_dir_lock(int folder, const char *name, int out[STATE_DIR_LOCKS]);

/* On failure, the functions below return -1 or false, and set errno. */

/** Sync the folder's entries, and the folder's own entry in its parent. */
bool state_dir_sync(int folder);

/** Open or create the spare: an empty file that holds space for the next snapshot. */
int spare_open(int folder);

/** Create an empty journal.new, replacing any old one. The spare is renamed to it if present. */
int new_journal_create(int folder);

/** Write a header, a snapshot and, unless @p loop is NULL, resting ports: @p size bytes in all. */
bool new_journal_write(int new_journal, struct core *core, struct loop *loop, uint64_t *size);

/** Append the bytes of @p journal from @p *offset on, and advance @p *offset. */
bool new_journal_copy_tail(int new_journal, int journal, uint64_t *offset);

/** Sync the new journal, and rename it over the journal. Sync the folder afterwards. */
bool new_journal_publish(int folder, int new_journal);

void new_journal_discard(int folder, int new_journal);

/** Replace the journal with a snapshot, of @p *size bytes, and return the new descriptor. */
int state_dir_write_journal(int folder, struct loop *loop, uint64_t *size);

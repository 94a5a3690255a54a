/* SPDX-License-Identifier: MIT */
/* The state folder and its files. A journal is replaced by writing a new one, and renaming that. */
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

/** The journal and the locks may be -1. */
void journal_files_close(const struct journal_files *files);

/** Create the folder if need be, make it private, and keep this machine's other daemons out. */
enum rdzv_status state_dir_open(const char *path, int *out);

/**
 * Keep out the daemons of every machine, for as long as @p out stay open. Do this before touching
 * any other file there.
 * @param name The folder's, escaped.
 * @param out  Descriptors or -1, which the caller closes, after a failure too.
 */
enum rdzv_status state_dir_lock(int folder, const char *name, int out[STATE_DIR_LOCKS]);

/* These return -1 or false with errno set. */

/** Sync the names in the folder, and its own. */
bool state_dir_sync(int folder);

/** An empty file, to hold space for the next snapshot. */
int spare_open(int folder);

/** An empty new journal, in place of any older one. It is the spare, if there is one. */
int new_journal_create(int folder);

/** Write a header, a snapshot and, unless @p loop is NULL, resting ports: @p size bytes in all. */
bool new_journal_write(int new_journal, struct core *core, struct loop *loop, uint64_t *size);

/** Append what @p journal holds from @p *offset on, and advance that. */
bool new_journal_copy_tail(int new_journal, int journal, uint64_t *offset);

/** Sync the new journal and make it the journal. Sync the folder afterwards. */
bool new_journal_publish(int folder, int new_journal);

void new_journal_discard(int folder, int new_journal);

/** All the steps at once: replace the journal with a snapshot of @p size bytes, and return it. */
int state_dir_write_journal(int folder, struct loop *loop, uint64_t *size);

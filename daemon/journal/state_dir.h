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

/** The descriptors that a journal owns, and that an upgrade passes on. Any may be -1. */
struct journal_files {
    int folder, journal;
    int locks[STATE_DIR_LOCKS];
    int term; /* The subfolder of term.h, if the folder is shared with a standby. */
    uint64_t snapshot_size;
    uint32_t version;
    /* A fenced daemon may still write to this journal, so it is only read, and then replaced. */
    bool is_inherited;
    bool must_exist; /* An absent journal means that the storage is at fault. */
};

#define JOURNAL_FILES_NONE \
    ((struct journal_files){.folder = -1, .journal = -1, .locks = {-1, -1}, .term = -1})

void journal_files_close(const struct journal_files *files);

/** The folder that holds the spare and journal.new. */
static inline int work_folder(const struct journal_files *files)
{
    return files->term >= 0 ? files->term : files->folder;
}

/** Open the folder, and make it private. The caller closes @p out, after a failure too. */
enum rdzv_status state_dir_open(const char *path, bool may_create, int *out);

/** Keep this machine's other daemons out. @p name is the folder's, escaped for messages. */
enum rdzv_status state_dir_lock_locally(int folder, const char *name);

/**
 * Lock out the daemons of every machine, while the descriptors in @p out stay open. Call this
 * before touching any other file in the folder.
 * @param name The folder's name, escaped for messages.
 * @param out  Descriptors or -1, which the caller closes, after a failure too.
 */
enum rdzv_status state_dir_lock(int folder, const char *name, int out[STATE_DIR_LOCKS]);

/** Take the locks of both functions above, or return RDZV_ERR_CONFLICT without waiting. */
enum rdzv_status state_dir_try_lock(struct journal_files *files, const char *name);

/* On failure, the functions below return -1 or false, and set errno. */

/** Sync the folder's entries, and the folder's own entry in its parent. */
bool state_dir_sync(int folder);

/* The spare and journal.new are in the work_folder(). */

/** Open or create the spare: an empty file that holds space for the next snapshot. */
int spare_open(int folder);

/** Create an empty journal.new, replacing any old one. The spare is renamed to it if present. */
int new_journal_create(int folder);

/** Write a header, a snapshot and, unless @p loop is NULL, resting ports: @p size bytes in all. */
bool new_journal_write(int new_journal, struct core *core, struct loop *loop, uint64_t *size);

/** Append the bytes of @p journal from @p *offset on, and advance @p *offset. */
bool new_journal_copy_tail(int new_journal, int journal, uint64_t *offset);

/**
 * Make the new journal, which must be synced, the journal: by name, and under files->journal's
 * descriptor if that is open. After a failure, nothing may be appended under that descriptor.
 */
bool new_journal_publish(const struct journal_files *files, int new_journal);

void new_journal_discard(int folder, int new_journal);

/** Replace the journal with a snapshot of @p *size bytes, and leave it open as files->journal. */
bool state_dir_write_journal(struct journal_files *files, struct loop *loop, uint64_t *size);

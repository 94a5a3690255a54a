/* SPDX-License-Identifier: MIT */
/*
 * The serialiser of journals and hand-overs. The same calls save fields and load them, so each
 * struct's fields are listed once. Errors are sticky: after a failure, loading yields zeroes.
 */
#pragma once

#include "common/buffer.h"
#include "daemon/core/keyspace.h"

/** The number that begins an entry. Stored files hold these values, so they never change. */
enum entry_type {
    ENTRY_COMMAND = 1,

    ENTRY_CORE = 16,
    ENTRY_JOB = 17,
    ENTRY_VALUE = 18,
    ENTRY_ITEM = 19,
    ENTRY_CLIENT = 20,
    ENTRY_SAVED_REPLY = 21,
    ENTRY_GROUP = 22,
    ENTRY_MEMBER = 23,
    ENTRY_FAILED_ROUND = 24,
    ENTRY_WAITER = 25,
    ENTRY_LAST_CHILD = 26,
    ENTRY_CHILD_JOB = 27,
    ENTRY_TORCH_SESSION = 28,
    ENTRY_ELASTIC_GROUP = 29,
    ENTRY_TORCH_RUNS = 30,
    ENTRY_SNAPSHOT_END = 31,
    ENTRY_OUTCOME = 32,
    ENTRY_OLD_RANKS = 33,
    ENTRY_EVENT_RATE = 34,
    ENTRY_EVENT = 35,
    ENTRY_HISTORY_END = 36,

    ENTRY_LISTENER = 48,
    ENTRY_CONNECTION = 49,
    ENTRY_RESTING_PORT = 50,
    ENTRY_UNRECORDED_CLIENT = 51,
    ENTRY_STANDBY = 52,
    ENTRY_HANDOVER_END = 63,
};

enum shared_kind {
    SHARED_BLOB,
    SHARED_CLIENT
};

struct archive {
    bool loading;
    bool failed;
    uint32_t version; /* Of the file being loaded; the newest when saving. */

    int fd;                   /* Saving: where full blocks go. */
    uint64_t written;         /* Saving: the bytes written to fd. */
    struct rdzv_buffer block; /* Saving: empty, or room for a header and the entries so far. */
    struct table numbers;     /* Saving: the numbers of shared objects, by address. */

    struct rdzv_bytes rest;    /* Loading: the unread part of the block. */
    struct account *account;   /* Loading: is charged for blobs. */
    struct rdzv_buffer shared; /* Loading: the shared objects, by number. */
};

/** Release the archive's memory and references. The descriptor stays open. */
void archive_finish(struct archive *archive);

/** Start saving an entry in the present block. */
void archive_begin(struct archive *archive, enum entry_type type);

/** Like archive_begin(), but first write out the present block if it has grown large. */
void archive_next(struct archive *archive, enum entry_type type);

/** Write the present block, if there is one. Returns false, with errno set, after any failure. */
bool archive_flush(struct archive *archive);

/** Save @p value and return it; or load a number, which must not be above @p max. */
uint64_t archive_number(struct archive *archive, uint64_t value, uint64_t max);

#define ARCHIVE_UP_TO(archive, field, max) \
    ((field) = (__typeof__(field))archive_number(archive, (uint64_t)(field), max))
#define ARCHIVE(archive, field)                      \
    ARCHIVE_UP_TO(archive, field,                    \
                  _Generic(field, bool : 1, uint16_t \
                           : UINT16_MAX, uint32_t    \
                           : UINT32_MAX, default     \
                           : UINT64_MAX))

/** Loaded bytes point into the block. */
void archive_bytes(struct archive *archive, struct rdzv_bytes *bytes);

void archive_key(struct archive *archive, struct key *key);

/** Save or load a blob or NULL. A shared blob is saved once. Loading releases the old @p *blob. */
void archive_blob(struct archive *archive, struct blob **blob);

/** Give @p object the next number, by which later entries can name it. */
void archive_share(struct archive *archive, enum shared_kind kind, void *object);

/** Save or load a reference to a shared object, or to NULL. Returns the object. */
void *archive_reference(struct archive *archive, enum shared_kind kind, void *object);

/** Fail the archive unless @p condition holds. Returns false if the archive has failed. */
static inline bool archive_require(struct archive *archive, bool condition)
{
    archive->failed |= !condition;
    return condition && !archive->failed;
}

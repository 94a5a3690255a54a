/* SPDX-License-Identifier: MIT */
/*
 * Entries in blocks. The same calls save fields and load them, so one list of a struct's fields
 * serves both ways. A failure sticks, and loading then yields zeroes.
 */
#pragma once

#include "common/buffer.h"
#include "daemon/core/keyspace.h"

/** An entry's first number. These are permanent. */
enum entry_type {
    ENTRY_COMMAND = 1,

    ENTRY_CORE = 16,
    ENTRY_JOB = 17,
    ENTRY_VALUE = 18,
    ENTRY_ITEM = 19,
    ENTRY_CLIENT = 20,
    ENTRY_ANSWER = 21,
    ENTRY_GROUP = 22,
    ENTRY_MEMBER = 23,
    ENTRY_FAILED_ROUND = 24,
    ENTRY_WAITER = 25,
    ENTRY_TORCH_RUNS = 30,
    ENTRY_SNAPSHOT_END = 31,

    ENTRY_LISTENER = 48,
    ENTRY_CONNECTION = 49,
    ENTRY_RESTING_PORT = 50,
    ENTRY_UNRECORDED_CLIENT = 51,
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
    uint64_t written;         /* Saving: to fd. */
    struct rdzv_buffer block; /* Saving: empty, or a header's room and the entries so far. */
    struct table numbers;     /* Saving: of what is shared, by address. */

    struct rdzv_bytes rest;    /* Loading: of the block. */
    struct account *payer;     /* Loading: for blobs. */
    struct rdzv_buffer shared; /* Loading: what is shared, by number. */
};

/** Release its memory and its references. It does not close the descriptor. */
void archive_finish(struct archive *archive);

/** Start saving an entry in the present block. */
void archive_begin(struct archive *archive, enum entry_type type);

/** The same, after writing out a block that has grown large. */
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

/** A blob, or NULL. One with several owners is saved once. Loading releases the old one. */
void archive_blob(struct archive *archive, struct blob **blob);

/** Give @p object the next number, by which later entries can name it. */
void archive_share(struct archive *archive, enum shared_kind kind, void *object);

/** Save or load a reference to what was shared, or to NULL. Returns the object. */
void *archive_reference(struct archive *archive, enum shared_kind kind, void *object);

/** Fail unless @p condition holds. Returns whether all is still well. */
static inline bool archive_require(struct archive *archive, bool condition)
{
    archive->failed |= !condition;
    return condition && !archive->failed;
}

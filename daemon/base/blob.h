/* SPDX-License-Identifier: MIT */
/* Reference-counted byte strings, with copy-on-write: only a sole owner may change one. */
#pragma once

#include "common/table.h"
#include "common/util.h"
#include "daemon/base/account.h"

struct blob {
    uint32_t references;
    uint32_t size;
    uint8_t data[];
};

/** An empty blob with room for @p capacity bytes. All constructors return NULL if out of memory. */
struct blob *blob_new(struct account *account, size_t capacity);

struct blob *blob_copy(struct account *account, struct rdzv_bytes bytes);

/** Format a message. A NUL follows the text, and is not counted in the size. */
struct blob *blob_printf(struct account *account, const char *format, ...) PRINTF_LIKE(2);

/** The text of a blob from blob_printf(), or a placeholder if that returned NULL. */
static inline const char *blob_text(const struct blob *blob)
{
    return blob ? (const char *)blob->data : "(no memory for the detail)";
}

/** NULL counts as empty. */
static inline struct rdzv_bytes blob_bytes(const struct blob *blob)
{
    return blob ? rdzv_mem(blob->data, blob->size) : rdzv_str("");
}

static inline size_t blob_capacity(const struct blob *blob)
{
    return account_size_of(blob) - sizeof(*blob);
}

/** Prefetch the blob's start and the allocator's headers, which freeing touches. Accepts NULL. */
PREFETCHER blob_prefetch(const struct blob *blob)
{
    enum {
        HALF_A_CACHE_LINE = 32
    };

    if (blob) {
        __builtin_prefetch((const char *)blob - HALF_A_CACHE_LINE);
        __builtin_prefetch((const char *)blob + HALF_A_CACHE_LINE);
    }
}

/** The blob must have the capacity for @p size more bytes. */
static inline void blob_append(struct blob *blob, const void *bytes, size_t size)
{
    if (size > 0)
        memcpy(blob->data + blob->size, bytes, size);
    blob->size += (uint32_t)size;
}

/** Returns its argument. This and blob_unref() accept NULL. */
static inline struct blob *blob_ref(struct blob *blob)
{
    if (blob)
        blob->references++;
    return blob;
}

void blob_unref(struct blob *blob);

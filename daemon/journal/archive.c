/* SPDX-License-Identifier: MIT */
/* Encodes and decodes entries. Numbers are LEB128 varints: seven bits a byte, low bits first. */
#include "daemon/journal/archive.h"

#include <errno.h>
#include <stdlib.h>

#include "common/io.h"
#include "daemon/journal/blocks.h"

enum {
    LARGE_BLOCK = 1024 * 1024
};

/* The tag that begins a stored blob. */
enum blob_tag {
    BLOB_NULL,
    BLOB_SOLE,
    BLOB_FIRST_SHARED,
    BLOB_SEEN
};

struct shared {
    struct table_link by_address;
    enum shared_kind kind;
    void *object;
    uint64_t number;
};

void archive_finish(struct archive *archive)
{
    const struct shared *loaded = (const void *)archive->shared.data;

    for (size_t i = 0; i < archive->shared.size / sizeof(*loaded); i++) {
        if (loaded[i].kind == SHARED_BLOB)
            blob_unref(loaded[i].object);
    }
    for (uint64_t cursor = 0; archive->numbers.count > 0;) {
        struct table_link *link = table_scan(&archive->numbers, &cursor);

        if (link) {
            table_remove(&archive->numbers, link);
            free(container_of(link, struct shared, by_address));
        }
    }
    rdzv_buffer_free(&archive->shared);
    rdzv_buffer_free(&archive->block);
}

void archive_begin(struct archive *archive, enum entry_type type)
{
    archive->version = FORMAT_VERSION;
    if (archive->block.size == 0)
        rdzv_buffer_append(&archive->block, (uint8_t[BLOCK_HEADER_SIZE]){0}, BLOCK_HEADER_SIZE);
    archive_number(archive, type, UINT64_MAX);
}

void archive_next(struct archive *archive, enum entry_type type)
{
    if (archive->block.size >= LARGE_BLOCK)
        archive_flush(archive);
    archive_begin(archive, type);
}

bool archive_flush(struct archive *archive)
{
    struct rdzv_buffer *block = &archive->block;

    if (block->failed) {
        archive->failed = true;
        errno = ENOMEM;
    }
    if (block->size > 0 && !archive->failed) {
        block_seal(block->data, block->size);
        archive->failed = !rdzv_write_all(archive->fd, block->data, block->size);
        archive->written += block->size;
    }
    block->size = 0;
    if (block->capacity > (size_t)4 * LARGE_BLOCK && !archive->failed)
        rdzv_buffer_free(block);
    return !archive->failed;
}

static uint64_t load_number(struct archive *archive, uint64_t max)
{
    const uint8_t *data = archive->rest.data;
    uint64_t value = 0;

    for (size_t i = 0; !archive->failed && i < MIN(archive->rest.size, 10); i++) {
        value |= (uint64_t)(data[i] & 0x7f) << (7 * i);
        if (data[i] < 0x80) {
            archive->rest = rdzv_mem(data + i + 1, archive->rest.size - i - 1);
            return archive_require(archive, value <= max) ? value : 0;
        }
    }
    archive->failed = true;
    return 0;
}

uint64_t archive_number(struct archive *archive, uint64_t value, uint64_t max)
{
    uint8_t bytes[10];
    size_t size = 0;

    if (archive->loading)
        return load_number(archive, max);
    for (uint64_t rest = value; size == 0 || rest > 0; rest >>= 7)
        bytes[size++] = (uint8_t)(rest > 0x7f ? rest | 0x80 : rest);
    rdzv_buffer_append(&archive->block, bytes, size);
    return value;
}

void archive_bytes(struct archive *archive, struct rdzv_bytes *bytes)
{
    size_t size = archive_number(archive, bytes->size, SIZE_MAX);

    if (!archive->loading) {
        rdzv_buffer_append(&archive->block, bytes->data, size);
    } else if (archive_require(archive, size <= archive->rest.size)) {
        *bytes = rdzv_mem(archive->rest.data, size);
        archive->rest = rdzv_mem((const uint8_t *)bytes->data + size, archive->rest.size - size);
    } else {
        *bytes = rdzv_str("");
    }
}

void archive_key(struct archive *archive, struct key *key)
{
    ARCHIVE(archive, key->bare);
    archive_bytes(archive, &key->name);
}

static uint64_t hash_of(const void *object)
{
    uint64_t mixed = (uintptr_t)object * UINT64_C(0x9e3779b97f4a7c15);

    return mixed ^ mixed >> 32; /* Both steps are invertible, so hashes never collide. */
}

/* Returns a shared object's number, counted from 1, or 0 if it has none. */
static uint64_t number_of(struct archive *archive, const void *object)
{
    struct table_link *link = table_first(&archive->numbers, hash_of(object));

    return link ? container_of(link, struct shared, by_address)->number : 0;
}

void archive_share(struct archive *archive, enum shared_kind kind, void *object)
{
    struct shared shared = {.kind = kind, .object = object, .number = archive->numbers.count + 1};

    if (archive->loading) {
        rdzv_buffer_append(&archive->shared, &shared, sizeof(shared));
        if (archive_require(archive, !archive->shared.failed) && kind == SHARED_BLOB)
            blob_ref(object);
        return;
    }

    struct shared *copy = malloc(sizeof(*copy));
    if (!copy) {
        archive->block.failed = true;
        return;
    }
    *copy = shared;
    table_insert(&archive->numbers, &copy->by_address, hash_of(object));
}

void *archive_reference(struct archive *archive, enum shared_kind kind, void *object)
{
    const struct shared *loaded = (const void *)archive->shared.data;

    if (!archive->loading) {
        archive_number(archive, number_of(archive, object), UINT64_MAX);
        return object;
    }

    uint64_t number = archive_number(archive, 0, archive->shared.size / sizeof(*loaded));
    if (number == 0 || !archive_require(archive, loaded[number - 1].kind == kind))
        return NULL;
    return loaded[number - 1].object;
}

static enum blob_tag tag_of(struct archive *archive, const struct blob *blob)
{
    if (archive->loading || !blob)
        return BLOB_NULL;
    if (blob->references == 1)
        return BLOB_SOLE;
    return number_of(archive, blob) ? BLOB_SEEN : BLOB_FIRST_SHARED;
}

/* Adds a NUL after the bytes, since the blob may be a message. */
static struct blob *load_blob(struct archive *archive, struct rdzv_bytes bytes)
{
    struct blob *blob = archive->failed ? NULL : blob_new(archive->account, bytes.size + 1);

    if (!archive_require(archive, blob))
        return NULL;
    blob_append(blob, bytes.data, bytes.size);
    blob->data[blob->size] = '\0';
    return blob;
}

void archive_blob(struct archive *archive, struct blob **blob)
{
    enum blob_tag tag = archive_number(archive, tag_of(archive, *blob), BLOB_SEEN);
    struct rdzv_bytes bytes = blob_bytes(*blob);
    struct blob *seen = tag == BLOB_SEEN ? archive_reference(archive, SHARED_BLOB, *blob) : NULL;
    bool has_bytes = tag == BLOB_SOLE || tag == BLOB_FIRST_SHARED;

    if (has_bytes)
        archive_bytes(archive, &bytes);
    if (archive->loading) {
        blob_unref(*blob);
        *blob = has_bytes ? load_blob(archive, bytes) : blob_ref(seen);
    }
    if (tag == BLOB_FIRST_SHARED && *blob)
        archive_share(archive, SHARED_BLOB, *blob);
}

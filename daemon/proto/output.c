/* SPDX-License-Identifier: MIT */
/* The output queue, as an array of segments that is reallocated when its end is reached. */
#include "daemon/proto/output.h"

#include "common/wire.h"

enum {
    FIRST_SEGMENTS = 4,
    FIRST_CHUNK = 200,
    LARGEST_CHUNK = 16 * 1024,
    WORTH_REFERENCING = 512, /* Below this size, a copy is cheaper than a segment. */
    WORTH_A_SEND = 64 * 1024 /* From this size on, a separate send is cheaper than a copy. */
};

static bool make_room(struct output *output, struct account *account)
{
    uint32_t count = output->end - output->first;
    uint32_t capacity = MAX(FIRST_SEGMENTS, 2 * count);
    struct segment *segments = account_alloc(account, capacity * sizeof(*segments));

    if (!segments)
        return false;
    if (count > 0)
        memcpy(segments, output->segments + output->first, count * sizeof(*segments));
    account_free(output->segments);
    output->segments = segments;
    output->first = 0;
    output->end = count;
    output->capacity = capacity;
    output->allocated += capacity * sizeof(*segments);
    return true;
}

static size_t size_of(const struct segment *segment)
{
    return segment->length_size + blob_bytes(segment->blob).size;
}

static void push(struct output *output, struct account *account, struct segment segment)
{
    if (output->failed || (output->end == output->capacity && !make_room(output, account))) {
        output->failed = true;
        return;
    }
    blob_ref(segment.blob);
    output->segments[output->end++] = segment;
    output->pending += size_of(&segment);
    output->owns_last = false;
}

uint8_t *output_bytes(struct output *output, struct account *account, const void *bytes,
                      size_t size)
{
    struct blob *chunk = output->owns_last ? output->segments[output->end - 1].blob : NULL;

    if (chunk && blob_capacity(chunk) - chunk->size >= size) {
        blob_append(chunk, bytes, size);
        output->pending += size;
        return chunk->data + chunk->size - size;
    }

    chunk = blob_new(account,
                     MAX(size, chunk ? MIN(4 * blob_capacity(chunk), LARGEST_CHUNK) : FIRST_CHUNK));
    if (!chunk) {
        output->failed = true;
        return NULL;
    }
    blob_append(chunk, bytes, size);
    output->allocated += blob_capacity(chunk);
    push(output, account, (struct segment){chunk, 0});
    output->owns_last = !output->failed;

    uint8_t *copy = output->failed ? NULL : chunk->data;
    blob_unref(chunk);
    return copy;
}

void output_blob(struct output *output, struct account *account, struct blob *blob)
{
    if (blob && blob->size >= WORTH_REFERENCING)
        push(output, account, (struct segment){blob, 0});
    else if (blob && blob->size > 0)
        output_bytes(output, account, blob->data, blob->size);
}

void output_value(struct output *output, struct account *account, struct blob *blob,
                  uint8_t length_size)
{
    push(output, account, (struct segment){blob, length_size});
}

/* Copies what fits of @p bytes, after skipping up to @p *skip bytes that were already sent. */
static void gather(struct rdzv_buffer *into, size_t *skip, struct rdzv_bytes bytes)
{
    size_t skipped = MIN(*skip, bytes.size);
    size_t size = MIN(bytes.size - skipped, into->capacity - into->size);

    memcpy(into->data + into->size, (const uint8_t *)bytes.data + skipped, size);
    into->size += size;
    *skip -= skipped;
}

struct rdzv_bytes output_peek(const struct output *output, uint8_t *scratch, size_t scratch_size)
{
    const struct segment *segment = &output->segments[output->first];
    struct rdzv_buffer into = {.data = scratch, .capacity = scratch_size};
    size_t skip = output->sent;
    size_t rest = size_of(segment) - skip;

    if (skip >= segment->length_size && (rest == output->pending || rest >= WORTH_A_SEND))
        return rdzv_mem(segment->blob->data + skip - segment->length_size, rest);

    for (; segment < &output->segments[output->end] && into.size < into.capacity; segment++) {
        uint64_t absent = segment->length_size == sizeof(uint32_t) ? RDZV_ABSENT : 0;
        uint8_t length[8];

        rdzv_store_u64(length, segment->blob ? segment->blob->size : absent);
        gather(&into, &skip, rdzv_mem(length, segment->length_size));
        if (blob_bytes(segment->blob).size >= skip + WORTH_A_SEND)
            break;
        gather(&into, &skip, blob_bytes(segment->blob));
    }
    return rdzv_mem(scratch, into.size);
}

size_t output_size_before(const struct output *output, size_t most,
                          bool (*matches)(const struct blob *blob))
{
    size_t size = 0;

    /* A blob with a prefix, or one that is partly sent, is not a piece of its own. */
    for (uint32_t i = output->first; i < output->end && size < most; i++) {
        const struct segment *segment = &output->segments[i];
        size_t sent = i == output->first ? output->sent : 0;

        if (sent == 0 && segment->length_size == 0 && segment->blob && matches(segment->blob))
            break;
        size += size_of(segment) - sent;
    }
    return MIN(size, most);
}

void output_consume(struct output *output, size_t size)
{
    output->pending -= size;
    if (output->pending == 0) {
        output_clear(output);
        return;
    }
    for (output->sent += size; output->sent >= size_of(&output->segments[output->first]);) {
        struct segment *segment = &output->segments[output->first++];

        output->sent -= size_of(segment);
        blob_unref(segment->blob);
    }
}

void output_clear(struct output *output)
{
    for (uint32_t i = output->first; i < output->end; i++)
        blob_unref(output->segments[i].blob);
    account_free(output->segments);
    *output = (struct output){.failed = output->failed};
}

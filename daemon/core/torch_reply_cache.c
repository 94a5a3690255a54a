/* SPDX-License-Identifier: MIT */
/* Caches PyTorch's reply. Each hit is compared with the values, so writes need no invalidation. */
#include "daemon/core/torch_reply_cache.h"

#include "daemon/core/job.h"

enum {
    LENGTH_SIZE = sizeof(uint64_t),
    SMALLEST_SIZE = 64 * 1024,
    LARGEST_SIZE = 16 * 1024 * 1024, /* Encoding a larger reply would stall the loop. */
    LARGEST_MEAN_VALUE = 4096,       /* Larger values are as cheap to send as to compare. */
    HEADROOM_FACTOR = 64, /* Cache only if the job's quota has room for this many copies. */
    KEEP_MS = 1000,
};

/* @p answer must have the size of the encoded values. */
static bool encodes_values(const struct blob *answer, struct blob *const *values, uint32_t count)
{
    const uint8_t *at = answer->data;

    for (uint32_t i = 0; i < count; i++) {
        struct rdzv_bytes value = blob_bytes(values[i]);

        if (rdzv_load_u64(at) != value.size ||
            memcmp(at + LENGTH_SIZE, value.data, value.size) != 0)
            return false;
        at += LENGTH_SIZE + value.size;
    }
    return true;
}

static struct blob *encode(struct job *job, struct blob *const *values, uint32_t count, size_t size)
{
    struct blob *answer = account_admit(job->account, (uint64_t)HEADROOM_FACTOR * size) == RDZV_OK
                              ? blob_new(job->account, size)
                              : NULL;

    for (uint32_t i = 0; answer && i < count; i++) {
        struct rdzv_bytes value = blob_bytes(values[i]);
        uint8_t length[LENGTH_SIZE];

        rdzv_store_u64(length, value.size);
        blob_append(answer, length, sizeof(length));
        blob_append(answer, value.data, value.size);
    }
    return answer;
}

static bool is_being_sent(const struct blob *reply)
{
    return reply && reply->references > 1;
}

static void extend_expiry(struct job *job)
{
    timer_set(&job->core->timers, &job->reply_cache.timer, job->core->now_ms + KEEP_MS);
}

static void on_timer(struct timer *timer)
{
    struct job *job = container_of(timer, struct job, reply_cache.timer);

    if (is_being_sent(job->reply_cache.bytes) || is_being_sent(job->reply_cache.previous))
        extend_expiry(job);
    else
        torch_reply_cache_drop(job);
}

struct blob *torch_reply_cache_obtain(struct job *job, struct blob *const *values, uint32_t count)
{
    struct torch_reply_cache *cache = &job->reply_cache;
    uint64_t size = 0;

    for (uint32_t i = 0; i < count; i++)
        size += LENGTH_SIZE + blob_bytes(values[i]).size;
    if (size < SMALLEST_SIZE || size > MIN(LARGEST_SIZE, (uint64_t)count * LARGEST_MEAN_VALUE))
        return NULL;
    if (blob_bytes(cache->bytes).size != size || !encodes_values(cache->bytes, values, count)) {
        bool may_be_repeated = size == cache->last_size;

        cache->last_size = size;
        /* At most two replies are alive, or slow readers could each hold a copy. */
        if (!may_be_repeated || is_being_sent(cache->previous))
            return NULL;
        blob_unref(cache->previous);
        cache->previous = cache->bytes;
        cache->bytes = encode(job, values, count, size);
        cache->timer.fire = on_timer;
    }
    extend_expiry(job);
    return blob_ref(cache->bytes);
}

void torch_reply_cache_drop(struct job *job)
{
    timer_stop(&job->core->timers, &job->reply_cache.timer);
    blob_unref(job->reply_cache.bytes);
    blob_unref(job->reply_cache.previous);
    job->reply_cache.bytes = job->reply_cache.previous = NULL;
}

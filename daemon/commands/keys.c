/* SPDX-License-Identifier: MIT */
/* The non-blocking commands on values, and PyTorch's barrier, which is built on a counter. */
#include <stdlib.h>

#include "common/error.h"
#include "daemon/commands/command.h"
#include "daemon/core/client.h"
#include "daemon/core/counter.h"
#include "daemon/core/early_lookup.h"
#include "daemon/core/job.h"
#include "daemon/core/key_wait.h"

/* A page of a listing ends after this many buckets, or once it has this many bytes. */
enum {
    PAGE_BUCKETS = 4096,
    PAGE_BYTES = 256 * 1024
};

static struct blob *find_value(const struct call *call, struct rdzv_bytes key)
{
    struct entry *entry = call_find(call, key);

    return entry ? entry->value : NULL;
}

static enum rdzv_status fail_absent(const struct call *call)
{
    return rdzv_fail(RDZV_ERR_NOT_FOUND, "%s: job %s has no key \"%s\"",
                     rdzv_op_name(call->request->op), call->job->name,
                     RDZV_ESCAPED(call->request->key));
}

/* Takes over @p value. Either it or @p entry may be NULL, after a failed allocation. */
static enum rdzv_status store(struct job *job, struct entry *entry, struct blob *value)
{
    if (!entry || !value) {
        blob_unref(value);
        entry_prune(job->keys, entry);
        return rdzv_fail_nomem("a value in the daemon");
    }
    entry_set_value(job->keys, entry, value);
    key_wait_wake_for_value(job, entry);
    return RDZV_OK;
}

/* Whether the value can be overwritten: it is unshared, and can hold @p size bytes. */
static bool can_reuse_value(const struct entry *entry, size_t size)
{
    return entry && entry->value && entry->value->references == 1 &&
           blob_capacity(entry->value) >= size;
}

enum rdzv_status run_set(struct call *call)
{
    return store(call->job, call_obtain(call, call->request->key),
                 blob_copy(call->job->account, call->request->value));
}

enum rdzv_status run_get(struct call *call)
{
    call->reply.body = blob_ref(find_value(call, call->request->key));
    return call->reply.body ? RDZV_OK : fail_absent(call);
}

/* Writes the sum to the reply and to *out, which may be the entry's present value, reused. */
static enum rdzv_status add(struct call *call, struct entry *entry, int64_t delta,
                            struct blob **out)
{
    const struct blob *old = entry ? entry->value : NULL;
    counter_add_fn *add_to = call->client->has_torch_keys ? counter_add_like_torch : counter_add;
    enum rdzv_status status = add_to(call->request->key, old, delta, &call->reply.number);

    if (status != RDZV_OK)
        return status;
    *out = can_reuse_value(entry, COUNTER_TEXT_MAX)
               ? blob_ref(entry->value)
               : blob_new(call->job->account, COUNTER_TEXT_MAX);
    if (*out)
        counter_write(*out, call->reply.number);
    return RDZV_OK;
}

enum rdzv_status run_add(struct call *call)
{
    struct entry *entry = call_obtain(call, call->request->key);
    struct blob *value;
    enum rdzv_status status = add(call, entry, call->request->number, &value);

    return status == RDZV_OK ? store(call->job, entry, value) : status;
}

/*
 * Adds 1 to the key and blocks on it. Only the arrival that reaches the size wakes the waiters. The
 * reply's number says whether it has.
 */
enum rdzv_status run_torch_barrier(struct call *call)
{
    struct entry *entry = call_obtain(call, call->request->key);
    struct blob *value;
    enum rdzv_status status = add(call, entry, 1, &value);

    if (status != RDZV_OK)
        return status;
    call->reply.number = call->reply.number >= call->request->number;
    if (!entry || !value || call->reply.number)
        return store(call->job, entry, value);

    /* The arrival counts even if the wait cannot be set up, which closes the connection. */
    entry_set_value(call->job->keys, entry, value);
    call->changed = true;
    return wait_for_key(call);
}

/* After a break, the rest of a barrier whose arrival has been counted. */
enum rdzv_status run_counted_barrier(struct call *call)
{
    const struct rdzv_wire_request *request = call->request;
    int64_t count;

    /* A write that has left something other than a number has woken the waiters too. */
    if (counter_add_like_torch(request->key, find_value(call, request->key), 0, &count) !=
            RDZV_OK ||
        count >= request->number)
        return RDZV_OK;
    return wait_for_key(call);
}

enum rdzv_status run_check(struct call *call)
{
    struct entry **entries = early_lookup_find_all(call->client, &call->request->items);

    if (!entries)
        return rdzv_fail_nomem("a check in the daemon");
    call->reply.number = 1;
    for (uint32_t i = 0; call->reply.number && i < call->request->items.count; i++)
        call->reply.number = entry_is_present(entries[i]);
    free(entries);
    return RDZV_OK;
}

enum rdzv_status run_delete(struct call *call)
{
    struct entry *entry = call_find(call, call->request->key);

    if (!entry || !entry->value)
        return fail_absent(call);
    entry_set_value(call->job->keys, entry, NULL);
    entry_prune(call->job->keys, entry);
    return RDZV_OK;
}

/* A copy of @p old that can hold @p size bytes. It grows geometrically, to amortise appends. */
static struct blob *grow(struct call *call, const struct blob *old, size_t size)
{
    struct account *account = call->job->account;
    size_t spare = old ? MIN(size / 2, call->core->settings->max_value - size) : 0;

    /* Only the appended bytes were admitted, so limit the spare capacity to the quota. */
    while (spare > 0 && account_admit(account, call->request->value.size + spare) != RDZV_OK)
        spare /= 2;

    struct blob *value = blob_new(account, size + spare);
    if (value && old)
        blob_append(value, old->data, old->size);
    return value;
}

enum rdzv_status run_append(struct call *call)
{
    struct job *job = call->job;
    struct rdzv_bytes tail = call->request->value;
    struct blob *old = find_value(call, call->request->key);
    size_t size = blob_bytes(old).size + tail.size;
    enum rdzv_status status = check_limit("the value's size after the append", size, "max-value",
                                          call->core->settings->max_value);

    if (status != RDZV_OK)
        return status;

    struct entry *entry = call_obtain(call, call->request->key);
    struct blob *value = can_reuse_value(entry, size) ? blob_ref(old) : grow(call, old, size);
    if (value)
        blob_append(value, tail.data, tail.size);
    return store(job, entry, value);
}

enum rdzv_status run_compare_set(struct call *call)
{
    const struct rdzv_wire_request *request = call->request;
    struct blob *current = find_value(call, request->key);
    bool expects_absent = request->flags & RDZV_FLAG_EXPECT_ABSENT;
    /* PyTorch has no way to tell absent from empty. */
    bool matches =
        current ? !expects_absent && rdzv_bytes_equal(blob_bytes(current), request->expected)
                : expects_absent || (call->client->has_torch_keys && request->expected.size == 0);

    if (matches) {
        enum rdzv_status status = run_set(call);

        call->reply.number = RDZV_COMPARE_STORED | RDZV_COMPARE_PRESENT;
        if (status == RDZV_OK && call->client->has_torch_keys)
            call->reply.body = blob_ref(find_value(call, request->key));
        return status;
    }
    call->reply.number = current ? RDZV_COMPARE_PRESENT : 0;
    call->reply.body = blob_ref(current);
    if (current || !call->client->has_torch_keys)
        return RDZV_OK;
    /* PyTorch always gets a value: the expected one, if the key stays absent. */
    call->reply.body = blob_copy(call->job->account, request->expected);
    return call->reply.body ? RDZV_OK : rdzv_fail_nomem("an answer in the daemon");
}

/* Two-stage prefetching for a loop at index @p at: first an entry, and later its value. */
PREFETCHER prefetch_values(struct entry *const *entries, size_t at, size_t count)
{
    size_t near = at + PREFETCH_AHEAD;
    size_t far = near + PREFETCH_AHEAD;

    if (far >= count)
        return;
    entry_prefetch(entries[far]);
    if (entries[near])
        blob_prefetch(entries[near]->value);
}

enum rdzv_status run_multi_get(struct call *call)
{
    struct reply *reply = &call->reply;
    struct entry **entries = early_lookup_find_all(call->client, &call->request->items);
    uint64_t size = RDZV_REPLY_HEADER_SIZE;

    reply->values = malloc(((size_t)call->request->items.count + 1) * sizeof(struct blob *));
    if (!entries || !reply->values) {
        free(entries);
        return rdzv_fail_nomem("a multi-get in the daemon");
    }
    reply->value_count = call->request->items.count;
    for (uint32_t i = 0; i < reply->value_count; i++) {
        prefetch_values(entries, i, reply->value_count);
        reply->values[i] = entries[i] ? entries[i]->value : NULL;
        size += sizeof(uint32_t) + blob_bytes(reply->values[i]).size;
    }
    free(entries);
    if (call->client->has_torch_keys)
        reply->body = torch_reply_cache_obtain(call->job, reply->values, reply->value_count);
    if (call->client->is_sessionless)
        return RDZV_OK; /* PyTorch's protocol has no frames, so max-message does not apply. */
    return check_limit("the size of the multi-get's answer", size, "max-message",
                       call->core->settings->max_message);
}

/* False if out of memory. */
static bool copy_values(const struct call *call, struct blob **values)
{
    struct rdzv_bytes rest = call->request->items.encoded;
    struct rdzv_bytes key;
    struct rdzv_bytes value;

    for (; rdzv_item_next(&rest, &key) && rdzv_item_next(&rest, &value); values++) {
        *values = blob_copy(call->job->account, value);
        if (!*values)
            return false;
    }
    return true;
}

/* Takes over the values. No waiter is woken until all of them are stored. */
static void assign_all(struct job *job, struct entry **entries, struct blob **values, size_t count)
{
    bool is_watched = false;

    for (size_t i = 0; i < count; i++) {
        prefetch_values(entries, i, count);
        entry_set_value(job->keys, entries[i], values[i]);
        is_watched |= entries[i]->watchers != NULL;
    }
    for (size_t i = 0; is_watched && i < count; i++)
        key_wait_wake_for_value(job, entries[i]);
}

enum rdzv_status run_multi_set(struct call *call)
{
    struct keyspace *keys = call->job->keys;
    const struct key_list list = {call->request->items.encoded, call->client->has_torch_keys,
                                  .has_values = true};
    size_t count = call->request->items.count / 2;
    struct entry **entries = calloc(count + 1, sizeof(struct entry *));
    struct blob **values = calloc(count + 1, sizeof(struct blob *));

    if (entries)
        early_lookup_use(call->client, list, entries);

    bool is_prepared =
        entries && values && copy_values(call, values) && keyspace_obtain_all(keys, list, entries);
    if (is_prepared) {
        assign_all(call->job, entries, values, count);
    } else {
        keyspace_prune_all(keys, list);
        for (size_t i = 0; values && i < count; i++)
            blob_unref(values[i]);
    }
    free(entries);
    free(values);
    return is_prepared ? RDZV_OK : rdzv_fail_nomem("a multi-set in the daemon");
}

static void list_chain(struct rdzv_buffer *page, const struct table_link *link,
                       struct rdzv_bytes prefix)
{
    for (; link; link = link->next) {
        const struct entry *entry = container_of(link, struct entry, by_name);

        if (entry->value && !entry->bare && rdzv_starts_with(entry_name(entry), prefix))
            rdzv_item_encode(page, entry_name(entry));
    }
}

enum rdzv_status run_list_keys(struct call *call)
{
    struct rdzv_buffer page = {0};
    uint64_t cursor = (uint64_t)call->request->number;
    int buckets = 0;

    do
        list_chain(&page, table_scan(&call->job->keys->entries, &cursor), call->request->key);
    while (cursor != 0 && ++buckets < PAGE_BUCKETS && page.size < PAGE_BYTES);

    call->reply.number = (int64_t)cursor;
    if (!page.failed)
        call->reply.body = blob_copy(call->job->account, rdzv_mem(page.data, page.size));
    rdzv_buffer_free(&page);
    return call->reply.body ? RDZV_OK : rdzv_fail_nomem("a list of keys in the daemon");
}

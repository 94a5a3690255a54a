/* SPDX-License-Identifier: MIT */
/* Wakes waiters after a write, and words the error of a wait that times out or is cancelled. */
#include "daemon/core/key_wait.h"

#include <stdio.h>

#include "common/units.h"
#include "daemon/core/client.h"
#include "daemon/core/job.h"

/* Marks the watch's key as seen. If its set lacks no other, answers the waiters with @p body. */
static void satisfy(struct keyspace *keys, struct watch *watch, struct blob *body)
{
    struct watch_set *set = watch->set;
    struct waiter *next;

    entry_unwatch(keys, set->kind, watch);
    if (--set->unseen > 0)
        return;
    /* The last answer frees the set. */
    for (struct waiter *waiter = TAILQ_FIRST(&set->waiters); waiter; waiter = next) {
        next = TAILQ_NEXT(waiter, in_watching);
        waiter_answer(waiter, RDZV_OK, body);
    }
}

static void satisfy_all(struct job *job, struct entry *entry, enum watch_kind kind,
                        struct blob *body)
{
    struct watch *watch;

    while ((watch = entry_first_watch(entry, kind)))
        satisfy(job->keys, watch, body);
}

void key_wait_wake_for_value(struct job *job, struct entry *entry)
{
    satisfy_all(job, entry, WATCH_VALUE, entry->value);
    satisfy_all(job, entry, WATCH_PRESENCE, NULL);
    satisfy_all(job, entry, WATCH_TORCH, NULL);
}

static void satisfy_oldest_torch_wait(struct job *job, struct entry *entry)
{
    struct watch *watch;
    bool was_wanted = false;

    while (!was_wanted && (watch = entry_first_watch(entry, WATCH_TORCH))) {
        was_wanted = !watch_set_is_abandoned(watch->set);
        satisfy(job->keys, watch, NULL);
    }
}

void key_wait_wake_for_item(struct job *job, struct entry *entry)
{
    satisfy_all(job, entry, WATCH_PRESENCE, NULL);

    struct watch *pop = entry_first_watch(entry, WATCH_ITEM);
    if (pop) {
        struct blob *item = entry_pop(entry);

        satisfy(job->keys, pop, item);
        blob_unref(item);
    } else {
        satisfy_oldest_torch_wait(job, entry);
    }
}

const char *key_wait_describe_absent(char out[KEY_WAIT_TEXT_MAX], const struct waiter *waiter)
{
    enum {
        ROOM_FOR_ONE_MORE = 200
    };
    const struct watch_set *set = waiter->watching;
    size_t length = 0;
    uint32_t named = 0;

    for (uint32_t i = 0; i < set->count; i++) {
        const struct entry *entry = set->watches[i].entry;

        if (length + ROOM_FOR_ONE_MORE > KEY_WAIT_TEXT_MAX)
            break;
        if (entry)
            length += (size_t)snprintf(out + length, KEY_WAIT_TEXT_MAX - length, "%s\"%s\"",
                                       named++ ? ", " : "", RDZV_ESCAPED(entry_name(entry)));
    }
    if (named < set->unseen)
        snprintf(out + length, KEY_WAIT_TEXT_MAX - length, " and %u more", set->unseen - named);
    return out;
}

void key_wait_give_up(struct waiter *waiter, enum rdzv_status status)
{
    struct client *client = waiter->client;
    char absent[KEY_WAIT_TEXT_MAX];
    const char *what = waiter->watching->unseen == 1 ? "missing key" : "missing keys";
    struct blob *message =
        blob_printf(client->account, "%s: %s after %s; %s %s", rdzv_op_name(waiter->op),
                    rdzv_strerror(status), RDZV_DURATION(client->core->now_ms - waiter->since_ms),
                    waiter->op == RDZV_OP_POP_WAIT ? "no item in the queue" : what,
                    key_wait_describe_absent(absent, waiter));

    waiter_answer(waiter, status, message);
    blob_unref(message);
}

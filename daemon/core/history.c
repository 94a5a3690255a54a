/* SPDX-License-Identifier: MIT */
/*
 * Stores events, finds them by ID and evicts them. Their memory is not a job's: what outlived a
 * large job would pin that job's heap.
 */
#include "daemon/core/history.h"

#include <stdlib.h>

#include "daemon/core/job.h"

/* The jobs without an owner count as one user. */
struct user_history {
    LIST_ENTRY(user_history) in_history;
    bool has_owner;
    uint32_t owner;
    struct event_list events; /* Oldest first. */
    size_t size;
};

struct index_entry {
    uint64_t id;
    struct stored_event *stored; /* NULL is the tombstone of an evicted event. */
};

static struct index_entry *index_of(const struct history *history)
{
    return (struct index_entry *)(void *)history->index.data;
}

static size_t index_length(const struct history *history)
{
    return history->index.size / sizeof(struct index_entry);
}

/* The position of the first entry above @p id. */
static size_t index_seek(const struct history *history, uint64_t id)
{
    size_t low = 0, high = index_length(history);

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (index_of(history)[middle].id <= id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void index_remove(struct history *history, uint64_t id)
{
    struct index_entry *index = index_of(history);
    size_t kept = 0;

    index[index_seek(history, id) - 1].stored = NULL;
    if (--history->count >= index_length(history) / 2)
        return;
    for (size_t i = 0; i < index_length(history); i++) {
        if (index[i].stored)
            index[kept++] = index[i];
    }
    history->index.size = kept * sizeof(*index);
}

const struct event *history_after(const struct history *history, uint64_t id)
{
    for (size_t i = index_seek(history, id); i < index_length(history); i++) {
        if (index_of(history)[i].stored)
            return &index_of(history)[i].stored->event;
    }
    return NULL;
}

static struct user_history *obtain_user(struct history *history, const struct event *event)
{
    struct user_history *user;

    LIST_FOREACH (user, &history->users, in_history) {
        if (user->has_owner == event->has_owner && user->owner == event->owner)
            return user;
    }
    user = malloc(sizeof(*user));
    if (!user)
        return NULL;
    *user = (struct user_history){.has_owner = event->has_owner, .owner = event->owner};
    TAILQ_INIT(&user->events);
    LIST_INSERT_HEAD(&history->users, user, in_history);
    return user;
}

static void prune_user(struct user_history *user)
{
    if (!user || !TAILQ_EMPTY(&user->events))
        return;
    LIST_REMOVE(user, in_history);
    free(user);
}

/* A tie goes by the age of the events, since a restart changes the order of the list. */
static struct stored_event *oldest_of_largest_user(const struct history *history)
{
    const struct user_history *largest = LIST_FIRST(&history->users), *user;

    LIST_FOREACH (user, &history->users, in_history) {
        if (user->size > largest->size ||
            (user->size == largest->size &&
             TAILQ_FIRST(&user->events)->event.id < TAILQ_FIRST(&largest->events)->event.id))
            largest = user;
    }
    return TAILQ_FIRST(&largest->events);
}

static void evict(struct history *history, struct stored_event *stored)
{
    if (stored->family) {
        TAILQ_REMOVE(&stored->family->events, stored, in_family);
        stored->family->size -= stored->size;
    }
    TAILQ_REMOVE(&stored->user->events, stored, in_user);
    stored->user->size -= stored->size;
    prune_user(stored->user);
    history->size -= stored->size;
    index_remove(history, stored->event.id);
    free(stored);
}

/* Whatever a text came from, it cannot reach a terminal as a control code, or break the JSON. */
static char *copy_text(struct rdzv_bytes *text, char *to)
{
    *text = rdzv_str(rdzv_copy_printable(to, EVENT_TEXT_MAX + 1, *text));
    return to + text->size + 1;
}

static struct stored_event *copy_event(const struct event *event)
{
    struct stored_event copy = {.event = *event, .size = sizeof(copy)};
    struct rdzv_bytes *texts[] = {&copy.event.job, &copy.event.host, &copy.event.message,
                                  &copy.event.result};

    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        copy.size += MIN(texts[i]->size, EVENT_TEXT_MAX) + 1;

    struct stored_event *stored = malloc(copy.size);
    if (!stored)
        return NULL;

    char *next = stored->texts;
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        next = copy_text(texts[i], next);
    memcpy(stored, &copy, offsetof(struct stored_event, texts));
    return stored;
}

static void make_room(struct core *core, const struct family_history *family)
{
    struct history *history = &core->history;
    struct stored_event *next;

    for (struct stored_event *oldest = family ? TAILQ_FIRST(&family->events) : NULL;
         oldest && family->size > FAMILY_HISTORY_MAX; oldest = next) {
        next = TAILQ_NEXT(oldest, in_family);
        evict(history, oldest);
    }
    while (history->size > history_limit_of(core->settings))
        evict(history, oldest_of_largest_user(history));
}

bool history_add(struct core *core, struct family_history *family, const struct event *event)
{
    struct history *history = &core->history;
    struct stored_event *stored = copy_event(event);
    struct user_history *user = stored ? obtain_user(history, event) : NULL;

    if (user)
        rdzv_buffer_append(&history->index, &(struct index_entry){event->id, stored},
                           sizeof(struct index_entry));
    if (!user || history->index.failed) {
        history->index.failed = false;
        prune_user(user);
        free(stored);
        return false;
    }
    stored->user = user;
    stored->family = family;
    TAILQ_INSERT_TAIL(&user->events, stored, in_user);
    user->size += stored->size;
    if (family) {
        TAILQ_INSERT_TAIL(&family->events, stored, in_family);
        family->size += stored->size;
    }
    history->size += stored->size;
    history->count++;
    history->last_id = event->id;
    make_room(core, family);
    return true;
}

struct family_history *history_of_family(struct job *job)
{
    struct job *head = job_head(job);

    if (!head->history && (head->history = calloc(1, sizeof(*head->history))))
        TAILQ_INIT(&head->history->events);
    return head->history;
}

void history_detach(struct job *job)
{
    struct stored_event *stored;

    if (!job->history)
        return;
    TAILQ_FOREACH (stored, &job->history->events, in_family)
        stored->family = NULL;
    free(job->history);
    job->history = NULL;
}

void history_free(struct history *history)
{
    struct user_history *next;

    for (size_t i = 0; i < index_length(history); i++)
        free(index_of(history)[i].stored);
    for (struct user_history *user = LIST_FIRST(&history->users); user; user = next) {
        next = LIST_NEXT(user, in_history);
        free(user);
    }
    rdzv_buffer_free(&history->index);
}

/* SPDX-License-Identifier: MIT */
/*
 * The history: events that outlive their jobs. It is bounded at two levels. A family that is over
 * its limit loses its own oldest events. When the whole is over max-history, the user who holds the
 * most loses theirs, which gives each user a max-min fair share.
 */
#pragma once

#include <rdzv/rdzv.h>
#include <sys/queue.h>

#include "common/buffer.h"

struct core;
struct job;

/** Snapshots store these numbers. */
enum event_kind {
    EVENT_CREATED,
    EVENT_ENDED,
    EVENT_RESET,
    EVENT_ABORTED,
    EVENT_LAUNCH,
    EVENT_FAILURE,
    EVENT_LOST,
    EVENT_STUCK,
    EVENT_OUTCOME,
    EVENT_KIND_COUNT
};

enum {
    EVENT_TEXT_MAX = 1024,
    FAMILY_HISTORY_MAX = 256 * 1024,
    /* An event's ID is at least this many times its time. */
    EVENT_IDS_PER_MS = 1000
};

/** What an event says. Its texts are escaped, and empty where they do not apply. */
struct event {
    /* IDs ascend. They follow the time, so they also do when a daemon comes back empty. */
    uint64_t id;
    uint64_t time_ms; /* Unix time. */
    enum event_kind kind;
    bool is_first; /* Its attempt began to fail here, on this host. */
    bool has_owner;
    uint32_t owner;
    uint64_t instance, head_instance; /* Of its job, and of the head of that job's family. */
    int64_t rank;                     /* -1 if it has none. */
    int64_t number;   /* A launch's attempt, an outcome's exit status, or an ended job's age. */
    uint64_t omitted; /* The family's events that the rate limit dropped just before this one. */
    struct rdzv_bytes job, host, message;
    struct rdzv_bytes result; /* The name of a failure's status, or of an outcome. */
};

/** The history's copy of an event. A NUL follows each of its texts. */
struct stored_event {
    struct event event;
    size_t size;
    struct user_history *user;
    struct family_history *family; /* NULL once the family has ended. */
    TAILQ_ENTRY(stored_event) in_user, in_family;
    char texts[];
};

/** The part of a family that has not ended. */
struct family_history {
    TAILQ_HEAD(event_list, stored_event) events; /* Oldest first. */
    size_t size;
    uint64_t refilled_ms; /* When its rate limit's token bucket will be full again. */
    uint64_t omitted;     /* The events dropped since the last that was kept. */
};

/** All zeroes is an empty history. */
struct history {
    struct rdzv_buffer index; /* Of struct index_entry, by ID. */
    size_t count, size;
    uint64_t last_id;
    LIST_HEAD(, user_history) users;
    /* Unix time less the core's. The loop keeps it up to date, and the journal records changes. */
    uint64_t clock_offset_ms, recorded_offset_ms;
};

/** The history of @p job's family, which is made if need be. NULL if out of memory. */
struct family_history *history_of_family(struct job *job);

/**
 * Copy an event, whose ID is above all others, and make room for it. False if out of memory.
 * @param family NULL if the event's family has ended.
 */
bool history_add(struct core *core, struct family_history *family, const struct event *event);

/** The event with the lowest ID above @p id, or NULL. */
const struct event *history_after(const struct history *history, uint64_t id);

/** Call this when a job is freed. Its events stay. */
void history_detach(struct job *job);

/** Call this once every job has been freed. */
void history_free(struct history *history);

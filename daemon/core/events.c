/* SPDX-License-Identifier: MIT */
/* Words the history's events, limits their rate, and marks one first failure in each attempt. */
#include "daemon/core/events.h"

#include <stdio.h>

#include "common/clock.h"
#include "common/error.h"
#include "daemon/core/job.h"

enum {
    /* A token bucket for each family. */
    BURST = 200,
    REFILL_MS = 1000,
    /* Ranks, their launchers and the daemon each notice one failure, up to about this far apart. */
    ECHO_MS = 60 * 1000
};

static struct stored_event *newest_event(const struct job *job)
{
    struct family_history *family = job_head(job)->history;

    return family ? TAILQ_LAST(&family->events, event_list) : NULL;
}

#define EVENTS_FOREACH_REVERSE(stored, job) \
    for ((stored) = newest_event(job); stored; (stored) = TAILQ_PREV(stored, event_list, in_family))

static uint64_t unix_time_ms(const struct core *core)
{
    return (core->now_ms + core->history.clock_offset_ms) % (INT64_MAX / EVENT_IDS_PER_MS);
}

static bool is_recent(const struct job *job, const struct event *event)
{
    return event->time_ms + ECHO_MS > unix_time_ms(job->core);
}

/* Lost nodes come in crowds, so they get only half the bucket, and leave room for the outcome. */
static bool take_token(struct family_history *family, uint64_t now_ms, enum event_kind kind)
{
    uint64_t refilled_ms = MAX(family->refilled_ms, now_ms) + REFILL_MS;
    uint64_t burst = kind == EVENT_LOST ? BURST / 2 : BURST;

    if (kind != EVENT_ENDED && refilled_ms - now_ms > burst * REFILL_MS) {
        family->omitted++;
        return false;
    }
    family->refilled_ms = refilled_ms;
    return true;
}

static void add(struct job *job, struct event event)
{
    struct core *core = job->core;
    /* A journal of format 1 does not say at what time of day its commands ran. */
    struct family_history *family = core->replay_version == 1 ? NULL : history_of_family(job);

    if (!family || !take_token(family, core->now_ms, event.kind))
        return;
    event.time_ms = unix_time_ms(core);
    event.id = MAX(core->history.last_id + 1, event.time_ms * EVENT_IDS_PER_MS);
    event.has_owner = job->options.has_owner;
    event.owner = job->options.has_owner ? job->options.owner : 0;
    event.instance = job->instance;
    event.head_instance = job_head(job)->instance;
    event.job = rdzv_str(job->name);
    event.omitted = family->omitted;
    family->omitted = history_add(core, family, &event) ? 0 : family->omitted + 1;
}

static struct event plain_event(enum event_kind kind, const char *message)
{
    return (struct event){.kind = kind, .rank = -1, .message = rdzv_str(message)};
}

void event_note_creation(struct job *job, const struct client *creator)
{
    char message[EVENT_TEXT_MAX];

    snprintf(message, sizeof(message), "from %s (pid %u)", blob_text(creator->host), creator->pid);
    if (!job->parent)
        add(job, plain_event(EVENT_CREATED, message));
}

/* A launcher has the last word on its launch. Without one, a failure that stands is the result. */
static const struct event *find_result(const struct job *job)
{
    const struct event *failure = NULL;
    const struct stored_event *stored;

    EVENTS_FOREACH_REVERSE (stored, job) {
        const struct event *event = &stored->event;

        if (event->kind == EVENT_OUTCOME)
            return event;
        if (event->kind == EVENT_LAUNCH || event->kind == EVENT_RESET)
            break;
        if (!failure &&
            (event->kind == EVENT_LOST || (event->kind == EVENT_FAILURE && !job->has_regrouped)))
            failure = event;
    }
    return failure;
}

struct family_result events_result_of(const struct job *head)
{
    const struct event *event = head->aborted ? NULL : find_result(head);

    if (!event)
        return (struct family_result){head->aborted ? "aborted" : NULL, NULL, -1};
    return (struct family_result){
        .outcome = event->kind == EVENT_OUTCOME ? event->result.data : "failed",
        .host = event->host.size > 0 ? event->host.data : NULL,
        .rank = event->rank,
    };
}

void event_note_end(struct job *job, const char *cause)
{
    struct event event = plain_event(EVENT_ENDED, cause);

    if (job->parent)
        return;

    struct family_result result = events_result_of(job);
    event.result = rdzv_str(result.outcome ? result.outcome : "");
    event.host = rdzv_str(result.host ? result.host : "");
    event.rank = result.rank;
    event.number = (int64_t)(job->core->now_ms - job->created_ms);
    add(job, event);
}

void event_note_reset(struct job *job)
{
    add(job, plain_event(EVENT_RESET, ""));
}

void event_note_abort(struct job *job, const char *message)
{
    add(job, plain_event(EVENT_ABORTED, message));
}

/* Node 0 speaks for the launch. A record without ranks is of a pause. */
void event_note_launch(const struct launch *launch)
{
    char command[EVENT_TEXT_MAX];
    struct event event = plain_event(
        EVENT_LAUNCH, rdzv_escape(command, sizeof(command), blob_bytes(launch->command)));

    event.host = blob_bytes(launch->client->host);
    event.number = launch->attempt;
    if (launch->node == 0 && launch_rank_count(launch) > 0)
        add(launch->client->job, event);
}

/* Whether @p news is a failure that the history has heard of already, from another witness. */
static bool is_echo(const struct job *job, const struct event *news)
{
    const struct stored_event *stored;

    EVENTS_FOREACH_REVERSE (stored, job) {
        const struct event *event = &stored->event;
        /* The job's failure is replaced only by that of another attempt. */
        bool are_two_attempts = event->kind == EVENT_FAILURE && news->kind == EVENT_FAILURE;

        if (!is_recent(job, event))
            break;
        if (event->kind == EVENT_OUTCOME || (event->is_first && !are_two_attempts))
            return true;
    }
    return false;
}

/* A node is lost to the launchers' group, and again when its launcher's record expires. */
static void add_loss(struct job *job, struct rdzv_bytes host, const char *message)
{
    struct event event = plain_event(EVENT_LOST, message);
    const struct stored_event *stored;

    EVENTS_FOREACH_REVERSE (stored, job) {
        if (!is_recent(job, &stored->event))
            break;
        if (stored->event.kind == EVENT_LOST && rdzv_bytes_equal(stored->event.host, host))
            return;
    }
    event.host = host;
    event.is_first = host.size > 0 && !is_echo(job, &event);
    add(job, event);
}

void event_note_lost_launcher(const struct launch *launch)
{
    char message[EVENT_TEXT_MAX];

    snprintf(message, sizeof(message), "the launcher of node %u (pid %u): %s", launch->node,
             launch->client->pid, launch_loss_cause(launch));
    add_loss(launch->client->job, blob_bytes(launch->client->host), message);
}

void event_note_failure(struct job *job, enum rdzv_status status, const struct blob *failure,
                        bool is_consequence)
{
    struct rdzv_failure fields;

    rdzv_failure_decode(status, failure ? blob_bytes(failure) : rdzv_str(blob_text(NULL)), &fields);

    /* Launchers abort their group to stop each other, and then say why in their outcome. */
    bool is_of_launchers = rdzv_is_launchers_group(rdzv_str(fields.group));
    if (is_of_launchers && status == RDZV_ERR_PEER_LOST)
        add_loss(job, rdzv_str(fields.host), fields.message);
    if (is_consequence || (is_of_launchers && status != RDZV_ERR_TIMEOUT))
        return;

    struct event event = plain_event(EVENT_FAILURE, fields.message);
    event.host = rdzv_str(fields.host);
    event.rank = is_of_launchers ? -1 : fields.world_rank;
    event.result = rdzv_str(rdzv_status_name(status));
    event.is_first = fields.host[0] && status != RDZV_ERR_CANCELLED && !is_echo(job, &event);
    add(job, event);
}

void event_note_hang(struct job *job, struct rdzv_bytes host, struct rdzv_bytes message)
{
    add(job, (struct event){.kind = EVENT_STUCK, .rank = -1, .host = host, .message = message});
}

/** The attempt that has had no outcome yet. */
struct open_attempt {
    struct event *first;      /* Its first failure, or NULL. */
    const struct event *hang; /* Its latest, or NULL. */
    bool has_launch;          /* rdzv-run started it. */
};

static struct open_attempt find_open_attempt(const struct job *job)
{
    struct open_attempt attempt = {0};
    struct stored_event *stored;

    EVENTS_FOREACH_REVERSE (stored, job) {
        enum event_kind kind = stored->event.kind;

        attempt.has_launch = kind == EVENT_LAUNCH;
        if (kind == EVENT_OUTCOME || kind == EVENT_LAUNCH || kind == EVENT_RESET)
            break;
        if (stored->event.is_first && !attempt.first)
            attempt.first = &stored->event;
        if (kind == EVENT_STUCK && !attempt.hang)
            attempt.hang = &stored->event;
    }
    return attempt;
}

bool events_have_hang_within(const struct job *job, uint64_t span_ms)
{
    const struct event *hang = find_open_attempt(job).hang;

    return hang && rdzv_after(hang->time_ms, span_ms) > unix_time_ms(job->core);
}

/*
 * A hang that nobody ends lasts until a rank that waits times out, and the launcher sees that rank
 * fail first. The outcome's message is put in @p storage.
 */
static void blame_hang(const struct job *job, struct event *outcome, char storage[EVENT_TEXT_MAX])
{
    const struct event *hang = find_open_attempt(job).hang;

    if (!hang || hang->host.size == 0 || rdzv_bytes_equal(hang->host, outcome->host))
        return;
    snprintf(storage, EVENT_TEXT_MAX, "after a hang on this host: %.*s", (int)outcome->message.size,
             (const char *)outcome->message.data);
    outcome->message = rdzv_str(storage);
    outcome->host = hang->host;
    outcome->rank = -1;
}

/*
 * Ranks that their launcher stops, for a signal or a hang, say nothing about their own hosts.
 * rdzv-run knows when it has done that, and has already taken the daemon's view into account.
 */
static void settle_first_failure(const struct job *job, struct event *outcome, bool was_stopped)
{
    struct open_attempt attempt = find_open_attempt(job);
    bool has_host = outcome->host.size > 0;

    if (attempt.first && was_stopped && is_recent(job, attempt.first))
        attempt.first->is_first = false;
    if (attempt.first && has_host && attempt.has_launch)
        attempt.first->is_first = rdzv_bytes_equal(attempt.first->host, outcome->host);
    outcome->is_first = has_host && !(attempt.first && attempt.first->is_first);
}

void event_note_outcome(struct job *job, const struct launch_report *report,
                        const struct rdzv_culprit *culprit, bool was_hung)
{
    char message[EVENT_TEXT_MAX], longer_message[EVENT_TEXT_MAX], host[RDZV_LABEL_MAX + 1];
    struct event event = plain_event(
        EVENT_OUTCOME, rdzv_escape_message(message, sizeof(message), blob_bytes(report->message)));

    if (report->outcome != LAUNCH_STOPPED && report->outcome != LAUNCH_SUCCEEDED &&
        culprit->host.size > 0) {
        event.host = rdzv_str(rdzv_escape(host, sizeof(host), culprit->host));
        event.rank = MAX(culprit->rank, -1);
    }
    if (was_hung && event.rank >= 0) /* A node that is lost or unhealthy has no rank. */
        blame_hang(job, &event, longer_message);
    settle_first_failure(job, &event, report->outcome == LAUNCH_STOPPED);
    event.result = rdzv_str(launch_outcome_name(report->outcome));
    event.number = report->exit_status;
    add(job, event);
}

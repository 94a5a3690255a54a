/* SPDX-License-Identifier: MIT */
/* Admits and stores reports, probes for them, and lists the jobs that may be hung. */
#include "daemon/core/rank_reports.h"

#include "daemon/core/client.h"
#include "daemon/core/job.h"

/* Whatever a client claims, sums of times then fit in JSON's integers. */
#define LONGEST_WAIT_MS (UINT64_C(1) << 48)

enum {
    STACKS_FRESH_MS = 5000,
    PROBE_AGAIN_MS = 1000, /* A probe or its answer may be lost with a connection. */
    EXIT_MS = 10 * 1000,   /* From a call's timeout to the end of its process. */
    /* A launcher sends its outcome once it has stopped the ranks, which can take this long. */
    WIND_DOWN_MS = 60 * 1000,
};

static void drop(struct stored_report *report)
{
    blob_unref(report->ranks);
    *report = (struct stored_report){0};
}

static bool is_fresh(const struct stored_report *report, uint64_t now_ms)
{
    return report->ranks && now_ms - report->at_ms <= STACKS_FRESH_MS;
}

static bool is_within_rate(struct reporter *reporter, uint64_t now_ms)
{
    if (reporter->second != now_ms / 1000) {
        reporter->second = now_ms / 1000;
        reporter->unasked = 0;
    }
    return ++reporter->unasked <= RDZV_REPORTS_PER_SECOND;
}

/* Reports leave a quarter of the quota free, so that they are not what makes a job's write fail. */
static bool has_room(const struct client *client, size_t size)
{
    uint64_t limit = client->core->settings->max_job_memory;

    return job_head(client->job)->account->used + size <= limit - limit / 4 &&
           account_admit(client->account, size) == RDZV_OK;
}

static void store(struct client *client, struct rdzv_list ranks, bool has_stacks)
{
    struct reporter *reporter = client->reporter;
    uint64_t now_ms = client->core->now_ms;

    drop(&reporter->latest);
    if (has_stacks || !is_fresh(&reporter->with_stacks, now_ms))
        drop(&reporter->with_stacks);
    if (has_room(client, ranks.encoded.size))
        reporter->latest.ranks = blob_copy(client->account, ranks.encoded);
    if (!reporter->latest.ranks) {
        if (job_may_warn(client->job))
            log_line(client->core->logger, RDZV_LOG_WARNING,
                     "job %s: no memory for a report of its ranks, so a hang may name nobody; "
                     "raise max-job-memory",
                     client->job->name);
        return;
    }
    reporter->latest.count = ranks.count;
    reporter->latest.at_ms = now_ms;
    if (has_stacks) {
        reporter->with_stacks = reporter->latest;
        blob_ref(reporter->with_stacks.ranks);
    }
}

void reports_accept(struct client *client, struct rdzv_list ranks, bool has_stacks)
{
    uint64_t waited_ms;

    if (!client->reporter)
        client->reporter = account_zalloc(client->account, sizeof(*client->reporter));

    struct reporter *reporter = client->reporter;
    if (!reporter)
        return;

    bool answers =
        reporter->owed == RDZV_PROBE_REPORT || (reporter->owed == RDZV_PROBE_STACKS && has_stacks);
    if ((!answers && !is_within_rate(reporter, client->core->now_ms)) ||
        !rdzv_report_check(ranks, &waited_ms))
        return;
    if (answers)
        reporter->owed = RDZV_PROBE_HEARTBEAT;
    reports_note_wait(client, CALLS_OF_REPORT, waited_ms);
    store(client, ranks, has_stacks);
}

const struct stored_report *reports_current(const struct client *client, bool wants_stacks)
{
    const struct reporter *reporter = client->reporter;

    if (!reporter)
        return NULL;
    return wants_stacks && is_fresh(&reporter->with_stacks, client->core->now_ms)
               ? &reporter->with_stacks
               : &reporter->latest;
}

static uint64_t longest_call_ms(const struct client *client)
{
    uint64_t longest_ms = 0;

    for (int source = 0; source < CALL_SOURCE_COUNT; source++) {
        const struct long_call *call = &client->long_calls[source];

        if (call->waited_ms)
            longest_ms = MAX(longest_ms, call->waited_ms + client->core->now_ms - call->heard_ms);
    }
    return longest_ms;
}

static void count_long_call(struct job *job, int change)
{
    struct job *head = job_head(job);

    if (head->long_calls == 0) {
        LIST_INSERT_HEAD(&job->core->waiting_families, head, in_waiting_families);
        head->hang.watched_ms = head->hang.next_look_ms = job->core->now_ms;
        head->hang.was_suspended = false;
    }
    head->long_calls += (size_t)change;
    if (head->long_calls == 0)
        LIST_REMOVE(head, in_waiting_families);
}

void reports_note_wait(struct client *client, enum call_source source, uint64_t waited_ms)
{
    struct long_call *call = &client->long_calls[source];
    bool is_long = waited_ms >= RDZV_LONG_CALL_MS && !client->core->replaying;

    if (is_long != (call->waited_ms != 0))
        count_long_call(client->job, is_long ? 1 : -1);
    *call = (struct long_call){is_long ? MIN(waited_ms, LONGEST_WAIT_MS) : 0, client->core->now_ms};
}

static void note_if_hang_was_fatal(const struct job *job)
{
    struct hang *hang = &job_head(job)->hang;
    uint64_t now_ms = job->core->now_ms;

    if (hang->hung_ms && now_ms - hang->seen_ms <= EXIT_MS)
        hang->fatal_ms = now_ms;
}

void reports_note_close(struct client *client)
{
    if (!client->job)
        return;
    note_if_hang_was_fatal(client->job);
    for (int source = 0; source < CALL_SOURCE_COUNT; source++)
        reports_note_wait(client, source, 0);
}

void reports_forget(struct client *client)
{
    reports_note_close(client);
    if (client->reporter) {
        drop(&client->reporter->latest);
        drop(&client->reporter->with_stacks);
        account_free(client->reporter);
    }
}

uint64_t reports_longest_call_ms(const struct job *job)
{
    const struct client *client;
    uint64_t longest_ms = 0;

    if (job_head(job)->long_calls == 0)
        return 0;
    LIST_FOREACH (client, &job->clients, in_job)
        longest_ms = MAX(longest_ms, longest_call_ms(client));
    return longest_ms;
}

uint64_t reports_longest_family_call_ms(const struct job *job)
{
    const struct job *each;
    uint64_t longest_ms = 0;

    JOB_AND_CHILDREN_FOREACH (each, job)
        longest_ms = MAX(longest_ms, reports_longest_call_ms(each));
    return longest_ms;
}

uint64_t reports_hung_ms(const struct job *job)
{
    const struct hang *hang = &job_head(job)->hang;
    uint64_t since_ms = job->core->now_ms - hang->found_ms;

    return hang->hung_ms && reports_longest_family_call_ms(job) > since_ms
               ? hang->hung_ms + since_ms
               : 0;
}

bool reports_was_just_hung(const struct job *job)
{
    const struct hang *hang = &job_head(job)->hang;

    return hang->fatal_ms && job->core->now_ms - hang->fatal_ms <= WIND_DOWN_MS;
}

static void probe_reporter(struct client *client, enum rdzv_probe wanted)
{
    struct reporter *reporter = client->reporter;
    uint64_t now_ms = client->core->now_ms;

    if (!client->link ||
        (reporter->owed >= wanted && now_ms - reporter->probed_ms < PROBE_AGAIN_MS))
        return;
    reporter->owed = MAX(reporter->owed, wanted);
    reporter->probed_ms = now_ms;
    client->owes_probe_answer = true;
    client_send(client, &(struct reply){.kind = RDZV_REPLY_PROBE, .number = reporter->owed});
}

void reports_probe(struct job *job, enum rdzv_probe wanted)
{
    struct job *each;
    struct client *client;

    JOB_AND_CHILDREN_FOREACH (each, job) {
        LIST_FOREACH (client, &each->clients, in_job) {
            if (client->reporter && wanted != RDZV_PROBE_HEARTBEAT)
                probe_reporter(client, wanted);
            else if (!TAILQ_EMPTY(&client->members))
                client_probe(client);
        }
    }
}

bool reports_are_owed_by(const struct client *client)
{
    return client->link && client->reporter && client->reporter->owed != RDZV_PROBE_HEARTBEAT;
}

bool reports_waiter_has_answered(const struct job *head)
{
    const struct client *client;

    TAILQ_FOREACH (client, &head->family_clients, in_family) {
        if (client->link && !client->owes_probe_answer && longest_call_ms(client) > 0)
            return true;
    }
    return false;
}

size_t reports_count_unanswered(const struct job *job)
{
    const struct client *client;
    const struct job *each;
    size_t count = 0;

    JOB_AND_CHILDREN_FOREACH (each, job) {
        LIST_FOREACH (client, &each->clients, in_job)
            count += client->owes_probe_answer || reports_are_owed_by(client);
    }
    return count;
}

/* SPDX-License-Identifier: MIT */
/* Passes on the clients' own reports, and puts what is known of groups in the same form. */
#include "daemon/report/rank_pages.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/clock.h"
#include "daemon/core/elastic.h"
#include "daemon/core/job.h"
#include "daemon/core/waiter.h"

enum {
    PAGE_SIZE_ENOUGH = 512 * 1024,
    MEMBERS_MAX = RDZV_REPORT_CALLS_MAX / 3, /* Of one client. Each gives up to three calls. */
    KEY_SIZE = 32,
};

/* A list that is being encoded. */
struct items {
    struct rdzv_buffer encoded;
    uint32_t count;
};

static struct rdzv_list list_of(const struct items *items)
{
    return (struct rdzv_list){items->count, rdzv_mem(items->encoded.data, items->encoded.size)};
}

/* The ranks that a forming group lacks can be named only if its ranks are the world's. */
static bool is_in_graph(const struct member *member)
{
    const struct group *group = member->group;

    if (group->forming && (group->any_rank || group->elastic || member->world != group->generation))
        return false;
    return member->state == MEMBER_PRESENT && group->failure == RDZV_OK &&
           !rdzv_is_launchers_group(blob_bytes(group->name));
}

/* Rounds and collectives are numbered apart, so to the graph each @p kind is a group of its own. */
static void add_call(struct items *calls, const struct member *member, const char *kind,
                     struct rdzv_call_report call)
{
    char key[KEY_SIZE];

    snprintf(key, sizeof(key), "%s %" PRIu64, kind, member->group->generation);
    call.group = rdzv_str(key);
    call.name = blob_bytes(member->group->name);
    call.rank = member->rank;
    rdzv_call_report_encode(&calls->encoded, &call);
    calls->count++;
}

static void add_round(struct items *calls, const struct member *member, uint64_t now_ms)
{
    const struct group *group = member->group;
    struct rdzv_buffer everybody = {0};

    if (group->forming)
        rdzv_rank_run_encode(&everybody, &(struct rdzv_rank_run){0, 1, group->size});
    add_call(calls, member, "rounds",
             (struct rdzv_call_report){
                 .members = rdzv_mem(everybody.data, everybody.size),
                 .flags = RDZV_CALL_IN_DAEMON | (group->forming ? 0 : RDZV_CALL_NUMBERED),
                 .entered = group->rounds_ended + (member->waiter != NULL),
                 .finished = group->rounds_ended,
                 .waited_ms = member->waiter ? now_ms - member->waiter->since_ms : 0,
                 .operation = rdzv_str(member->waiter ? rdzv_op_name(member->waiter->op) : ""),
             });
    calls->encoded.failed |= everybody.failed;
    rdzv_buffer_free(&everybody);
}

static void add_message(struct items *calls, const struct member *member, uint64_t heard_ago_ms)
{
    const struct rdzv_message_wait *wait = &member->progress.message;
    char operation[KEY_SIZE];

    snprintf(operation, sizeof(operation), "%s with tag %d",
             wait->direction == RDZV_MESSAGE_SEND ? "send" : "receive", wait->tag);
    add_call(calls, member, "calls",
             (struct rdzv_call_report){
                 .peer = wait->peer,
                 .flags = RDZV_CALL_MESSAGE,
                 .entered = 1,
                 .waited_ms = rdzv_after(wait->age_ms, heard_ago_ms),
                 .operation = rdzv_str(operation),
             });
}

static void add_calls(struct items *calls, const struct member *member, uint64_t now_ms)
{
    const struct progress *progress = &member->progress;

    if (member->group->arrived > 0)
        add_round(calls, member, now_ms);
    if (member->group->forming)
        return;
    add_call(calls, member, "calls",
             (struct rdzv_call_report){
                 .flags = RDZV_CALL_IN_DAEMON | RDZV_CALL_NUMBERED,
                 .entered = progress->entered,
                 .finished = progress->finished,
                 .waited_ms = rdzv_after(progress->age_ms, now_ms - progress->heard_ms),
                 .operation = rdzv_str(progress->call),
             });
    if (progress->message.direction != RDZV_NO_MESSAGE)
        add_message(calls, member, now_ms - progress->heard_ms);
}

/* Reports members[0] with the others that are the same rank of the same world, and clears those. */
static void add_rank(struct items *ranks, const struct member **members, size_t count)
{
    const struct member *first = members[0];
    uint64_t now_ms = first->client->core->now_ms;
    uint64_t idle_ms = now_ms - first->client->round_ms;
    struct items calls = {0};
    char world[KEY_SIZE];

    for (size_t i = 0; i < count; i++) {
        const struct member *member = members[i];

        if (!member || member->world != first->world || member->world_rank != first->world_rank)
            continue;
        add_calls(&calls, member, now_ms);
        if (member->progress.heard_ms)
            idle_ms = MIN(idle_ms,
                          rdzv_after(member->progress.idle_ms, now_ms - member->progress.heard_ms));
        members[i] = NULL;
    }
    snprintf(world, sizeof(world), "rdzv %" PRIu64, first->world);
    rdzv_rank_report_encode(
        &ranks->encoded,
        &(struct rdzv_rank_report){
            .world = rdzv_str(world),
            .rank = first->world_rank < 0 ? first->rank : (uint32_t)first->world_rank,
            .pid = first->pid,
            .idle_ms = idle_ms,
            .calls = list_of(&calls),
        });
    ranks->count++;
    ranks->encoded.failed |= calls.encoded.failed;
    rdzv_buffer_free(&calls.encoded);
}

static void add_client(struct rdzv_buffer *out, const struct client *client, bool is_silent,
                       uint64_t age_ms, struct rdzv_list ranks)
{
    enum rdzv_contact contact = is_silent ? RDZV_CONTACT_SILENT : RDZV_CONTACT_ANSWERED;

    if (!client->link)
        contact = client->closed_by_peer ? RDZV_CONTACT_CLOSED : RDZV_CONTACT_DISCONNECTED;
    rdzv_client_report_encode(out, &(struct rdzv_client_report){
                                       .job = rdzv_str(client->job->name),
                                       .host = blob_bytes(client->host),
                                       .contact = contact,
                                       .silent_ms = client->core->now_ms - client->last_heard_ms,
                                       .age_ms = age_ms,
                                       .ranks = ranks,
                                   });
}

static void add_groups(struct rdzv_buffer *out, const struct client *client)
{
    const struct member *members[MEMBERS_MAX], *member = TAILQ_FIRST(&client->members);
    struct items ranks = {0};
    size_t count = 0;

    for (size_t seen = 0; member && seen < MEMBERS_MAX; seen++) {
        if (is_in_graph(member))
            members[count++] = member;
        member = TAILQ_NEXT(member, in_client);
    }
    for (size_t i = 0; i < count; i++) {
        if (members[i])
            add_rank(&ranks, members + i, count - i);
    }
    if (ranks.count > 0)
        add_client(out, client, client->owes_probe_answer, 0, list_of(&ranks));
    out->failed |= ranks.encoded.failed;
    rdzv_buffer_free(&ranks.encoded);
}

static void add_own_report(struct rdzv_buffer *out, const struct client *client, bool with_stacks)
{
    const struct stored_report *report = reports_current(client, with_stacks);

    if (report && report->ranks)
        add_client(out, client, reports_are_owed_by(client), client->core->now_ms - report->at_ms,
                   (struct rdzv_list){report->count, blob_bytes(report->ranks)});
}

void report_rank_page(struct rdzv_buffer *out, const struct job *job, bool with_stacks,
                      uint64_t *cursor)
{
    size_t start = out->size;
    const struct client *client;

    TAILQ_FOREACH (client, &job_head(job)->family_clients, in_family) {
        if (client->ordinal < *cursor || (job->parent && client->job != job))
            continue;
        if (out->size - start >= PAGE_SIZE_ENOUGH)
            break;
        add_own_report(out, client, with_stacks);
        add_groups(out, client);
    }
    *cursor = client ? client->ordinal : 0;
}

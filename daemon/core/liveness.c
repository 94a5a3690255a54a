/* SPDX-License-Identifier: MIT */
/* A sign of life only stores the time. The timer fires at the old deadline, and looks again. */
#include "daemon/core/liveness.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/text.h"
#include "common/units.h"
#include "daemon/commands/command.h"
#include "daemon/core/group.h"
#include "daemon/core/teardown.h"

/* A peer timeout of "never" suits a debugger, but must not keep dead processes for ever. */
#define LONGEST_LINGER_MS (UINT64_C(60) * 60 * 1000)

static uint64_t member_allowance(const struct member *member)
{
    return member->client->closed_by_peer ? member->resume_grace_ms : member->peer_timeout_ms;
}

static uint64_t member_deadline(const struct member *member)
{
    return rdzv_after(member->client->last_heard_ms, member_allowance(member));
}

static uint64_t deadline_without_ranks(const struct client *client)
{
    uint64_t longest_ms = client->closed_by_peer ? LONGEST_LINGER_MS : RDZV_NEVER;

    return rdzv_after(client->last_heard_ms, MIN(client->peer_timeout_ms, longest_ms));
}

/* A client stays as long as any of its ranks does. */
static uint64_t next_deadline(const struct client *client)
{
    const struct member *member;
    uint64_t deadline = RDZV_NEVER;
    bool has_ranks = false;

    TAILQ_FOREACH (member, &client->members, in_client) {
        if (member->state == MEMBER_PRESENT) {
            deadline = MIN(deadline, member_deadline(member));
            has_ranks = true;
        }
    }
    return has_ranks ? deadline : deadline_without_ranks(client);
}

void liveness_schedule(struct client *client)
{
    client->next_to_check = NULL;
    timer_set(&client->core->timers, &client->liveness_timer,
              client->is_ending ? client->core->now_ms + 1 : next_deadline(client));
}

static void look_again_by(struct client *client, uint64_t deadline)
{
    struct timers *timers = &client->core->timers;

    if (deadline < timer_deadline(timers, &client->liveness_timer))
        timer_set(timers, &client->liveness_timer, deadline);
}

void liveness_add_member(const struct member *member)
{
    look_again_by(member->client, member_deadline(member));
}

void liveness_remove_member(const struct member *member)
{
    if (member->client->next_to_check == member)
        member->client->next_to_check = TAILQ_NEXT(member, in_client);
    look_again_by(member->client, deadline_without_ranks(member->client));
}

static bool is_overdue(const struct member *member)
{
    return member->state == MEMBER_PRESENT &&
           member_deadline(member) <= member->client->core->now_ms;
}

/*
 * In steps, since a client may have very many. The oldest goes first: it is in the group that the
 * user made, so its rank is the one that they know.
 */
static void lose_overdue_members(struct client *client)
{
    while (client->next_to_check && job_work_budget(client->job) > 0) {
        const struct member *member = client->next_to_check;

        client->next_to_check = TAILQ_NEXT(member, in_client);
        job_spend_work(client->job, is_overdue(member) ? member_departure_cost(member) : 1);
        if (is_overdue(member))
            command_run(client->core, client,
                        &(struct rdzv_wire_request){.op = COMMAND_LOSE_MEMBER,
                                                    .group = member->handle,
                                                    .number = client->closed_by_peer});
    }
    if (client->next_to_check)
        timer_set(&client->core->timers, &client->liveness_timer, client->core->now_ms + 1);
    else
        liveness_schedule(client);
}

static struct member *first_present_member(const struct client *client)
{
    struct member *member = TAILQ_FIRST(&client->members);

    while (member && member->state != MEMBER_PRESENT)
        member = TAILQ_NEXT(member, in_client);
    return member;
}

/* Returns when to look again, or 0 if the client's time is up. */
static uint64_t next_check_ms(struct client *client)
{
    struct core_host *host = client->core->host;
    uint64_t due_ms = next_deadline(client);

    if (due_ms > client->core->now_ms)
        return due_ms;
    return host->postpone_loss ? host->postpone_loss(host, client, due_ms) : 0;
}

void liveness_on_timer(struct timer *timer)
{
    struct client *client = container_of(timer, struct client, liveness_timer);

    if (!client->is_ending && !client->next_to_check) {
        uint64_t later_ms = next_check_ms(client);

        if (later_ms) {
            timer_set(&client->core->timers, timer, later_ms);
            return;
        }
        client->next_to_check = first_present_member(client);
    }
    if (client->next_to_check)
        lose_overdue_members(client);
    else
        command_run(client->core, client, &(struct rdzv_wire_request){.op = COMMAND_EXPIRE_CLIENT});
}

void liveness_end_client(struct call *call)
{
    /* A replay must stop at the same member. */
    if (!call->core->replaying && call->job)
        call->replay_input = MAX(job_work_budget(call->job), 1);
    client_end(call->client, call->replay_input);
}

enum rdzv_status run_lose_member(struct call *call)
{
    struct member *member;
    char cause[128];
    enum rdzv_status status = member_find(call->client, call->request->group, &member);

    if (status != RDZV_OK)
        return status;
    if (call->request->number)
        snprintf(cause, sizeof(cause), "its connection closed, and it did not come back within %s",
                 RDZV_DURATION(member->resume_grace_ms));
    else
        snprintf(cause, sizeof(cause), "it was silent for %s (host down, or process stopped)",
                 RDZV_DURATION(member->peer_timeout_ms));
    member_lose(member, cause);
    return RDZV_OK;
}

enum rdzv_status run_expire_client(struct call *call)
{
    struct client *client = call->client;
    struct blob *message = blob_printf(client->account,
                                       "the daemon gave up on this client after %s of silence: for "
                                       "a debugger or a suspended job, raise RDZV_PEER_TIMEOUT",
                                       RDZV_DURATION(call->core->now_ms - client->last_heard_ms));

    client_expel(client, RDZV_ERR_EXPIRED, message);
    blob_unref(message);
    liveness_end_client(call);
    return RDZV_OK;
}

void core_heard(struct link *link)
{
    if (link->client)
        link->client->last_heard_ms = link->client->core->now_ms;
}

/* A rank that cannot reach another asks this, to tell a broken network from a dead peer. */
enum rdzv_status run_probe_rank(struct call *call)
{
    int64_t rank = call->request->number;
    struct member *asker;
    enum rdzv_status status = member_find_sealed(call->client, call->request->group, &asker);

    if (status != RDZV_OK)
        return status;
    if (rank < 0 || rank >= asker->group->size)
        return rdzv_fail(RDZV_ERR_INVALID, "probe: group \"%s\" has no rank %" PRId64,
                         GROUP_NAME(asker->group), rank);

    const struct member *member = asker->group->members[rank];
    if (member->state == MEMBER_LEFT) {
        call->reply.number = RDZV_PROBED_LEFT;
    } else if (member->state == MEMBER_LOST || !member->client || !member->client->link) {
        call->reply.number = RDZV_PROBED_DISCONNECTED;
    } else {
        call->reply.number = (int64_t)(call->core->now_ms - member->client->last_heard_ms);
        client_probe(member->client);
    }
    return RDZV_OK;
}

enum rdzv_status run_heartbeat(struct call *call)
{
    struct rdzv_bytes items = call->request->items.encoded;
    struct rdzv_bytes item;
    struct rdzv_progress progress;
    struct member *member;

    /* An item for a group that has just been left is no fault. */
    while (rdzv_item_next(&items, &item)) {
        if (rdzv_progress_decode(item, &progress) &&
            member_find_sealed(call->client, progress.group, &member) == RDZV_OK)
            call->changed |= member_note_progress(member, &progress);
    }
    call->client->owes_probe_answer = false;
    client_send(call->client, &(struct reply){.kind = RDZV_REPLY_HEARTBEAT});
    return RDZV_OK;
}

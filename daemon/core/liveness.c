/* SPDX-License-Identifier: MIT */
/* Lazy timers: a heartbeat only stores its time. The deadline is checked when the timer fires. */
#include "daemon/core/liveness.h"

#include "common/clock.h"
#include "daemon/core/group.h"
#include "daemon/core/job.h"

/* A peer timeout of "never" suits a debugger, but must not keep dead processes for ever. */
#define LONGEST_LINGER_MS (UINT64_C(60) * 60 * 1000)

static uint64_t allowance_of(const struct member *member)
{
    return member->client->closed_by_peer ? member->resume_grace_ms : member->peer_timeout_ms;
}

uint64_t liveness_member_deadline(const struct member *member)
{
    return rdzv_after(member->client->last_heard_ms, allowance_of(member));
}

/*
 * A rank sends six heartbeats in a peer timeout, so when the first rank of a dead node is overdue,
 * the others have used five sixths of theirs. Asking for two thirds leaves room for jitter.
 */
static bool is_nearly_overdue(const struct member *member)
{
    const struct client *client = member->client;
    struct core *core = client->core;
    uint64_t allowance_ms = allowance_of(member);

    return core->now_ms - client->last_heard_ms >= allowance_ms - allowance_ms / 3 &&
           !(core->host->postpone_loss &&
             core->host->postpone_loss(core->host, client, core->now_ms));
}

bool liveness_node_is_dark(const struct member *overdue)
{
    const struct group *group = overdue->group;
    bool has_others = false;

    for (uint32_t i = 0; i < group->member_count; i++) {
        const struct member *other = group->members[i];

        if (other == overdue || !member_is_present_on(other, overdue->node))
            continue;
        if (other->client->closed_by_peer != overdue->client->closed_by_peer ||
            !is_nearly_overdue(other))
            return false;
        has_others = true;
    }
    return has_others;
}

static uint64_t deadline_without_ranks(const struct client *client)
{
    uint64_t longest_ms = client->closed_by_peer ? LONGEST_LINGER_MS : RDZV_NEVER;

    /* A dead launcher's record goes soon. One that lives can register again with a new client. */
    if (client->launch && client->closed_by_peer)
        longest_ms = MIN(longest_ms, job_resume_grace_ms(client->job));
    return rdzv_after(client->last_heard_ms, MIN(client->peer_timeout_ms, longest_ms));
}

/* A client does not expire while any of its ranks is present. */
uint64_t liveness_client_deadline(const struct client *client)
{
    const struct member *member;
    uint64_t deadline = RDZV_NEVER;
    bool has_ranks = false;

    TAILQ_FOREACH (member, &client->members, in_client) {
        if (member->state == MEMBER_PRESENT) {
            deadline = MIN(deadline, liveness_member_deadline(member));
            has_ranks = true;
        }
    }
    return has_ranks ? deadline : deadline_without_ranks(client);
}

void liveness_schedule(struct client *client)
{
    client->next_to_check = NULL;
    timer_set(&client->core->timers, &client->liveness_timer,
              client->is_ending ? client->core->now_ms + 1 : liveness_client_deadline(client));
}

static void bring_timer_forward(struct client *client, uint64_t deadline)
{
    struct timers *timers = &client->core->timers;

    if (deadline < timer_deadline(timers, &client->liveness_timer))
        timer_set(timers, &client->liveness_timer, deadline);
}

void liveness_add_member(const struct member *member)
{
    bring_timer_forward(member->client, liveness_member_deadline(member));
}

void liveness_remove_member(const struct member *member)
{
    if (member->client->next_to_check == member)
        member->client->next_to_check = TAILQ_NEXT(member, in_client);
    bring_timer_forward(member->client, deadline_without_ranks(member->client));
}

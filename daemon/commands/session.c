/* SPDX-License-Identifier: MIT */
/* The commands about a client's session: heartbeats, probes, disconnecting and being lost. */
#include <inttypes.h>
#include <stdio.h>

#include "common/error.h"
#include "common/text.h"
#include "common/units.h"
#include "daemon/commands/command.h"
#include "daemon/core/events.h"
#include "daemon/core/group_failure.h"
#include "daemon/core/job.h"
#include "daemon/core/launch.h"
#include "daemon/core/liveness.h"
#include "daemon/core/teardown.h"
#include "daemon/core/waiter.h"

/* Takes the first or the next step in ending the client, which may free it. */
enum rdzv_status run_bye(struct call *call)
{
    /* The budget is a replay input, since a replay must stop at the same member. */
    if (!call->core->replaying && call->job)
        call->replay_input = MAX(job_work_budget(call->job), 1);
    client_end(call->client, call->replay_input);
    return RDZV_OK;
}

enum rdzv_status run_detach(struct call *call)
{
    struct client *client = call->client;
    struct waiter *next;

    /*
     * A dead client must not pop an item. A live one sends its pop again when it resumes, and a
     * relay sends PyTorch's wait again, which was never journalled.
     */
    for (struct waiter *waiter = TAILQ_FIRST(&client->waiters); waiter; waiter = next) {
        next = TAILQ_NEXT(waiter, in_client);
        call->changed |= waiter->op == RDZV_OP_POP_WAIT;
        if (waiter->op == RDZV_OP_POP_WAIT || client->has_torch_waits)
            waiter_drop(waiter);
    }
    client->owes_probe_answer = false;
    client->closed_by_peer = call->request->number;
    if (client->closed_by_peer) {
        client->last_heard_ms = call->core->now_ms;
        reports_note_close(client);
    }
    liveness_schedule(client);
    return RDZV_OK;
}

/*
 * Only the loss that fails a group looks at the node, so a group costs one pass however many nodes
 * go dark. The journal does not hold the state of connections, so the result is a replay input.
 */
static bool loses_whole_node(struct call *call, const struct member *member)
{
    if (!call->core->replaying)
        call->replay_input = member->group->failure == RDZV_OK && !call->job->aborted &&
                             liveness_node_is_dark(member);
    return call->replay_input;
}

static void lose_node(struct member *first, bool has_closed)
{
    char cause[128];

    if (has_closed)
        snprintf(cause, sizeof(cause), "their connections closed, and none came back within %s",
                 RDZV_DURATION(first->resume_grace_ms));
    else
        snprintf(cause, sizeof(cause),
                 "they were silent for up to %s (host down, or processes stopped)",
                 RDZV_DURATION(first->peer_timeout_ms));
    member_lose_with_node(first, cause);
}

enum rdzv_status run_lose_member(struct call *call)
{
    struct member *member;
    char cause[128];
    enum rdzv_status status = member_find(call->client, call->request->group, &member);

    if (status != RDZV_OK)
        return status;
    if (loses_whole_node(call, member)) {
        lose_node(member, call->request->number);
        return RDZV_OK;
    }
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

    if (client->launch && !client->is_ending) {
        launch_log_loss(client->launch);
        event_note_lost_launcher(client->launch);
    }
    client_expel(client, RDZV_ERR_EXPIRED, message);
    blob_unref(message);
    return run_bye(call);
}

/* A rank that cannot reach a peer sends this command, to tell a broken network from a dead peer. */
enum rdzv_status run_probe_rank(struct call *call)
{
    int64_t rank = call->request->number;
    const struct member *asker = call->member;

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

/* For how long the rank has been in a collective, or has waited for a message. */
static uint64_t waited_ms_of(const struct rdzv_progress *progress)
{
    return MAX(progress->entered > progress->finished ? progress->age_ms : 0,
               progress->message.direction != RDZV_NO_MESSAGE ? progress->message.age_ms : 0);
}

enum rdzv_status run_heartbeat(struct call *call)
{
    struct rdzv_bytes items = call->request->items.encoded;
    struct rdzv_bytes item;
    struct rdzv_progress progress;
    struct member *member;
    uint64_t waited_ms = 0;

    /* Progress for a group that the client has just left is ignored. */
    while (rdzv_item_next(&items, &item)) {
        if (!rdzv_progress_decode(item, &progress) ||
            member_find_sealed(call->client, progress.group, &member) != RDZV_OK)
            continue;
        waited_ms = MAX(waited_ms, waited_ms_of(&progress));
        call->changed |= member_note_progress(member, &progress);
    }
    reports_note_wait(call->client, CALLS_OF_HEARTBEAT, waited_ms);
    call->client->owes_probe_answer = false;
    client_send(call->client, &(struct reply){.kind = RDZV_REPLY_HEARTBEAT});
    return RDZV_OK;
}

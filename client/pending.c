/* SPDX-License-Identifier: MIT */
/*
 * The client's half of exactly-once delivery. A request that the daemon may have seen stays listed
 * until its outcome is known, even after its caller has given up.
 */
#include "client/pending.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/units.h"

enum {
    /* Extra time for the daemon's answer to a timeout or a cancel, which says who was missing. */
    ANSWER_SLACK_MS = 750,
    INTERRUPT_SLACK_MS = 70, /* The same after an interrupt, for which a person is waiting. */
};

struct rdzv_pending {
    TAILQ_ENTRY(rdzv_pending) entry;
    struct rdzv_rpc *rpc; /* NULL if nobody waits. */
    uint64_t id;
    uint16_t op;
    struct rdzv_buffer frame;
    bool sent; /* The daemon may have it. */
    bool cancelled;

    /* On the run clock. */
    uint64_t began_at;
    uint64_t deadline;
    uint64_t give_up_at;
};

#define PENDING_FOREACH(each, client)                                            \
    for (struct rdzv_pending * (each) = TAILQ_FIRST(&(client)->pending), *next_; \
         (each) && (next_ = TAILQ_NEXT(each, entry), true); (each) = next_)

/* A join or a shrink has no lasting effect, because a group that nobody waits for is left again. */
static bool has_lasting_effect(unsigned op)
{
    switch (op) {
    case RDZV_OP_GET:
    case RDZV_OP_GET_WAIT:
    case RDZV_OP_WAIT:
    case RDZV_OP_CHECK:
    case RDZV_OP_MULTI_GET:
    case RDZV_OP_LIST_KEYS:
    case RDZV_OP_QUEUE_LENGTH:
    case RDZV_OP_JOIN:
    case RDZV_OP_JOIN_ELASTIC:
    case RDZV_OP_SHRINK:
    case RDZV_OP_PROBE_RANK:
    case RDZV_OP_OLD_RANKS:
    case RDZV_OP_LAUNCH:
    case RDZV_OP_STATUS:
    case RDZV_OP_JOB_LIST:
    case RDZV_OP_JOB_ENV:
    case RDZV_OP_JOB_SHOW:
    case RDZV_OP_JOB_PROBE:
    case RDZV_OP_JOB_REPORTS:
    case RDZV_OP_JOB_LOG:
        return false;
    default:
        return true;
    }
}

/* Other ranks depend on these, so they are delivered even after a cancel or a deadline. */
static bool must_arrive(unsigned op)
{
    return op == RDZV_OP_LEAVE || op == RDZV_OP_RESIGN || op == RDZV_OP_GROUP_ABORT ||
           op == RDZV_OP_END_ELASTIC;
}

static bool grants_membership(unsigned op, const struct rdzv_wire_reply *reply)
{
    if (op == RDZV_OP_JOIN_ELASTIC)
        return reply->number == RDZV_ELASTIC_JOINED;
    return op == RDZV_OP_JOIN || op == RDZV_OP_SPLIT || op == RDZV_OP_SHRINK;
}

static struct rdzv_pending *enqueue(struct rdzv_client *client, uint16_t op,
                                    struct rdzv_buffer *frame)
{
    struct rdzv_pending *pending = frame->failed ? NULL : malloc(sizeof(*pending));

    if (!pending) {
        rdzv_buffer_free(frame);
        return NULL;
    }
    *pending = (struct rdzv_pending){.id = ++client->last_id, .op = op, .frame = *frame};
    rdzv_store_u64(pending->frame.data + 8, pending->id); /* The frame was encoded without it. */
    TAILQ_INSERT_TAIL(&client->pending, pending, entry);
    return pending;
}

static void release_frame(struct rdzv_client *client, struct rdzv_pending *pending)
{
    if (client->session.link)
        rdzv_link_detach_frame(client->session.link, &pending->frame);
    rdzv_buffer_free(&pending->frame);
}

static void wake_caller(struct rdzv_pending *pending)
{
    if (!pending->rpc)
        return;
    pending->rpc->done = true;
    pthread_cond_signal(&pending->rpc->finished);
    pending->rpc = NULL;
}

static void finish(struct rdzv_client *client, struct rdzv_pending *pending)
{
    wake_caller(pending);
    release_frame(client, pending);
    TAILQ_REMOVE(&client->pending, pending, entry);
    free(pending);
}

PRINTF_LIKE(3)
static void fail_rpc(struct rdzv_rpc *rpc, enum rdzv_status status, const char *format, ...)
{
    va_list arguments;

    if (!rpc)
        return;
    rpc->failed_locally = true;
    rpc->failure.status = status;
    va_start(arguments, format);
    vsnprintf(rpc->failure.message, sizeof(rpc->failure.message), format, arguments);
    va_end(arguments);
}

uint64_t rdzv_pending_add(struct rdzv_client *client, struct rdzv_rpc *rpc,
                          struct rdzv_buffer *frame)
{
    uint64_t now = rdzv_run_clock_read(&client->clock);
    uint16_t op = rpc->request.op;
    struct rdzv_pending *pending = enqueue(client, op, frame);

    if (!pending) {
        fail_rpc(rpc, RDZV_ERR_NOMEM, "out of memory for the request");
        rpc->done = true;
        return 0;
    }
    pending->rpc = rpc;
    if (atomic_load(&client->cancelled) && !must_arrive(op)) {
        fail_rpc(rpc, RDZV_ERR_CANCELLED, "cancelled");
        finish(client, pending);
        return 0;
    }
    pending->began_at = now;
    pending->deadline = rdzv_after(now, rpc->request.timeout_ms);
    pending->give_up_at = rdzv_after(pending->deadline, rdzv_op_waits(op) ? ANSWER_SLACK_MS : 0);
    return rdzv_run_clock_due(&client->clock,
                              atomic_load(&client->cancelled) ? now : pending->deadline);
}

static void send_request(struct rdzv_client *client, struct rdzv_pending *pending)
{
    struct rdzv_session *session = &client->session;
    /* rdzv_pending_add() or rdzv_pending_expire() has just read the clock. */
    uint64_t deadline = pending->deadline, now = rdzv_run_clock_latest(&client->clock);
    uint64_t time_left = deadline == RDZV_NEVER ? RDZV_NEVER : deadline - MIN(deadline, now);

    rdzv_wire_request_refresh(pending->frame.data, session->ack, time_left);
    rdzv_link_attach_frame(session->link, &pending->frame);
    session->unacknowledged_bytes = 0;
    pending->sent = true;
}

bool rdzv_pending_send_next(struct rdzv_client *client)
{
    PENDING_FOREACH (pending, client) {
        if (pending->sent)
            continue;
        if (pending->op == RDZV_OP_HELLO) {
            finish(client, pending);
        } else if (pending->frame.size > client->session.max_message) {
            fail_rpc(pending->rpc, RDZV_ERR_LIMIT,
                     "a request of %zu bytes is past the daemon's limit of %s: send less, or "
                     "raise its max-message",
                     pending->frame.size, RDZV_SIZE(client->session.max_message));
            finish(client, pending);
        } else {
            send_request(client, pending);
            return true;
        }
    }
    return false;
}

void rdzv_failure_from_reply(struct rdzv_failure *failure, const struct rdzv_wire_reply *reply)
{
    rdzv_failure_decode(reply->status ? (enum rdzv_status)reply->status : RDZV_ERR_PROTOCOL,
                        reply->body, failure);
    if (!failure->message[0])
        snprintf(failure->message, sizeof(failure->message), "%s", rdzv_strerror(failure->status));
}

static bool is_consistent(const struct rdzv_membership *membership)
{
    return membership->size <= INT_MAX && membership->rank < membership->size &&
           membership->node < membership->node_count &&
           membership->node_count <= membership->size &&
           membership->local_rank < membership->local_size &&
           membership->local_size <= membership->size;
}

static void leave_abandoned_group(struct rdzv_client *client, uint64_t group)
{
    struct rdzv_buffer frame = {0};

    rdzv_wire_request_encode(&frame,
                             &(struct rdzv_wire_request){.op = RDZV_OP_LEAVE, .group = group});
    if (!enqueue(client, RDZV_OP_LEAVE, &frame))
        rdzv_client_log(client, RDZV_LOG_ERROR, "out of memory to leave an abandoned group");
}

static void accept_membership(struct rdzv_client *client, struct rdzv_rpc *rpc,
                              struct rdzv_bytes body)
{
    struct rdzv_membership membership;

    if (!rdzv_membership_decode(body, &membership) || !is_consistent(&membership)) {
        if (rpc && rpc->new_group)
            fail_rpc(rpc, RDZV_ERR_PROTOCOL, "the daemon's answer is no place in a group");
    } else if (rpc && rpc->new_group) {
        rpc->new_group->client = client;
        rpc->new_group->membership = membership;
        LIST_INSERT_HEAD(&client->groups, rpc->new_group, entry);
    } else {
        leave_abandoned_group(client, membership.group);
    }
}

static struct rdzv_pending *find_sent(struct rdzv_client *client, uint64_t id)
{
    PENDING_FOREACH (pending, client) {
        if (pending->id == id && pending->sent)
            return pending;
    }
    return NULL;
}

void rdzv_pending_answer(struct rdzv_client *client, const struct rdzv_wire_reply *reply)
{
    struct rdzv_pending *pending = find_sent(client, reply->id);

    /* The daemon repeats an answer if the connection broke before we acknowledged it. */
    if (!pending)
        return;

    struct rdzv_rpc *rpc = pending->rpc;
    if (reply->status != RDZV_OK) {
        if (rpc)
            rdzv_failure_from_reply(&rpc->failure, reply);
    } else if (grants_membership(pending->op, reply)) {
        accept_membership(client, rpc, reply->body);
    } else if (rpc) {
        rpc->number = reply->number;
        if (rpc->body)
            *rpc->body = rdzv_link_take_body(client->session.link);
    }
    finish(client, pending);
}

static void send_cancel(struct rdzv_client *client, const struct rdzv_pending *pending)
{
    const struct rdzv_wire_request cancel = {
        .op = RDZV_OP_CANCEL, .ack = client->session.ack, .number = (int64_t)pending->id};

    if (client->session.link && rdzv_op_waits(pending->op))
        rdzv_link_queue(client->session.link, &cancel);
}

static bool is_held(struct rdzv_list held, uint64_t id)
{
    struct rdzv_bytes item;

    while (rdzv_item_next(&held.encoded, &item)) {
        if (item.size == sizeof(id) && rdzv_load_u64(item.data) == id)
            return true;
    }
    return false;
}

void rdzv_pending_resume(struct rdzv_client *client, struct rdzv_list held)
{
    PENDING_FOREACH (pending, client) {
        pending->sent = pending->sent && is_held(held, pending->id);
        if (!pending->cancelled || must_arrive(pending->op))
            continue;
        if (pending->sent) {
            send_cancel(client, pending);
        } else {
            fail_rpc(pending->rpc, RDZV_ERR_CANCELLED, "cancelled");
            finish(client, pending);
        }
    }
}

static void give_up(struct rdzv_client *client, struct rdzv_pending *pending,
                    enum rdzv_status status, const char *reason)
{
    if (pending->sent && has_lasting_effect(pending->op))
        fail_rpc(pending->rpc, RDZV_ERR_OUTCOME_UNKNOWN, "%s; it may or may not have been applied",
                 reason);
    else
        fail_rpc(pending->rpc, status, "%s", reason);
    wake_caller(pending);

    if (must_arrive(pending->op))
        return;
    if (!pending->sent) {
        finish(client, pending);
        return;
    }
    release_frame(client, pending);
    pending->cancelled = true;
    send_cancel(client, pending);
}

static void time_out(struct rdzv_client *client, struct rdzv_pending *pending)
{
    const char *error = client->session.link ? "" : client->session.error;
    char reason[RDZV_ENDPOINT_TEXT_MAX + RDZV_ERRMSG_MAX];

    if (pending->cancelled) {
        give_up(client, pending, RDZV_ERR_CANCELLED, "cancelled before the daemon answered");
        return;
    }
    snprintf(reason, sizeof(reason), "no answer from %s within %s%s%s", client->config.endpoint,
             RDZV_DURATION(pending->deadline - pending->began_at), *error ? ": " : "", error);
    give_up(client, pending, RDZV_ERR_UNREACHABLE, reason);
}

static void cancel(struct rdzv_client *client, struct rdzv_pending *pending, uint64_t now,
                   uint64_t slack_ms)
{
    bool may_finish = pending->sent || must_arrive(pending->op);

    pending->cancelled = true;
    pending->give_up_at = MIN(pending->give_up_at, may_finish ? now + slack_ms : now);
    if (pending->sent)
        send_cancel(client, pending);
}

void rdzv_pending_interrupt(struct rdzv_client *client, const struct rdzv_rpc *rpc)
{
    PENDING_FOREACH (pending, client) {
        if (pending->rpc == rpc)
            cancel(client, pending, rdzv_run_clock_read(&client->clock), INTERRUPT_SLACK_MS);
    }
}

uint64_t rdzv_pending_expire(struct rdzv_client *client)
{
    uint64_t now = rdzv_run_clock_read(&client->clock);
    bool cancelled = atomic_load(&client->cancelled);
    uint64_t next = RDZV_NEVER;

    PENDING_FOREACH (pending, client) {
        if (!pending->rpc)
            continue;
        if (cancelled && !pending->cancelled)
            cancel(client, pending, now, ANSWER_SLACK_MS);

        bool answer_possible = pending->sent || client->session.link;
        uint64_t due_at =
            MIN(pending->give_up_at, answer_possible ? RDZV_NEVER : pending->deadline);
        if (now >= due_at)
            time_out(client, pending);
        else
            next = MIN(next, due_at);
    }
    return rdzv_run_clock_due(&client->clock, next);
}

bool rdzv_pending_has_abandoned(const struct rdzv_client *client)
{
    PENDING_FOREACH (pending, client) {
        if (!pending->rpc)
            return true;
    }
    return false;
}

void rdzv_pending_give_up(struct rdzv_client *client, enum rdzv_status status)
{
    char reason[RDZV_ENDPOINT_TEXT_MAX + RDZV_ERRMSG_MAX];

    snprintf(reason, sizeof(reason), "%s: %s", client->config.endpoint, client->session.error);
    PENDING_FOREACH (pending, client) {
        if (pending->rpc && (status != RDZV_ERR_UNREACHABLE || pending->rpc->single_pass))
            give_up(client, pending, status, reason);
    }
}

void rdzv_pending_drop_all(struct rdzv_client *client, const struct rdzv_failure *failure)
{
    PENDING_FOREACH (pending, client) {
        fail_rpc(pending->rpc, failure->status, "%s", failure->message);
        finish(client, pending);
    }
}

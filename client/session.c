/* SPDX-License-Identifier: MIT */
/* Sends requests, reports and heartbeats, and limits an outage. */
#include "client/session.h"

#include <errno.h>

#include "client/connecting.h"
#include "client/pending.h"
#include "client/progress.h"
#include "client/replies.h"

enum {
    /* A tunnel that restarts refuses for a moment, and another address may accept meanwhile. */
    REFUSAL_GRACE_MS = 500,
    OUTAGE_PROBE_MS = 250,        /* The longest time between heartbeats under an outage limit. */
    PROMPT_ACK_BYTES = 64 * 1024, /* The daemon keeps answers until they are acknowledged. */
};

static void queue_heartbeat(struct rdzv_client *client, uint64_t now)
{
    struct rdzv_session *session = &client->session;
    struct rdzv_wire_request heartbeat = {.op = RDZV_OP_HEARTBEAT, .ack = session->ack};
    struct rdzv_buffer progress = {0};
    uint32_t count = rdzv_progress_list(&progress, client, now);

    if (!progress.failed) /* An empty heartbeat still shows that we are alive. */
        heartbeat.items = (struct rdzv_list){count, {progress.data, progress.size}};
    rdzv_link_queue(session->link, &heartbeat);
    rdzv_buffer_free(&progress);
    session->heartbeat_due = false;
    session->unacknowledged_bytes = 0;
}

static void queue_report(struct rdzv_session *session)
{
    const struct rdzv_wire_request request = {
        .op = RDZV_OP_REPORT,
        .flags = session->report_has_stacks ? RDZV_FLAG_STACKS : 0,
        .ack = session->ack,
        .items = {session->report_count, {session->report.data, session->report.size}},
    };

    /* The daemon would answer a longer frame with an error that nobody waits for. */
    if (RDZV_REQUEST_HEADER_SIZE + sizeof(uint32_t) + session->report.size <= session->max_message)
        rdzv_link_queue(session->link, &request);
    rdzv_buffer_free(&session->report);
    session->report_due = false;
}

bool rdzv_session_send(struct rdzv_client *client, uint64_t now)
{
    struct rdzv_session *session = &client->session;

    while (session->link && rdzv_link_flush(session->link, now)) {
        if (session->heartbeat_due || session->unacknowledged_bytes >= PROMPT_ACK_BYTES)
            queue_heartbeat(client, now);
        else if (session->report_due)
            queue_report(session);
        else if (!rdzv_pending_send_next(client))
            return true;
    }
    return false;
}

void rdzv_session_interest(const struct rdzv_client *client, struct pollfd fds[RDZV_SESSION_FDS])
{
    const struct rdzv_session *session = &client->session;

    fds[0] = rdzv_link_interest(session->link);
    fds[1] = rdzv_link_interest(session->relay.candidates->link);
    for (size_t i = 0; i < RDZV_ENDPOINT_ADDRESSES_MAX; i++)
        fds[2 + i] = rdzv_link_interest(session->direct.candidates[i].link);
}

void rdzv_session_receive(struct rdzv_client *client, const struct pollfd fds[RDZV_SESSION_FDS],
                          uint64_t now)
{
    struct rdzv_session *session = &client->session;

    if (fds[0].revents)
        rdzv_session_drain(client, rdzv_link_read(session->link, fds[0].revents, now));
    rdzv_session_advance_candidate(client, session->relay.candidates, fds[1].revents, now);
    for (size_t i = 0; i < session->direct.count; i++)
        rdzv_session_advance_candidate(client, &session->direct.candidates[i], fds[2 + i].revents,
                                       now);
}

uint64_t rdzv_session_heartbeat_ms(const struct rdzv_session *session)
{
    uint64_t longest = session->outage_limit.on_exceeded ? OUTAGE_PROBE_MS : RDZV_HEARTBEAT_MAX_MS;

    return MAX(1, MIN(session->peer_timeout_ms / 6, longest));
}

static uint64_t heartbeat_due_at(const struct rdzv_client *client)
{
    const struct rdzv_session *session = &client->session;
    const struct rdzv_link *link = session->link;
    uint64_t interval = rdzv_session_heartbeat_ms(session);

    if (rdzv_session_may_fail_over(session) && !TAILQ_EMPTY(&client->pending))
        interval = MIN(interval, RDZV_FAILOVER_HEARTBEAT_MS);

    uint64_t due_at = MAX(MIN(link->sent_at, link->heard_at), session->heartbeat_at) + interval;
    /* A node's ranks share a clock, so they all beat at once and the relay sends one batch. */
    return link->route == RDZV_LINK_DIRECT ? due_at : due_at - due_at % interval;
}

static uint64_t keep_alive(struct rdzv_client *client, uint64_t now)
{
    struct rdzv_session *session = &client->session;

    if (!session->link)
        return RDZV_NEVER;
    if (now >= heartbeat_due_at(client)) {
        session->heartbeat_due = true;
        session->heartbeat_at = now;
        session->link->asked_at = MIN(session->link->asked_at, now);
    }
    return heartbeat_due_at(client);
}

/* This needs no timer, because the loop wakes at every tick of the run clock. */
static bool give_up_on_outage(struct rdzv_client *client)
{
    struct rdzv_session *session = &client->session;
    const struct rdzv_outage_limit *limit = &session->outage_limit;
    const struct rdzv_link *link = session->link;
    uint64_t now = rdzv_run_clock_latest(&client->clock);
    bool refused = limit->refusal_is_final && !link && session->error_number == ECONNREFUSED;

    if (client->expulsion.status != RDZV_OK || (link && link->asked_at == RDZV_NEVER))
        session->reachable_at = now;
    if (!refused)
        session->unrefused_at = now;
    if ((refused ? now - session->unrefused_at <= REFUSAL_GRACE_MS
                 : now - session->reachable_at <= limit->ms) ||
        atomic_exchange(&client->cancelled, true))
        return false;
    limit->on_exceeded(limit->context, refused);
    return true;
}

uint64_t rdzv_session_run_timers(struct rdzv_client *client, uint64_t now)
{
    if (client->session.outage_limit.on_exceeded && give_up_on_outage(client))
        return now; /* The waiting callers are cancelled next. */

    uint64_t heartbeat_at = keep_alive(client, now);
    uint64_t connection_at = rdzv_session_keep_connected(client, now);

    client->session.heartbeat_due |= rdzv_progress_has_news(client, now);
    rdzv_session_send(client, now);
    return MIN(heartbeat_at, connection_at);
}

void rdzv_session_close(struct rdzv_client *client)
{
    struct rdzv_session *session = &client->session;
    uint64_t now = rdzv_now_ms();

    if (rdzv_session_send(client, now)) {
        rdzv_link_queue(session->link,
                        &(struct rdzv_wire_request){.op = RDZV_OP_BYE, .ack = session->ack});
        rdzv_link_flush(session->link, now);
    }
    rdzv_link_close(session->link);
    session->link = NULL;
    rdzv_pending_drop_all(client, &(struct rdzv_failure){.status = RDZV_ERR_CANCELLED});
    rdzv_buffer_free(&session->report);
    rdzv_connector_release(&session->direct);
    rdzv_connector_release(&session->relay);
}

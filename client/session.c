/* SPDX-License-Identifier: MIT */
/* Connects, resumes the session on a new connection, sends heartbeats and handles events. */
#include "client/session.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "client/pending.h"
#include "client/progress.h"

enum {
    /* A relay greets at once, whether or not it reaches the daemon. */
    RELAY_GREETING_MS = 2000,
    /* A tunnel that restarts refuses for a moment, and another address may accept meanwhile. */
    REFUSAL_GRACE_MS = 500,
    OUTAGE_PROBE_MS = 250,        /* The longest time between heartbeats under an outage limit. */
    PROMPT_ACK_BYTES = 64 * 1024, /* The daemon keeps answers until they are acknowledged. */
};

static void close_link(struct rdzv_link **link)
{
    rdzv_link_close(*link);
    *link = NULL;
}

static void save_error(struct rdzv_session *session)
{
    snprintf(session->error, sizeof(session->error), "%s", rdzv_errmsg());
    session->error_number = rdzv_thread_errno();
}

static void expel(struct rdzv_client *client, const struct rdzv_failure *failure)
{
    struct rdzv_group *group;

    rdzv_client_log(client, RDZV_LOG_ERROR, "%s", failure->message);
    client->expulsion = *failure;
    close_link(&client->session.link);
    close_link(&client->session.candidate);
    LIST_FOREACH (group, &client->groups, entry)
        rdzv_group_record_failure(group, failure);
    rdzv_pending_drop_all(client, failure);
}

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

static void ask_for_report(const struct rdzv_session *session, bool wants_stacks)
{
    if (session->on_probe)
        session->on_probe(session->probe_context, wants_stacks);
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

static void fail_group(struct rdzv_client *client, const struct rdzv_wire_reply *event)
{
    struct rdzv_failure failure;
    struct rdzv_group *group;

    rdzv_failure_from_reply(&failure, event);
    LIST_FOREACH (group, &client->groups, entry) {
        if (group->membership.group == (uint64_t)event->number)
            rdzv_group_record_failure(group, &failure);
    }
}

static void dispatch(struct rdzv_client *client, const struct rdzv_wire_reply *reply)
{
    struct rdzv_session *session = &client->session;
    struct rdzv_failure failure;

    if (reply->serial > 0) {
        session->ack = MAX(session->ack, reply->serial);
        session->unacknowledged_bytes += reply->body.size;
    }
    switch (reply->kind) {
    case RDZV_REPLY_ANSWER:
        rdzv_pending_answer(client, reply);
        client->last_answer_at = session->link->heard_at;
        break;
    case RDZV_REPLY_PROBE:
        session->heartbeat_due = true;
        if (reply->number != RDZV_PROBE_HEARTBEAT)
            ask_for_report(session, reply->number == RDZV_PROBE_STACKS);
        break;
    case RDZV_REPLY_GROUP_FAILED:
        fail_group(client, reply);
        break;
    case RDZV_REPLY_EXPELLED:
        rdzv_failure_from_reply(&failure, reply);
        expel(client, &failure);
        break;
    default: /* A heartbeat has done its job by arriving, and other kinds are for later clients. */
        break;
    }
}

/* Handles every whole reply. @p status is the result of the read, and a failure closes the link. */
static void drain_link(struct rdzv_client *client, enum rdzv_status status)
{
    struct rdzv_session *session = &client->session;
    const struct rdzv_wire_reply *reply;

    while (status == RDZV_OK && (status = rdzv_link_next(session->link, &reply)) == RDZV_OK) {
        if (reply)
            dispatch(client, reply);
        if (!reply || !session->link)
            return;
    }
    save_error(session);
    close_link(&session->link);
    rdzv_client_log(client, RDZV_LOG_WARNING, "lost the connection to %s: %s",
                    client->config.endpoint, session->error);
    if (status == RDZV_ERR_PROTOCOL)
        rdzv_pending_give_up(client, status);
}

static struct rdzv_dialer *next_dialer(struct rdzv_session *session)
{
    return session->uses_relay ? &session->relay_dialer : &session->dialer;
}

/* The relay is gone, stopped, or not for this client. The daemon is tried at once instead. */
static void bypass_relay(struct rdzv_client *client)
{
    rdzv_client_log(client, RDZV_LOG_INFO, "not using the relay: %s", rdzv_errmsg());
    close_link(&client->session.candidate);
    client->session.uses_relay = false;
}

/* Callers wait for another attempt only if the daemon was unreachable. Other errors fail them. */
static void fail_attempt(struct rdzv_client *client, enum rdzv_status status)
{
    struct rdzv_session *session = &client->session;
    struct rdzv_dialer *dialer = next_dialer(session);
    const struct rdzv_link *candidate = session->candidate;
    bool was_dropped =
        candidate && candidate->transport.connected && rdzv_now_ms() < session->candidate_due_at;

    if (session->uses_relay && (!candidate || !candidate->greeted ||
                                (was_dropped && candidate->route == RDZV_LINK_TO_RELAY))) {
        bypass_relay(client);
        return;
    }
    save_error(session);
    close_link(&session->candidate);
    rdzv_client_log(client, RDZV_LOG_DEBUG, "connect to %s: %s", client->config.endpoint,
                    session->error);
    if (status != RDZV_ERR_UNREACHABLE && !session->link)
        rdzv_pending_give_up(client, status);
    if (rdzv_dialer_failed(dialer, was_dropped))
        rdzv_pending_give_up(client, RDZV_ERR_UNREACHABLE);
    if (dialer->tried == 0 && client->config.relay.is_unix) {
        session->uses_relay = true;
        session->relay_dialer.due_at = dialer->due_at;
    }
}

static void reset_dialers(struct rdzv_client *client)
{
    rdzv_dialer_reset(&client->session.dialer);
    rdzv_dialer_reset(&client->session.relay_dialer);
    client->session.uses_relay = client->config.relay.is_unix;
}

/* The relay has reached the daemon, from the address in the body, or it says why it cannot. */
static void accept_relayed(struct rdzv_client *client, const struct rdzv_wire_reply *event)
{
    struct rdzv_session *session = &client->session;
    struct rdzv_failure failure;

    session->candidate->route = RDZV_LINK_RELAYED;
    if (event->status == RDZV_OK) {
        session->source.size = (socklen_t)MIN(event->body.size, sizeof(session->source.local));
        memcpy(&session->source.any, event->body.data, session->source.size);
        return;
    }
    rdzv_failure_from_reply(&failure, event);
    if (event->number != 0)
        rdzv_set_error((int)event->number);
    else
        rdzv_set_errmsg("%s", failure.message);
    session->candidate_due_at = 0; /* The daemon has not dropped us: it was never reached. */
    fail_attempt(client, RDZV_ERR_UNREACHABLE);
}

static void accept_refusal(struct rdzv_client *client, const struct rdzv_wire_reply *reply)
{
    struct rdzv_failure failure;

    rdzv_failure_from_reply(&failure, reply);
    if (!client->session.was_welcomed)
        fail_attempt(client, rdzv_fail(failure.status, "%s", failure.message));
    else if (failure.status == RDZV_ERR_LIMIT || failure.status == RDZV_ERR_NOMEM)
        fail_attempt(client, rdzv_fail(RDZV_ERR_UNREACHABLE, "%s", failure.message));
    else
        expel(client, &failure);
}

static void accept_welcome(struct rdzv_client *client, const struct rdzv_welcome *welcome)
{
    struct rdzv_session *session = &client->session;
    enum rdzv_status status =
        rdzv_transport_check_user(&session->candidate->transport, &session->security);

    if (status != RDZV_OK) {
        fail_attempt(client, status);
        return;
    }
    rdzv_client_log(client, RDZV_LOG_INFO, "%s to %s%s",
                    session->was_welcomed ? "reconnected" : "connected", client->config.endpoint,
                    session->uses_relay ? " through the relay" : "");
    rdzv_link_close(session->link);
    session->link = session->candidate;
    session->link->welcomed = true;
    session->candidate = NULL;
    reset_dialers(client);
    if (session->link->route == RDZV_LINK_DIRECT)
        rdzv_transport_source(&session->link->transport, &session->source);

    session->was_welcomed = true;
    session->instance = welcome->instance;
    session->max_message = welcome->max_message;
    session->peer_timeout_ms = MIN(session->peer_timeout_ms, welcome->peer_timeout_ms);
    session->report_due = false;
    ask_for_report(session, false);
    rdzv_pending_resume(client, welcome->held);
    drain_link(client, RDZV_OK);
}

/* The kernel accepts connections for a stopped relay too, so only its greeting counts. */
static bool is_accepted(const struct rdzv_link *link)
{
    return link->route == RDZV_LINK_DIRECT ? link->transport.connected : link->greeted;
}

static void advance_candidate(struct rdzv_client *client, short events, uint64_t now)
{
    struct rdzv_link *candidate = client->session.candidate;
    bool was_accepted = is_accepted(candidate);
    const struct rdzv_wire_reply *reply = NULL;
    struct rdzv_welcome welcome;

    enum rdzv_status status = rdzv_link_read(candidate, events, now);
    if (status == RDZV_OK)
        status = rdzv_link_next(candidate, &reply);
    if (!was_accepted && is_accepted(candidate))
        client->session.candidate_due_at = now + RDZV_WELCOME_TIMEOUT_MS;
    if (reply && reply->kind == RDZV_REPLY_RELAYED && candidate->route == RDZV_LINK_TO_RELAY) {
        accept_relayed(client, reply);
        if (!client->session.candidate)
            return;
        status = rdzv_link_next(candidate, &reply);
    }

    if (status != RDZV_OK)
        fail_attempt(client, status);
    else if (!reply)
        rdzv_link_flush(candidate, now);
    else if (reply->status != RDZV_OK)
        accept_refusal(client, reply);
    else if (reply->kind == RDZV_REPLY_ANSWER && rdzv_welcome_decode(reply->body, &welcome))
        accept_welcome(client, &welcome);
    else
        fail_attempt(client,
                     rdzv_fail(RDZV_ERR_PROTOCOL, "not an rdzv daemon: it sent no welcome"));
}

void rdzv_session_interest(const struct rdzv_client *client, struct pollfd fds[RDZV_SESSION_FDS])
{
    fds[0] = rdzv_link_interest(client->session.link);
    fds[1] = rdzv_link_interest(client->session.candidate);
}

void rdzv_session_receive(struct rdzv_client *client, const struct pollfd fds[RDZV_SESSION_FDS],
                          uint64_t now)
{
    if (fds[0].revents)
        drain_link(client, rdzv_link_read(client->session.link, fds[0].revents, now));
    if (fds[1].revents && client->session.candidate)
        advance_candidate(client, fds[1].revents, now);
}

/* Nothing is sent unless the relay is run by our own user, or by root. */
static enum rdzv_status open_to_relay(struct rdzv_session *session,
                                      const struct rdzv_sockaddr *address,
                                      const struct rdzv_wire_request *hello, uint64_t now)
{
    static const struct rdzv_security plain = {0};
    const struct rdzv_link *silent = session->link;
    const struct rdzv_wire_request via = {
        .op = RDZV_OP_VIA_RELAY,
        .value = {session->relay_digest, sizeof(session->relay_digest)},
        .number = silent ? (int64_t)(now - silent->heard_at) : 0,
    };
    enum rdzv_status status = rdzv_link_open(address, &plain, &via, &session->candidate);

    if (status != RDZV_OK)
        return status;
    session->candidate->route = RDZV_LINK_TO_RELAY;
    session->candidate_due_at = now + MIN(RELAY_GREETING_MS, session->peer_timeout_ms / 3);
    rdzv_link_queue(session->candidate, hello);
    return rdzv_transport_check_user(&session->candidate->transport, &plain);
}

static enum rdzv_status open_candidate(struct rdzv_client *client,
                                       const struct rdzv_sockaddr *address, uint64_t now)
{
    struct rdzv_session *session = &client->session;
    const struct rdzv_hello hello = {
        .client_id = {session->client_id, sizeof(session->client_id)},
        .connection = ++session->attempts,
        .instance = session->instance,
        .peer_timeout_ms = client->config.peer_timeout_ms,
        .job = rdzv_str(client->config.job),
        .host = rdzv_str(client->config.host),
        .pid = (uint32_t)getpid(),
    };
    const struct rdzv_wire_request request = {
        .op = RDZV_OP_HELLO,
        .flags = client->config.requires_job ? RDZV_FLAG_EXISTING_JOB : 0,
        .ack = session->ack,
        .hello = hello,
    };

    if (session->uses_relay)
        return open_to_relay(session, address, &request, now);
    session->candidate_due_at = now + rdzv_dialer_timeout_ms(&session->dialer);
    return rdzv_link_open(address, &session->security, &request, &session->candidate);
}

static uint64_t dial(struct rdzv_client *client, uint64_t now)
{
    struct rdzv_session *session = &client->session;
    struct rdzv_dialer *dialer = next_dialer(session);
    const struct rdzv_sockaddr *address;

    enum rdzv_status status = rdzv_dialer_next(dialer, now, &address);
    if (address)
        status = open_candidate(client, address, now);
    if (status != RDZV_OK)
        fail_attempt(client, status == RDZV_ERR_NETWORK ? status : RDZV_ERR_UNREACHABLE);
    else if (!address && dialer->count == 0 && !session->error[0])
        snprintf(session->error, sizeof(session->error), "the name lookup has not finished");
    return session->candidate ? session->candidate_due_at : next_dialer(session)->due_at;
}

uint64_t rdzv_session_heartbeat_ms(const struct rdzv_session *session)
{
    uint64_t longest = session->outage_limit.on_exceeded ? OUTAGE_PROBE_MS : RDZV_HEARTBEAT_MAX_MS;

    return MAX(1, MIN(session->peer_timeout_ms / 6, longest));
}

static uint64_t heartbeat_due_at(const struct rdzv_session *session)
{
    const struct rdzv_link *link = session->link;
    uint64_t interval = rdzv_session_heartbeat_ms(session);
    uint64_t due_at = MAX(MIN(link->sent_at, link->heard_at), session->heartbeat_at) + interval;

    /* A node's ranks share a clock, so they all beat at once and the relay sends one batch. */
    return link->route == RDZV_LINK_DIRECT ? due_at : due_at - due_at % interval;
}

static uint64_t keep_alive(struct rdzv_session *session, uint64_t now)
{
    if (!session->link)
        return RDZV_NEVER;
    if (now >= heartbeat_due_at(session)) {
        session->heartbeat_due = true;
        session->heartbeat_at = now;
        session->link->asked_at = MIN(session->link->asked_at, now);
    }
    return heartbeat_due_at(session);
}

static uint64_t keep_connected(struct rdzv_client *client, uint64_t now)
{
    struct rdzv_session *session = &client->session;

    if (client->expulsion.status != RDZV_OK)
        return RDZV_NEVER;
    if (!session->was_welcomed && TAILQ_EMPTY(&client->pending)) {
        close_link(&session->candidate);
        reset_dialers(client);
        return RDZV_NEVER;
    }
    if (session->candidate && now < session->candidate_due_at)
        return session->candidate_due_at;
    if (session->candidate)
        fail_attempt(client, rdzv_link_fail_overdue(session->candidate));
    /* Make before break: closing a silent link now would start the daemon's resume-grace. */
    uint64_t silent_at =
        session->link ? rdzv_link_silent_at(session->link, session->peer_timeout_ms) : 0;
    return now < silent_at ? silent_at : dial(client, now);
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

    uint64_t heartbeat_at = keep_alive(&client->session, now);
    uint64_t connection_at = keep_connected(client, now);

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
    close_link(&session->link);
    close_link(&session->candidate);
    rdzv_pending_drop_all(client, &(struct rdzv_failure){.status = RDZV_ERR_CANCELLED});
    rdzv_buffer_free(&session->report);
    rdzv_dialer_release(&session->dialer);
}

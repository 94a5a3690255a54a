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

static void abandon_attempts(struct rdzv_session *session)
{
    rdzv_connector_abandon(&session->direct);
    rdzv_connector_abandon(&session->relay);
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
    abandon_attempts(&client->session);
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

static bool is_to_relay(const struct rdzv_session *session, const struct rdzv_candidate *candidate)
{
    return candidate == session->relay.candidates;
}

static struct rdzv_connector *connector_of(struct rdzv_session *session,
                                           const struct rdzv_candidate *candidate)
{
    return is_to_relay(session, candidate) ? &session->relay : &session->direct;
}

/* The relay is gone, stopped, or not for this client. The daemon is tried at once instead. */
static void bypass_relay(struct rdzv_client *client)
{
    rdzv_client_log(client, RDZV_LOG_INFO, "not using the relay: %s", rdzv_errmsg());
    rdzv_connector_abandon(&client->session.relay);
    client->session.uses_relay = false;
}

/* Callers wait for another attempt only if the daemon was unreachable. Other errors fail them. */
static void fail_attempt(struct rdzv_client *client, struct rdzv_candidate *candidate,
                         enum rdzv_status status)
{
    struct rdzv_session *session = &client->session;
    const struct rdzv_link *link = candidate->link;

    if (is_to_relay(session, candidate) &&
        (!link || !link->greeted ||
         (rdzv_candidate_was_dropped(candidate) && link->route == RDZV_LINK_TO_RELAY))) {
        bypass_relay(client);
        return;
    }

    bool have_all_failed = rdzv_connector_fail(connector_of(session, candidate), candidate);
    save_error(session);
    rdzv_client_log(client, RDZV_LOG_DEBUG, "connect to %s: %s", client->config.endpoint,
                    session->error);
    if (status != RDZV_ERR_UNREACHABLE && !session->link)
        rdzv_pending_give_up(client, status);
    if (!have_all_failed)
        return;
    rdzv_pending_give_up(client, RDZV_ERR_UNREACHABLE);
    session->uses_relay = client->config.relay.is_unix;
    session->relay.candidates->dialer.due_at = candidate->dialer.due_at;
}

static void forget_failures(struct rdzv_client *client)
{
    rdzv_connector_reset(&client->session.direct);
    rdzv_connector_reset(&client->session.relay);
    client->session.uses_relay = client->config.relay.is_unix;
}

/* The relay has reached the daemon, from the address in the body, or it says why it cannot. */
static void accept_relayed(struct rdzv_client *client, struct rdzv_candidate *candidate,
                           const struct rdzv_wire_reply *event)
{
    struct rdzv_session *session = &client->session;
    struct rdzv_failure failure;

    candidate->link->route = RDZV_LINK_RELAYED;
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
    candidate->due_at = 0; /* The daemon has not dropped us: it was never reached. */
    fail_attempt(client, candidate, RDZV_ERR_UNREACHABLE);
}

static void accept_refusal(struct rdzv_client *client, struct rdzv_candidate *candidate,
                           const struct rdzv_wire_reply *reply)
{
    struct rdzv_failure failure;

    rdzv_failure_from_reply(&failure, reply);
    /* A conflict says that a later hello of ours, to another of its addresses, came first. */
    if (failure.status == RDZV_ERR_CONFLICT ||
        (client->session.was_welcomed &&
         (failure.status == RDZV_ERR_LIMIT || failure.status == RDZV_ERR_NOMEM)))
        fail_attempt(client, candidate, rdzv_fail(RDZV_ERR_UNREACHABLE, "%s", failure.message));
    else if (!client->session.was_welcomed)
        fail_attempt(client, candidate, rdzv_fail(failure.status, "%s", failure.message));
    else
        expel(client, &failure);
}

static void accept_welcome(struct rdzv_client *client, struct rdzv_candidate *candidate,
                           const struct rdzv_welcome *welcome)
{
    struct rdzv_session *session = &client->session;
    bool is_relayed = is_to_relay(session, candidate);
    enum rdzv_status status =
        rdzv_transport_check_user(&candidate->link->transport, &session->security);

    if (status != RDZV_OK) {
        fail_attempt(client, candidate, status);
        return;
    }
    rdzv_client_log(client, RDZV_LOG_INFO, "%s to %s%s",
                    session->was_welcomed ? "reconnected" : "connected", client->config.endpoint,
                    is_relayed ? " through the relay" : "");
    rdzv_link_close(session->link);
    session->link = rdzv_connector_accept(connector_of(session, candidate), candidate);
    forget_failures(client);
    if (!is_relayed)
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

static void advance_candidate(struct rdzv_client *client, struct rdzv_candidate *candidate,
                              short events, uint64_t now)
{
    struct rdzv_link *link = candidate->link;
    const struct rdzv_wire_reply *reply = NULL;
    struct rdzv_welcome welcome;

    if (!link || !events)
        return;
    if (rdzv_link_is_superseded(link, client->session.link)) {
        close_link(&candidate->link);
        return;
    }

    bool was_accepted = is_accepted(link);
    enum rdzv_status status = rdzv_link_read(link, events, now);
    if (status == RDZV_OK)
        status = rdzv_link_next(link, &reply);
    if (!was_accepted && is_accepted(link))
        candidate->due_at = now + RDZV_WELCOME_TIMEOUT_MS;
    if (reply && reply->kind == RDZV_REPLY_RELAYED && link->route == RDZV_LINK_TO_RELAY) {
        accept_relayed(client, candidate, reply);
        if (!candidate->link)
            return;
        status = rdzv_link_next(link, &reply);
    }

    if (status != RDZV_OK)
        fail_attempt(client, candidate, status);
    else if (!reply)
        rdzv_link_flush(link, now);
    else if (reply->status != RDZV_OK)
        accept_refusal(client, candidate, reply);
    else if (reply->kind == RDZV_REPLY_ANSWER && rdzv_welcome_decode(reply->body, &welcome))
        accept_welcome(client, candidate, &welcome);
    else
        fail_attempt(client, candidate,
                     rdzv_fail(RDZV_ERR_PROTOCOL, "not an rdzv daemon: it sent no welcome"));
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
        drain_link(client, rdzv_link_read(session->link, fds[0].revents, now));
    advance_candidate(client, session->relay.candidates, fds[1].revents, now);
    for (size_t i = 0; i < session->direct.count; i++)
        advance_candidate(client, &session->direct.candidates[i], fds[2 + i].revents, now);
}

/* Nothing is sent unless the relay is run by our own user, or by root. */
static enum rdzv_status open_to_relay(struct rdzv_session *session,
                                      const struct rdzv_sockaddr *address,
                                      const struct rdzv_wire_request *hello, uint64_t now)
{
    static const struct rdzv_security plain = {0};
    struct rdzv_candidate *candidate = session->relay.candidates;
    const struct rdzv_link *silent = session->link;
    const struct rdzv_wire_request via = {
        .op = RDZV_OP_VIA_RELAY,
        .value = {session->relay_digest, sizeof(session->relay_digest)},
        .number = silent ? (int64_t)(now - silent->heard_at) : 0,
    };
    enum rdzv_status status = rdzv_link_open(address, &plain, &via, &candidate->link);

    if (status != RDZV_OK)
        return status;
    candidate->link->route = RDZV_LINK_TO_RELAY;
    candidate->link->number = hello->hello.connection;
    candidate->due_at = now + MIN(RELAY_GREETING_MS, session->peer_timeout_ms / 3);
    rdzv_link_queue(candidate->link, hello);
    return rdzv_transport_check_user(&candidate->link->transport, &plain);
}

static enum rdzv_status open_candidate(struct rdzv_client *client, struct rdzv_candidate *candidate,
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

    if (is_to_relay(session, candidate))
        return open_to_relay(session, address, &request, now);
    return rdzv_candidate_open(candidate, address, &session->security, &request, now);
}

/* Returns when to look again. A failure may have changed which candidate comes next. */
static uint64_t dial(struct rdzv_client *client, struct rdzv_candidate *candidate, uint64_t now)
{
    struct rdzv_session *session = &client->session;
    const struct rdzv_sockaddr *address;

    enum rdzv_status status = rdzv_dialer_next(&candidate->dialer, now, &address);
    if (address)
        status = open_candidate(client, candidate, address, now);
    if (status != RDZV_OK) {
        fail_attempt(client, candidate, status == RDZV_ERR_NETWORK ? status : RDZV_ERR_UNREACHABLE);
        return now;
    }
    if (!address && candidate->dialer.count == 0 && !session->error[0])
        snprintf(session->error, sizeof(session->error), "the name lookup has not finished");
    return candidate->link ? candidate->due_at : candidate->dialer.due_at;
}

uint64_t rdzv_session_heartbeat_ms(const struct rdzv_session *session)
{
    uint64_t longest = session->outage_limit.on_exceeded ? OUTAGE_PROBE_MS : RDZV_HEARTBEAT_MAX_MS;

    return MAX(1, MIN(session->peer_timeout_ms / 6, longest));
}

/* The relay watches its own link to the daemon, so its clients need not ask more often. */
static bool may_fail_over(const struct rdzv_session *session)
{
    return session->direct.count > 1 && session->link->route == RDZV_LINK_DIRECT;
}

static uint64_t heartbeat_due_at(const struct rdzv_client *client)
{
    const struct rdzv_session *session = &client->session;
    const struct rdzv_link *link = session->link;
    uint64_t interval = rdzv_session_heartbeat_ms(session);

    if (may_fail_over(session) && !TAILQ_EMPTY(&client->pending))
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

/* Make before break: closing a silent link now would start the daemon's resume-grace. */
static uint64_t start_at(struct rdzv_session *session, const struct rdzv_candidate *candidate,
                         uint64_t now)
{
    const struct rdzv_link *link = session->link;

    if (is_to_relay(session, candidate) != session->uses_relay)
        return RDZV_NEVER;
    if (link && !may_fail_over(session))
        return rdzv_link_silent_at(link, session->peer_timeout_ms);
    if (session->uses_relay)
        return link ? rdzv_link_quiet_at(link, session->peer_timeout_ms) : 0;
    return rdzv_connector_start_at(&session->direct, candidate, link, session->peer_timeout_ms,
                                   now);
}

static uint64_t keep_trying(struct rdzv_client *client, struct rdzv_candidate *candidate,
                            uint64_t now)
{
    if (candidate->link && now < candidate->due_at)
        return candidate->due_at;
    if (candidate->link) {
        fail_attempt(client, candidate, rdzv_link_fail_overdue(candidate->link));
        return now;
    }

    uint64_t due_at = start_at(&client->session, candidate, now);
    return now < due_at ? due_at : dial(client, candidate, now);
}

static uint64_t keep_connected(struct rdzv_client *client, uint64_t now)
{
    struct rdzv_session *session = &client->session;

    if (client->expulsion.status != RDZV_OK)
        return RDZV_NEVER;
    if (!session->was_welcomed && TAILQ_EMPTY(&client->pending)) {
        abandon_attempts(session);
        forget_failures(client);
        return RDZV_NEVER;
    }

    uint64_t due_at = keep_trying(client, session->relay.candidates, now);
    RDZV_CANDIDATE_FOREACH (each, &session->direct) {
        uint64_t each_due_at = keep_trying(client, each, now);

        due_at = MIN(due_at, each_due_at);
    }
    return due_at;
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
    rdzv_pending_drop_all(client, &(struct rdzv_failure){.status = RDZV_ERR_CANCELLED});
    rdzv_buffer_free(&session->report);
    rdzv_connector_release(&session->direct);
    rdzv_connector_release(&session->relay);
}

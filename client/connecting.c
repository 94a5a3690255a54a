/* SPDX-License-Identifier: MIT */
/* Tries the relay first, and then the daemons. The first welcome resumes the session. */
#include "client/connecting.h"

#include <stdio.h>
#include <unistd.h>

#include "client/pending.h"
#include "client/replies.h"

/* A relay greets at once, whether or not it reaches the daemon. */
enum {
    RELAY_GREETING_MS = 2000
};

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

    status = rdzv_connector_fail(connector_of(session, candidate), candidate, status);
    rdzv_session_save_error(session);
    rdzv_client_log(client, RDZV_LOG_DEBUG, "connect to %s: %s", client->config.endpoint,
                    session->error);
    if (status == RDZV_OK)
        return;
    rdzv_pending_give_up(client, session->link ? RDZV_ERR_UNREACHABLE : status);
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
        rdzv_session_expel(client, &failure);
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
    rdzv_session_ask_for_report(session, false);
    rdzv_pending_resume(client, welcome->held);
    rdzv_session_drain(client, RDZV_OK);
}

/* The kernel accepts connections for a stopped relay too, so only its greeting counts. */
static bool is_accepted(const struct rdzv_link *link)
{
    return link->route == RDZV_LINK_DIRECT ? link->transport.connected : link->greeted;
}

void rdzv_session_advance_candidate(struct rdzv_client *client, struct rdzv_candidate *candidate,
                                    short events, uint64_t now)
{
    struct rdzv_link *link = candidate->link;
    const struct rdzv_wire_reply *reply = NULL;
    struct rdzv_welcome welcome;

    if (!link || !events)
        return;
    if (rdzv_link_is_superseded(link, client->session.link)) {
        rdzv_link_close(candidate->link);
        candidate->link = NULL;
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

/* Make before break: closing a silent link now would start the daemon's resume-grace. */
static uint64_t start_at(struct rdzv_session *session, const struct rdzv_candidate *candidate,
                         uint64_t now)
{
    const struct rdzv_link *link = session->link;

    if (is_to_relay(session, candidate) != session->uses_relay)
        return RDZV_NEVER;
    if (link && !rdzv_session_may_fail_over(session))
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

uint64_t rdzv_session_keep_connected(struct rdzv_client *client, uint64_t now)
{
    struct rdzv_session *session = &client->session;

    if (client->expulsion.status != RDZV_OK)
        return RDZV_NEVER;
    if (!session->was_welcomed && TAILQ_EMPTY(&client->pending)) {
        rdzv_connector_abandon(&session->direct);
        rdzv_connector_abandon(&session->relay);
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

/* SPDX-License-Identifier: MIT */
/* Gives answers to their callers, and acts on the daemon's events. */
#include "client/replies.h"

#include <stdio.h>

#include "client/pending.h"

void rdzv_session_save_error(struct rdzv_session *session)
{
    snprintf(session->error, sizeof(session->error), "%s", rdzv_errmsg());
    session->error_number = rdzv_thread_errno();
}

void rdzv_session_expel(struct rdzv_client *client, const struct rdzv_failure *failure)
{
    struct rdzv_group *group;

    rdzv_client_log(client, RDZV_LOG_ERROR, "%s", failure->message);
    client->expulsion = *failure;
    rdzv_link_close(client->session.link);
    client->session.link = NULL;
    rdzv_connector_abandon(&client->session.direct);
    rdzv_connector_abandon(&client->session.relay);
    LIST_FOREACH (group, &client->groups, entry)
        rdzv_group_record_failure(group, failure);
    rdzv_pending_drop_all(client, failure);
}

void rdzv_session_ask_for_report(const struct rdzv_session *session, bool wants_stacks)
{
    if (session->on_probe)
        session->on_probe(session->probe_context, wants_stacks);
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
            rdzv_session_ask_for_report(session, reply->number == RDZV_PROBE_STACKS);
        break;
    case RDZV_REPLY_GROUP_FAILED:
        fail_group(client, reply);
        break;
    case RDZV_REPLY_EXPELLED:
        rdzv_failure_from_reply(&failure, reply);
        rdzv_session_expel(client, &failure);
        break;
    default: /* A heartbeat has done its job by arriving, and other kinds are for later clients. */
        break;
    }
}

void rdzv_session_drain(struct rdzv_client *client, enum rdzv_status status)
{
    struct rdzv_session *session = &client->session;
    const struct rdzv_wire_reply *reply;

    while (status == RDZV_OK && (status = rdzv_link_next(session->link, &reply)) == RDZV_OK) {
        if (reply)
            dispatch(client, reply);
        if (!reply || !session->link)
            return;
    }
    rdzv_session_save_error(session);
    rdzv_link_close(session->link);
    session->link = NULL;
    rdzv_client_log(client, RDZV_LOG_WARNING, "lost the connection to %s: %s",
                    client->config.endpoint, session->error);
    if (status == RDZV_ERR_PROTOCOL)
        rdzv_pending_give_up(client, status);
}

/* SPDX-License-Identifier: MIT */
/* Connecting, resuming, heartbeats, and the daemon's events. */
#include "client/session.h"

#include <stdio.h>
#include <unistd.h>

#include "client/pending.h"
#include "common/clock.h"

enum {
    /* Long, since an abandoned connection keeps its place in a slow daemon's listen queue. */
    WELCOME_PATIENCE_MS = 10000,
    HEARTBEAT_MAX_MS = 10000, /* Keeps firewalls' state alive, whatever the peer timeout. */
    PROMPT_ACK_BYTES = 64 * 1024,
};

static void close_link(struct rdzv_link **link)
{
    rdzv_link_close(*link);
    *link = NULL;
}

static void note_problem(struct rdzv_channel *channel)
{
    snprintf(channel->problem, sizeof(channel->problem), "%s", rdzv_errmsg());
    channel->problem_errno = rdzv_thread_errno();
}

static void expel(struct rdzv_client *client, const struct rdzv_failure *failure)
{
    struct rdzv_group *group;

    rdzv_client_log(client, RDZV_LOG_ERROR, "%s", failure->message);
    client->expulsion = *failure;
    close_link(&client->channel.link);
    close_link(&client->channel.candidate);
    LIST_FOREACH (group, &client->groups, entry)
        rdzv_group_record_failure(group, failure);
    rdzv_pending_drop_all(client, failure);
}

static void encode_progress(struct rdzv_buffer *out, struct rdzv_group *group, uint64_t now)
{
    const struct rdzv_call_counter *counter = &group->counter;
    struct rdzv_progress progress = {.group = group->place.group};
    struct rdzv_buffer item = {0};

    /* In this order, so that a call is never seen finished before it is seen entered. */
    progress.finished = atomic_load(&counter->finished);
    progress.entered = atomic_load(&counter->entered);

    uint64_t entered_at = atomic_load(&counter->entered_at_ms);
    const char *call = atomic_load(&counter->call);
    progress.age_ms = now - MIN(now, entered_at);
    progress.call = rdzv_str(call ? call : "");

    rdzv_progress_encode(&item, &progress);
    rdzv_item_encode(out, rdzv_mem(item.data, item.size));
    out->failed |= item.failed;
    rdzv_buffer_free(&item);
}

static void post_heartbeat(struct rdzv_client *client, uint64_t now)
{
    struct rdzv_channel *channel = &client->channel;
    struct rdzv_wire_request heartbeat = {.op = RDZV_OP_HEARTBEAT, .ack = channel->ack};
    struct rdzv_buffer progress = {0};
    struct rdzv_group *group;
    uint32_t count = 0;

    LIST_FOREACH (group, &client->groups, entry) {
        if (atomic_load(&group->counter.entered) > 0) {
            encode_progress(&progress, group, now);
            count++;
        }
    }
    if (!progress.failed) /* An empty heartbeat still shows that we are alive. */
        heartbeat.items = (struct rdzv_list){count, {progress.data, progress.size}};
    rdzv_link_post(channel->link, &heartbeat);
    rdzv_buffer_free(&progress);
    channel->heartbeat_due = false;
    channel->unacknowledged_bytes = 0;
}

bool rdzv_channel_send(struct rdzv_client *client, uint64_t now)
{
    struct rdzv_channel *channel = &client->channel;

    while (channel->link && rdzv_link_flush(channel->link, now)) {
        if (channel->heartbeat_due || channel->unacknowledged_bytes >= PROMPT_ACK_BYTES)
            post_heartbeat(client, now);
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
        if (group->place.group == (uint64_t)event->number)
            rdzv_group_record_failure(group, &failure);
    }
}

static void dispatch(struct rdzv_client *client, const struct rdzv_wire_reply *reply)
{
    struct rdzv_channel *channel = &client->channel;
    struct rdzv_failure failure;

    if (reply->serial > 0) {
        channel->ack = MAX(channel->ack, reply->serial);
        channel->unacknowledged_bytes += reply->body.size;
    }
    switch (reply->kind) {
    case RDZV_REPLY_ANSWER:
        rdzv_pending_answer(client, reply);
        client->last_answer_at = channel->link->heard_at;
        break;
    case RDZV_REPLY_PROBE:
        channel->heartbeat_due = true;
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

/* @p status is that of the read. */
static void drain_link(struct rdzv_client *client, enum rdzv_status status)
{
    struct rdzv_channel *channel = &client->channel;
    const struct rdzv_wire_reply *reply;

    while (status == RDZV_OK && (status = rdzv_link_next(channel->link, &reply)) == RDZV_OK) {
        if (reply)
            dispatch(client, reply);
        if (!reply || !channel->link)
            return;
    }
    note_problem(channel);
    close_link(&channel->link);
    rdzv_client_log(client, RDZV_LOG_WARNING, "lost the connection to %s: %s",
                    client->config.endpoint, channel->problem);
    if (status == RDZV_ERR_PROTOCOL)
        rdzv_pending_give_up_all(client, status);
}

/* Only a failure to get through is worth the callers' waiting for another attempt. */
static void fail_attempt(struct rdzv_client *client, enum rdzv_status status)
{
    struct rdzv_channel *channel = &client->channel;
    bool was_dropped = channel->candidate && channel->candidate->transport.connected &&
                       rdzv_now_ms() < channel->candidate_due_at;

    note_problem(channel);
    close_link(&channel->candidate);
    rdzv_client_log(client, RDZV_LOG_DEBUG, "connect to %s: %s", client->config.endpoint,
                    channel->problem);
    if (status != RDZV_ERR_UNREACHABLE && !channel->link)
        rdzv_pending_give_up_all(client, status);
    if (rdzv_dialer_failed(&channel->dialer, was_dropped))
        rdzv_pending_end_pass(client);
}

static void accept_refusal(struct rdzv_client *client, const struct rdzv_wire_reply *reply)
{
    struct rdzv_failure failure;

    rdzv_failure_from_reply(&failure, reply);
    if (!client->channel.known)
        fail_attempt(client, rdzv_fail(failure.status, "%s", failure.message));
    else if (failure.status == RDZV_ERR_LIMIT || failure.status == RDZV_ERR_NOMEM)
        fail_attempt(client, rdzv_fail(RDZV_ERR_UNREACHABLE, "%s", failure.message));
    else
        expel(client, &failure);
}

static void accept_welcome(struct rdzv_client *client, const struct rdzv_welcome *welcome)
{
    struct rdzv_channel *channel = &client->channel;
    enum rdzv_status status =
        rdzv_transport_check_user(&channel->candidate->transport, &channel->security);

    if (status != RDZV_OK) {
        fail_attempt(client, status);
        return;
    }
    rdzv_client_log(client, RDZV_LOG_INFO, "%s to %s", channel->known ? "reconnected" : "connected",
                    client->config.endpoint);
    rdzv_link_close(channel->link);
    channel->link = channel->candidate;
    channel->link->welcomed = true;
    channel->candidate = NULL;
    rdzv_dialer_rest(&channel->dialer);
    rdzv_transport_source(&channel->link->transport, &channel->source);

    channel->known = true;
    channel->instance = welcome->instance;
    channel->max_message = welcome->max_message;
    channel->peer_timeout_ms = MIN(channel->peer_timeout_ms, welcome->peer_timeout_ms);
    rdzv_pending_resume(client, welcome->held);
    drain_link(client, RDZV_OK);
}

static void advance_candidate(struct rdzv_client *client, short events, uint64_t now)
{
    struct rdzv_link *candidate = client->channel.candidate;
    bool was_connected = candidate->transport.connected;
    const struct rdzv_wire_reply *reply = NULL;
    struct rdzv_welcome welcome;

    enum rdzv_status status = rdzv_link_read(candidate, events, now);
    if (status == RDZV_OK)
        status = rdzv_link_next(candidate, &reply);
    if (!was_connected)
        client->channel.candidate_due_at = now + WELCOME_PATIENCE_MS;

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

void rdzv_channel_interest(const struct rdzv_client *client, struct pollfd fds[RDZV_CHANNEL_FDS])
{
    fds[0] = rdzv_link_interest(client->channel.link);
    fds[1] = rdzv_link_interest(client->channel.candidate);
}

void rdzv_channel_receive(struct rdzv_client *client, const struct pollfd fds[RDZV_CHANNEL_FDS],
                          uint64_t now)
{
    if (fds[0].revents)
        drain_link(client, rdzv_link_read(client->channel.link, fds[0].revents, now));
    if (fds[1].revents && client->channel.candidate)
        advance_candidate(client, fds[1].revents, now);
}

static enum rdzv_status open_candidate(struct rdzv_client *client,
                                       const struct rdzv_sockaddr *address, uint64_t now)
{
    struct rdzv_channel *channel = &client->channel;
    const struct rdzv_hello hello = {
        .client_id = {channel->client_id, sizeof(channel->client_id)},
        .connection = ++channel->attempts,
        .instance = channel->instance,
        .peer_timeout_ms = client->config.peer_timeout_ms,
        .job = rdzv_str(client->config.job),
        .host = rdzv_str(client->config.host),
        .pid = (uint32_t)getpid(),
    };
    const struct rdzv_wire_request request = {
        .op = RDZV_OP_HELLO, .ack = channel->ack, .hello = hello};

    channel->candidate_due_at = now + rdzv_dialer_patience_ms(&channel->dialer);
    return rdzv_link_open(address, &channel->security, &request, &channel->candidate);
}

static uint64_t dial(struct rdzv_client *client, uint64_t now)
{
    struct rdzv_channel *channel = &client->channel;
    const struct rdzv_sockaddr *address;

    enum rdzv_status status = rdzv_dialer_next(&channel->dialer, now, &address);
    if (address)
        status = open_candidate(client, address, now);
    if (status != RDZV_OK)
        fail_attempt(client, status == RDZV_ERR_NETWORK ? status : RDZV_ERR_UNREACHABLE);
    else if (!address && channel->dialer.count == 0 && !channel->problem[0])
        snprintf(channel->problem, sizeof(channel->problem), "the name lookup has not finished");
    return channel->candidate ? channel->candidate_due_at : channel->dialer.due_at;
}

uint64_t rdzv_channel_heartbeat_ms(const struct rdzv_channel *channel)
{
    return MAX(1, MIN(channel->peer_timeout_ms / 6, HEARTBEAT_MAX_MS));
}

static uint64_t heartbeat_due_at(const struct rdzv_channel *channel)
{
    const struct rdzv_link *link = channel->link;

    return MAX(MIN(link->sent_at, link->heard_at), channel->heartbeat_at) +
           rdzv_channel_heartbeat_ms(channel);
}

/* Time in which we asked nothing, perhaps because this process was stopped, proves nothing. */
static uint64_t silent_at(const struct rdzv_channel *channel)
{
    return MAX(rdzv_after(channel->link->heard_at, channel->peer_timeout_ms / 3),
               rdzv_after(channel->link->asked_at, channel->peer_timeout_ms / 6));
}

static uint64_t keep_alive(struct rdzv_channel *channel, uint64_t now)
{
    if (!channel->link)
        return RDZV_NEVER;
    if (now >= heartbeat_due_at(channel)) {
        channel->heartbeat_due = true;
        channel->heartbeat_at = now;
        channel->link->asked_at = MIN(channel->link->asked_at, now);
    }
    return heartbeat_due_at(channel);
}

static uint64_t keep_connected(struct rdzv_client *client, uint64_t now)
{
    struct rdzv_channel *channel = &client->channel;

    if (client->expulsion.status != RDZV_OK)
        return RDZV_NEVER;
    if (!channel->known && TAILQ_EMPTY(&client->pending)) {
        close_link(&channel->candidate);
        rdzv_dialer_rest(&channel->dialer);
        return RDZV_NEVER;
    }
    if (channel->candidate && now < channel->candidate_due_at)
        return channel->candidate_due_at;
    if (channel->candidate)
        fail_attempt(client, rdzv_fail(RDZV_ERR_UNREACHABLE, "%s",
                                       channel->candidate->transport.connected
                                           ? "it accepts connections, but does not answer"
                                           : "the connection timed out"));
    /* A silent link stays open until its successor is welcomed: a close starts resume-grace. */
    if (channel->link && now < silent_at(channel))
        return silent_at(channel);
    return dial(client, now);
}

uint64_t rdzv_channel_tend(struct rdzv_client *client, uint64_t now)
{
    uint64_t heartbeat_at = keep_alive(&client->channel, now);
    uint64_t connection_at = keep_connected(client, now);

    rdzv_channel_send(client, now);
    return MIN(heartbeat_at, connection_at);
}

void rdzv_channel_close(struct rdzv_client *client)
{
    struct rdzv_channel *channel = &client->channel;
    uint64_t now = rdzv_now_ms();

    if (rdzv_channel_send(client, now)) {
        rdzv_link_post(channel->link,
                       &(struct rdzv_wire_request){.op = RDZV_OP_BYE, .ack = channel->ack});
        rdzv_link_flush(channel->link, now);
    }
    close_link(&channel->link);
    close_link(&channel->candidate);
    rdzv_pending_drop_all(client, &(struct rdzv_failure){.status = RDZV_ERR_CANCELLED});
    rdzv_dialer_release(&channel->dialer);
}

/* SPDX-License-Identifier: MIT */
/*
 * The event loop. One thread at a time runs it, as in the leader/followers pattern.
 *
 * Normally the client's own thread runs the loop, so heartbeats and events do not depend on the
 * program calling in. But passing an answer between threads adds two context switches. So after an
 * answer the client's thread sleeps briefly, and a caller that finds nobody polling runs the loop
 * itself. If its answer is slow, the caller hands the loop back and waits.
 */
#include "client/loop.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/session.h"
#include "common/clock.h"
#include "common/thread.h"

/* How long a caller polls and the client's thread stands back. An event may wait this long. */
enum {
    CALLER_POLL_MS = 10
};

void rdzv_client_wake(struct rdzv_client *client)
{
    const eventfd_t one = 1;
    int saved_errno = errno;

    /* The write fails only if the counter is full, which wakes the poller as well. */
    if (write(client->wake.fd, &one, sizeof(one)) < 0)
        errno = saved_errno;
}

/* One iteration of the loop. It releases the lock while it polls, and returns the time after. */
static uint64_t poll_once(struct rdzv_client *client, uint64_t until)
{
    struct pollfd fds[RDZV_SESSION_FDS + 1];
    struct pollfd *wake = &fds[RDZV_SESSION_FDS];
    int timeout = rdzv_poll_timeout(MIN(until, client->due_at));
    eventfd_t wakes;

    rdzv_session_interest(client, fds);
    *wake = (struct pollfd){.fd = client->wake.fd, .events = POLLIN};
    client->polling = true;
    pthread_mutex_unlock(&client->lock);
    int ready = poll(fds, ARRAY_SIZE(fds), timeout);
    pthread_mutex_lock(&client->lock);
    client->polling = false;

    uint64_t now = rdzv_now_ms();
    if (ready > 0) {
        if (wake->revents)
            (void)eventfd_read(wake->fd, &wakes);
        rdzv_session_receive(client, fds, now);
    }
    uint64_t requests_due_at = rdzv_pending_expire(client);
    uint64_t session_due_at = rdzv_session_run_timers(client, now);
    client->due_at = MIN(requests_due_at, session_due_at);
    return now;
}

static void *run_thread(void *argument)
{
    struct rdzv_client *client = argument;

    pthread_mutex_lock(&client->lock);
    while (!client->stopping) {
        uint64_t now = rdzv_now_ms();

        rdzv_run_clock_read(&client->clock);
        if (client->polling)
            rdzv_cond_wait_until(&client->thread_needed, &client->lock, now + CALLER_POLL_MS);
        else if (TAILQ_EMPTY(&client->pending) && now < client->last_answer_at + CALLER_POLL_MS)
            rdzv_cond_wait_until(&client->thread_needed, &client->lock,
                                 client->last_answer_at + CALLER_POLL_MS);
        else
            poll_once(client, now + RDZV_RUN_CLOCK_TICK_MS);
    }
    pthread_mutex_unlock(&client->lock);
    return NULL;
}

enum rdzv_status rdzv_client_start(struct rdzv_client *client)
{
    client->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    rdzv_monotonic_cond_init(&client->thread_needed);
    client->due_at = RDZV_NEVER;
    atomic_init(&client->clock.latest_ms, rdzv_now_ms());
    TAILQ_INIT(&client->pending);
    LIST_INIT(&client->groups);
    if (!rdzv_descriptor_open_eventfd(&client->wake))
        return rdzv_fail_errno("create the client's eventfd");

    enum rdzv_status status = rdzv_thread_start(&client->thread, "rdzv-client", run_thread, client);
    if (status != RDZV_OK)
        rdzv_descriptor_close(&client->wake);
    return status;
}

void rdzv_client_stop(struct rdzv_client *client)
{
    pthread_mutex_lock(&client->lock);
    client->stopping = true;
    pthread_cond_signal(&client->thread_needed);
    pthread_mutex_unlock(&client->lock);
    rdzv_client_wake(client);
    pthread_join(client->thread, NULL);

    rdzv_session_close(client);
    rdzv_descriptor_close(&client->wake);
    pthread_cond_destroy(&client->thread_needed);
    pthread_mutex_destroy(&client->lock);
}

/* Another thread runs the loop, so the interrupt check may take its time, and use the client. */
static void wait_interruptibly(struct rdzv_client *client, struct rdzv_rpc *rpc, uint64_t check_at)
{
    rdzv_cond_wait_until(&rpc->finished, &client->lock, check_at);
    while (!rpc->done) {
        pthread_mutex_unlock(&client->lock);
        bool interrupted = rdzv_thread_is_interrupted();
        pthread_mutex_lock(&client->lock);

        if (interrupted) {
            rdzv_pending_interrupt(client, rpc);
            rdzv_client_wake(client);
            return;
        }
        if (!rpc->done)
            rdzv_cond_wait_until(&rpc->finished, &client->lock,
                                 rdzv_now_ms() + RDZV_INTERRUPT_PERIOD_MS);
    }
}

static void submit_and_wait(struct rdzv_client *client, struct rdzv_rpc *rpc,
                            struct rdzv_buffer *frame)
{
    const struct rdzv_wire_request *request = &rpc->request;
    struct rdzv_session *session = &client->session;
    uint64_t now = rdzv_now_ms();
    uint64_t until = now + CALLER_POLL_MS;
    uint64_t due_at = rdzv_pending_add(client, rpc, frame);

    if (request->op == RDZV_OP_JOIN && request->join.peer_timeout_ms > 0) {
        session->peer_timeout_ms = MIN(session->peer_timeout_ms, request->join.peer_timeout_ms);
        due_at = now;
    }
    if (!rdzv_session_send(client, now))
        due_at = now;
    if (due_at < client->due_at) {
        client->due_at = due_at;
        if (client->polling)
            rdzv_client_wake(client);
    }

    while (!client->polling && !rpc->done && now < until)
        now = poll_once(client, until);
    if (!client->polling && !TAILQ_EMPTY(&client->pending))
        pthread_cond_signal(&client->thread_needed);
    if (!rpc->done && rdzv_thread_has_interrupt())
        wait_interruptibly(client, rpc, until);
    while (!rpc->done)
        pthread_cond_wait(&rpc->finished, &client->lock);
}

static void run_rpc(struct rdzv_client *client, struct rdzv_rpc *rpc)
{
    struct rdzv_buffer frame = {0};
    int cancel_state;

    rdzv_wire_request_encode(&frame, &rpc->request);
    rdzv_monotonic_cond_init(&rpc->finished);

    /* pthread_cancel() would leave the client pointing into a dead stack. */
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&client->lock);
    if (client->expulsion.status == RDZV_OK) {
        submit_and_wait(client, rpc, &frame);
    } else {
        rpc->failure = client->expulsion;
        rpc->failed_locally = true;
        rdzv_buffer_free(&frame);
    }
    pthread_mutex_unlock(&client->lock);
    pthread_setcancelstate(cancel_state, &cancel_state);
    pthread_cond_destroy(&rpc->finished);
}

static enum rdzv_status report_failure(const struct rdzv_rpc *rpc)
{
    const struct rdzv_wire_request *request = &rpc->request;
    const struct rdzv_failure *failure = &rpc->failure;
    const char *op = request->op == RDZV_OP_HELLO ? "connect" : rdzv_op_name(request->op);

    if (!rpc->failed_locally)
        return rdzv_set_failure(failure);
    if (rpc->group_name)
        return rdzv_fail(failure->status, "%s of group \"%s\": %s", op, rpc->group_name,
                         failure->message);
    if (request->key.data)
        return rdzv_fail(failure->status, "%s \"%s\": %s", op, RDZV_ESCAPED(request->key),
                         failure->message);
    return rdzv_fail(failure->status, "%s: %s", op, failure->message);
}

static enum rdzv_status check_rpc(const struct rdzv_rpc *rpc)
{
    const struct rdzv_wire_request *request = &rpc->request;
    const struct rdzv_bytes fields[] = {request->key, request->value, request->expected,
                                        request->items.encoded};
    size_t room = UINT32_MAX - RDZV_HELLO_MAX;

    if (rpc->timeout_ms < RDZV_FOREVER)
        return rdzv_fail(RDZV_ERR_INVALID, "%s: the timeout %lld is negative, and not RDZV_FOREVER",
                         rdzv_op_name(request->op), (long long)rpc->timeout_ms);
    for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
        if (!fields[i].data && fields[i].size > 0)
            return rdzv_fail(RDZV_ERR_INVALID, "%s: %zu bytes were given at a NULL pointer",
                             rdzv_op_name(request->op), fields[i].size);
        if (fields[i].size > room)
            return rdzv_fail(RDZV_ERR_LIMIT, "%s: %zu bytes are past the protocol's limit of 4G",
                             rdzv_op_name(request->op), fields[i].size);
        room -= fields[i].size;
    }
    return RDZV_OK;
}

enum rdzv_status rdzv_client_call(struct rdzv_client *client, struct rdzv_rpc *rpc)
{
    if (rpc->body)
        *rpc->body = (struct rdzv_value){0};

    enum rdzv_status status = rdzv_client_check(client);
    if (status == RDZV_OK)
        status = check_rpc(rpc);
    if (status != RDZV_OK)
        return status;

    /* RDZV_FOREVER converts to RDZV_NEVER. */
    rpc->request.timeout_ms =
        rpc->timeout_ms ? (uint64_t)rpc->timeout_ms : client->config.timeout_ms;
    run_rpc(client, rpc);
    if (rpc->failure.status != RDZV_OK)
        return report_failure(rpc);
    if (rpc->body && !rpc->body->data && !(rpc->body->data = calloc(1, 1)))
        return rdzv_fail_nomem("an empty value");
    return RDZV_OK;
}

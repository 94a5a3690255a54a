/* SPDX-License-Identifier: MIT */
/* Runs the event loop, and gives the core its struct core_host. */
#include "daemon/net/loop.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/io.h"
#include "daemon/commands/core.h"
#include "daemon/commands/expire.h"
#include "daemon/core/client.h"
#include "daemon/net/listener.h"
#include "daemon/net/peer.h"
#include "daemon/net/socket.h"
#include "daemon/net/tls.h"
#include "daemon/net/torch_ports.h"

static void on_wake_timer(evutil_socket_t fd, short events, void *context)
{
    struct loop *loop = context;

    (void)fd, (void)events;
    loop->wake_ms = RDZV_NEVER;
}

static enum rdzv_status set_wake_timer(struct loop *loop, uint64_t due_ms)
{
    uint64_t now = loop->core->now_ms;
    uint64_t delay_ms = MIN(MAX(due_ms, now) - now, LOOP_TICK_MS);
    struct timeval delay = {.tv_usec = (suseconds_t)delay_ms * 1000};

    if (now + delay_ms >= loop->wake_ms)
        return RDZV_OK;
    loop->wake_ms = now + delay_ms;
    return evtimer_add(loop->wake_timer, &delay) == 0 ? RDZV_OK : rdzv_fail_nomem("a timer");
}

/*
 * A job's share ends when the millisecond clock ticks while one of its connections is served. Jobs
 * thus get about equal time. Equal numbers of steps would favour a job with costly requests.
 */
static void serve_for_a_slice(struct loop *loop, struct fair_queue *queue,
                              bool (*serve_one)(struct loop *loop))
{
    uint64_t end_ms = loop->clock_ms + LOOP_SLICE_MS;

    while (loop->clock_ms < end_ms) {
        uint64_t began_ms = loop->clock_ms;

        if (!serve_one(loop))
            return;
        if (loop->clock_ms > began_ms)
            fair_queue_end_share(queue);
    }
}

static enum rdzv_status commit(struct loop *loop)
{
    struct recorder *recorder = loop->core->recorder;

    loop_read_clock(loop);
    if (!recorder)
        return RDZV_OK;

    enum rdzv_status status = recorder->commit(recorder);
    loop_read_clock(loop);
    connections_release(loop);
    return status;
}

/*
 * Drains the loop, so that an upgrade finds no connection waiting for the journal or to be closed.
 * While the loop is stopping, a commit waits for the disk. Each close may record another command.
 */
static enum rdzv_status flush_all(struct loop *loop)
{
    enum rdzv_status status;

    do {
        while (connections_flush_one(loop))
            continue;
        status = commit(loop);
    } while (status == RDZV_OK && !fair_queue_is_empty(&loop->to_flush));
    return status;
}

/* The core's clock stands still while the daemon is down. Each correction costs a record. */
static void follow_time_of_day(struct core *core)
{
    enum {
        DRIFT_MAX_MS = 100
    };
    uint64_t offset_ms = rdzv_unix_time_ms() - core->now_ms;

    if (offset_ms - core->history.clock_offset_ms + DRIFT_MAX_MS > (uint64_t)2 * DRIFT_MAX_MS)
        core->history.clock_offset_ms = offset_ms;
}

static enum rdzv_status take_turn(struct loop *loop)
{
    loop_read_clock(loop);
    follow_time_of_day(loop->core);
    serve_for_a_slice(loop, &loop->to_run, connections_run_one);
    own_delay_observe(loop, tls_acceptor_has_backlog(loop->tls_acceptor));
    while (timers_fire_one(&loop->timers, loop->core->now_ms))
        continue;

    uint64_t look_ms =
        hang_watch_run(&loop->hang_watch, loop->core, loop->settings->stuck_after_ms);
    uint64_t due_ms = core_expire(loop->core);
    enum rdzv_status status = commit(loop);
    if (status != RDZV_OK)
        return status;
    serve_for_a_slice(loop, &loop->to_flush, connections_flush_one);
    if (loop->stopping)
        return flush_all(loop);
    sendfile_cache_tidy(&loop->sendfile_cache);
    /* A flush can close a connection, and so start a timer. */
    due_ms = MIN(due_ms, MIN(timers_next(&loop->core->timers), timers_next(&loop->timers)));
    return set_wake_timer(loop, MIN(due_ms, look_ms));
}

enum rdzv_status loop_run(struct loop *loop)
{
    enum rdzv_status status = take_turn(loop);

    while (status == RDZV_OK && !loop->stopping) {
        const struct recorder *recorder = loop->core->recorder;
        bool has_work = !fair_queue_is_empty(&loop->to_run) ||
                        !fair_queue_is_empty(&loop->to_flush) ||
                        (recorder && recorder->wants_commit);

        if (event_base_loop(loop->base, EVLOOP_ONCE | (has_work ? EVLOOP_NONBLOCK : 0)) < 0)
            return rdzv_fail_errno("wait for events");
        status = take_turn(loop);
    }
    return status;
}

void loop_on_stop(evutil_socket_t fd, short events, void *loop)
{
    (void)fd, (void)events;
    ((struct loop *)loop)->stopping = true;
}

static bool describe_job(struct core_host *host, const struct job *job, json_t *variables)
{
    const struct loop *loop = loop_of(host);

    return json_object_set_new(variables, "RDZV_ENDPOINT", json_string(loop->endpoint)) == 0 &&
           credentials_describe(&loop->credentials, job, variables) &&
           port_describe(loop, job, variables);
}

static uint64_t postpone_loss(struct core_host *host, const struct client *client, uint64_t due_ms)
{
    bool is_unread =
        client->link && connection_is_unread(connection_of(channel_of(client->link)), due_ms);

    return own_delay_postpone_loss(loop_of(host), client, due_ms, is_unread);
}

static enum rdzv_status start(struct loop *loop)
{
    struct siphash_key secret;

    if (!rdzv_random_bytes(&secret, sizeof(secret)))
        return rdzv_fail_errno("get random bytes");
    loop->base = event_base_new();
    if (!loop->base)
        return rdzv_fail_errno("create the event loop");
    loop->wake_timer = evtimer_new(loop->base, on_wake_timer, loop);
    loop->host = (struct core_host){
        port_open,    port_close, ports_count_resting, describe_job, own_delay_postpone_timeout,
        postpone_loss};
    loop->core = core_new(&loop->settings->core, loop->logger, &loop->host, &secret, 0);
    if (loop->core)
        loop->fixed_port = port_new(job_find(loop->core, rdzv_str(DEFAULT_JOB)), 0);
    return loop->wake_timer && loop->fixed_port ? RDZV_OK : rdzv_fail_nomem("the daemon's state");
}

static enum rdzv_status load_credentials(struct loop *loop)
{
    enum rdzv_status status = credentials_load(loop->settings, &loop->credentials);

    loop->core->has_credentials = loop->credentials.key.kind != RDZV_TOKEN_NONE;
    return status == RDZV_OK && loop->core->has_credentials
               ? tls_acceptor_new(loop, &loop->tls_acceptor)
               : status;
}

enum rdzv_status loop_new(const struct settings *settings, struct logger *logger, struct loop **out)
{
    struct loop *loop = calloc(1, sizeof(*loop));

    *out = NULL;
    if (!loop)
        return rdzv_fail_nomem("the event loop");
    loop->settings = settings;
    loop->logger = logger;
    loop->wake_ms = RDZV_NEVER;
    loop->own_delay.congested_ms = loop->own_delay.lapsed_ms = RDZV_NEVER;
    loop->clock_ms = rdzv_now_ms();
    TAILQ_INIT(&loop->listeners);

    enum rdzv_status status = peer_finder_open(&loop->peer_finder);
    if (status == RDZV_OK)
        status = start(loop);
    if (status == RDZV_OK)
        status = load_credentials(loop);
    if (status == RDZV_OK)
        *out = loop;
    else
        loop_free(loop);
    return status;
}

void loop_free(struct loop *loop)
{
    if (!loop)
        return;

    while (!TAILQ_EMPTY(&loop->listeners))
        listener_close(TAILQ_FIRST(&loop->listeners));
    hang_watch_stop(&loop->hang_watch);
    port_free(loop->fixed_port);
    peer_finder_close(&loop->peer_finder);
    sockets_close_all(loop);
    sendfile_cache_clear(&loop->sendfile_cache);
    tls_acceptor_free(loop->tls_acceptor);
    explicit_bzero(&loop->credentials, sizeof(loop->credentials));
    core_free(loop->core);
    if (loop->wake_timer)
        event_free(loop->wake_timer);
    if (loop->base)
        event_base_free(loop->base);
    free(loop);
}

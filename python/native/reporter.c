/* SPDX-License-Identifier: MIT */
/* The reporter's thread: it stays connected, takes probes, and sends reports. */
#include "python/native/reporter.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/admin.h"
#include "client/report.h"
#include "common/clock.h"
#include "common/thread.h"
#include "inspect/python_stack.h"

enum {
    GIL_WAIT_MS = 500,      /* For the Python thread to wake up. */
    READING_WAIT_MS = 1500, /* And then to read a flight recorder, which may be large. */
    CHECK_MS = 1000,        /* Between checks that the daemon still knows the client. */
    RENEWAL_MAX_MS = 30000,
    GOODBYE_MS = 200,
};

struct reporter {
    char world[RDZV_REPORT_TEXT_MAX + 1];
    uint32_t rank;

    /* The thread's own. */
    uint64_t check_at, renewal_pause_ms;
    bool owes_stack;
    struct rdzv_buffer stack;
    uint32_t frame_count;

    /* It guards the rest. Probes take it under the client's lock, so it comes second. */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct rdzv_client *client; /* Only the thread changes it. NULL once that has ended. */
    int owners;                 /* The thread, and the caller of reporter_start(). */
    bool is_stopping, is_probed, wants_stack, is_published;
    enum request request; /* Which the Python thread has yet to take. */
    bool is_answering;    /* It has taken one, and not yet published. */
    uint64_t answer_by, progress_at;
    struct reading reading;
};

void reading_free(struct reading *reading)
{
    rdzv_buffer_free(&reading->calls);
    rdzv_buffer_free(&reading->stack);
    *reading = (struct reading){0};
}

/* Returns false once the deadline has passed. */
static bool wait_until(struct reporter *reporter, uint64_t deadline_ms)
{
    return rdzv_cond_wait_until(&reporter->changed, &reporter->lock, deadline_ms);
}

static void unlock_after_change(struct reporter *reporter)
{
    pthread_cond_broadcast(&reporter->changed);
    pthread_mutex_unlock(&reporter->lock);
}

static void disown(struct reporter *reporter)
{
    pthread_mutex_lock(&reporter->lock);
    bool is_last = --reporter->owners == 0;
    unlock_after_change(reporter);
    if (!is_last)
        return;
    reading_free(&reporter->reading);
    rdzv_buffer_free(&reporter->stack);
    pthread_cond_destroy(&reporter->changed);
    pthread_mutex_destroy(&reporter->lock);
    free(reporter);
}

static void on_probe(void *context, bool wants_stacks)
{
    struct reporter *reporter = context;

    pthread_mutex_lock(&reporter->lock);
    reporter->is_probed = true;
    reporter->wants_stack |= wants_stacks;
    unlock_after_change(reporter);
}

static void replace_client(struct reporter *reporter, struct rdzv_client *client)
{
    struct rdzv_client *old = reporter->client;

    if (client)
        rdzv_client_on_probe(client, on_probe, reporter);
    pthread_mutex_lock(&reporter->lock);
    reporter->client = client;
    pthread_mutex_unlock(&reporter->lock);
    rdzv_client_free(old);
}

/* Blocks while the daemon is away, when there is nobody to report to. False if that is for good. */
static bool stay_connected(struct reporter *reporter)
{
    enum rdzv_status status = rdzv_client_connect_within(reporter->client, RDZV_FOREVER);
    struct rdzv_client *renewed;

    if (status == RDZV_ERR_DENIED || status == RDZV_ERR_CANCELLED)
        return false;
    if (status == RDZV_OK) {
        reporter->renewal_pause_ms = CHECK_MS;
    } else {
        if (rdzv_client_new_like(reporter->client, &renewed) == RDZV_OK)
            replace_client(reporter, renewed);
        reporter->renewal_pause_ms = MIN(2 * reporter->renewal_pause_ms, RENEWAL_MAX_MS);
    }
    reporter->check_at = rdzv_now_ms() + reporter->renewal_pause_ms;
    return true;
}

static bool read_stack(struct reporter *reporter)
{
    rdzv_buffer_free(&reporter->stack);
    reporter->frame_count = 0;
    reporter->owes_stack = true;
    return rdzv_inspect_python_stack(getpid(), &reporter->stack, &reporter->frame_count) == RDZV_OK;
}

/* This and the next two functions are called with the lock, which they release for a while. */
static void pass_probe_on(struct reporter *reporter)
{
    bool wants_stack = reporter->wants_stack;

    reporter->is_probed = reporter->wants_stack = false;
    pthread_mutex_unlock(&reporter->lock);
    bool lacks_stack = wants_stack && !read_stack(reporter);
    pthread_mutex_lock(&reporter->lock);

    if (lacks_stack)
        reporter->request = REQUEST_READING_AND_STACK;
    else if (reporter->request == REQUEST_NONE)
        reporter->request = REQUEST_READING;
    reporter->answer_by = MIN(reporter->answer_by, rdzv_now_ms() + GIL_WAIT_MS);
    pthread_cond_broadcast(&reporter->changed);
}

static struct rdzv_list list_of(const struct rdzv_buffer *buffer, uint32_t count)
{
    return (struct rdzv_list){buffer->failed ? 0 : count,
                              rdzv_mem(buffer->data, buffer->failed ? 0 : buffer->size)};
}

static void send_report(struct reporter *reporter, enum rdzv_rank_state state)
{
    const struct reading *reading = &reporter->reading;
    uint64_t now = rdzv_now_ms();
    bool has_stack = reporter->owes_stack;
    struct rdzv_buffer encoded = {0};
    struct rdzv_rank_report rank = {
        .world = rdzv_str(reporter->world),
        .rank = reporter->rank,
        .pid = (uint32_t)getpid(),
        .state = state,
        .flags = reading->flags,
        .idle_ms = now - reporter->progress_at,
        .stale_ms = now - reading->read_at_ms,
        .note = rdzv_str(reading->note),
        .calls = list_of(&reading->calls, reading->call_count),
    };

    if (has_stack)
        rank.stack = reporter->frame_count > 0 ? list_of(&reporter->stack, reporter->frame_count)
                                               : list_of(&reading->stack, reading->frame_count);
    rdzv_rank_report_encode(&encoded, &rank);
    rdzv_buffer_free(&reporter->reading.stack);
    reporter->reading.frame_count = 0;
    reporter->owes_stack = reporter->is_published = false;
    reporter->answer_by = RDZV_NEVER;

    pthread_mutex_unlock(&reporter->lock);
    /* The next check notices a client that has expired. */
    if (!encoded.failed)
        (void)rdzv_client_report(reporter->client, list_of(&encoded, 1), has_stack);
    rdzv_buffer_free(&encoded);
    pthread_mutex_lock(&reporter->lock);
}

static void check_client(struct reporter *reporter)
{
    pthread_mutex_unlock(&reporter->lock);
    bool goes_on = stay_connected(reporter);
    pthread_mutex_lock(&reporter->lock);
    reporter->is_stopping |= !goes_on;
}

static void *run(void *argument)
{
    struct reporter *reporter = argument;

    pthread_mutex_lock(&reporter->lock);
    while (!reporter->is_stopping) {
        uint64_t now = rdzv_now_ms();

        if (reporter->is_published)
            send_report(reporter, RDZV_RANK_RUNNING);
        else if (now >= reporter->answer_by)
            send_report(reporter, RDZV_RANK_HOLDS_GIL);
        else if (reporter->is_probed)
            pass_probe_on(reporter);
        else if (now >= reporter->check_at)
            check_client(reporter);
        else
            wait_until(reporter, MIN(reporter->answer_by, reporter->check_at));
    }
    pthread_mutex_unlock(&reporter->lock);
    replace_client(reporter, NULL);
    disown(reporter);
    return NULL;
}

enum rdzv_status reporter_start(const struct rdzv_client_options *options, const char *world,
                                uint32_t rank, struct reporter **out)
{
    struct reporter *reporter = calloc(1, sizeof(*reporter));
    pthread_t thread;

    if (!reporter)
        return RDZV_ERR_NOMEM;
    (void)snprintf(reporter->world, sizeof(reporter->world), "%s", world);
    reporter->rank = rank;
    reporter->owners = 2;
    reporter->renewal_pause_ms = CHECK_MS;
    reporter->answer_by = RDZV_NEVER;
    reporter->progress_at = reporter->reading.read_at_ms = rdzv_now_ms();
    pthread_mutex_init(&reporter->lock, NULL);
    rdzv_monotonic_cond_init(&reporter->changed);

    enum rdzv_status status = rdzv_client_new(options, &reporter->client);
    if (status == RDZV_OK) {
        rdzv_client_require_job(reporter->client);
        rdzv_client_on_probe(reporter->client, on_probe, reporter);
        status = rdzv_thread_start(&thread, "rdzv-report", run, reporter);
    }
    if (status != RDZV_OK) {
        rdzv_client_free(reporter->client);
        reporter->owners = 1;
        disown(reporter);
        return status;
    }
    pthread_detach(thread);
    *out = reporter;
    return RDZV_OK;
}

enum request reporter_await(struct reporter *reporter, uint64_t timeout_ms)
{
    uint64_t deadline = rdzv_now_ms() + timeout_ms;

    pthread_mutex_lock(&reporter->lock);
    while (!reporter->is_stopping && reporter->request == REQUEST_NONE &&
           wait_until(reporter, deadline))
        continue;

    enum request request = reporter->is_stopping ? REQUEST_STOP : reporter->request;
    reporter->request = REQUEST_NONE;
    reporter->is_answering = request != REQUEST_NONE;
    pthread_mutex_unlock(&reporter->lock);
    return request;
}

void reporter_note_progress(struct reporter *reporter, uint64_t progress_at_ms)
{
    pthread_mutex_lock(&reporter->lock);
    reporter->progress_at = progress_at_ms;
    if (reporter->answer_by != RDZV_NEVER)
        reporter->answer_by = rdzv_now_ms() + READING_WAIT_MS;
    pthread_mutex_unlock(&reporter->lock);
}

void reporter_publish(struct reporter *reporter, struct reading *reading)
{
    pthread_mutex_lock(&reporter->lock);
    reading_free(&reporter->reading);
    reporter->reading = *reading;
    /* The daemon would take an unasked report, which may be old, for the answer to its probe. */
    reporter->is_published = reporter->is_answering || reporter->request == REQUEST_NONE;
    reporter->is_answering = false;
    unlock_after_change(reporter);
    *reading = (struct reading){0};
}

/* The lock must be held. Cancelling takes no lock of the client's. */
static void begin_to_stop(struct reporter *reporter)
{
    reporter->is_stopping = true;
    rdzv_client_cancel(reporter->client);
    pthread_cond_broadcast(&reporter->changed);
}

void reporter_stop(struct reporter *reporter)
{
    uint64_t deadline = rdzv_now_ms() + GOODBYE_MS;

    pthread_mutex_lock(&reporter->lock);
    begin_to_stop(reporter);
    while (reporter->owners > 1 && wait_until(reporter, deadline))
        continue;
    pthread_mutex_unlock(&reporter->lock);
}

void reporter_free(struct reporter *reporter)
{
    pthread_mutex_lock(&reporter->lock);
    begin_to_stop(reporter);
    pthread_mutex_unlock(&reporter->lock);
    disown(reporter);
}

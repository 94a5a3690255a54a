/* SPDX-License-Identifier: MIT */
/* A detached thread answers probes. It shares the observer, which the last of its users frees. */
#include "inspect/observer.h"

#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/report.h"
#include "common/error.h"
#include "common/thread.h"
#include "inspect/process.h"
#include "inspect/python_stack.h"

enum {
    /* Above the size of a rank's report that has no stack. */
    PLAIN_REPORT_MAX = RDZV_REPORT_TEXT_MAX + 128
};

enum demand {
    WANTS_REPORT = 1 << 0,
    WANTS_STACKS = 1 << 1,
};

struct rdzv_observer {
    uint32_t first_rank;
    atomic_uint demands;
    atomic_int users;
    atomic_bool is_abandoned;
    sem_t wake;
    bool has_reported; /* The thread's own. */

    pthread_mutex_t lock; /* Guards the rest. It is never held while a process is looked at. */
    struct rdzv_client *client;
    size_t count;
    struct rdzv_process_view ranks[]; /* Each counts as running until it is known to have ended. */
};

static void release(struct rdzv_observer *observer)
{
    if (--observer->users > 0)
        return;
    sem_destroy(&observer->wake);
    pthread_mutex_destroy(&observer->lock);
    free(observer);
}

static bool has_ended(const struct rdzv_process_view *view)
{
    return view->state == RDZV_RANK_ENDED || view->state == RDZV_RANK_KILLED_FOR_MEMORY;
}

static struct rdzv_process_view look_at(struct rdzv_observer *observer, size_t index)
{
    pthread_mutex_lock(&observer->lock);
    struct rdzv_process_view view = observer->ranks[index];
    pthread_mutex_unlock(&observer->lock);

    /* The first report only makes us known to the daemon, while the ranks are still starting. */
    if (has_ended(&view) || !observer->has_reported)
        return view;
    rdzv_inspect_process(view.pid, &view);
    if (has_ended(&view)) {
        pthread_mutex_lock(&observer->lock);
        if (!has_ended(&observer->ranks[index]))
            observer->ranks[index] = view;
        pthread_mutex_unlock(&observer->lock);
    }
    return view;
}

static void encode_rank(struct rdzv_buffer *out, uint32_t rank,
                        const struct rdzv_process_view *view, bool with_stack)
{
    struct rdzv_buffer frames = {0};
    uint32_t count;
    struct rdzv_rank_report report = {
        .rank = rank,
        .pid = (uint32_t)view->pid,
        .state = view->state,
        .flags = RDZV_RANK_FROM_LAUNCHER,
        .note = rdzv_str(view->note),
    };

    if (with_stack && !has_ended(view) &&
        rdzv_inspect_python_stack(view->pid, &frames, &count) == RDZV_OK && !frames.failed)
        report.stack = (struct rdzv_list){count, {frames.data, frames.size}};
    rdzv_rank_report_encode(out, &report);
    rdzv_buffer_free(&frames);
}

/* If not everything fits, the ranks' states come before their stacks. */
static uint32_t encode_ranks(struct rdzv_observer *observer, struct rdzv_buffer *out,
                             bool with_stacks)
{
    uint32_t done = 0;

    for (; done < observer->count && out->size + PLAIN_REPORT_MAX <= RDZV_REPORT_MAX &&
           !observer->is_abandoned;
         done++) {
        size_t reserved = MIN((observer->count - done) * PLAIN_REPORT_MAX, RDZV_REPORT_MAX / 2);
        bool stack_fits = out->size + RDZV_REPORT_STACK_MAX + reserved <= RDZV_REPORT_MAX;
        struct rdzv_process_view view = look_at(observer, done);

        encode_rank(out, observer->first_rank + done, &view, with_stacks && stack_fits);
    }
    return done;
}

/* A report that fails leaves the daemon's probe unanswered, which is all that could be said. */
static void send_report(struct rdzv_observer *observer, bool with_stacks)
{
    struct rdzv_buffer encoded = {0};
    uint32_t count = encode_ranks(observer, &encoded, with_stacks);

    pthread_mutex_lock(&observer->lock);
    if (observer->client && !encoded.failed)
        rdzv_client_report(observer->client,
                           (struct rdzv_list){count, {encoded.data, encoded.size}}, with_stacks);
    pthread_mutex_unlock(&observer->lock);
    rdzv_buffer_free(&encoded);
    observer->has_reported = true;
}

static void *answer_probes(void *argument)
{
    struct rdzv_observer *observer = argument;

    while (!observer->is_abandoned) {
        unsigned demands = atomic_exchange(&observer->demands, 0);

        if (demands)
            send_report(observer, demands & WANTS_STACKS);
        sem_wait(&observer->wake);
    }
    release(observer);
    return NULL;
}

static void on_probe(void *context, bool wants_stacks)
{
    struct rdzv_observer *observer = context;

    observer->demands |= WANTS_REPORT | (wants_stacks ? WANTS_STACKS : 0);
    sem_post(&observer->wake);
}

enum rdzv_status rdzv_observer_new(uint32_t first_rank, const pid_t *pids, size_t count,
                                   struct rdzv_observer **out)
{
    struct rdzv_observer *observer =
        calloc(1, sizeof(*observer) + count * sizeof(observer->ranks[0]));
    pthread_t thread;

    *out = NULL;
    if (!observer)
        return rdzv_fail_nomem("the reports on the ranks");
    observer->first_rank = first_rank;
    observer->count = count;
    observer->users = 2;
    observer->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    sem_init(&observer->wake, 0, 0);
    for (size_t i = 0; i < count; i++)
        observer->ranks[i].pid = pids[i];

    enum rdzv_status status = rdzv_thread_start(&thread, "rdzv-observer", answer_probes, observer);
    if (status != RDZV_OK) {
        observer->users = 1;
        release(observer);
        return status;
    }
    pthread_detach(thread);
    *out = observer;
    return RDZV_OK;
}

void rdzv_observer_attach(struct rdzv_observer *observer, struct rdzv_client *client)
{
    pthread_mutex_lock(&observer->lock);
    struct rdzv_client *old = observer->client;
    observer->client = client;
    pthread_mutex_unlock(&observer->lock);

    if (old)
        rdzv_client_on_probe(old, NULL, NULL);
    if (client)
        rdzv_client_on_probe(client, on_probe, observer);
}

void rdzv_observer_note_end(struct rdzv_observer *observer, size_t index,
                            enum rdzv_rank_state state, const char *note)
{
    struct rdzv_process_view *view = &observer->ranks[index];

    pthread_mutex_lock(&observer->lock);
    view->state = state;
    snprintf(view->note, sizeof(view->note), "%s", note);
    pthread_mutex_unlock(&observer->lock);
}

void rdzv_observer_free(struct rdzv_observer *observer)
{
    if (!observer)
        return;
    rdzv_observer_attach(observer, NULL);
    observer->is_abandoned = true;
    sem_post(&observer->wake);
    release(observer);
}

/* SPDX-License-Identifier: MIT */
/* The queues behind the streams, and the threads that run them. */
#include "tests/gpu/double/cuda/driver.h"

#include "common/thread.h"
#include "tests/lib/random.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    DELAY_ODDS = 8
};

struct entry {
    STAILQ_ENTRY(entry) link;
    struct work *work;
    CUstream stream;
};

struct work *work_new(void (*run)(const struct work *, CUcontext), size_t span_count)
{
    struct work *work = double_allocate(sizeof(*work) + span_count * sizeof(struct span));

    work->run = run;
    work->call = this_call;
    work->references = 1;
    work->span_count = span_count;
    return work;
}

void run_nothing(const struct work *work, CUcontext context)
{
    (void)work;
    (void)context;
}

void work_release(struct work *work)
{
    if (--work->references > 0)
        return;
    if (work->graphs)
        --*work->graphs;
    if (work->owns_data)
        free(work->data);
    free(work);
}

/** Checked on submitting and again on running, since a graph outlives the memory that it names. */
static void check_memory(const struct work *work)
{
    for (size_t i = 0; i < work->span_count; i++) {
        if (work->spans[i].region)
            object_check(work->spans[i].region, "memory");
    }
}

static void count_pending(const struct work *work, int change)
{
    for (size_t i = 0; i < work->span_count; i++) {
        if (work->spans[i].region)
            work->spans[i].region->pending += change;
    }
}

static bool touches_dead_exporter(const struct work *work)
{
    for (size_t i = 0; i < work->span_count; i++) {
        if (work->spans[i].region && region_lost_exporter(work->spans[i].region))
            return true;
    }
    return false;
}

static void maybe_delay(struct queue *queue)
{
    if (settings.delay_us == 0 || random_below(&queue->random, DELAY_ODDS) != 0)
        return;

    useconds_t delay = random_below(&queue->random, settings.delay_us);
    driver_unlock();
    usleep(delay);
    driver_lock();
}

static void run_first(struct queue *queue)
{
    struct entry *entry = STAILQ_FIRST(&queue->entries);
    struct work *work = entry->work;
    CUcontext context = entry->stream->object.context;

    maybe_delay(queue);
    this_call = work->call;
    check_memory(work);
    if (settings.dead_exporter_faults && touches_dead_exporter(work))
        context->error = CUDA_ERROR_CONTAINED;
    if (context->error == CUDA_SUCCESS)
        work->run(work, context);

    count_pending(work, -1);
    work_release(work);
    entry->stream->completed++;
    STAILQ_REMOVE_HEAD(&queue->entries, link);
    free(entry);
    queue->depth--;
    pthread_cond_broadcast(&queue->work_done);
}

static void *run_queue(void *argument)
{
    struct queue *queue = argument;

    driver_lock();
    while (queue->depth > 0 || !queue->closed) {
        if (queue->depth > 0)
            run_first(queue);
        else
            driver_wait(&queue->work_arrived);
    }
    driver_unlock();
    return NULL;
}

void queue_init(struct queue *queue)
{
    STAILQ_INIT(&queue->entries);
    pthread_cond_init(&queue->work_arrived, NULL);
    pthread_cond_init(&queue->work_done, NULL);
    queue->random = driver_random(UINT64_MAX);
}

void queue_close(struct queue *queue)
{
    queue->closed = true;
    pthread_cond_signal(&queue->work_arrived);
}

static void start_thread(struct queue *queue)
{
    pthread_t thread;

    if (rdzv_thread_start(&thread, "double-stream", run_queue, queue) != RDZV_OK)
        double_fatal(this_call, "cannot start a thread for the stream");
    pthread_detach(thread);
    queue->has_thread = true;
}

static void enqueue(CUstream stream, struct work *work)
{
    struct queue *queue = stream->queue;
    struct entry *entry = double_allocate(sizeof(*entry));

    check_memory(work);
    count_pending(work, 1);
    while (settings.queue_depth > 0 && queue->depth >= settings.queue_depth)
        driver_wait(&queue->work_done);

    *entry = (struct entry){.work = work, .stream = stream};
    STAILQ_INSERT_TAIL(&queue->entries, entry, link);
    queue->depth++;
    stream->submitted++;
    if (!queue->has_thread)
        start_thread(queue);
    pthread_cond_signal(&queue->work_arrived);
}

struct mark stream_mark(CUstream stream)
{
    return (struct mark){stream, stream->submitted};
}

bool mark_is_reached(struct mark mark)
{
    return !mark.stream || mark.stream->completed >= mark.count;
}

void mark_await(struct mark mark)
{
    while (!mark_is_reached(mark))
        driver_wait(&mark.stream->queue->work_done);
}

CUresult stream_drain(CUstream stream)
{
    mark_await(stream_mark(stream));
    return stream->object.context->error;
}

static void run_wait(const struct work *work, CUcontext context)
{
    (void)context;
    mark_await(work->mark);
}

void stream_submit_wait(CUstream stream, struct mark mark)
{
    if (mark.stream == stream || mark_is_reached(mark))
        return;

    struct work *work = work_new(run_wait, 0);
    work->mark = mark;
    enqueue(stream, work);
}

/** The legacy stream waits for every blocking stream of its context, and they wait for it. */
static void order_with_legacy_stream(CUstream stream)
{
    CUcontext context = stream->object.context;
    CUstream other;

    if (stream != context->legacy_stream) {
        stream_submit_wait(stream, stream_mark(context->legacy_stream));
        return;
    }
    LIST_FOREACH (other, &context->streams, link) {
        if (other->blocking && other->capture)
            double_fatal(this_call, "the legacy stream is used while a blocking stream captures");
        if (other->blocking)
            stream_submit_wait(stream, stream_mark(other));
    }
}

void stream_submit(CUstream stream, struct work *work)
{
    if (stream->capture) {
        graph_append(stream->capture, work);
        return;
    }
    if (stream->blocking)
        order_with_legacy_stream(stream);
    enqueue(stream, work);
}

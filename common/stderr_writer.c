/* SPDX-License-Identifier: MIT */
/*
 * Asynchronous logging: a thread drains a bounded queue, and only that thread blocks. O_NONBLOCK
 * would affect every process that shares the pipe or terminal, and does nothing for a hung file.
 */
#include "common/stderr_writer.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/thread.h"

enum {
    QUEUE_BYTES = 256 * 1024,
    /* Callers spend at most WAIT_MS of every WAIT_PERIOD_MS waiting for their lines. */
    WAIT_MS = 25,
    WAIT_PERIOD_MS = 250,
    FLUSH_MS = 1000,
};

static struct {
    pthread_t thread;
    pthread_cond_t has_work, became_idle;
    const char *warning_prefix;
    bool is_running, is_idle, is_stopping;
    uint64_t progress_at_ms; /* When the thread last finished a write, or was given work. */
    uint64_t period_started_ms, period_waited_ms;
    uint64_t queued, dropped, unreported; /* In lines. */

    /* A full queue refuses lines until it is empty, so that a stall leaves one gap in the log. */
    bool is_full;
    size_t start, end;
    char queue[QUEUE_BYTES];
} writer;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Releases the lock while writing. Another process may have made standard error non-blocking. */
static bool write_line(const char *line, size_t size)
{
    pthread_mutex_unlock(&lock);
    while (size > 0) {
        ssize_t count = write(STDERR_FILENO, line, size);

        if (count > 0)
            line += count, size -= (size_t)count;
        else if (count < 0 && errno == EAGAIN)
            poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
        else if (count == 0 || errno != EINTR)
            break;
    }
    pthread_mutex_lock(&lock);
    writer.progress_at_ms = rdzv_now_ms();
    return size == 0;
}

static void count_dropped_line(void)
{
    writer.dropped++;
    writer.unreported++;
}

/* One write a line, which is atomic on a pipe: other processes' output cannot split the line. */
static bool write_next_line(void)
{
    const char *line = writer.queue + writer.start;
    size_t size = strlen(line);
    bool written = write_line(line, size);

    if (!written)
        count_dropped_line();
    writer.start += size + 1;
    if (--writer.queued == 0) {
        writer.start = writer.end = 0;
        writer.is_full = false;
    }
    return written;
}

static bool report_dropped_lines(void)
{
    uint64_t count = writer.unreported;
    char line[256];

    snprintf(line, sizeof(line),
             "%sdropped %" PRIu64 " log line%s that standard error did not take\n",
             writer.warning_prefix, count, count == 1 ? "" : "s");
    if (!write_line(line, strlen(line)))
        return false;
    writer.unreported -= count;
    return true;
}

static void *run_thread(void *unused)
{
    bool is_writable = true;

    pthread_mutex_lock(&lock);
    while (!writer.is_stopping) {
        if (writer.queued > 0) {
            is_writable = write_next_line();
        } else if (writer.unreported > 0 && is_writable) {
            is_writable = report_dropped_lines();
        } else {
            writer.is_idle = true;
            pthread_cond_broadcast(&writer.became_idle);
            pthread_cond_wait(&writer.has_work, &lock);
        }
    }
    pthread_mutex_unlock(&lock);
    return unused;
}

enum rdzv_status stderr_writer_start(const char *warning_prefix, uint64_t dropped)
{
    rdzv_monotonic_cond_init(&writer.has_work);
    rdzv_monotonic_cond_init(&writer.became_idle);
    writer.warning_prefix = warning_prefix;
    writer.dropped = writer.unreported = dropped;
    writer.is_idle = dropped == 0;
    writer.progress_at_ms = rdzv_now_ms();

    enum rdzv_status status = rdzv_thread_start(&writer.thread, "rdzv-log", run_thread, NULL);
    writer.is_running = status == RDZV_OK;
    return status;
}

static void wait_until_idle(uint64_t deadline_ms)
{
    while (!writer.is_idle && rdzv_cond_wait_until(&writer.became_idle, &lock, deadline_ms))
        continue;
}

/*
 * While the reader keeps up, a line is written before its caller continues. The line then precedes
 * the reply that it explains, and a crash does not lose the last lines.
 */
static void wake_thread_and_wait(void)
{
    uint64_t now_ms = rdzv_now_ms();

    writer.is_idle = false;
    writer.progress_at_ms = now_ms;
    pthread_cond_signal(&writer.has_work);
    if (now_ms - writer.period_started_ms >= WAIT_PERIOD_MS) {
        writer.period_started_ms = now_ms;
        writer.period_waited_ms = 0;
    }
    if (writer.period_waited_ms < WAIT_MS) {
        wait_until_idle(now_ms + WAIT_MS - writer.period_waited_ms);
        writer.period_waited_ms += rdzv_now_ms() - now_ms;
    }
}

void stderr_writer_printf(const char *format, ...)
{
    char line[PIPE_BUF];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);

    size_t size = strlen(line) + sizeof("\n");
    pthread_mutex_lock(&lock);
    writer.is_full |= size > sizeof(writer.queue) - writer.end;
    if (writer.is_full) {
        count_dropped_line();
    } else {
        snprintf(writer.queue + writer.end, size, "%s\n", line);
        writer.end += size;
        writer.queued++;
        if (writer.is_idle)
            wake_thread_and_wait();
    }
    pthread_mutex_unlock(&lock);
}

uint64_t stderr_writer_dropped(void)
{
    pthread_mutex_lock(&lock);
    uint64_t dropped = writer.dropped;
    pthread_mutex_unlock(&lock);
    return dropped;
}

uint64_t stderr_writer_flush(void)
{
    pthread_mutex_lock(&lock);
    /* Count from the last progress, so that a reader that is already stalled costs no new wait. */
    wait_until_idle(writer.progress_at_ms + FLUSH_MS);
    uint64_t lost = writer.queued + writer.unreported;
    pthread_mutex_unlock(&lock);
    return lost;
}

void stderr_writer_stop(void)
{
    if (!writer.is_running)
        return;
    writer.is_running = false;
    stderr_writer_flush();

    pthread_mutex_lock(&lock);
    bool is_idle = writer.is_idle;
    writer.is_stopping = true;
    pthread_cond_signal(&writer.has_work);
    pthread_mutex_unlock(&lock);
    if (is_idle)
        pthread_join(writer.thread, NULL);
    else
        pthread_detach(writer.thread);
}

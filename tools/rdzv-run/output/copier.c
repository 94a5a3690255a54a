/* SPDX-License-Identifier: MIT */
/*
 * The copier's loop, and how it is stopped. It holds one read at a time, so while a console blocks,
 * the captures fill up and the ranks wait, as they would for the console itself.
 */
#include "tools/rdzv-run/output/copier.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/thread.h"

enum {
    /* We ask for the window's size, because SIGWINCH does not reach a job in the background. */
    RESIZE_PERIOD_MS = 200,
    /* In a job that is told to stop: how long the consoles may take, and then the log files. */
    CONSOLE_WAIT_MS = 1000,
    FILE_WAIT_MS = 5000,
    /* A signal that comes just before a write does not interrupt it, so it is repeated. */
    INTERRUPT_PERIOD_MS = 10,
    /* It is ignored by default, and nothing else here uses it. */
    INTERRUPT_SIGNAL = SIGURG,
};

enum rdzv_status copier_init(struct copier *copier, size_t count)
{
    copier->ranks_gone = eventfd(0, EFD_CLOEXEC);
    copier->done = eventfd(0, EFD_CLOEXEC);
    if (copier->ranks_gone < 0 || copier->done < 0)
        return rdzv_fail_errno("prepare to copy the ranks' output (see ulimit -Hn)");
    copier->captures = calloc(count, sizeof(*copier->captures));
    copier->events = calloc(count + 1, sizeof(*copier->events));
    if (!copier->captures || !copier->events)
        return rdzv_fail_nomem("the ranks' output");
    for (; copier->count < count; copier->count++)
        capture_init(&copier->captures[copier->count]);
    console_init(&copier->consoles[0], STDOUT_FILENO);
    console_init(&copier->consoles[1], STDERR_FILENO);
    return RDZV_OK;
}

/* Returns when to do it again. */
static uint64_t resize_terminals(struct copier *copier)
{
    bool has_terminal = false, must_signal = false;

    for (size_t i = 0; i < copier->count; i++) {
        struct capture *capture = &copier->captures[i];

        has_terminal |= capture->is_terminal;
        if (capture_resize(capture))
            must_signal |= tcgetpgrp(capture->printer.console->fd) == getpgrp();
    }
    /* The terminal's own signal reached the ranks while they still had the old size. */
    if (must_signal)
        kill(0, SIGWINCH);
    return has_terminal ? rdzv_now_ms() + RESIZE_PERIOD_MS : RDZV_NEVER;
}

/* Returns how many captures are open. poll() refuses more entries than RLIMIT_NOFILE. */
static size_t list_open_captures(struct copier *copier, uint64_t *deadline_ms)
{
    size_t open = 0;

    for (size_t i = 0; i < copier->count; i++) {
        struct capture *capture = &copier->captures[i];

        /* The rank gets SIGPIPE, as it would from the console itself. */
        if (capture->printer.console && capture->printer.console->reader_has_gone)
            capture_finish(capture);
        if (capture->reader < 0)
            continue;
        copier->events[open++] = (struct pollfd){.fd = capture->reader, .events = POLLIN};
        *deadline_ms = MIN(*deadline_ms, capture->printer.due_ms);
    }
    return open;
}

/* Returns whether the ranks are still there. */
static bool copy_when_ready(struct copier *copier, uint64_t deadline_ms)
{
    size_t open = list_open_captures(copier, &deadline_ms);
    const struct pollfd *event = copier->events;

    copier->events[open] = (struct pollfd){.fd = copier->ranks_gone, .events = POLLIN};
    if (poll(copier->events, open + 1, rdzv_poll_timeout(deadline_ms)) < 0)
        return true;

    /* Time that a console takes from here on does not count against a rank's unfinished line. */
    uint64_t now_ms = rdzv_now_ms();
    for (size_t i = 0; i < copier->count; i++) {
        struct capture *capture = &copier->captures[i];

        if (capture->reader < 0)
            continue;
        if (event++->revents)
            capture_copy(capture);
        else if (capture->printer.due_ms <= now_ms)
            printer_show(&capture->printer);
    }
    return !copier->events[open].revents;
}

static void *run_thread(void *argument)
{
    struct copier *copier = argument;
    uint64_t resize_ms = 0;
    sigset_t interrupt;

    sigemptyset(&interrupt);
    sigaddset(&interrupt, INTERRUPT_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &interrupt, NULL);
    do {
        if (rdzv_remaining_ms(resize_ms) == 0)
            resize_ms = resize_terminals(copier);
    } while (copy_when_ready(copier, resize_ms));
    for (size_t i = 0; i < copier->count; i++)
        capture_finish(&copier->captures[i]);
    eventfd_write(copier->done, 1);
    return NULL;
}

enum rdzv_status copier_start(struct copier *copier)
{
    bool has_work = false;

    for (size_t i = 0; i < copier->count; i++) {
        capture_close_writer(&copier->captures[i]);
        has_work |= copier->captures[i].reader >= 0;
    }
    if (!has_work)
        return RDZV_OK;

    enum rdzv_status status = rdzv_thread_start(&copier->thread, "output", run_thread, copier);
    copier->is_running = status == RDZV_OK;
    return status;
}

/* Returns whether the thread is done. The wait also ends once @p interrupt_fd is readable. */
static bool wait_until_done(const struct copier *copier, int interrupt_fd, uint64_t duration_ms)
{
    struct pollfd events[] = {{.fd = copier->done, .events = POLLIN},
                              {.fd = interrupt_fd, .events = POLLIN}};
    uint64_t deadline_ms = rdzv_after(rdzv_now_ms(), duration_ms);

    while (poll(events, ARRAY_SIZE(events), rdzv_poll_timeout(deadline_ms)) < 0)
        continue;
    return events[0].revents;
}

static void do_nothing(int signal)
{
    (void)signal;
}

/* What is left still reaches the logs and the tails. Returns whether the thread is done. */
static bool finish_without_consoles(struct copier *copier)
{
    uint64_t deadline_ms = rdzv_now_ms() + FILE_WAIT_MS;
    struct sigaction before;
    bool is_done = false;

    for (int stream = 0; stream < STREAMS; stream++)
        copier->consoles[stream].is_muted = true;
    sigaction(INTERRUPT_SIGNAL, &(struct sigaction){.sa_handler = do_nothing}, &before);
    while (!is_done && rdzv_remaining_ms(deadline_ms) > 0) {
        pthread_kill(copier->thread, INTERRUPT_SIGNAL);
        is_done = wait_until_done(copier, -1, INTERRUPT_PERIOD_MS);
    }
    sigaction(INTERRUPT_SIGNAL, &before, NULL);
    return is_done;
}

void copier_stop(struct copier *copier, int interrupt_fd, bool is_stopping)
{
    if (!copier->is_running)
        return;
    eventfd_write(copier->ranks_gone, 1);
    if ((!is_stopping && wait_until_done(copier, interrupt_fd, RDZV_NEVER)) ||
        wait_until_done(copier, -1, CONSOLE_WAIT_MS) || finish_without_consoles(copier)) {
        pthread_join(copier->thread, NULL);
        copier->is_running = false;
    }
}

void copier_close(struct copier *copier)
{
    for (size_t i = 0; i < copier->count; i++)
        capture_close(&copier->captures[i]);
    if (copier->ranks_gone >= 0)
        close(copier->ranks_gone);
    if (copier->done >= 0)
        close(copier->done);
    copier->ranks_gone = copier->done = -1;
}

void copier_free(struct copier *copier)
{
    copier_close(copier);
    for (size_t i = 0; i < copier->count; i++)
        capture_free(&copier->captures[i]);
    for (int stream = 0; stream < STREAMS; stream++)
        console_free(&copier->consoles[stream]);
    free(copier->captures);
    free(copier->events);
}

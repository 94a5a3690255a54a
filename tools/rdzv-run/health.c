/* SPDX-License-Identifier: MIT */
/* The check runs under a keeper, as ranks do, so that nothing of it stays behind. */
#include "tools/rdzv-run/health.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/units.h"
#include "tools/rdzv-run/keeper.h"
#include "tools/rdzv-run/registration.h"
#include "tools/rdzv-run/report.h"

/* What is left of a message, for the end of the output. */
enum {
    TAIL_MAX = 600
};

struct check {
    const char *command;
    int pipe[2];
    char tail[TAIL_MAX];
    size_t tail_size;
};

static bool prepare(void *context, int rank)
{
    const struct check *check = context;

    (void)rank;
    return keeper_close_input() && dup2(check->pipe[1], STDOUT_FILENO) >= 0 &&
           dup2(check->pipe[1], STDERR_FILENO) >= 0;
}

static void exec(void *context, int rank)
{
    (void)rank;
    execl("/bin/sh", "sh", "-c", ((struct check *)context)->command, NULL);
}

/* Returns whether there was any. */
static bool read_output(struct check *check)
{
    char bytes[16 * 1024];
    ssize_t count = read(check->pipe[0], bytes, sizeof(bytes));

    if (count <= 0)
        return false;

    size_t added = MIN((size_t)count, TAIL_MAX), kept = MIN(check->tail_size, TAIL_MAX - added);
    memmove(check->tail, check->tail + check->tail_size - kept, kept);
    memcpy(check->tail + kept, bytes + count - added, added);
    check->tail_size = kept + added;
    return true;
}

static enum rdzv_status judge(const struct keeper_event *event)
{
    if (event->type != RANK_ENDED)
        return rdzv_fail(RDZV_ERR_SYSTEM, "could not start: %s", strerror(event->code));
    if (event->code != 0)
        return rdzv_fail(RDZV_ERR_SYSTEM, "%s", describe_end((char[END_TEXT_MAX]){0}, event->code));
    return RDZV_OK;
}

static enum rdzv_status wait_for_end(struct check *check, struct keeper *keeper,
                                     uint64_t timeout_ms)
{
    uint64_t deadline_ms = rdzv_after(rdzv_now_ms(), timeout_ms);
    struct pollfd ready[] = {{.fd = keeper->socket, .events = POLLIN},
                             {.fd = check->pipe[0], .events = POLLIN}};
    struct keeper_event event;

    while (rdzv_remaining_ms(deadline_ms) > 0) {
        if (poll(ready, ARRAY_SIZE(ready), rdzv_poll_timeout(deadline_ms)) <= 0)
            continue;
        if (ready[1].revents)
            read_output(check);
        if (!ready[0].revents)
            continue;
        if (!keeper_next(keeper, &event))
            return rdzv_fail(RDZV_ERR_SYSTEM, "was killed");
        if (event.type != RANK_FORKED)
            return judge(&event);
    }
    return rdzv_fail(RDZV_ERR_TIMEOUT, "did not end within %s (RDZV_TIMEOUT)",
                     RDZV_DURATION(timeout_ms));
}

static enum rdzv_status run(struct check *check, const struct daemon *daemon, uint64_t timeout_ms)
{
    const struct keeper_config config = {
        .ranks = 1, .prepare = prepare, .exec = exec, .context = check};
    struct keeper keeper;
    enum rdzv_status status = keeper_start(&keeper, &config);

    if (status != RDZV_OK)
        return rdzv_fail(status, "could not %s", rdzv_errmsg());
    status = wait_for_end(check, &keeper, timeout_ms);
    keeper_finish(&keeper, daemon->relay.pid);
    /* A pipe holds at most this much, and something that we may not kill could still write. */
    for (int reads = 0; reads < 64 && read_output(check); reads++)
        continue;
    return status;
}

/* One line, in which a bar stands for each line break, so that it can go into any log. */
static const char *quote_output(const struct check *check, char out[TAIL_MAX + 8])
{
    struct rdzv_buffer line = {0};
    size_t size = check->tail_size;

    while (size > 0 && strchr(" \r\n", check->tail[size - 1]))
        size--;
    for (size_t i = 0; i < size; i++) {
        if (check->tail[i] == '\n')
            rdzv_buffer_append(&line, " | ", 3);
        else
            rdzv_buffer_append(&line, &check->tail[i], 1);
    }

    /* The last lines say most, so the start gives way until the escaped text fits. */
    struct rdzv_bytes rest = rdzv_mem(line.data, line.failed ? 0 : line.size);
    while (strlen(rdzv_escape(out, TAIL_MAX + 8, rest)) > TAIL_MAX)
        rest = rdzv_mem((const char *)rest.data + 1, rest.size - 1);
    rdzv_buffer_free(&line);
    return out;
}

enum rdzv_status health_check(const struct daemon *daemon, const struct options *options)
{
    struct check check = {.command = options->health_check};
    char message[RDZV_ERRMSG_MAX], output[TAIL_MAX + 8];

    if (!check.command)
        return RDZV_OK;
    if (pipe2(check.pipe, O_CLOEXEC) != 0)
        return rdzv_fail_errno("prepare the health check");

    enum rdzv_status status = fcntl(check.pipe[0], F_SETFL, O_NONBLOCK) == 0
                                  ? run(&check, daemon, options->timeout_ms)
                                  : rdzv_fail_errno("could not start");
    close(check.pipe[0]);
    close(check.pipe[1]);
    if (status == RDZV_OK)
        return RDZV_OK;
    quote_output(&check, output);
    snprintf(message, sizeof(message), "the health check on %s %.200s%s%s", own_host_name(),
             rdzv_errmsg(), output[0] ? ": " : "", output);

    const struct culprit here = culprit_at(own_host_name(), -1);
    if (daemon->job)
        registration_report(daemon, daemon->job, LAUNCH_UNHEALTHY, EXIT_LAUNCHER, message, &here);
    return rdzv_fail(status, "%s", message);
}

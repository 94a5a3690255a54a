/* SPDX-License-Identifier: MIT */
/* Supervises one attempt: decides when the ranks are stopped, and whose failure is reported. */
#include "tools/rdzv-run/attempt.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/units.h"
#include "tools/rdzv-run/cause.h"
#include "tools/rdzv-run/descendants.h"
#include "tools/rdzv-run/inherited.h"
#include "tools/rdzv-run/keeper.h"
#include "tools/rdzv-run/report.h"

/* A surviving rank learns of a loss within a second, and then needs time to print it. */
enum {
    DRAIN_MS = 2000
};

/* Each phase after the first has a deadline, at which the next one begins. */
enum phase {
    RUNNING,
    DRAINING, /* A rank has failed, or all have ended. What still runs may end by itself. */
    STOPPING, /* Everything has been asked to stop. */
    KILLING,
};

struct attempt {
    const struct options *options;
    struct nodes *nodes;
    const struct attempt_job *job;
    struct relay *relay;
    struct keeper keeper;
    int signals; /* A signalfd. */

    enum phase phase;
    uint64_t deadline_ms;
    int running;
    int stop_signal;

    enum blame blame;
    bool aborted; /* Every node knows that the attempt is over. */
    bool failed;
    struct keeper_event failure;
    pid_t lost_pid;     /* The rank that the daemon says was lost first, or 0. */
    struct cause cause; /* What the daemon had seen fail when the first rank ended. */
};

static void enter(struct attempt *attempt, enum phase phase, uint64_t duration_ms)
{
    attempt->phase = phase;
    attempt->deadline_ms = rdzv_after(rdzv_now_ms(), duration_ms);
}

static void advance(struct attempt *attempt)
{
    if (attempt->phase == DRAINING) {
        keeper_signal(&attempt->keeper, TO_DESCENDANTS, SIGTERM);
        keeper_signal(&attempt->keeper, TO_DESCENDANTS, SIGCONT);
        enter(attempt, STOPPING, attempt->options->grace_ms);
    } else {
        report("killing what has not stopped within %s (--grace)",
               RDZV_DURATION(attempt->options->grace_ms));
        enter(attempt, KILLING, 0);
    }
}

/* Writes the message for the failure, and returns the exit status. */
static int describe_failure(const struct attempt *attempt, char out[RDZV_ERRMSG_MAX])
{
    const struct keeper_event *failure = &attempt->failure;
    int rank = attempt->nodes->first_rank + failure->rank;
    char text[END_TEXT_MAX];

    if (failure->type == RANK_NOT_STARTED) {
        snprintf(out, RDZV_ERRMSG_MAX, "cannot start rank %d: %s; see ulimit -a", rank,
                 strerror(failure->code));
        return EXIT_LAUNCHER;
    }
    if (failure->type == RANK_NOT_RUN) {
        snprintf(out, RDZV_ERRMSG_MAX, "cannot run \"%s\": %s",
                 RDZV_ESCAPED(rdzv_str(attempt->options->program[0])), strerror(failure->code));
        return failure->code == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
    }

    /* A rank that is stopped or stuck never exits, so only the daemon can name it. */
    bool may_be_an_effect = attempt->cause.is_known && attempt->blame != BLAME_LOST_RANK;
    int length = snprintf(out, RDZV_ERRMSG_MAX, "rank %d (pid %d) %s", rank, failure->pid,
                          describe_end(text, failure->code));
    if (may_be_an_effect)
        snprintf(out + length, RDZV_ERRMSG_MAX - (size_t)length, "; before that, %.900s",
                 attempt->cause.message);
    return exit_status_of(failure->code);
}

static char *describe_stop(const struct attempt *attempt, char out[RDZV_ERRMSG_MAX])
{
    snprintf(out, RDZV_ERRMSG_MAX, "stopped by signal %d (%s)", attempt->stop_signal,
             strsignal(attempt->stop_signal));
    return out;
}

/* A rank that fails can be slower to exit than the ranks that fail for having lost it. */
static void find_lost_rank(struct attempt *attempt)
{
    attempt->cause = cause_find(attempt->job);

    pid_t rank = child_leading_to(attempt->cause.pid, attempt->keeper.pid);
    attempt->lost_pid = rank ? rank : attempt->cause.pid;
}

static void abort_attempt(struct attempt *attempt, const char *reason)
{
    if (attempt->aborted)
        return;
    attempt->aborted = true;
    attempt->blame = BLAME_FIRST;
    nodes_abort(attempt->nodes, reason, attempt->cause.is_known);
}

static void note_failure(struct attempt *attempt, const struct keeper_event *event)
{
    if (!attempt->failed) {
        attempt->failed = true;
        attempt->failure = *event;
        attempt->blame = MAX(attempt->blame, BLAME_FOLLOWER);
        if (!attempt->aborted) {
            char reason[RDZV_ERRMSG_MAX];

            if (event->type == RANK_ENDED && (attempt->running > 0 || attempt->options->nodes > 1))
                find_lost_rank(attempt);
            describe_failure(attempt, reason);
            abort_attempt(attempt, reason);
        }
    }
    if (attempt->phase <= DRAINING && attempt->lost_pid > 0 && event->pid == attempt->lost_pid) {
        attempt->failure = *event;
        attempt->blame = BLAME_LOST_RANK;
    }
}

static void handle_remote_abort(struct attempt *attempt)
{
    attempt->aborted = true;
    if (attempt->phase != RUNNING)
        return;
    if (!attempt->nodes->daemon_lost)
        find_lost_rank(attempt);
    enter(attempt, DRAINING, DRAIN_MS);
}

static void handle_event(struct attempt *attempt, const struct keeper_event *event)
{
    bool ended = event->type == RANK_ENDED;

    attempt->running -= ended;
    if (!ended || event->code != 0)
        note_failure(attempt, event);
    if (attempt->phase == RUNNING && (attempt->failed || attempt->running == 0))
        enter(attempt, DRAINING, DRAIN_MS);
    /* A forwarded signal went to the ranks alone, and a wrapper script does not pass it on. */
    else if (attempt->stop_signal && attempt->running == 0)
        keeper_signal(&attempt->keeper, TO_DESCENDANTS, SIGTERM);
}

static void handle_signal(struct attempt *attempt)
{
    struct signalfd_siginfo info;

    if (read(attempt->signals, &info, sizeof(info)) != sizeof(info))
        return;

    int signal = (int)info.ssi_signo;
    /* The terminal signals the whole process group, so the ranks have this one already. */
    bool typed = info.ssi_code == SI_KERNEL && (signal == SIGINT || signal == SIGQUIT);
    if (!typed)
        keeper_signal(&attempt->keeper, TO_RANKS, signal);
    if (signal == SIGUSR1 || signal == SIGUSR2)
        return;

    if (typed && attempt->stop_signal)
        enter(attempt, KILLING, 0);
    else if (attempt->phase < STOPPING)
        enter(attempt, STOPPING, attempt->options->grace_ms);
    if (!attempt->stop_signal)
        attempt->stop_signal = signal;
    abort_attempt(attempt, describe_stop(attempt, (char[RDZV_ERRMSG_MAX]){0}));
}

static void supervise(struct attempt *attempt)
{
    struct pollfd ready[] = {{.fd = attempt->signals, .events = POLLIN},
                             {.fd = attempt->nodes->abort_fd, .events = POLLIN},
                             {.events = POLLIN},
                             {.fd = attempt->keeper.socket, .events = POLLIN}};
    struct keeper_event event;

    while (attempt->phase != KILLING) {
        if (attempt->aborted)
            ready[1].fd = -1;
        ready[2].fd = relay_fd(attempt->relay);

        int count = poll(ready, ARRAY_SIZE(ready), rdzv_poll_timeout(attempt->deadline_ms));

        if (count == 0 && rdzv_remaining_ms(attempt->deadline_ms) == 0)
            advance(attempt);
        if (count <= 0)
            continue;
        if (ready[0].revents)
            handle_signal(attempt);
        else if (ready[1].revents)
            handle_remote_abort(attempt);
        else if (ready[2].revents)
            relay_check(attempt->relay);
        else if (keeper_next(&attempt->keeper, &event))
            handle_event(attempt, &event);
        else
            return;
    }
}

static enum rdzv_status run_keeper(struct attempt *attempt, const struct keeper_config *config)
{
    enum rdzv_status status = keeper_start(&attempt->keeper, config);

    if (status != RDZV_OK)
        return status;
    status = output_start(config->output);
    if (status == RDZV_OK)
        supervise(attempt);

    enum rdzv_status finished = keeper_finish(&attempt->keeper, attempt->relay->pid);
    enum rdzv_status drained = output_drain(config->output, attempt->signals, attempt->stop_signal);
    if (status == RDZV_OK)
        status = finished;
    return status == RDZV_OK ? drained : status;
}

/* Signals are caught only while there are ranks to give them to. */
static enum rdzv_status run_catching_signals(struct attempt *attempt,
                                             const struct keeper_config *config)
{
    const sigset_t *forwarded = inherited_forwarded_signals();
    struct signalfd_siginfo late;
    sigset_t before;

    attempt->signals = signalfd(-1, forwarded, SFD_CLOEXEC | SFD_NONBLOCK);
    if (attempt->signals < 0)
        return rdzv_fail_errno("watch for signals");
    pthread_sigmask(SIG_BLOCK, forwarded, &before);

    enum rdzv_status status = run_keeper(attempt, config);
    while (read(attempt->signals, &late, sizeof(late)) > 0) {
        /* The signal is too late for the ranks, but still prevents a restart. */
        if (late.ssi_signo != SIGUSR1 && late.ssi_signo != SIGUSR2 && !attempt->stop_signal)
            attempt->stop_signal = (int)late.ssi_signo;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    close(attempt->signals);
    return status;
}

/* Returns whether the launcher did its part. If not, the thread's error detail says why. */
static bool run_ranks(struct attempt *attempt)
{
    const struct options *options = attempt->options;
    const struct nodes *nodes = attempt->nodes;
    struct output_attempt place = {attempt->job->daemon->launch_id, attempt->job->number,
                                   nodes->first_rank, nodes->world_size};
    struct environment environment = {0};
    struct keeper_config config = {options->ranks, nodes->first_rank, options->program,
                                   &environment, NULL};

    enum rdzv_status status = output_new(options, &place, &config.output);
    if (status == RDZV_OK)
        status = environment_init(&environment, nodes, attempt->job, config.output);
    if (status == RDZV_OK)
        status = run_catching_signals(attempt, &config);
    environment_free(&environment);
    output_free(config.output);
    return status == RDZV_OK;
}

static struct outcome outcome_of_ranks(const struct attempt *attempt)
{
    int stopped = EXIT_SIGNAL_BASE + attempt->stop_signal;
    struct outcome outcome = {
        .status = attempt->running > 0 ? stopped : EXIT_SUCCESS,
        .blame = attempt->blame,
        .may_restart = !attempt->stop_signal,
    };

    if (attempt->failed) {
        outcome.status = describe_failure(attempt, outcome.message);
        outcome.may_restart &= attempt->failure.type == RANK_ENDED;
    } else if (attempt->running > 0 && !attempt->stop_signal) {
        outcome.status = EXIT_SIGNAL_BASE + SIGKILL;
        outcome.blame = BLAME_FOLLOWER;
        snprintf(outcome.message, sizeof(outcome.message), "its ranks had to be killed");
    }
    /* A rank that dies of the signal that we forwarded needs no report, except to other nodes. */
    if (attempt->stop_signal && (!attempt->failed || outcome.status == stopped)) {
        outcome.message[0] = '\0';
        if (attempt->options->nodes > 1)
            describe_stop(attempt, outcome.message);
    }
    return outcome;
}

struct outcome attempt_run(struct nodes *nodes, const struct attempt_job *job)
{
    struct attempt attempt = {.options = nodes->options,
                              .nodes = nodes,
                              .job = job,
                              .relay = &job->daemon->relay,
                              .deadline_ms = RDZV_NEVER,
                              .running = nodes->options->ranks};

    nodes_start_ranks(nodes);

    bool ran = run_ranks(&attempt);
    struct outcome outcome =
        ran || attempt.failed ? outcome_of_ranks(&attempt) : outcome_of_error();

    if (!ran && attempt.failed)
        report("%s", rdzv_errmsg());
    outcome.may_restart &= ran;
    outcome.stop_signal = attempt.stop_signal;
    return outcome;
}

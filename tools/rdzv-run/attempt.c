/* SPDX-License-Identifier: MIT */
/* Supervises one attempt: decides when the ranks are stopped, and how gently. */
#include "tools/rdzv-run/attempt.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/units.h"
#include "tools/rdzv-run/failures.h"
#include "tools/rdzv-run/ranks.h"
#include "tools/rdzv-run/report.h"
#include "tools/rdzv-run/signals.h"

enum {
    /* A surviving rank learns of a loss within a second, and then needs time to print it. */
    DRAIN_MS = 2000,
    /* Here the failure may be the first sign of a lost node, and then all nodes are waiting. */
    ELASTIC_DRAIN_MS = 1000,
};

/* Each phase after the first has a deadline, at which the next one begins. */
enum phase {
    RUNNING,
    DRAINING, /* A rank has failed, or all have ended. What still runs may end by itself. */
    STOPPING, /* The ranks have been asked to stop. Once they have, so is what they left. */
    KILLING,
};

struct attempt {
    const struct options *options;
    struct nodes *nodes;
    const struct attempt_job *job;
    struct relay *relay;
    struct ranks ranks;
    struct keeper keeper;
    struct signals signals;
    struct registration *registration;
    struct hang_monitor *watch;
    pid_t *pids; /* By local rank. */

    enum phase phase;
    uint64_t deadline_ms;
    int running;
    int tolerated, tolerated_status; /* As in struct outcome. */
    bool counts_alone; /* The daemon has not answered, and must not hold us up for each rank. */
    struct failures failures;

    uint64_t aborted_ms; /* When every node came to know that the attempt is over; or 0. */
    bool aborted_here;   /* It was this node that told them. */
    bool nodes_changed;  /* So the others may destroy a temporary job before we are done with it. */
    bool job_has_ended;  /* It was aborted or destroyed. */
    bool was_interrupted; /* Ranks were still running when they were told to stop. */
    int stop_signal;
};

static void enter(struct attempt *attempt, enum phase phase, uint64_t duration_ms)
{
    attempt->phase = phase;
    attempt->deadline_ms = rdzv_after(rdzv_now_ms(), duration_ms);
}

static void begin_draining(struct attempt *attempt)
{
    if (attempt->phase == RUNNING)
        enter(attempt, DRAINING, attempt->options->is_elastic ? ELASTIC_DRAIN_MS : DRAIN_MS);
}

/* @p signal is for the ranks, and may be 0 if they have theirs already. */
static void begin_stopping(struct attempt *attempt, int signal)
{
    keeper_stop(&attempt->keeper, signal);
    attempt->was_interrupted |= attempt->running > 0;
    if (attempt->phase < STOPPING)
        enter(attempt, STOPPING, attempt->options->grace_ms);
}

static void advance(struct attempt *attempt)
{
    if (attempt->phase == DRAINING) {
        begin_stopping(attempt, SIGTERM);
    } else {
        report("killing what has not stopped within %s (--grace)",
               RDZV_DURATION(attempt->options->grace_ms));
        enter(attempt, KILLING, 0);
    }
}

static char *describe_stop(const struct attempt *attempt, char out[RDZV_ERRMSG_MAX])
{
    snprintf(out, RDZV_ERRMSG_MAX, "stopped by signal %d (%s)", attempt->stop_signal,
             strsignal(attempt->stop_signal));
    return out;
}

static void abort_attempt(struct attempt *attempt, const char *reason)
{
    if (attempt->aborted_ms)
        return;
    attempt->aborted_ms = rdzv_now_ms();
    attempt->aborted_here = true;
    nodes_abort(attempt->nodes, reason, attempt->failures.cause.is_known);
}

static bool tolerate(struct attempt *attempt, const struct keeper_event *event)
{
    int most = nodes_most_failures(attempt->nodes);
    char message[RDZV_ERRMSG_MAX];

    if (most == 0 || attempt->phase != RUNNING || event->type != RANK_ENDED)
        return false;

    int everywhere = attempt->counts_alone ? 0 : nodes_count_failure(attempt->nodes, attempt->job);
    int count = MAX(everywhere, attempt->tolerated + 1);
    attempt->counts_alone = everywhere == 0;
    if (count > most)
        return false;
    attempt->tolerated++;
    attempt->tolerated_status = failures_describe(&attempt->failures, event, message);
    report("%s%s%s; the others go on (%d of --max-failures %d)", message,
           attempt->nodes->group ? " on " : "", attempt->nodes->group ? own_host_name() : "", count,
           attempt->options->max_failures);
    return true;
}

static void note_failure(struct attempt *attempt, const struct keeper_event *event)
{
    struct failures *failures = &attempt->failures;
    char reason[RDZV_ERRMSG_MAX];

    hang_monitor_cancel(attempt->watch);
    failures_add(failures, event, attempt->phase > DRAINING);
    begin_draining(attempt);
    if (attempt->aborted_ms)
        return;
    if (event->type == RANK_ENDED && (attempt->running > 0 || attempt->nodes->count > 1))
        failures_ask_daemon(failures, attempt->job, attempt->keeper.pid);
    failures_describe(failures, event, reason);
    abort_attempt(attempt, reason);
}

static void register_launch(struct attempt *attempt)
{
    const struct launch_record record = {
        .job = attempt->job->name,
        .attempt = attempt->job->number,
        .node = attempt->nodes->node,
        .first_rank = attempt->nodes->first_rank,
        .ranks = attempt->options->ranks,
        .pids = attempt->pids,
        .command = attempt->options->program,
    };

    if (registration_start(attempt->job->daemon, &record, &attempt->registration) != RDZV_OK)
        report("store-cli will not show this launch: %s", rdzv_errmsg());
}

static void note_end(struct attempt *attempt, const struct keeper_event *event)
{
    char text[END_TEXT_MAX];
    enum rdzv_rank_state state = failures_describe_end(&attempt->failures, event->code, text);

    attempt->running--;
    registration_note_end(attempt->registration, event->rank, state, text);
}

static void handle_event(struct attempt *attempt, const struct keeper_event *event)
{
    if (event->type == RANK_FORKED) {
        attempt->pids[event->rank] = event->pid;
        if (event->rank == attempt->options->ranks - 1)
            register_launch(attempt);
        return;
    }
    if (event->type == RANK_ENDED)
        note_end(attempt, event);
    if ((event->type != RANK_ENDED || event->code != 0) && !tolerate(attempt, event))
        note_failure(attempt, event);
    if (attempt->running == 0)
        begin_draining(attempt);
}

static void handle_remote_abort(struct attempt *attempt)
{
    hang_monitor_cancel(attempt->watch);
    attempt->aborted_ms = rdzv_now_ms();
    attempt->nodes_changed = nodes_is_change(rdzv_group_status(attempt->nodes->group));
    if (attempt->phase != RUNNING)
        return;
    if (attempt->nodes_changed && attempt->options->is_elastic) {
        begin_stopping(attempt, SIGTERM);
        return;
    }
    if (!attempt->nodes->daemon_lost)
        failures_ask_daemon(&attempt->failures, attempt->job, attempt->keeper.pid);
    begin_draining(attempt);
}

static void handle_job_end(struct attempt *attempt)
{
    hang_monitor_cancel(attempt->watch);
    attempt->job_has_ended = true;
    begin_draining(attempt);
}

/* The watch has told the other nodes. Hung ranks would make no use of a time to drain. */
static void handle_hang(struct attempt *attempt)
{
    attempt->aborted_ms = attempt->aborted_ms ?: rdzv_now_ms();
    begin_stopping(attempt, SIGTERM);
}

static void handle_signal(struct attempt *attempt)
{
    struct received_signal signal;

    if (!signals_read(&attempt->signals, &signal))
        return;
    if (!signal.stops) {
        keeper_signal(&attempt->keeper, signal.number);
        return;
    }
    hang_monitor_cancel(attempt->watch);
    begin_stopping(attempt, signal.was_typed ? 0 : signal.number);
    if (signal.was_typed && attempt->stop_signal)
        enter(attempt, KILLING, 0);
    if (!attempt->stop_signal)
        attempt->stop_signal = signal.number;
    abort_attempt(attempt, describe_stop(attempt, (char[RDZV_ERRMSG_MAX]){0}));
}

static void supervise(struct attempt *attempt)
{
    enum {
        SIGNALS,
        HANG,
        NODES,
        JOB,
        RELAY,
        KEEPER,
        SOURCES
    };
    struct keeper_event event;

    while (attempt->phase != KILLING) {
        bool watches_job = !attempt->job_has_ended && !attempt->nodes_changed;
        struct pollfd ready[SOURCES] = {
            [SIGNALS] = {attempt->signals.fd, POLLIN, 0},
            [HANG] = {attempt->phase < STOPPING ? hang_monitor_fd(attempt->watch) : -1, POLLIN, 0},
            [NODES] = {attempt->aborted_ms ? -1 : attempt->nodes->abort_fd, POLLIN, 0},
            [JOB] = {watches_job ? registration_fd(attempt->registration) : -1, POLLIN, 0},
            [RELAY] = {relay_fd(attempt->relay), POLLIN, 0},
            [KEEPER] = {attempt->keeper.socket, POLLIN, 0},
        };
        int count = poll(ready, SOURCES, rdzv_poll_timeout(attempt->deadline_ms));

        if (count == 0 && rdzv_remaining_ms(attempt->deadline_ms) == 0)
            advance(attempt);
        if (count <= 0)
            continue;
        if (ready[SIGNALS].revents)
            handle_signal(attempt);
        else if (ready[HANG].revents)
            handle_hang(attempt);
        else if (ready[NODES].revents)
            handle_remote_abort(attempt);
        else if (ready[JOB].revents)
            handle_job_end(attempt);
        else if (ready[RELAY].revents)
            relay_check(attempt->relay);
        else if (keeper_next(&attempt->keeper, &event))
            handle_event(attempt, &event);
        else
            return;
    }
}

static enum rdzv_status run_keeper(struct attempt *attempt)
{
    struct output *output = attempt->ranks.output;
    enum rdzv_status status = keeper_start(&attempt->keeper, &attempt->ranks.config);

    if (status != RDZV_OK)
        return status;
    status = output_start(output);
    if (status == RDZV_OK)
        supervise(attempt);

    enum rdzv_status finished = keeper_finish(&attempt->keeper, attempt->relay->pid);
    signals_watch_only_stops(&attempt->signals);
    enum rdzv_status drained = output_drain(output, attempt->signals.fd, attempt->stop_signal);
    if (status == RDZV_OK)
        status = finished;
    return status == RDZV_OK ? drained : status;
}

static void conclude_ranks(struct attempt *attempt, struct outcome *outcome)
{
    if (attempt->failures.count > 0) {
        failures_conclude(&attempt->failures, attempt->ranks.output, outcome);
        if (outcome->blame == BLAME_FOLLOWER &&
            (attempt->aborted_here || outcome->failed_at_ms < attempt->aborted_ms))
            outcome->blame = BLAME_FIRST;
    } else if (attempt->running > 0) {
        outcome->status = EXIT_SIGNAL_BASE + (attempt->stop_signal ?: SIGKILL);
        outcome->blame = BLAME_STOPPED;
        snprintf(outcome->message, sizeof(outcome->message), "its ranks had to be killed");
    }
}

/* A rank that dies of the signal that we forwarded needs no report, except to other nodes. */
static void conclude_signal(const struct attempt *attempt, struct outcome *outcome)
{
    outcome->next = MAX(outcome->next, NEXT_LEAVE);
    if (attempt->aborted_here) {
        outcome->blame = MAX(outcome->blame, BLAME_FIRST);
        outcome->failed_at_ms = MIN(outcome->failed_at_ms ?: RDZV_NEVER, attempt->aborted_ms);
    }
    if (outcome->status != 0 && outcome->status != EXIT_SIGNAL_BASE + attempt->stop_signal)
        return;
    outcome->message[0] = outcome->last_lines[0] = '\0';
    if (attempt->nodes->group)
        describe_stop(attempt, outcome->message);
}

/* Ranks that ended by themselves have the last word, as they would without a launcher. */
static void conclude_job_end(const struct attempt *attempt, struct outcome *outcome)
{
    const char *reason = registration_reason(attempt->registration);

    if (attempt->was_interrupted) {
        rdzv_set_errmsg("%s", reason);
        *outcome = outcome_of_error();
    } else if (outcome->status != 0) {
        report("%s", reason);
    }
    outcome->next = NEXT_END;
}

static struct outcome conclude(struct attempt *attempt)
{
    struct outcome outcome = {.was_interrupted = attempt->was_interrupted,
                              .tolerated = attempt->tolerated,
                              .tolerated_status = attempt->tolerated_status};

    conclude_ranks(attempt, &outcome);
    /* With no reader, every further attempt would fail alike. */
    if (outcome.status != 0 && output_reader_has_gone())
        outcome.next = NEXT_LEAVE;
    if (attempt->stop_signal)
        conclude_signal(attempt, &outcome);
    else if (attempt->job_has_ended)
        conclude_job_end(attempt, &outcome);
    return outcome;
}

static struct outcome conclude_error(struct attempt *attempt)
{
    if (attempt->failures.count == 0)
        return outcome_of_error();
    report("%s", rdzv_errmsg());

    struct outcome outcome = conclude(attempt);
    outcome.next = MAX(outcome.next, NEXT_LEAVE);
    return outcome;
}

static enum rdzv_status prepare(struct attempt *attempt, const struct binding_plan *binding)
{
    enum rdzv_status status = signals_catch(&attempt->signals);

    attempt->pids = calloc((size_t)attempt->options->ranks, sizeof(*attempt->pids));
    if (status == RDZV_OK && !attempt->pids)
        status = rdzv_fail_nomem("the list of ranks");
    if (status == RDZV_OK)
        status = failures_init(&attempt->failures, attempt->nodes);
    if (status == RDZV_OK)
        status = ranks_init(&attempt->ranks, attempt->nodes, attempt->job, binding);
    if (status == RDZV_OK)
        status = hang_monitor_start(attempt->nodes, attempt->job, &attempt->watch);
    return status;
}

struct outcome attempt_run(struct nodes *nodes, const struct attempt_job *job,
                           const struct binding_plan *binding, struct registration **registration,
                           struct hang_monitor **watch)
{
    struct attempt attempt = {.options = nodes->options,
                              .nodes = nodes,
                              .job = job,
                              .relay = &job->daemon->relay,
                              .deadline_ms = RDZV_NEVER,
                              .running = nodes->options->ranks};
    enum rdzv_status status = prepare(&attempt, binding);

    nodes_start_ranks(nodes);
    if (status == RDZV_OK)
        status = run_keeper(&attempt);

    /* A signal that is too late for the ranks still prevents a restart. */
    int late_signal = signals_release(&attempt.signals);
    if (!attempt.stop_signal)
        attempt.stop_signal = late_signal;

    struct outcome outcome = status == RDZV_OK ? conclude(&attempt) : conclude_error(&attempt);
    outcome.stop_signal = attempt.stop_signal;
    *registration = attempt.registration;
    *watch = attempt.watch;
    ranks_free(&attempt.ranks);
    failures_free(&attempt.failures);
    free(attempt.pids);
    return outcome;
}

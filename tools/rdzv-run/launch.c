/* SPDX-License-Identifier: MIT */
/* Sets up each attempt, records its outcome, and decides whether another follows. */
#include "tools/rdzv-run/launch.h"

#include <poll.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/units.h"
#include "tools/rdzv-run/agreement.h"
#include "tools/rdzv-run/attempt.h"
#include "tools/rdzv-run/health.h"
#include "tools/rdzv-run/launchers_join.h"
#include "tools/rdzv-run/registration.h"
#include "tools/rdzv-run/relay_port.h"
#include "tools/rdzv-run/report.h"

enum {
    BACKOFF_FIRST_MS = 100,
    BACKOFF_MAX_MS = 30 * 1000,
    /* An attempt that lasts this long is not in a crash loop, so the backoff starts afresh. */
    STEADY_MS = 5 * 60 * 1000,
    /* Nodes that were suspended together resume together. One that takes longer is really lost. */
    REJOIN_TIMEOUT_MS = 30 * 1000,
};

static enum rdzv_status set_up(struct nodes *nodes, struct attempt_job *job)
{
    const struct options *options = nodes->options;
    /* An elastic job's nodes had their check before they joined. */
    enum rdzv_status status = options->is_elastic ? RDZV_OK : health_check(nodes->daemon, options);

    status = nodes_create_job(nodes, status, job);
    return status == RDZV_OK ? relay_port_open(nodes, job) : status;
}

/* An elastic job does without a node that has a problem, once the job is known to work at all. */
static struct outcome after_failed_set_up(struct nodes *nodes, const struct attempt_job *job,
                                          enum rdzv_status status)
{
    struct outcome outcome = outcome_of_error();
    bool is_known_to_work = nodes->attempts > 0 || job->first_node_has_port;
    bool may_leave =
        nodes->options->is_elastic && nodes->problem_node >= (is_known_to_work ? 0 : 1);

    outcome.names_node = nodes->problem_node >= 0;
    if (nodes->group && nodes_is_change(status)) {
        outcome.blame = BLAME_STOPPED;
        outcome.next = NEXT_RESTART;
    } else if (!may_leave) {
        outcome.next = NEXT_END;
        return outcome;
    } else if (!nodes->has_problem) {
        outcome = (struct outcome){.was_interrupted = true};
    }
    agreement_reach(nodes, NULL, &outcome);
    return outcome;
}

static bool will_restart(const struct nodes *nodes, const struct outcome *outcome)
{
    return outcome->next == NEXT_RESTART && outcome->status != 0 &&
           nodes->restarts < nodes->options->max_restarts;
}

static enum launch_outcome classify(const struct nodes *nodes, const struct outcome *outcome)
{
    if (outcome->next == NEXT_RESIZE || outcome->others_go_on)
        return LAUNCH_RESIZED;
    if (will_restart(nodes, outcome))
        return LAUNCH_RESTARTED;
    if (outcome->stop_signal || outcome->other_signal)
        return LAUNCH_STOPPED;
    return outcome->status == 0 ? LAUNCH_SUCCEEDED : LAUNCH_FAILED;
}

/* The last of the rank's lines is its exception, if it had one. */
static void report_to_daemon(const struct nodes *nodes, const struct attempt_job *job,
                             const struct outcome *outcome)
{
    const char *newline = strrchr(outcome->last_lines, '\n');
    char message[RDZV_ERRMSG_MAX + 256];

    snprintf(message, sizeof(message), "%s%s%.250s", outcome->message, newline ? ": " : "",
             newline ? newline + 1 : "");
    registration_report(nodes->daemon, job->name, classify(nodes, outcome), outcome->status,
                        message, &outcome->culprit);
}

/*
 * If node 0 was lost, so may all the others have been. Their ranks may still be stopping, so it
 * destroys the attempt's job only once it has met them again, or has given up.
 */
static void destroy_leftover(struct attempt_job *leftover)
{
    if (leftover->exists)
        attempt_job_destroy(leftover);
    leftover->exists = false;
}

static struct outcome run_attempt(struct nodes *nodes, const struct binding_plan *binding,
                                  struct attempt_job *leftover)
{
    route_follow_takeover(nodes->daemon, &nodes->route);

    struct attempt_job job = attempt_job_plan(nodes->daemon, nodes->options, &nodes->route,
                                              nodes->attempts, nodes->restarts);
    struct registration *registration = NULL;
    struct outcome outcome;
    enum rdzv_status status = set_up(nodes, &job);

    if (status == RDZV_OK) {
        struct hang_monitor *watch;

        outcome = attempt_run(nodes, &job, binding, &registration, &watch);
        agreement_reach(nodes, watch, &outcome);
    } else {
        outcome = after_failed_set_up(nodes, &job, status);
    }
    relay_port_close(&job);
    registration_free(registration);
    if (nodes_is_leader(nodes) && job.exists) {
        report_to_daemon(nodes, &job, &outcome);
        nodes_forget_failures(nodes, &job);
    }
    if (nodes_is_leader(nodes))
        attempt_job_destroy(&job);
    else if (nodes->node == 0 && !nodes->daemon_lost)
        *leftover = job;
    nodes->lost_attempt_ms = nodes->group ? 0 : job.since_ms;
    nodes->attempts++;
    return outcome;
}

/* Returns false if the job ends meanwhile. A launcher with peers hears that from their group. */
static bool back_off(const struct nodes *nodes, uint64_t delay_ms)
{
    const struct launch_record record = {
        .job = nodes->daemon->job, .attempt = nodes->attempts, .command = nodes->options->program};
    struct registration *registration = NULL;

    if (record.job && !options_have_peers(nodes->options))
        registration_start(nodes->daemon, &record, &registration);
    poll(&(struct pollfd){.fd = registration_fd(registration), .events = POLLIN}, 1, (int)delay_ms);

    const char *reason = registration_reason(registration);
    bool goes_on = !reason;
    if (reason)
        rdzv_set_errmsg("%s", reason);
    registration_free(registration);
    return goes_on;
}

static bool restart(struct nodes *nodes, const struct outcome *outcome, uint64_t delay_ms)
{
    bool is_long = delay_ms >= 1000;

    report_lines(outcome->last_lines);
    report("%s", outcome->message);
    report("restarting all ranks (%d of %d)%s%s", ++nodes->restarts, nodes->options->max_restarts,
           is_long ? " in " : "", is_long ? RDZV_DURATION(delay_ms) : "");
    return back_off(nodes, delay_ms);
}

static bool meet(struct nodes *nodes, struct outcome *end)
{
    const struct options *options = nodes->options;
    bool is_first = nodes->attempts == 0;

    if (options->is_elastic) {
        bool has_place = launchers_join_elastic(nodes, end);

        if (has_place && nodes->attempts > 0 && !nodes->all_have_finished)
            report("attempt %d has %d node%s, and this is node %d", nodes->attempts, nodes->count,
                   nodes->count == 1 ? "" : "s", nodes->node);
        return has_place;
    }
    if (!is_first && (nodes->group || !options_have_peers(options)))
        return true;

    uint64_t timeout_ms =
        is_first ? options->timeout_ms : MIN(options->timeout_ms, REJOIN_TIMEOUT_MS);
    if (launchers_join(nodes, NULL, timeout_ms) == RDZV_OK)
        return true;
    *end = outcome_of_error();
    return false;
}

/* Returns false if the launch is over, with @p outcome. */
static bool go_on(struct nodes *nodes, struct outcome *outcome, uint64_t *backoff_ms)
{
    if (outcome->next == NEXT_RESIZE) {
        report("%s; the nodes meet again", outcome->message);
        return true;
    }
    if (will_restart(nodes, outcome)) {
        bool goes_on = restart(nodes, outcome, *backoff_ms);

        *backoff_ms = MIN(2 * *backoff_ms, BACKOFF_MAX_MS);
        if (!goes_on)
            *outcome = outcome_of_error();
        return goes_on;
    }
    if (nodes->options->is_elastic && outcome->next != NEXT_LEAVE)
        launchers_end_elastic(nodes, outcome);
    return false;
}

static struct outcome finish_late(const struct nodes *nodes)
{
    report("all ranks had finished, so there is nothing to start again");
    if (nodes_is_leader(nodes))
        registration_report(nodes->daemon, nodes->daemon->job, LAUNCH_SUCCEEDED, 0, NULL,
                            &(struct culprit){0});
    return (struct outcome){.next = NEXT_END};
}

struct outcome launch_run(struct nodes *nodes, const struct binding_plan *binding)
{
    uint64_t backoff_ms = BACKOFF_FIRST_MS;
    struct attempt_job leftover = {0};
    struct outcome outcome;

    while (meet(nodes, &outcome)) {
        uint64_t started_ms = rdzv_now_ms();

        destroy_leftover(&leftover);
        outcome =
            nodes->all_have_finished ? finish_late(nodes) : run_attempt(nodes, binding, &leftover);
        if (rdzv_now_ms() - started_ms >= STEADY_MS)
            backoff_ms = BACKOFF_FIRST_MS;
        if (!go_on(nodes, &outcome, &backoff_ms))
            break;
    }
    if (!nodes->daemon_lost)
        destroy_leftover(&leftover);
    return outcome;
}

/* SPDX-License-Identifier: MIT */
/* Sets up each attempt, records its outcome, and decides whether another follows. */
#include "tools/rdzv-run/launch.h"

#include <poll.h>

#include "common/clock.h"
#include "common/units.h"
#include "tools/rdzv-run/agreement.h"
#include "tools/rdzv-run/attempt.h"
#include "tools/rdzv-run/health.h"
#include "tools/rdzv-run/meeting.h"
#include "tools/rdzv-run/registration.h"
#include "tools/rdzv-run/relay_port.h"
#include "tools/rdzv-run/report.h"

enum {
    BACKOFF_FIRST_MS = 100,
    BACKOFF_MAX_MS = 30 * 1000,
    /* An attempt that lasts this long is not in a crash loop, so the backoff starts afresh. */
    STEADY_MS = 5 * 60 * 1000,
    /* Nodes that were suspended together resume together. One that takes longer is really lost. */
    REUNION_MS = 30 * 1000,
};

static enum rdzv_status set_up(struct nodes *nodes, struct attempt_job *job)
{
    const struct options *options = nodes->options;
    /* An elastic job's nodes had their check before they joined. */
    enum rdzv_status status = options->is_elastic ? RDZV_OK : health_check(nodes->daemon, options);

    status = nodes_create_job(nodes, status, job);
    return status == RDZV_OK ? relay_port_open(nodes, job) : status;
}

/* An elastic job does without a node that has a problem, unless it is node 0, which acts for all.
 */
static struct outcome after_failed_set_up(struct nodes *nodes, enum rdzv_status status)
{
    struct outcome outcome = outcome_of_error();
    bool has_changed = nodes_is_change(status);

    if (!nodes->options->is_elastic || !(has_changed || nodes->problem_node > 0)) {
        outcome.next = NEXT_END;
        return outcome;
    }
    if (has_changed || !nodes->has_problem)
        outcome = (struct outcome){.was_interrupted = true};
    agreement_reach(nodes, &outcome);
    return outcome;
}

static bool will_restart(const struct nodes *nodes, const struct outcome *outcome)
{
    return outcome->next == NEXT_RESTART && outcome->status != 0 &&
           nodes->restarts < nodes->options->max_restarts;
}

static enum launch_outcome classify(const struct nodes *nodes, const struct outcome *outcome)
{
    if (outcome->next == NEXT_RESIZE)
        return LAUNCH_RESIZED;
    if (will_restart(nodes, outcome))
        return LAUNCH_RESTARTED;
    if (outcome->stop_signal || outcome->was_signalled)
        return LAUNCH_STOPPED;
    return outcome->status == 0 ? LAUNCH_SUCCEEDED : LAUNCH_FAILED;
}

static struct outcome run_attempt(struct nodes *nodes, const struct binding_plan *binding)
{
    struct attempt_job job = attempt_job_plan(nodes->daemon, nodes->options, &nodes->route,
                                              nodes->attempts, nodes->restarts);
    struct registration *registration = NULL;
    struct outcome outcome;
    enum rdzv_status status = set_up(nodes, &job);

    if (status == RDZV_OK) {
        outcome = attempt_run(nodes, &job, binding, &registration);
        agreement_reach(nodes, &outcome);
    } else {
        outcome = after_failed_set_up(nodes, status);
    }
    relay_port_close(&job);
    registration_free(registration);
    if (nodes_is_leader(nodes) && job.exists) {
        registration_report(nodes->daemon, job.name, classify(nodes, &outcome), outcome.status,
                            outcome.message);
        nodes_forget_failures(nodes, &job);
    }
    /* Node 0 may have been lost, and so may all the others. */
    if (nodes_is_leader(nodes) || (nodes->node == 0 && !nodes->daemon_lost))
        attempt_job_destroy(&job);
    nodes->attempts++;
    return outcome;
}

static void restart(struct nodes *nodes, const struct outcome *outcome, uint64_t delay_ms)
{
    bool is_long = delay_ms >= 1000;

    report_lines(outcome->last_lines);
    report("%s", outcome->message);
    report("restarting all ranks (%d of %d)%s%s", ++nodes->restarts, nodes->options->max_restarts,
           is_long ? " in " : "", is_long ? RDZV_DURATION(delay_ms) : "");
    poll(NULL, 0, (int)delay_ms);
}

static bool meet(struct nodes *nodes, struct outcome *end)
{
    const struct options *options = nodes->options;
    bool is_first = nodes->attempts == 0;

    if (options->is_elastic) {
        bool has_place = meeting_join_elastic(nodes, end);

        if (has_place && nodes->attempts > 0)
            report("attempt %d has %d node%s, and this is node %d", nodes->attempts, nodes->count,
                   nodes->count == 1 ? "" : "s", nodes->node);
        return has_place;
    }
    if (!is_first && (nodes->group || !options_have_peers(options)))
        return true;

    uint64_t timeout_ms = is_first ? options->timeout_ms : MIN(options->timeout_ms, REUNION_MS);
    if (meeting_join(nodes, NULL, timeout_ms) == RDZV_OK)
        return true;
    *end = outcome_of_error();
    return false;
}

struct outcome launch_run(struct nodes *nodes, const struct binding_plan *binding)
{
    uint64_t backoff_ms = BACKOFF_FIRST_MS;
    struct outcome outcome;

    while (meet(nodes, &outcome)) {
        uint64_t started_ms = rdzv_now_ms();

        outcome = run_attempt(nodes, binding);
        if (rdzv_now_ms() - started_ms >= STEADY_MS)
            backoff_ms = BACKOFF_FIRST_MS;
        if (outcome.next == NEXT_RESIZE) {
            report("%s; going on with the nodes that there are", outcome.message);
        } else if (will_restart(nodes, &outcome)) {
            restart(nodes, &outcome, backoff_ms);
            backoff_ms = MIN(2 * backoff_ms, BACKOFF_MAX_MS);
        } else {
            if (nodes->options->is_elastic && outcome.next != NEXT_LEAVE)
                meeting_end_elastic(nodes, &outcome);
            break;
        }
    }
    return outcome;
}

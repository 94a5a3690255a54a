/* SPDX-License-Identifier: MIT */
/* rdzv-run: starts the ranks of a job, and sees that they end together. */
#include <signal.h>

#include "tools/rdzv-run/attempt.h"
#include "tools/rdzv-run/inherited.h"
#include "tools/rdzv-run/report.h"

static struct outcome run_once(const struct job *job, struct nodes *nodes, int restarts)
{
    struct venue venue = venue_plan(job, nodes->options, &nodes->route, restarts);
    struct outcome outcome;

    if (nodes_open_venue(nodes, &venue) == RDZV_OK) {
        outcome = attempt_run(nodes, &venue);
        nodes_agree(nodes, &outcome);
    } else {
        outcome = outcome_of_error();
    }
    if (nodes_we_lead(nodes))
        venue_close(&venue);
    return outcome;
}

static struct outcome run_with_restarts(const struct job *job, struct nodes *nodes)
{
    int most = nodes->options->max_restarts;

    for (int restarts = 0;; restarts++) {
        struct outcome outcome = run_once(job, nodes, restarts);

        if (outcome.status == 0 || !outcome.may_restart || restarts == most)
            return outcome;
        report("%s", outcome.message);
        report("restarting all ranks (%d of %d)", restarts + 1, most);
    }
}

static struct outcome run_with_other_nodes(struct job *job, const struct options *options)
{
    struct nodes nodes;
    struct outcome outcome = nodes_meet(&nodes, job, options) == RDZV_OK
                                 ? run_with_restarts(job, &nodes)
                                 : outcome_of_error();

    nodes_part(&nodes);
    return outcome;
}

int main(int argc, char **argv)
{
    struct options options = options_parse(argc, argv);
    struct job job = {0};
    struct outcome outcome = inherited_take_over() == RDZV_OK && job_open(&job, &options) == RDZV_OK
                                 ? run_with_other_nodes(&job, &options)
                                 : outcome_of_error();

    job_close(&job);
    if (outcome.message[0])
        report("%s", outcome.message);

    /* A shell abandons its script on Ctrl-C only if the command really died of it. */
    if (outcome.stop_signal == SIGINT && outcome.status == EXIT_SIGNAL_BASE + SIGINT)
        raise(SIGINT);
    return outcome.status;
}

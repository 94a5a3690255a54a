/* SPDX-License-Identifier: MIT */
/* rdzv-run: starts the ranks of a job, and sees that they end together. */
#include <signal.h>

#include "tools/rdzv-run/attempt.h"
#include "tools/rdzv-run/inherited.h"
#include "tools/rdzv-run/output.h"
#include "tools/rdzv-run/relay_port.h"
#include "tools/rdzv-run/report.h"

static struct outcome run_once(struct daemon *daemon, struct nodes *nodes, int restarts)
{
    struct attempt_job job = attempt_job_plan(daemon, nodes->options, &nodes->route, restarts);
    struct outcome outcome;

    if (nodes_create_job(nodes, &job) == RDZV_OK && relay_port_open(nodes, &job) == RDZV_OK) {
        outcome = attempt_run(nodes, &job);
        nodes_agree(nodes, &outcome);
    } else {
        outcome = outcome_of_error();
    }
    relay_port_close(&job);
    if (nodes_is_leader(nodes))
        attempt_job_destroy(&job);
    return outcome;
}

static struct outcome run_with_restarts(struct daemon *daemon, struct nodes *nodes)
{
    int most = nodes->options->max_restarts;

    for (int restarts = 0;; restarts++) {
        struct outcome outcome = run_once(daemon, nodes, restarts);

        if (outcome.status == 0 || !outcome.may_restart || restarts == most)
            return outcome;
        report("%s", outcome.message);
        report("restarting all ranks (%d of %d)", restarts + 1, most);
    }
}

static struct outcome run_with_other_nodes(struct daemon *daemon, const struct options *options)
{
    struct nodes nodes;
    struct outcome outcome = nodes_join(&nodes, daemon, options) == RDZV_OK
                                 ? run_with_restarts(daemon, &nodes)
                                 : outcome_of_error();

    nodes_leave(&nodes);
    return outcome;
}

int main(int argc, char **argv)
{
    struct options options = options_parse(argc, argv);
    struct daemon daemon = {0};
    struct outcome outcome = inherited_override() == RDZV_OK && output_check(&options) == RDZV_OK &&
                                     daemon_open(&daemon, &options) == RDZV_OK
                                 ? run_with_other_nodes(&daemon, &options)
                                 : outcome_of_error();

    daemon_close(&daemon);
    if (outcome.message[0])
        report("%s", outcome.message);

    /* A shell abandons its script on Ctrl-C only if the command really died of it. */
    if (outcome.stop_signal == SIGINT && outcome.status == EXIT_SIGNAL_BASE + SIGINT)
        raise(SIGINT);
    return outcome.status;
}

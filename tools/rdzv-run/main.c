/* SPDX-License-Identifier: MIT */
/* rdzv-run: starts the ranks of a job, and sees that they end together. */
#include <signal.h>

#include "tools/rdzv-run/devices.h"
#include "tools/rdzv-run/inherited.h"
#include "tools/rdzv-run/launch.h"
#include "tools/rdzv-run/launchers_join.h"
#include "tools/rdzv-run/report.h"

/* Nodes that a scheduler starts come within seconds, and a node that cannot run must end soon. */
enum {
    TELLING_MS = 10 * 1000
};

static enum rdzv_status check_this_node(struct options *options, struct binding_plan **binding)
{
    enum rdzv_status status = devices_count_ranks(options);

    if (status == RDZV_OK)
        status = binding_new(options, binding);
    return status == RDZV_OK ? output_check(options) : status;
}

/* The other nodes of a job of fixed size would wait minutes for this one, and not learn why. */
static struct outcome tell_other_nodes(struct daemon *daemon, struct options *options)
{
    struct outcome outcome = outcome_of_error();
    struct nodes nodes;

    if (!options_have_peers(options) || options->is_elastic)
        return outcome;
    report("%s; telling the other nodes", outcome.message);
    options->timeout_ms = MIN(options->timeout_ms, TELLING_MS);
    if (daemon_open(daemon, options) != RDZV_OK)
        return outcome;
    nodes_init(&nodes, daemon, options);
    launchers_join(&nodes, outcome.message, options->timeout_ms);
    if (nodes.problem_node >= 0)
        outcome = outcome_of_error();
    nodes_leave(&nodes);
    return outcome;
}

static struct outcome run(struct daemon *daemon, const struct options *options,
                          const struct binding_plan *binding)
{
    struct nodes nodes;

    if (daemon_open(daemon, options) != RDZV_OK)
        return outcome_of_error();
    nodes_init(&nodes, daemon, options);

    struct outcome outcome = launch_run(&nodes, binding);
    nodes_leave(&nodes);
    return outcome;
}

int main(int argc, char **argv)
{
    struct options options = options_parse(argc, argv);
    struct binding_plan *binding = NULL;
    struct daemon daemon = {0};
    struct outcome outcome;

    if (inherited_override(&options.stop_signals) != RDZV_OK || report_start() != RDZV_OK)
        outcome = outcome_of_error();
    else if (check_this_node(&options, &binding) != RDZV_OK)
        outcome = tell_other_nodes(&daemon, &options);
    else
        outcome = run(&daemon, &options, binding);
    daemon_close(&daemon);
    binding_free(binding);

    /* The last words wait for a slow reader, unless somebody wants us gone. */
    if (!outcome.stop_signal)
        report_stop();
    report_lines(outcome.last_lines);
    if (outcome.message[0])
        report("%s", outcome.message);
    report_stop();

    /* A shell abandons its script on Ctrl-C only if the command really died of it. */
    if (outcome.stop_signal == SIGINT && outcome.status == EXIT_SIGNAL_BASE + SIGINT)
        raise(SIGINT);
    return outcome.status;
}

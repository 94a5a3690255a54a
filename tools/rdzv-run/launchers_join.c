/* SPDX-License-Identifier: MIT */
/* Joins the launchers' group, of a fixed size or elastic. */
#include "tools/rdzv-run/launchers_join.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/attempt.h"
#include "client/elastic.h"
#include "common/clock.h"
#include "common/units.h"
#include "tools/rdzv-run/handshake.h"
#include "tools/rdzv-run/health.h"
#include "tools/rdzv-run/reminder.h"
#include "tools/rdzv-run/report.h"

enum {
    SHOW_TIMEOUT_MS = 3000,
    LINGER_POLL_MS = 20,
    /* Nodes that start together have met by then. */
    REMINDER_MS = 5000,
};

/* As under torchrun, launches with different IDs do not meet. */
static const char *name_group(const struct options *options, char out[RDZV_LABEL_MAX + 1])
{
    snprintf(out, RDZV_LABEL_MAX + 1, RDZV_LAUNCHERS_GROUP "%s%s", options->run_id ? ":" : "",
             options->run_id ? options->run_id : "");
    return out;
}

/* The tag of the srun or mpirun that started us counts only if that may have started all nodes. */
static const char *choose_tag(const struct options *options)
{
    struct rdzv_launchers outer;

    rdzv_find_launchers(&outer);
    if (!options->is_elastic && (outer.count == 0 || outer.list[0].size >= options->nodes))
        return NULL;

    const char *tag = rdzv_attempt_set_by_hand();
    return tag ? tag : "";
}

static void remind(struct reminder *reminder, const struct nodes *nodes)
{
    const struct options *options = nodes->options;
    const struct daemon *daemon = nodes->daemon;
    char count[160];

    if (options->min_nodes < options->nodes)
        snprintf(count, sizeof(count), "%d nodes, or for %d and the last call of %s",
                 options->nodes, options->min_nodes, RDZV_DURATION(options->last_call_ms));
    else
        snprintf(count, sizeof(count), "%d nodes", options->nodes);
    reminder_start(reminder, REMINDER_MS, "waiting for %s, in job %s at %s%s%s", count, daemon->job,
                   options->endpoint, daemon->user_key[0] ? "; each needs the key " : "",
                   RDZV_ESCAPED(rdzv_str(daemon->user_key)));
}

static enum rdzv_status prepare(struct nodes *nodes)
{
    enum rdzv_status status = options_have_peers(nodes->options) ? nodes_connect(nodes) : RDZV_OK;

    if (status == RDZV_OK && nodes->options->torch_port == PORT_ON_DAEMON && !nodes->route.sources)
        status = route_find(nodes->daemon, nodes->options, &nodes->route);
    return status;
}

static enum rdzv_status explain_fixed(const struct nodes *nodes, enum rdzv_status status)
{
    const struct rdzv_failure *failure = rdzv_last_failure();
    int size = nodes->options->nodes;

    if (status != RDZV_ERR_TIMEOUT || !failure || failure->rank_count == 0)
        return rdzv_fail(
            status,
            "meet the other nodes (a rank here is a --node-rank, and a size is --nodes): %s",
            rdzv_errmsg());
    return rdzv_fail(status,
                     "only %d of %d nodes came: start the others, with the same endpoint, job and "
                     "ID (a rank here is a node: %s)",
                     size - failure->rank_count, size, rdzv_errmsg());
}

static enum rdzv_status join_fixed(struct nodes *nodes, uint64_t timeout_ms)
{
    struct rdzv_group_options join = RDZV_GROUP_OPTIONS_INIT;
    char name[RDZV_LABEL_MAX + 1];
    struct reminder reminder;
    enum rdzv_status status = prepare(nodes);

    if (status != RDZV_OK)
        return status;
    join.name = name_group(nodes->options, name);
    join.attempt = choose_tag(nodes->options);
    join.rank = nodes->node;
    join.group_size = nodes->options->nodes;
    join.timeout_ms = (int64_t)timeout_ms;
    remind(&reminder, nodes);
    status = rdzv_group_join_strictly(nodes->client, &join, &nodes->group);
    reminder_stop(&reminder);
    return status == RDZV_OK ? status : explain_fixed(nodes, status);
}

static enum rdzv_status stand_alone(struct nodes *nodes)
{
    enum rdzv_status status = prepare(nodes);

    nodes->count = 1;
    nodes->world_size = nodes->role_size = nodes->options->ranks;
    nodes->sources = json_incref(nodes->route.sources);
    return status;
}

enum rdzv_status launchers_join(struct nodes *nodes, const char *problem, uint64_t timeout_ms)
{
    enum rdzv_status status;

    if (!options_have_peers(nodes->options))
        return stand_alone(nodes);
    /* In a script of several launches, we may have reached the daemon of the one before. */
    while ((status = join_fixed(nodes, timeout_ms)) == RDZV_ERR_EXPIRED)
        nodes_disconnect(nodes);
    if (status != RDZV_OK)
        return status;
    nodes_limit_outage(nodes, false);
    return handshake_run(nodes, problem ? rdzv_fail(RDZV_ERR_INVALID, "%s", problem) : RDZV_OK);
}

/* Leaves nodes->group NULL if the job has ended, with @p result. */
static enum rdzv_status wait_for_place(struct nodes *nodes, struct rdzv_value *result)
{
    const struct options *options = nodes->options;
    char name[RDZV_LABEL_MAX + 1], terms[RDZV_TERMS_MAX];
    struct rdzv_elastic_options join = {
        .name = name_group(options, name),
        .attempt = choose_tag(options),
        .terms = handshake_terms(options, terms),
        .min = options->min_nodes,
        .max = options->nodes,
        .last_call_ms = options->last_call_ms,
        .timeout_ms = options->timeout_ms,
    };
    struct reminder reminder;

    remind(&reminder, nodes);
    enum rdzv_status status =
        rdzv_group_join_elastic(nodes->client, &join, nodes->group, &nodes->group, result);
    reminder_stop(&reminder);

    if (status == RDZV_ERR_GROUP_FULL) {
        report("the job has its %d node%s, so this one waits as a spare", options->nodes,
               options->nodes == 1 ? "" : "s");
        join.may_be_spare = true;
        status = rdzv_group_join_elastic(nodes->client, &join, NULL, &nodes->group, result);
        /* The last check may be days old. */
        if (status == RDZV_OK && nodes->group && health_check(nodes->daemon, options) != RDZV_OK)
            return RDZV_ERR_SYSTEM;
    }
    if (status == RDZV_OK)
        return RDZV_OK;
    if (nodes->daemon_lost)
        return nodes_explain(nodes, status);
    return rdzv_fail(status, "meet the other nodes: %s", rdzv_errmsg());
}

static enum rdzv_status try_to_join(struct nodes *nodes, struct rdzv_value *result)
{
    enum rdzv_status status = prepare(nodes);

    if (status != RDZV_OK)
        return status;
    nodes_limit_outage(nodes, false);
    status = wait_for_place(nodes, result);
    return status == RDZV_OK && nodes->group ? handshake_run(nodes, RDZV_OK) : status;
}

/* Each further try is caused by a node that came or went. */
static bool should_try_again(struct nodes *nodes, enum rdzv_status status)
{
    if (nodes->daemon_lost)
        return false;
    if (status == RDZV_ERR_EXPIRED)
        nodes_disconnect(nodes);
    return nodes_is_change(status);
}

/* A node that was lost would otherwise start anew a job that the others have ended meanwhile. */
static enum rdzv_status check_not_ended(const struct nodes *nodes)
{
    json_t *job = daemon_show_job(nodes->daemon, nodes->daemon->job, SHOW_TIMEOUT_MS);
    enum rdzv_status status = RDZV_OK;
    const char *outcome;
    json_int_t age_ms;

    if (json_unpack(job, "{s{ss sI}}", "last_outcome", "outcome", &outcome, "age_ms", &age_ms) ==
            0 &&
        (uint64_t)age_ms < rdzv_now_ms() - nodes->lost_attempt_ms &&
        (strcmp(outcome, "succeeded") == 0 || strcmp(outcome, "failed") == 0))
        status = rdzv_fail(RDZV_ERR_PEER_LOST, "this node was lost, and the job has %s without it",
                           outcome);
    json_decref(job);
    return status;
}

/* A spare that serves the daemon has no group, through which it could see the others leave. */
static void wait_until_alone(const struct daemon *daemon)
{
    json_int_t clients = 2;

    for (int ms = 0; clients > 1 && ms < NODES_LINGER_MS; ms += LINGER_POLL_MS) {
        poll(NULL, 0, LINGER_POLL_MS);

        json_t *job = daemon_show_job(daemon, daemon->job, SHOW_TIMEOUT_MS);
        clients = json_integer_value(json_object_get(job, "clients"));
        json_decref(job);
    }
}

bool launchers_join_elastic(struct nodes *nodes, struct outcome *end)
{
    struct rdzv_value result = {0};
    enum rdzv_status status = prepare(nodes);

    if (status == RDZV_OK && nodes->lost_attempt_ms)
        status = check_not_ended(nodes);
    /* Before the join, since a newcomer's join stops the ranks of all nodes. */
    if (status == RDZV_OK)
        status = health_check(nodes->daemon, nodes->options);
    if (status == RDZV_OK) {
        do
            status = try_to_join(nodes, &result);
        while (should_try_again(nodes, status));
    }
    if (status == RDZV_OK && nodes->group)
        return true;
    *end = status == RDZV_OK ? outcome_of_result(rdzv_mem(result.data, result.size))
                             : outcome_of_error();
    rdzv_value_free(&result);
    if (status == RDZV_OK && nodes->daemon->server)
        wait_until_alone(nodes->daemon);
    return false;
}

/* Every node does, since any of them may die at this moment. */
void launchers_end_elastic(struct nodes *nodes, const struct outcome *outcome)
{
    if (!nodes->group || nodes->daemon_lost)
        return;

    char *result = outcome_to_result(outcome);
    rdzv_group_end_elastic(nodes->group, rdzv_str(result ? result : ""));
    free(result);
}

/* SPDX-License-Identifier: MIT */
/* Joins the launchers' group, and works out this node's place from what each says of itself. */
#include "tools/rdzv-run/meeting.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/elastic.h"
#include "common/clock.h"
#include "tools/rdzv-run/health.h"
#include "tools/rdzv-run/master_address.h"
#include "tools/rdzv-run/report.h"

enum {
    /* The version of the launchers' messages. A message without one is of version 1. */
    MESSAGES_VERSION = 2,
    SHOW_TIMEOUT_MS = 3000,
    LINGER_POLL_MS = 20,
};

/* The options that all nodes must have in common, as a user would type them. */
static const char *describe_terms(const struct options *options, char out[RDZV_TERMS_MAX])
{
    struct rdzv_buffer text = {0};

    rdzv_buffer_printf(&text, "--max-restarts %d", options->max_restarts);
    if (options->max_failures > 0)
        rdzv_buffer_printf(&text, " --max-failures %d", options->max_failures);
    if (options->fresh_job)
        rdzv_buffer_printf(&text, options->torch ? " --torch" : " --fresh-job");
    /* ROLE_RANK is RANK, which is true only of a job with one role. */
    if (strcmp(options->role, "default") != 0)
        rdzv_buffer_printf(&text, " --role %s", RDZV_ESCAPED(rdzv_str(options->role)));
    if (options->torch_port == PORT_ON_DAEMON)
        rdzv_buffer_printf(&text, " --no-relay");
    if (options->torch_port == PORT_ON_EACH_NODE)
        rdzv_buffer_printf(&text, " --torch-store each-node");
    for (size_t i = 0; i < options->allowed_count; i++)
        rdzv_buffer_printf(&text, " --allow %s", options->allowed[i]);
    snprintf(out, RDZV_TERMS_MAX, "%.*s", text.failed ? 0 : (int)text.size,
             (const char *)text.data);
    rdzv_buffer_free(&text);
    return out;
}

/* As under torchrun, launches with different IDs do not meet. */
static const char *name_group(const struct options *options, char out[RDZV_LABEL_MAX + 1])
{
    snprintf(out, RDZV_LABEL_MAX + 1, "rdzv-run%s%s", options->run_id ? ":" : "",
             options->run_id ? options->run_id : "");
    return out;
}

static json_t *encode_info(const struct nodes *nodes)
{
    /* clang-format off */
    return json_pack("{si ss ss ss si si si si sb so sO*}",
                     "version", MESSAGES_VERSION,
                     "host", own_host_name(),
                     "terms", describe_terms(nodes->options, (char[RDZV_TERMS_MAX]){0}),
                     "launch_id", nodes->daemon->launch_id,
                     "attempts", nodes->attempts,
                     "restarts", nodes->restarts,
                     "finished_among", nodes->finished_among,
                     "ranks", nodes->options->ranks,
                     "serves", nodes->daemon->server != NULL,
                     "address", master_address_offer(nodes->client),
                     "sources", nodes->route.sources);
    /* clang-format on */
}

static enum rdzv_status check_version(const struct nodes *nodes, int node)
{
    const json_t *theirs = json_array_get(nodes->infos, (size_t)node);

    if (json_integer_value(json_object_get(theirs, "version")) == MESSAGES_VERSION)
        return RDZV_OK;
    return rdzv_fail(RDZV_ERR_UNSUPPORTED,
                     "node %d (%s) runs another release of rdzv-run: use one on all nodes", node,
                     nodes_host(nodes, node));
}

static enum rdzv_status add_node(struct nodes *nodes, int node)
{
    json_t *theirs = json_array_get(nodes->infos, (size_t)node);
    json_t *sources = json_object_get(theirs, "sources");
    const char *terms, *first_terms, *launch_id;
    int ranks, attempts, restarts, serves;

    if (json_unpack(nodes->infos, "[{ss}]", "terms", &first_terms) != 0 ||
        json_unpack(theirs, "{ss ss si si si sb}", "terms", &terms, "launch_id", &launch_id,
                    "ranks", &ranks, "attempts", &attempts, "restarts", &restarts, "serves",
                    &serves) != 0 ||
        ranks < 1 || ranks > INT_MAX - nodes->world_size)
        return rdzv_fail(RDZV_ERR_PROTOCOL, "node %d does not speak as this rdzv-run does", node);
    if (strcmp(terms, first_terms) != 0)
        return rdzv_fail(RDZV_ERR_CONFLICT,
                         "node %d (%s) has \"%.400s\", but node 0 (%s) has \"%.400s\": give all "
                         "nodes the same",
                         node, nodes_host(nodes, node), terms, nodes_host(nodes, 0), first_terms);
    /* The launch's history is that of the node that has seen most of it. */
    if (node == 0 || attempts > nodes->attempts) {
        snprintf(nodes->daemon->launch_id, sizeof(nodes->daemon->launch_id), "%s", launch_id);
        nodes->attempts = attempts;
        nodes->restarts = restarts;
    }
    if (serves)
        nodes->server = node;
    if (node == nodes->node)
        nodes->first_rank = nodes->world_size;
    nodes->world_size += ranks;
    if (sources && json_array_extend(nodes->sources, sources) != 0)
        return rdzv_fail_nomem("the nodes' addresses");
    return RDZV_OK;
}

/* Nodes that were lost together may all have finished, and must not do their work twice. */
static bool have_all_finished(const struct nodes *nodes)
{
    int finished = 0, among = 0;

    for (int node = 0; node < nodes->count; node++) {
        int attempts, theirs;

        if (json_unpack(json_array_get(nodes->infos, (size_t)node), "{si si}", "attempts",
                        &attempts, "finished_among", &theirs) == 0 &&
            attempts == nodes->attempts && theirs > 0) {
            finished++;
            among = theirs;
        }
    }
    return finished > 0 && finished == among;
}

static void limit_outage(struct nodes *nodes)
{
    const struct options *options = nodes->options;

    nodes->outage_limit_ms =
        nodes->daemon->is_served ? options->peer_timeout_ms : options->timeout_ms;
    nodes_limit_outage(nodes, false);
}

/* @p status is this node's own, as for nodes_exchange(). */
static enum rdzv_status introduce(struct nodes *nodes, enum rdzv_status status)
{
    json_t *infos;

    status = nodes_exchange(nodes, status, encode_info(nodes), &infos);
    if (status != RDZV_OK) {
        json_decref(infos);
        return status;
    }
    json_decref(nodes->infos);
    json_decref(nodes->sources);
    nodes->infos = infos;
    nodes->sources = json_array();
    nodes->node = rdzv_group_rank(nodes->group);
    nodes->count = rdzv_group_size(nodes->group);
    nodes->world_size = 0;
    nodes->server = -1;
    for (int node = 0; status == RDZV_OK && node < nodes->count; node++) {
        status = check_version(nodes, node);
        if (status == RDZV_OK)
            status = add_node(nodes, node);
    }
    if (status != RDZV_OK)
        return status;
    nodes->all_have_finished = have_all_finished(nodes);
    /* Only the node that serves needs --serve. */
    nodes->daemon->is_served = nodes->server >= 0;
    limit_outage(nodes);
    if (nodes->options->torch)
        master_address_find_interface(infos, nodes->node, nodes->interface);
    return RDZV_OK;
}

static enum rdzv_status prepare(struct nodes *nodes)
{
    enum rdzv_status status = options_have_peers(nodes->options) ? nodes_connect(nodes) : RDZV_OK;

    if (status == RDZV_OK && nodes->options->torch_port == PORT_ON_DAEMON && !nodes->route.sources)
        status = route_find(nodes->daemon, nodes->options, &nodes->route);
    return status;
}

enum rdzv_status meeting_join(struct nodes *nodes, const char *problem, uint64_t timeout_ms)
{
    struct rdzv_group_options join = RDZV_GROUP_OPTIONS_INIT;
    char name[RDZV_LABEL_MAX + 1];
    enum rdzv_status status = prepare(nodes);

    if (status != RDZV_OK)
        return status;
    if (!options_have_peers(nodes->options)) {
        nodes->count = 1;
        nodes->world_size = nodes->options->ranks;
        nodes->sources = json_incref(nodes->route.sources);
        return RDZV_OK;
    }

    join.name = name_group(nodes->options, name);
    join.rank = nodes->node;
    join.group_size = nodes->options->nodes;
    join.timeout_ms = (int64_t)timeout_ms;
    status = rdzv_group_join_strictly(nodes->client, &join, &nodes->group);
    if (status != RDZV_OK)
        return rdzv_fail(status,
                         "meet the other nodes (a rank here is a --node-rank, and a size is "
                         "--nodes): %s",
                         rdzv_errmsg());
    limit_outage(nodes);
    return introduce(nodes, problem ? rdzv_fail(RDZV_ERR_INVALID, "%s", problem) : RDZV_OK);
}

/* Nodes come from many launches, each with a tag of its own, so only a tag set by hand counts. */
static const char *elastic_tag(void)
{
    const char *tag = rdzv_getenv("RDZV_ATTEMPT"), *launchers = rdzv_getenv("RDZV_RUN_ID");

    return tag && !(launchers && strcmp(tag, launchers) == 0) ? tag : "";
}

/* Leaves nodes->group NULL if the job has ended, with @p result. */
static enum rdzv_status wait_for_place(struct nodes *nodes, struct rdzv_value *result)
{
    const struct options *options = nodes->options;
    char name[RDZV_LABEL_MAX + 1], terms[RDZV_TERMS_MAX];
    struct rdzv_elastic_options join = {
        .name = name_group(options, name),
        .attempt = elastic_tag(),
        .terms = describe_terms(options, terms),
        .min = options->min_nodes,
        .max = options->nodes,
        .last_call_ms = options->last_call_ms,
        .timeout_ms = options->timeout_ms,
    };
    enum rdzv_status status =
        rdzv_group_join_elastic(nodes->client, &join, nodes->group, &nodes->group, result);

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
    limit_outage(nodes);
    status = wait_for_place(nodes, result);
    return status == RDZV_OK && nodes->group ? introduce(nodes, RDZV_OK) : status;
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

static json_t *show_job(const struct daemon *daemon)
{
    const struct rdzv_wire_request request = {.op = RDZV_OP_JOB_SHOW, .key = rdzv_str(daemon->job)};
    json_t *answer;

    daemon_request(daemon, &request, SHOW_TIMEOUT_MS, &answer);
    return answer;
}

/* A node that was lost would otherwise start anew a job that the others have ended meanwhile. */
static enum rdzv_status check_not_ended(const struct nodes *nodes)
{
    json_t *job = show_job(nodes->daemon);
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

        json_t *job = show_job(daemon);
        clients = json_integer_value(json_object_get(job, "clients"));
        json_decref(job);
    }
}

bool meeting_join_elastic(struct nodes *nodes, struct outcome *end)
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
void meeting_end_elastic(struct nodes *nodes, const struct outcome *outcome)
{
    if (!nodes->group || nodes->daemon_lost)
        return;

    char *result = outcome_to_result(outcome);
    rdzv_group_end_elastic(nodes->group, rdzv_str(result ? result : ""));
    free(result);
}

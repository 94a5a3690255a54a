/* SPDX-License-Identifier: MIT */
/*
 * The launchers find each other, number the ranks, and begin and end each attempt together. Once
 * they have joined, their waits for each other need no deadline: the daemon ends a wait if a
 * launcher is lost, and the client's outage limit ends it if the daemon is lost.
 */
#include "tools/rdzv-run/nodes.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/admin.h"
#include "client/private.h"
#include "common/ranges.h"
#include "common/units.h"
#include "tools/rdzv-run/report.h"

enum {
    /* For connecting, aborting and leaving. Calls that wait for other nodes have other timeouts. */
    REQUEST_TIMEOUT_MS = 3000,
    JOB_WAIT_MS = 3000,
    JOB_RETRY_MS = 200,
    LINGER_MS = 10000, /* How long the launcher that serves waits for the others to leave. */
    /* The version of the launchers' messages. A message without one is of version 1. */
    MESSAGES_VERSION = 2,
    /* Whoever asks a launcher to stop does not want it to wait minutes for an absent daemon. */
    STOPPING_OUTAGE_MS = 2000,
    OUTAGE_MIN_MS = 1000, /* A shorter silence is only a slow answer. */
};

/* Gather a JSON value from each launcher into an array. Releases @p mine, which may be NULL. */
static enum rdzv_status all_gather(struct nodes *nodes, json_t *mine, int64_t timeout_ms,
                                   json_t **all)
{
    char *text = json_dumps(mine, JSON_COMPACT);
    struct rdzv_value *values = NULL;
    enum rdzv_status status =
        text ? rdzv_group_all_gatherv(nodes->group, rdzv_str(text), timeout_ms, &values)
             : rdzv_fail_nomem("a message to the other nodes");

    *all = json_array();
    for (int i = 0; status == RDZV_OK && i < rdzv_group_size(nodes->group); i++) {
        if (json_array_append_new(*all, json_loadb(values[i].data, values[i].size, 0, NULL)) != 0)
            status = rdzv_fail(RDZV_ERR_PROTOCOL, "cannot read what another launcher sent: \"%s\"",
                               RDZV_ESCAPED(rdzv_mem(values[i].data, values[i].size)));
    }
    rdzv_values_free(values);
    free(text);
    json_decref(mine);
    return status;
}

/* With --serve, node 0 listens a moment before it has created the job. */
static enum rdzv_status connect_to_job(struct nodes *nodes, const struct daemon *daemon)
{
    enum rdzv_status status =
        daemon_connect(daemon, daemon->job, REQUEST_TIMEOUT_MS, true, &nodes->client);

    for (int ms = 0; status == RDZV_ERR_NOT_FOUND && ms < JOB_WAIT_MS; ms += JOB_RETRY_MS) {
        poll(NULL, 0, JOB_RETRY_MS);
        status = rdzv_client_connect_once(nodes->client);
    }
    return status;
}

static json_t *encode_info(const struct nodes *nodes, const struct daemon *daemon)
{
    const struct options *options = nodes->options;
    char host[RDZV_LABEL_MAX + 1] = "";

    gethostname(host, sizeof(host) - 1);
    /* clang-format off */
    return json_pack("{si ss ss si sb sO* sb sb sb so si}",
                     "version", MESSAGES_VERSION,
                     "host", RDZV_ESCAPED(rdzv_str(host)),
                     "launch_id", daemon->launch_id,
                     "ranks", options->ranks,
                     "serves", options->serve,
                     "sources", nodes->route.sources,
                     "--torch", options->torch,
                     "--no-relay", options->torch_port == PORT_ON_DAEMON,
                     "--torch-store", options->torch_port == PORT_ON_EACH_NODE,
                     "--allow", options_allowed(options),
                     "--max-restarts", options->max_restarts);
    /* clang-format on */
}

static enum rdzv_status add_node(struct nodes *nodes, int node)
{
    static const char *const common_flags[] = {"--torch", "--no-relay", "--torch-store", "--allow",
                                               "--max-restarts"};
    json_t *first = json_array_get(nodes->infos, 0);
    json_t *theirs = json_array_get(nodes->infos, (size_t)node);
    json_t *sources = json_object_get(theirs, "sources");
    const char *host;
    int ranks;

    if (json_unpack(theirs, "{ss si}", "host", &host, "ranks", &ranks) != 0 || ranks < 1 ||
        ranks > INT_MAX - nodes->world_size)
        return rdzv_fail(RDZV_ERR_PROTOCOL, "node %d does not speak as this rdzv-run does", node);
    if (json_integer_value(json_object_get(theirs, "version")) != MESSAGES_VERSION)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED,
                         "node %d (%s) runs another release of rdzv-run: use one on all nodes",
                         node, host);
    for (size_t i = 0; i < ARRAY_SIZE(common_flags); i++) {
        if (!json_equal(json_object_get(first, common_flags[i]),
                        json_object_get(theirs, common_flags[i])))
            return rdzv_fail(RDZV_ERR_CONFLICT,
                             "node %d (%s) differs from node 0 in %s: give all nodes the same",
                             node, host, common_flags[i]);
    }
    if (node == nodes->options->node_rank)
        nodes->first_rank = nodes->world_size;
    nodes->world_size += ranks;
    if (sources && json_array_extend(nodes->sources, sources) != 0)
        return rdzv_fail_nomem("the nodes' addresses");
    return RDZV_OK;
}

static void on_daemon_lost(void *context, bool was_refused)
{
    struct nodes *nodes = context;

    nodes->daemon_has_ended = was_refused;
    nodes->daemon_lost = true;
    eventfd_write(nodes->abort_fd, 1);
}

/*
 * A daemon that node 0 serves cannot come back, so losing it ends the job. A shared daemon may come
 * back, so a launcher gives up on it only while no ranks are running.
 */
static void limit_outage(struct nodes *nodes, bool ranks_run)
{
    struct rdzv_outage_limit limit = {.ms = MAX(nodes->outage_limit_ms, OUTAGE_MIN_MS),
                                      .refusal_is_final = nodes->is_served,
                                      .context = nodes};

    if (nodes->is_served ? !nodes->options->serve : !ranks_run)
        limit.on_exceeded = on_daemon_lost;
    rdzv_client_limit_outage(nodes->client, limit);
}

static enum rdzv_status adopt_launch(struct nodes *nodes, struct daemon *daemon)
{
    const struct options *options = nodes->options;
    const char *launch_id;
    int serves;

    if (json_unpack(nodes->infos, "[{ss sb}]", "launch_id", &launch_id, "serves", &serves))
        return rdzv_fail(RDZV_ERR_PROTOCOL, "node 0 does not speak as this rdzv-run does");
    snprintf(daemon->launch_id, sizeof(daemon->launch_id), "%s", launch_id);

    nodes->abort_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (nodes->abort_fd < 0)
        return rdzv_fail_errno("watch the other nodes");
    nodes->is_served = serves;
    nodes->outage_limit_ms = serves ? options->peer_timeout_ms : options->timeout_ms;
    limit_outage(nodes, false);
    return RDZV_OK;
}

static enum rdzv_status join_group(struct nodes *nodes, struct daemon *daemon)
{
    struct rdzv_group_options options = RDZV_GROUP_OPTIONS_INIT;

    options.name = "rdzv-run";
    options.rank = nodes->options->node_rank;
    options.group_size = nodes->options->nodes;
    options.timeout_ms = (int64_t)nodes->options->timeout_ms;

    enum rdzv_status status = rdzv_group_join(nodes->client, &options, &nodes->group);
    if (status != RDZV_OK)
        return rdzv_fail(status, "meet the other nodes (a rank here is a --node-rank): %s",
                         rdzv_errmsg());
    status = all_gather(nodes, encode_info(nodes, daemon), options.timeout_ms, &nodes->infos);
    nodes->sources = json_array();
    for (int node = 0; status == RDZV_OK && node < options.group_size; node++)
        status = add_node(nodes, node);
    return status == RDZV_OK ? adopt_launch(nodes, daemon) : status;
}

enum rdzv_status nodes_join(struct nodes *nodes, struct daemon *daemon,
                            const struct options *options)
{
    enum rdzv_status status = RDZV_OK;

    *nodes = (struct nodes){
        .options = options, .node = options->node_rank, .count = options->nodes, .abort_fd = -1};
    if (options->nodes > 1)
        status = connect_to_job(nodes, daemon);
    if (status == RDZV_OK && options->torch_port == PORT_ON_DAEMON)
        status = route_find(daemon, options, &nodes->route);
    if (status == RDZV_OK && options->nodes > 1)
        return join_group(nodes, daemon);
    nodes->world_size = options->ranks;
    nodes->sources = json_incref(nodes->route.sources);
    return status;
}

static const char *host_of(const struct nodes *nodes, int node)
{
    const json_t *info = json_array_get(nodes->infos, (size_t)node);

    return json_string_value(json_object_get(info, "host"));
}

/* Rewords the failure of a call to the daemon in terms of nodes. */
static enum rdzv_status explain(const struct nodes *nodes, enum rdzv_status status)
{
    if (status == RDZV_ERR_ABORTED)
        return status;
    if (!nodes->daemon_lost)
        return rdzv_fail(status, "lost touch with the other nodes: %s", rdzv_errmsg());
    if (nodes->daemon_has_ended)
        rdzv_set_errmsg("it has ended");
    else
        rdzv_set_errmsg("it was out of reach for %s", RDZV_DURATION(nodes->outage_limit_ms));
    if (nodes->is_served)
        return rdzv_fail(status, "lost node 0 (%s), which served the daemon: %s", host_of(nodes, 0),
                         rdzv_errmsg());
    return rdzv_fail(status, "lost the daemon, and with it the other nodes: %s", rdzv_errmsg());
}

static void on_group_failure(void *context, const struct rdzv_failure *failure)
{
    (void)failure;
    eventfd_write(((struct nodes *)context)->abort_fd, 1);
}

static enum rdzv_status find_problem(const struct nodes *nodes, const json_t *all)
{
    for (size_t node = 0; node < json_array_size(all); node++) {
        const json_t *problem = json_object_get(json_array_get(all, node), "problem");

        if (json_is_string(problem))
            return rdzv_fail(RDZV_ERR_ABORTED, "node %zu (%s): %s", node, host_of(nodes, (int)node),
                             json_string_value(problem));
    }
    return RDZV_OK;
}

enum rdzv_status nodes_exchange(struct nodes *nodes, enum rdzv_status status, json_t *mine,
                                json_t **all)
{
    json_t *gathered;

    if (nodes->group) {
        if (status != RDZV_OK) {
            json_decref(mine);
            mine = json_pack("{ss}", "problem", rdzv_errmsg());
        }
        status = all_gather(nodes, mine, RDZV_FOREVER, &gathered);
        status = status == RDZV_OK ? find_problem(nodes, gathered) : explain(nodes, status);
    } else {
        gathered = json_pack("[o]", mine);
        if (!gathered && status == RDZV_OK)
            status = rdzv_fail_nomem("the attempt's set-up");
    }
    if (all)
        *all = gathered;
    else
        json_decref(gathered);
    return status;
}

static enum rdzv_status adopt_job(json_t *all, struct attempt_job *job)
{
    const char *name;
    int port;

    if (json_unpack(all, "[{ss si}]", "job", &name, "port", &port) != 0)
        return rdzv_fail(RDZV_ERR_PROTOCOL, "node 0 does not speak as this rdzv-run does");
    snprintf(job->name, sizeof(job->name), "%s", name);
    job->master.port = (uint16_t)port;
    return RDZV_OK;
}

enum rdzv_status nodes_create_job(struct nodes *nodes, struct attempt_job *job)
{
    enum rdzv_status status = daemon_ensure_relay(job->daemon, nodes->options);
    bool is_leader = nodes_is_leader(nodes);
    eventfd_t stale;
    json_t *all;

    if (status == RDZV_OK && is_leader)
        status = attempt_job_create(job, nodes->options, nodes->sources);
    if (nodes->group) {
        eventfd_read(nodes->abort_fd, &stale);
        rdzv_group_on_failure(nodes->group, on_group_failure, nodes);
    }

    json_t *mine = is_leader ? json_pack("{ss si}", "job", job->name, "port", job->master.port)
                             : json_object();
    status = nodes_exchange(nodes, status, mine, &all);
    if (status == RDZV_OK)
        status = adopt_job(all, job);
    json_decref(all);
    return status;
}

void nodes_start_ranks(struct nodes *nodes)
{
    if (nodes->group)
        limit_outage(nodes, true);
}

/* If the abort does not get through, the shrink that follows fails the group too. */
void nodes_abort(struct nodes *nodes, const char *reason, bool daemon_knows_cause)
{
    if (!nodes->group || nodes->daemon_lost)
        return;
    if (daemon_knows_cause)
        rdzv_group_abort_in_consequence(nodes->group, reason);
    else
        rdzv_group_abort(nodes->group, reason);
}

/* Retries if yet another launcher is lost meanwhile. */
static enum rdzv_status gather_from_survivors(struct nodes *nodes, const struct outcome *mine,
                                              json_t **all)
{
    int node = nodes->options->node_rank;
    enum rdzv_status status = RDZV_ERR_PEER_LOST;

    for (int left = nodes->options->nodes; status == RDZV_ERR_PEER_LOST && left > 0; left--) {
        struct rdzv_group *survivors;

        status = rdzv_group_shrink(nodes->group, RDZV_FOREVER, &survivors);
        if (status != RDZV_OK)
            break;
        rdzv_group_leave(nodes->group);
        nodes->group = survivors;
        json_decref(*all);
        status =
            all_gather(nodes, outcome_encode(mine, node, host_of(nodes, node)), RDZV_FOREVER, all);
    }
    return status;
}

/* The survivors keep their order, so the lost nodes are the gaps in the numbering. */
static enum rdzv_status name_lost_nodes(const struct nodes *nodes, const json_t *outcomes,
                                        const char *cause)
{
    struct rdzv_ranges lost = {0};
    size_t next = 0;

    for (int node = 0; node < nodes->options->nodes; node++) {
        const json_t *survivor = json_object_get(json_array_get(outcomes, next), "node");

        if (survivor && json_integer_value(survivor) == node)
            next++;
        else
            rdzv_ranges_add(&lost, (uint32_t)node);
    }

    const char *list = rdzv_ranges_finish(&lost) + strlen("rank");
    return rdzv_fail(RDZV_ERR_PEER_LOST, "lost node%s (%s%s): %s", list,
                     host_of(nodes, (int)lost.lowest), lost.count > 1 ? ", ..." : "", cause);
}

static void agree_on_failure(struct nodes *nodes, struct outcome *outcome)
{
    char cause[RDZV_ERRMSG_MAX];
    json_t *all = NULL;

    /* The group remembers only its first failure, which may be an abort from before the loss. */
    const struct rdzv_failure *loss =
        rdzv_group_status(nodes->group) == RDZV_ERR_PEER_LOST ? rdzv_last_failure() : NULL;
    snprintf(cause, sizeof(cause), "%s",
             loss && loss->reason[0] ? loss->reason : "its launcher died or fell silent");

    enum rdzv_status status = gather_from_survivors(nodes, outcome, &all);
    if (status != RDZV_OK) {
        explain(nodes, status);
    } else {
        *outcome = outcome_merge(all);
        if (rdzv_group_size(nodes->group) < nodes->options->nodes)
            status = name_lost_nodes(nodes, all, cause);
    }
    json_decref(all);
    if (status == RDZV_OK)
        return;
    /* The outcome may be the real error or an effect of the loss, so it is shown, but not last. */
    if (outcome->blame >= BLAME_FIRST)
        report("%s", outcome->message);
    *outcome = outcome_of_error();
}

void nodes_agree(struct nodes *nodes, struct outcome *outcome)
{
    int stop_signal = outcome->stop_signal;

    if (!nodes->group)
        return;
    if (stop_signal && !nodes->daemon_lost)
        nodes->outage_limit_ms = MIN(nodes->outage_limit_ms, STOPPING_OUTAGE_MS);
    limit_outage(nodes, false);
    if (outcome->blame == BLAME_NONE && rdzv_group_barrier(nodes->group, RDZV_FOREVER) == RDZV_OK)
        return;
    agree_on_failure(nodes, outcome);
    outcome->stop_signal = stop_signal;
}

bool nodes_is_leader(const struct nodes *nodes)
{
    return !nodes->group || (rdzv_group_rank(nodes->group) == 0 && !nodes->daemon_lost);
}

void nodes_leave(struct nodes *nodes)
{
    struct rdzv_group *alone;

    /* A shrink ends when all other nodes have left. Freeing the client frees the new group. */
    if (nodes->group && nodes->options->serve)
        rdzv_group_shrink(nodes->group, LINGER_MS, &alone);
    else if (!nodes->daemon_lost)
        rdzv_group_leave(nodes->group);
    rdzv_client_free(nodes->client);
    if (nodes->abort_fd >= 0)
        close(nodes->abort_fd);
    json_decref(nodes->infos);
    json_decref(nodes->sources);
    json_decref(nodes->route.sources);
}

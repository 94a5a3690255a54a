/* SPDX-License-Identifier: MIT */
/* The launchers find each other, check that they mean the same job, and number its ranks. */
#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/admin.h"
#include "common/clock.h"
#include "tools/rdzv-run/nodes.h"
#include "tools/rdzv-run/report.h"

enum {
    /* For connecting, aborting and leaving. Calls that wait for other nodes have their own. */
    REQUEST_TIMEOUT_MS = 3000,
    RETRY_MS = 200,
    /* Node 0 listens a moment before it has created the job. */
    CREATION_MS = 3000,
    LINGER_MS = 10000,
    /* Of what launchers tell each other. The first had no number. */
    MESSAGES_VERSION = 2,
};

static enum rdzv_status connect_once(struct nodes *nodes, const struct daemon *daemon)
{
    struct rdzv_client_options options = RDZV_CLIENT_OPTIONS_INIT;

    options.endpoint = daemon->endpoint;
    options.job = daemon->job;
    options.timeout_ms = REQUEST_TIMEOUT_MS;
    rdzv_client_free(nodes->client);

    enum rdzv_status status = rdzv_client_new(&options, &nodes->client);
    return status == RDZV_OK ? rdzv_client_connect_once(nodes->client) : status;
}

static enum rdzv_status connect_patiently(struct nodes *nodes, const struct daemon *daemon)
{
    uint64_t deadline_ms = rdzv_after(rdzv_now_ms(), nodes->options->timeout_ms);
    enum rdzv_status status = connect_once(nodes, daemon);

    if (status == RDZV_ERR_UNREACHABLE)
        report("waiting for the daemon: %s", rdzv_errmsg());
    while (status == RDZV_ERR_UNREACHABLE && rdzv_remaining_ms(deadline_ms) > 0) {
        poll(NULL, 0, RETRY_MS);
        status = connect_once(nodes, daemon);
    }
    for (int waited = 0; status == RDZV_ERR_NOT_FOUND && waited < CREATION_MS; waited += RETRY_MS) {
        poll(NULL, 0, RETRY_MS);
        status = connect_once(nodes, daemon);
    }
    return status;
}

static enum rdzv_status join(struct nodes *nodes)
{
    struct rdzv_group_options options = RDZV_GROUP_OPTIONS_INIT;

    options.name = LAUNCHERS_GROUP;
    options.rank = nodes->options->node_rank;
    options.group_size = nodes->options->nodes;
    options.timeout_ms = (int64_t)nodes->options->timeout_ms;

    enum rdzv_status status = rdzv_group_join(nodes->client, &options, &nodes->group);
    if (status == RDZV_OK)
        return RDZV_OK;
    return rdzv_fail(status, "meet the other nodes (a rank here is a --node-rank): %s",
                     rdzv_errmsg());
}

static json_t *encode_info(const struct nodes *nodes, const struct daemon *daemon)
{
    const struct options *options = nodes->options;
    char host[RDZV_LABEL_MAX + 1] = "";

    gethostname(host, sizeof(host) - 1);
    /* clang-format off */
    return json_pack("{si ss ss si sb sO* sb si}",
                     "version", MESSAGES_VERSION,
                     "host", RDZV_ESCAPED(rdzv_str(host)),
                     "launch_id", daemon->launch_id,
                     "ranks", options->ranks,
                     "serves", options->serve,
                     "sources", nodes->route.sources,
                     "--torch", options->torch,
                     "--max-restarts", options->max_restarts);
    /* clang-format on */
}

static enum rdzv_status add_node(struct nodes *nodes, int node)
{
    static const char *const common_flags[] = {"--torch", "--max-restarts"};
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
    nodes->watch.client = nodes->client;
    nodes->watch.abort_fd = nodes->abort_fd;
    nodes->watch.is_served = serves;
    nodes->watch.patience_ms = serves ? options->peer_timeout_ms : options->timeout_ms;
    return options->serve ? RDZV_OK : watch_start(&nodes->watch);
}

static enum rdzv_status exchange_infos(struct nodes *nodes, struct daemon *daemon)
{
    const struct options *options = nodes->options;
    enum rdzv_status status = join(nodes);

    if (status == RDZV_OK)
        status = nodes_gather(nodes, encode_info(nodes, daemon), (int64_t)options->timeout_ms,
                              &nodes->infos);
    nodes->sources = json_array();
    for (int node = 0; status == RDZV_OK && node < options->nodes; node++)
        status = add_node(nodes, node);
    return status == RDZV_OK ? adopt_launch(nodes, daemon) : status;
}

enum rdzv_status nodes_join(struct nodes *nodes, struct daemon *daemon,
                            const struct options *options)
{
    enum rdzv_status status = RDZV_OK;

    *nodes = (struct nodes){.options = options, .abort_fd = -1};
    if (options->nodes > 1)
        status = connect_patiently(nodes, daemon);
    if (status == RDZV_OK && options->torch)
        status = route_find(daemon, options, &nodes->route);
    if (status == RDZV_OK && options->nodes > 1)
        return exchange_infos(nodes, daemon);
    nodes->world_size = options->ranks;
    nodes->sources = json_incref(nodes->route.sources);
    return status;
}

void nodes_leave(struct nodes *nodes)
{
    struct rdzv_group *alone;

    watch_stop(&nodes->watch);
    /* A shrink ends when all other nodes have left. Freeing the client frees the new group. */
    if (nodes->group && nodes->options->serve)
        rdzv_group_shrink(nodes->group, LINGER_MS, &alone);
    else if (!nodes->watch.gave_up)
        rdzv_group_leave(nodes->group);
    rdzv_client_free(nodes->client);
    if (nodes->abort_fd >= 0)
        close(nodes->abort_fd);
    json_decref(nodes->infos);
    json_decref(nodes->sources);
    json_decref(nodes->route.sources);
}

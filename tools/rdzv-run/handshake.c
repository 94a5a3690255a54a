/* SPDX-License-Identifier: MIT */
/* Exchanges what each launcher says of itself, and works out this node's place from that. */
#include "tools/rdzv-run/handshake.h"

#include <stdio.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/units.h"
#include "tools/rdzv-run/master_address.h"
#include "tools/rdzv-run/report.h"

/* The version of the launchers' messages. A message without one is of version 1. */
enum {
    MESSAGES_VERSION = 2
};

const char *handshake_terms(const struct options *options, char out[RDZV_TERMS_MAX])
{
    struct rdzv_buffer text = {0};

    rdzv_buffer_printf(&text, "--max-restarts %d", options->max_restarts);
    if (options->max_failures > 0)
        rdzv_buffer_printf(&text, " --max-failures %d", options->max_failures);
    if (options->hang_timeout_ms != RDZV_NEVER)
        rdzv_buffer_printf(&text, " --hang-timeout %s", RDZV_DURATION(options->hang_timeout_ms));
    if (options->fresh_job)
        rdzv_buffer_printf(&text, options->torch ? " --torch" : " --fresh-job");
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

static json_t *encode_info(const struct nodes *nodes)
{
    /* clang-format off */
    return json_pack("{si ss ss ss ss si si si si sb so sO*}",
                     "version", MESSAGES_VERSION,
                     "host", own_host_name(),
                     "terms", handshake_terms(nodes->options, (char[RDZV_TERMS_MAX]){0}),
                     "role", RDZV_ESCAPED(rdzv_str(nodes->options->role)),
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
    if (node == nodes->node) {
        nodes->first_rank = nodes->world_size;
        nodes->role_first_rank = nodes->role_size;
    }
    nodes->world_size += ranks;
    if (json_equal(json_object_get(theirs, "role"),
                   json_object_get(json_array_get(nodes->infos, (size_t)nodes->node), "role")))
        nodes->role_size += ranks;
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

enum rdzv_status handshake_run(struct nodes *nodes, enum rdzv_status status)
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
    nodes->world_size = nodes->role_size = 0;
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
    nodes_limit_outage(nodes, false);
    if (nodes->options->torch)
        master_address_find_interface(infos, nodes->node, nodes->interface);
    return RDZV_OK;
}

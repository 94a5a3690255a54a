/* SPDX-License-Identifier: MIT */
/* The number of nodes and this node's rank: from flags, or from whatever started the launchers. */
#include <stdio.h>

#include "client/launchers.h"
#include "tools/rdzv-run/options_parts.h"

enum {
    NODES_MAX = 65536
};

static void read_range(struct options *options, const struct setting *nodes)
{
    char min[ITEM_MAX];

    snprintf(min, sizeof(min), "%s", nodes->value);

    const char *max = split_item(min, ':');

    options->min_nodes = read_number(min, 1, NODES_MAX, nodes->source);
    options->nodes = max ? read_number(max, 1, NODES_MAX, nodes->source) : options->min_nodes;
    if (options->min_nodes > options->nodes)
        reject(nodes->source, "MIN is %d, which is above MAX, %d: write the smaller one first",
               options->min_nodes, options->nodes);
    /* torchrun's own default is "1:1". */
    options->is_elastic = nodes->is_torchruns ? options->min_nodes < options->nodes : max != NULL;
}

/* Returns false if the variable @p size_name is not set. */
static bool read_pair(struct options *options, const char *size_name, const char *rank_name)
{
    struct setting size = {.value = rdzv_getenv(size_name), .is_torchruns = true};
    const char *rank = rdzv_getenv(rank_name);

    if (!size.value)
        return false;
    snprintf(size.source, sizeof(size.source), "%s", size_name);
    read_range(options, &size);
    if (rank && !options->is_elastic)
        options->node_rank = read_number(rank, 0, options->nodes - 1, rank_name);
    return true;
}

/* Returns false if neither Slurm nor MPI started this process. */
static bool read_task(struct options *options)
{
    struct rdzv_launchers all;
    struct rdzv_launchers schedulers = {0};
    const struct rdzv_launcher *chosen;

    rdzv_find_launchers(&all);
    for (size_t i = 0; i < all.count; i++) {
        if (all.list[i].kind != RDZV_LAUNCHER_RDZV_RUN &&
            all.list[i].kind != RDZV_LAUNCHER_TORCHRUN)
            schedulers.list[schedulers.count++] = all.list[i];
    }
    if (schedulers.count == 0)
        return false;
    if (schedulers.list[0].is_batch && schedulers.list[0].size != 1)
        reject("--nodes auto", "this is the script or shell of a Slurm job, and not one of its "
                               "tasks: put `srun --ntasks-per-node=1` before rdzv-run");
    require(rdzv_choose_launcher(&schedulers, &chosen), "--nodes auto");
    return read_pair(options, chosen->size_name, chosen->rank_name);
}

/* A PyTorchJob that sets PET_NNODES counts ranks in WORLD_SIZE. Older ones count pods there. */
static void read_auto(struct options *options)
{
    if (!read_task(options) && !read_pair(options, "PET_NNODES", "PET_NODE_RANK") &&
        !(rdzv_getenv("RANK") && read_pair(options, "WORLD_SIZE", "RANK")))
        reject("--nodes auto", "no variable of Slurm, MPI or Kubeflow says how many nodes there "
                               "are: start rdzv-run with srun or mpirun, or give a number");
}

static void read_node_rank(struct options *options, const struct setting *rank)
{
    options->node_rank = read_number(rank->value, 0, NODES_MAX - 1, rank->source);
    if (options->is_elastic)
        reject(rank->source, "the daemon numbers the nodes of MIN:MAX: leave it out");
    if (options->node_rank >= options->nodes)
        reject(rank->source, "it counts from 0, and must be below --nodes, which is %d",
               options->nodes);
}

static void stand_alone(struct options *options, const struct setting *standalone)
{
    if (options->min_nodes > 1)
        reject(standalone->source, "it means one node, but %d are needed: leave it out",
               options->min_nodes);
    options->nodes = 1;
    options->is_elastic = false;
}

/* No other node can find such an endpoint. */
static bool has_any_port(const struct setting *endpoint)
{
    const char *colon = endpoint ? strrchr(endpoint->value, ':') : NULL;

    return colon && strcmp(colon, ":0") == 0;
}

void options_read_nodes(struct options *options, const struct command_line *line,
                        enum backend backend)
{
    const struct setting *nodes = given(line, SET_NODES);
    const struct setting *rank = given(line, SET_NODE_RANK);

    options->nodes = options->min_nodes = 1;
    options->node_rank = RDZV_ANY_RANK;
    if (nodes && strcmp(nodes->value, "auto") == 0) {
        if (rank && !rank->is_variable)
            reject(rank->source, "--nodes auto finds this node's rank: leave one of them out");
        read_auto(options);
    } else {
        if (nodes)
            read_range(options, nodes);
        /* torchrun's static backend waits for MAX numbered nodes. */
        if (backend == BACKEND_STATIC && rank && nodes && nodes->is_torchruns) {
            options->min_nodes = options->nodes;
            options->is_elastic = false;
        }
        if (backend == BACKEND_STATIC && rank)
            read_node_rank(options, rank);
        else if (backend == BACKEND_STATIC && nodes && nodes->is_torchruns && !options->is_elastic)
            options->node_rank = 0;
    }
    if (given(line, SET_STANDALONE))
        stand_alone(options, given(line, SET_STANDALONE));
    else if (options->min_nodes == 1 && has_any_port(given(line, SET_RDZV_ENDPOINT)))
        stand_alone(options, given(line, SET_RDZV_ENDPOINT));
    if (!options_have_peers(options))
        options->node_rank = 0;
}

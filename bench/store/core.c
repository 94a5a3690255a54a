/* SPDX-License-Identifier: MIT */
/*
 * A job's start on the core alone, for more ranks than a machine has descriptors: hello, join,
 * broadcast and barrier. Prints the nanoseconds and the bytes that each rank cost.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "common/units.h"
#include "daemon/commands/attach.h"
#include "daemon/commands/core.h"
#include "daemon/commands/dispatch.h"
#include "daemon/commands/expire.h"
#include "daemon/settings.h"

enum {
    RANKS_PER_NODE = 8,
    NCCL_ID_SIZE = 128
};

struct rank {
    struct link link;
    uint64_t group;
    uint64_t answers;
};

static void deliver(struct link *link, const struct reply *reply)
{
    struct rank *rank = container_of(link, struct rank, link);
    struct rdzv_bytes body = blob_bytes(reply->body);

    if (reply->status != RDZV_OK)
        errx(1, "%.*s", (int)body.size, (const char *)body.data);
    if (body.size == RDZV_MEMBERSHIP_SIZE)
        rank->group = rdzv_load_u64(body.data);
    rank->answers++;
}

static void greet_and_join(struct core *core, struct rank *rank, uint32_t number, uint32_t size)
{
    static const struct link_ops ops = {.deliver = deliver};
    uint8_t id[RDZV_CLIENT_ID_SIZE] = {0};
    char node[32];

    snprintf(node, sizeof(node), "node%u", number / RANKS_PER_NODE);
    rdzv_store_u32(id, number);
    rank->link = (struct link){.ops = &ops, .identity.role = ROLE_ADMIN};

    const struct rdzv_hello hello = {.client_id = {id, sizeof(id)},
                                     .connection = 1,
                                     .job = rdzv_str("default"),
                                     .host = rdzv_str(node)};
    const struct rdzv_join join = {
        .name = rdzv_str("world"), .node = rdzv_str(node), .rank = (int32_t)number, .size = size};
    if (core_attach(core, &rank->link,
                    &(struct rdzv_wire_request){.op = RDZV_OP_HELLO, .hello = hello}) != RDZV_OK)
        errx(1, "%s", rdzv_errmsg());
    core_apply(&rank->link, &(struct rdzv_wire_request){
                                .op = RDZV_OP_JOIN, .id = 1, .timeout_ms = 300000, .join = join});
}

/* Returns the most memory that the core held meanwhile. */
static uint64_t time_round(struct core *core, struct rank *ranks, uint32_t size, enum rdzv_op op)
{
    static const uint8_t nccl_id[NCCL_ID_SIZE] = {1};
    uint64_t peak = 0;

    for (uint32_t i = 0; i < size; i++) {
        core_apply(&ranks[i].link,
                   &(struct rdzv_wire_request){
                       .op = op,
                       .id = ranks[i].answers,
                       .ack = ranks[i].answers - 1,
                       .timeout_ms = 300000,
                       .group = ranks[i].group,
                       .second_number = NCCL_ID_SIZE,
                       .value = {nccl_id, i == 0 && op == RDZV_OP_BROADCAST ? NCCL_ID_SIZE : 0},
                   });
        peak = MAX(peak, core->memory->used);
    }
    return peak;
}

int main(int argc, char **argv)
{
    static struct settings settings;
    int64_t size;

    settings_init(&settings);
    if (argc != 2 || rdzv_parse_int(argv[1], 1, (int64_t)settings.core.max_ranks, &size) != RDZV_OK)
        errx(2, "usage: core RANKS");
    settings.core.max_job_clients = (uint64_t)size;

    struct core *core = core_new(&settings.core, &(struct logger){0}, &(struct core_host){0},
                                 &(struct siphash_key){{1, 2}}, 0);
    struct rank *ranks = calloc((size_t)size, sizeof(*ranks));
    if (!core || !ranks)
        errx(1, "out of memory");

    clock_t start = clock();
    for (uint32_t i = 0; i < size; i++)
        greet_and_join(core, &ranks[i], i, (uint32_t)size);
    uint64_t peak = time_round(core, ranks, (uint32_t)size, RDZV_OP_BROADCAST);
    time_round(core, ranks, (uint32_t)size, RDZV_OP_BARRIER);
    double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;

    for (uint32_t i = 0; i < size; i++) {
        if (ranks[i].answers != 4)
            errx(1, "rank %u did not get its four answers", i);
    }
    printf("%.0f %.0f\n", seconds * 1e9 / (double)size, (double)peak / (double)size);
    fflush(stdout);
    _Exit(EXIT_SUCCESS); /* Freeing a million ranks would only take time. */
}

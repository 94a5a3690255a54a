/* SPDX-License-Identifier: MIT */
/* The benchmark's calls, made with librdzv-coll. */
#include <err.h>
#include <rdzv/coll.h>
#include <stdlib.h>

#include "bench/collectives/library.h"

static struct rdzv_client *client;
static struct rdzv_group *world;
static struct rdzv_comm *comm;

static void check(enum rdzv_status status)
{
    if (status != RDZV_OK)
        errx(EXIT_FAILURE, "%s", rdzv_errmsg());
}

struct job library_start(void)
{
    check(rdzv_client_new(NULL, &client));
    check(rdzv_client_connect(client));
    check(rdzv_group_join(client, NULL, &world));
    check(rdzv_comm_new(world, NULL, &comm));
    return (struct job){rdzv_comm_rank(comm), rdzv_comm_size(comm)};
}

void library_stop(void)
{
    check(rdzv_comm_free(comm));
    check(rdzv_group_leave(world));
    rdzv_client_free(client);
}

void *library_window(size_t size)
{
    void *window;

    check(rdzv_window_alloc(comm, size, &window));
    return window;
}

void library_all_to_all(const float *send, float *recv, size_t count_per_rank)
{
    check(rdzv_all_to_all(comm, send, recv, count_per_rank * sizeof(float), NULL));
}

void library_sum(const float *send, float *recv, size_t count)
{
    check(rdzv_all_reduce(comm, send, recv, count, RDZV_FLOAT32, RDZV_SUM, NULL));
}

void library_one_part(const float *send, float *recv, size_t count)
{
    size_t sent[RANKS_MAX] = {0}, received[RANKS_MAX] = {0};

    sent[1] = rdzv_comm_rank(comm) == 0 ? count * sizeof(float) : 0;
    received[0] = rdzv_comm_rank(comm) == 1 ? count * sizeof(float) : 0;
    check(rdzv_all_to_allv(comm, send, sent, NULL, recv, received, NULL, NULL));
}

double library_max(double value)
{
    check(rdzv_all_reduce(comm, &value, &value, 1, RDZV_FLOAT64, RDZV_MAX, NULL));
    return value;
}

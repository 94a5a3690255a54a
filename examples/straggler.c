/* SPDX-License-Identifier: MIT */
/*
 * A job that hangs, to try the diagnosis on. At its hundredth step, one rank waits for a batch that
 * never comes, and so the others wait for it in their all-reduce.
 */
#include <rdzv/coll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    FATAL_STEP = 100
};

static void check(enum rdzv_status status)
{
    if (status == RDZV_OK)
        return;
    fprintf(stderr, "%s\n", rdzv_errmsg());
    exit(EXIT_FAILURE);
}

static float load_batch(const struct rdzv_comm *comm, int step)
{
    if (step == FATAL_STEP && rdzv_comm_rank(comm) == rdzv_comm_size(comm) / 2)
        pause();
    return (float)step;
}

int main(void)
{
    struct rdzv_client *client;
    struct rdzv_group *world;
    struct rdzv_comm *comm;

    check(rdzv_client_new(NULL, &client));
    check(rdzv_group_join(client, NULL, &world));
    check(rdzv_comm_new(world, NULL, &comm));
    for (int step = 1; step <= FATAL_STEP; step++) {
        float gradient = load_batch(comm, step);

        check(rdzv_all_reduce(comm, &gradient, &gradient, 1, RDZV_FLOAT32, RDZV_SUM, NULL));
    }
    rdzv_comm_free(comm);
    check(rdzv_group_leave(world));
    rdzv_client_free(client);
    return EXIT_SUCCESS;
}

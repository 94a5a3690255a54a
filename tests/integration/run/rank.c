/* SPDX-License-Identifier: MIT */
/* The steps that ranks share, on one node and on several. */
#include "tests/integration/run/rank.h"

#include <stdio.h>
#include <unistd.h>

#include "tests/integration/run/launch.h"

struct rdzv_client *client;
struct rdzv_group *world;

void join(void)
{
    assert_ok(rdzv_client_new(NULL, &client));
    assert_ok(rdzv_client_connect(client));
    assert_ok(rdzv_group_join(client, NULL, &world));
}

void leave(void)
{
    assert_ok(rdzv_group_leave(world));
    rdzv_client_free(client);
}

_Noreturn void wait_and_complain(void)
{
    assert_status(rdzv_group_barrier(world, RDZV_DEFAULT_TIMEOUT), RDZV_ERR_PEER_LOST);
    printf("survivor: %s\n", rdzv_errmsg());
    rdzv_client_free(client);
    _exit(1);
}

void rank_2_goes_first_and_exits_last(int rank, int size)
{
    pid_t mine = getpid(), pids[RANKS_MAX];

    ck_assert_int_le(size, RANKS_MAX);
    assert_ok(rdzv_group_all_gather(world, &mine, pids, sizeof(mine), RDZV_DEFAULT_TIMEOUT));
    if (rank != 2)
        wait_and_complain();
    rdzv_client_free(client);
    for (int other = 0; other < size; other++) {
        while (other != rank && process_exists(pids[other]))
            usleep(2000);
    }
    usleep(100 * 1000); /* For their launchers to abort the attempt first. */
    _exit(7);
}

void rank_2_fails_slowly(int rank, int size)
{
    join();
    rank_2_goes_first_and_exits_last(rank, size);
}

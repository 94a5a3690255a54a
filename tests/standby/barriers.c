/* SPDX-License-Identifier: MIT */
/* barriers GATE: a rank that meets the others in the daemon's barrier until the file GATE exists.
 */
#include <err.h>
#include <inttypes.h>
#include <rdzv/rdzv.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

enum {
    PAUSE_US = 50 * 1000
};

static void check(enum rdzv_status status)
{
    if (status != RDZV_OK)
        errx(1, "%s", rdzv_errmsg());
}

/* Every rank counts itself in first, so the count shows a barrier that lets anybody out early. */
static void meet(struct rdzv_client *client, struct rdzv_group *world, int64_t round)
{
    int64_t arrivals;

    check(rdzv_add(client, rdzv_str("arrivals"), 1, &arrivals));
    check(rdzv_group_barrier(world, RDZV_DEFAULT_TIMEOUT));
    check(rdzv_add(client, rdzv_str("arrivals"), 0, &arrivals));
    if (arrivals != round * rdzv_group_size(world))
        errx(1, "barrier %" PRId64 " ended after %" PRId64 " arrivals", round, arrivals);
    check(rdzv_group_barrier(world, RDZV_DEFAULT_TIMEOUT));
}

int main(int argc, char **argv)
{
    struct rdzv_client *client;
    struct rdzv_group *world;
    bool is_over = false;

    if (argc != 2)
        errx(2, "usage: barriers GATE");
    check(rdzv_client_new(NULL, &client));
    check(rdzv_group_join(client, NULL, &world));
    for (int64_t round = 1; !is_over; round++) {
        meet(client, world, round);
        is_over = access(argv[1], F_OK) == 0;
        check(rdzv_group_broadcast(world, &is_over, sizeof(is_over), 0, RDZV_DEFAULT_TIMEOUT));
        if (rdzv_group_rank(world) == 0)
            dprintf(STDOUT_FILENO, "passed barriers\n");
        usleep(PAUSE_US);
    }
    check(rdzv_group_leave(world));
    rdzv_client_free(client);
    return 0;
}

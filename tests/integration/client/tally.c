/* SPDX-License-Identifier: MIT */
/* Every kind of write that must apply exactly once, and the check of what they leave. */
#include "tests/integration/client/tally.h"

#include <unistd.h>

static struct rdzv_bytes queue_of(int rank)
{
    return rdzv_str(formatted("queue-%d", rank));
}

void tally_step(struct rdzv_client *client, struct rdzv_group *world, int step)
{
    int rank = rdzv_group_rank(world), size = rdzv_group_size(world);
    const char *text = formatted("%d", step);
    struct rdzv_value item;
    int64_t sum;

    assert_ok(rdzv_add(client, rdzv_str("sum"), 1, &sum));
    ck_assert_int_eq((sum - 1) / size, step); /* No barrier let anybody through early. */
    assert_ok(rdzv_append(client, rdzv_str("log"), rdzv_mem(&(char){(char)rank}, 1)));
    assert_ok(rdzv_push(client, queue_of((rank + 1) % size), rdzv_str(text)));
    assert_ok(rdzv_pop_wait(client, queue_of(rank), world, 0, &item));
    assert_value(&item, text);
    assert_ok(rdzv_group_barrier(world, 0));
}

void tally_finish(struct rdzv_client *client, struct rdzv_group *world)
{
    struct rdzv_value item;

    assert_status(rdzv_pop(client, queue_of(rdzv_group_rank(world)), &item), RDZV_ERR_NOT_FOUND);
    assert_ok(rdzv_group_leave(world));
    rdzv_client_free(client);
}

void tally_run(int rank, int size, int steps)
{
    struct rdzv_client *client = connected_client();
    struct rdzv_group *world = join(client, NULL, rank, size);

    for (int step = 0; step < steps; step++)
        tally_step(client, world, step);
    tally_finish(client, world);
}

void assert_tally(struct rdzv_client *client, int ranks, int64_t total)
{
    struct rdzv_value log;

    assert_holds(client, "sum", formatted("%lld", (long long)total));
    assert_ok(rdzv_get(client, rdzv_str("log"), &log));
    ck_assert_int_eq(log.size, total);
    for (int64_t step = 0; step < total / ranks; step++) {
        for (int rank = 0; rank < ranks; rank++)
            ck_assert_ptr_nonnull(memchr(log.data + step * ranks, rank, (size_t)ranks));
    }
    rdzv_value_free(&log);
}

static bool rank_0_saw_stop(struct rdzv_client *client, struct rdzv_group *world)
{
    bool stop = false;

    if (rdzv_group_rank(world) == 0)
        assert_ok(rdzv_check(client, &(struct rdzv_bytes){"stop", 4}, 1, &stop));
    assert_ok(rdzv_group_broadcast(world, &stop, sizeof(stop), 0, 0));
    return stop;
}

void tally_until_stopped(int rank, int size)
{
    struct rdzv_client *client = connected_client();
    struct rdzv_group *world = join(client, NULL, rank, size);
    int step = 0;

    for (; !rank_0_saw_stop(client, world); step++)
        tally_step(client, world, step);
    assert_ok(rdzv_add(client, rdzv_str("steps"), step, NULL));
    tally_finish(client, world);
}

static int64_t counter(struct rdzv_client *client, const char *key)
{
    int64_t sum;

    assert_ok(rdzv_add(client, rdzv_str(key), 0, &sum));
    return sum;
}

void tally_nap(struct ranks *ranks)
{
    for (int rank = 0; rank < ranks->size; rank++) {
        struct process *process = ranks->process[rank];

        ck_assert_msg(process_running(process), "rank %d ended:\n%.1500s", rank, process->err);
    }
    usleep(500);
}

void tally_await_step(struct rdzv_client *client, struct ranks *ranks)
{
    for (int64_t before = counter(client, "sum"); counter(client, "sum") <= before + ranks->size;)
        tally_nap(ranks);
}

int64_t tally_stop(struct rdzv_client *client, struct ranks *ranks)
{
    int size = ranks->size;

    assert_ok(rdzv_set(client, rdzv_str("stop"), rdzv_str("")));
    ranks_finish(ranks);

    int64_t total = counter(client, "steps");
    assert_tally(client, size, total);
    return total;
}

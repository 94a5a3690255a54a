/* SPDX-License-Identifier: MIT */
/* Every kind of write that must apply exactly once, and the check of what they leave. */
#include "tests/integration/client/tally.h"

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

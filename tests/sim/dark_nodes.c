/* SPDX-License-Identifier: MIT */
/* When the ranks of a node are lost together, and when they are not. */
#include "daemon/core/client.h"
#include "tests/sim/sim.h"

enum {
    SIZE = 7
};

/* Node b's ranks are not all adjacent, and node c has the label that librdzv gives by default. */
static const char *const nodes[SIZE] = {"a", "b", "b", "host/boot/1", "b", "host/boot/1", "a"};

/* The ranks join in descending order, so the daemon has to sort them for a message. */
static struct sim *join(struct peer **ranks, uint32_t size, bool any_rank)
{
    struct sim *sim = sim_new();

    for (int rank = 0; rank < SIZE; rank++)
        ranks[rank] = peer_in(sim, "job");
    for (int rank = SIZE - 1; rank >= 0; rank--)
        peer_join(ranks[rank], (struct rdzv_join){.rank = any_rank ? RDZV_ANY_RANK : rank,
                                                  .size = size,
                                                  .node = rdzv_str(nodes[rank])});
    return sim;
}

/* Rank 0 then waits in a barrier. */
static struct sim *form(struct peer **ranks)
{
    struct sim *sim = join(ranks, SIZE, false);

    for (int rank = 0; rank < SIZE; rank++)
        peer_await_membership(ranks[rank]);
    peer_enter_barrier(ranks[0], RDZV_NEVER);
    return sim;
}

/* Lets @p ms pass, after which the ranks that @p which lists as digits send a heartbeat. */
static void beat(struct peer **ranks, uint64_t ms, const char *which)
{
    sim_advance(ranks[0]->sim, ms);
    for (; *which; which++)
        peer_send(ranks[*which - '0'], REQUEST(HEARTBEAT));
}

static void close_ranks(struct peer **ranks, const char *which)
{
    for (; *which; which++)
        peer_cut(ranks[*which - '0'], true);
}

static struct rdzv_failure await_loss(struct peer *peer, const char *text)
{
    struct answer answer = peer_await(peer);
    struct rdzv_failure failure;

    assert_answer(answer, RDZV_ERR_PEER_LOST, text);
    rdzv_failure_decode(answer.status, rdzv_mem(answer.text, answer.size), &failure);
    return failure;
}

START_TEST(a_silent_nodes_ranks_are_lost_together_and_stay_so_through_restarts)
{
    static const char message[] = "group \"world\" lost ranks 1-2,4 (node b): they were silent for "
                                  "up to 1m (host down, or processes stopped); the first was rank "
                                  "2 (host, pid 102)";
    static const struct rdzv_rank_range lost[] = {{1, 2}, {4, 4}};
    struct peer *ranks[SIZE];
    struct sim *sim = form(ranks);

    beat(ranks, 10000, "14");
    beat(ranks, 49999, "0356");
    ck_assert(peer_is_waiting(ranks[0]));
    sim_advance(sim, 1);

    struct rdzv_failure failure = await_loss(ranks[0], message);
    ck_assert_int_eq(failure.rank_count, 3);
    ck_assert_int_eq(failure.range_count, 2);
    ck_assert_mem_eq(failure.ranges, lost, sizeof(lost));
    ck_assert_int_eq(failure.pid, 101);
    ck_assert_uint_eq(sim->core->counters.ranks_lost, 3);
    ck_assert_uint_eq(sim->core->counters.failures, 1);

    /* A replay knows nothing of heartbeats. */
    sim_restart(sim);
    sim_compact(sim);
    sim_restart(sim);
    for (const char *rank = "0356"; *rank; rank++) {
        struct peer *survivor = ranks[*rank - '0'];

        assert_done(peer_connect(survivor));
        peer_enter_barrier(survivor, RDZV_NEVER);
        await_loss(survivor, message);
        peer_send(survivor,
                  REQUEST(SHRINK, .timeout_ms = RDZV_NEVER, .group = survivor->membership.group));
    }
    ck_assert_uint_eq(peer_await_membership(ranks[0]).size, 4);
    sim_free(sim);
}
END_TEST

START_TEST(closed_connections_are_lost_together_and_a_second_node_follows)
{
    struct peer *ranks[SIZE];
    struct sim *sim = form(ranks);

    close_ranks(ranks, "5");
    sim_advance(sim, 100);
    close_ranks(ranks, "3124");
    sim_advance(sim, 400);
    await_loss(ranks[0], "lost ranks 3,5 (node host): their connections closed");
    ck_assert_uint_eq(sim->core->counters.ranks_lost, 2);
    sim_advance(sim, 100);
    ck_assert_uint_eq(sim->core->counters.ranks_lost, 5);
    sim_free(sim);
}
END_TEST

START_TEST(one_rank_that_may_be_alive_keeps_its_node_from_being_dark)
{
    struct peer *ranks[SIZE];
    struct sim *sim = form(ranks);

    beat(ranks, 20001, "4");
    beat(ranks, 1000, "0356");
    sim_advance(sim, 38999);
    ck_assert_int_eq(await_loss(ranks[0], "it was silent for 1m").rank_count, 1);
    ck_assert_uint_eq(sim->core->counters.ranks_lost, 2);
    assert_done(peer_call(ranks[4], REQUEST(CHECK)));
    sim_free(sim);
}
END_TEST

START_TEST(a_rank_that_has_only_just_closed_keeps_its_grace)
{
    struct peer *ranks[SIZE];
    struct sim *sim = form(ranks);

    close_ranks(ranks, "3");
    sim_advance(sim, 400);
    close_ranks(ranks, "5");
    sim_advance(sim, 100);
    await_loss(ranks[0], "lost rank 3 (");
    ck_assert_uint_eq(sim->core->counters.ranks_lost, 1);
    sim_free(sim);
}
END_TEST

START_TEST(a_killed_rank_and_a_stopped_one_are_not_gone_in_the_same_way)
{
    struct peer *ranks[SIZE];
    struct sim *sim = form(ranks);

    beat(ranks, 55000, "01246");
    close_ranks(ranks, "3");
    sim_advance(sim, 500);
    await_loss(ranks[0], "lost rank 3 (");
    sim_free(sim);
}
END_TEST

static uint64_t postpone_rank_5(struct core_host *host, const struct client *client,
                                uint64_t due_ms)
{
    (void)host, (void)due_ms;
    return client->pid == 105 ? client->core->now_ms + 100 : 0;
}

START_TEST(a_rank_whose_heartbeats_lie_unread_is_not_silent)
{
    struct peer *ranks[SIZE];
    struct sim *sim = form(ranks);

    sim->host.postpone_loss = postpone_rank_5;
    beat(ranks, 30000, "01246");
    sim_advance(sim, 30000);
    await_loss(ranks[0], "lost rank 3 (");
    sim_free(sim);
}
END_TEST

START_TEST(a_dark_node_fails_a_forming_group)
{
    for (int any_rank = 0; any_rank <= 1; any_rank++) {
        struct peer *ranks[SIZE];
        struct sim *sim = join(ranks, SIZE + 1, any_rank);

        close_ranks(ranks, "124");
        sim_advance(sim, 500);

        struct rdzv_failure failure =
            await_loss(ranks[0], any_rank ? "lost 3 ranks (node b)" : "lost ranks 1-2,4 (node b)");
        ck_assert_int_eq(failure.rank_count, 3);
        ck_assert_int_eq(failure.range_count, any_rank ? 0 : 2);
        ck_assert_uint_eq(sim->core->counters.ranks_lost, 3);
        sim_restart(sim);
        sim_free(sim);
    }
}
END_TEST

void add_dark_node_tests(Suite *suite)
{
    ADD_TESTS(suite, a_silent_nodes_ranks_are_lost_together_and_stay_so_through_restarts,
              closed_connections_are_lost_together_and_a_second_node_follows,
              one_rank_that_may_be_alive_keeps_its_node_from_being_dark,
              a_rank_that_has_only_just_closed_keeps_its_grace,
              a_killed_rank_and_a_stopped_one_are_not_gone_in_the_same_way,
              a_rank_whose_heartbeats_lie_unread_is_not_silent, a_dark_node_fails_a_forming_group);
}

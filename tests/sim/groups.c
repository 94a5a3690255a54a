/* SPDX-License-Identifier: MIT */
/* Joins, rounds, splits and shrinks. */
#include "tests/sim/sim.h"

START_TEST(any_rank_joins_are_numbered_node_by_node)
{
    static const char *const nodes[] = {"n1", "n2", "n1", "n3", "n2", "n1"};
    static const uint32_t expected[][4] = {
        /* rank, node, local rank, local size */
        {0, 0, 0, 3}, {3, 1, 0, 2}, {1, 0, 1, 3}, {5, 2, 0, 1}, {4, 1, 1, 2}, {2, 0, 2, 3},
    };
    struct sim *sim = sim_new();

    for (int i = 0; i < 6; i++)
        peer_join(peer_in(sim, "job"),
                  (struct rdzv_join){.node = rdzv_str(nodes[i]), .rank = RDZV_ANY_RANK, .size = 6});
    for (int i = 0; i < 6; i++) {
        struct rdzv_membership membership = peer_await_membership(sim->peers[i]);
        const uint32_t got[] = {membership.rank, membership.node, membership.local_rank,
                                membership.local_size};

        ck_assert_mem_eq(got, expected[i], sizeof(got));
        ck_assert_uint_eq(membership.node_count, 3);
    }
    sim_free(sim);
}
END_TEST

START_TEST(a_conflicting_join_is_refused_and_harms_nobody)
{
    struct sim *sim = sim_new();
    struct peer *first = peer_in(sim, "job");
    struct peer *second = peer_in(sim, "job");

    peer_join(first, (struct rdzv_join){.rank = 0, .size = 2});
    peer_join(second, (struct rdzv_join){.rank = 1, .size = 3});
    assert_answer(peer_await(second), RDZV_ERR_CONFLICT,
                  "size 3, but rank 0 (host, pid 100) gave size 2");
    peer_join(second, (struct rdzv_join){.rank = RDZV_ANY_RANK, .size = 2});
    assert_answer(peer_await(second), RDZV_ERR_CONFLICT, "any rank");
    peer_join(second, (struct rdzv_join){.rank = 2, .size = 2});
    assert_answer(peer_await(second), RDZV_ERR_INVALID, "has no rank 2");

    peer_join(second, (struct rdzv_join){.attempt = rdzv_str("another"), .rank = 1, .size = 2});
    ck_assert(peer_is_waiting(first));
    peer_join(second, (struct rdzv_join){.rank = 1, .size = 2});
    ck_assert_uint_eq(peer_await_membership(first).generation,
                      peer_await_membership(second).generation);
    sim_free(sim);
}
END_TEST

START_TEST(a_duplicate_of_a_live_rank_fails_the_forming_group)
{
    static const char message[] =
        "duplicate rank; rank 1 (host, pid 101) is already there, and pid 102 on host came too";
    struct sim *sim = sim_new();
    struct peer *peers[3];

    for (int i = 0; i < 3; i++) {
        peers[i] = peer_in(sim, "job");
        peer_join(peers[i], (struct rdzv_join){.rank = MIN(i, 1), .size = 3});
    }
    /* No peer has read its reply, so the daemon must have saved them all: no join is sent again. */
    sim_restart(sim);
    for (int i = 0; i < 3; i++) {
        assert_done(peer_connect(peers[i]));
        ck_assert_uint_eq(peers[i]->held_count, 1);
        assert_answer(peer_await(peers[i]), RDZV_ERR_CONFLICT, message);
    }
    for (int i = 0; i < 3; i++)
        peer_join(peers[i], (struct rdzv_join){.rank = i, .size = 3});
    ck_assert_uint_eq(peer_await_membership(peers[2]).rank, 2);
    sim_free(sim);
}
END_TEST

START_TEST(a_rerun_need_not_wait_for_the_grace_of_a_dead_rank)
{
    struct sim *sim = sim_new();
    struct peer *dead = peer_in(sim, "job");
    struct peer *straggler = peer_in(sim, "job");
    struct peer *rerun[3];

    peer_join(dead, (struct rdzv_join){.rank = 0, .size = 3});
    peer_join(straggler, (struct rdzv_join){.rank = 1, .size = 3});
    peer_cut(dead, true);
    sim_form_group(sim, rerun, 3);

    sim_restart(sim);
    assert_done(peer_connect(straggler));
    assert_answer(peer_await(straggler), RDZV_ERR_PEER_LOST, "lost rank 0 (host, pid 100)");
    for (int rank = 0; rank < 3; rank++) {
        assert_done(peer_connect(rerun[rank]));
        peer_enter_barrier(rerun[rank], RDZV_NEVER);
    }
    assert_done(peer_await(rerun[0]));
    sim_free(sim);
}
END_TEST

START_TEST(a_forming_group_costs_what_the_ranks_that_came_cost)
{
    static const int32_t ranks[] = {999999, 7, 0, 8};
    struct sim *sim = sim_new();
    struct peer *peer = peer_in(sim, "job");
    uint64_t before = sim->core->memory->used;

    for (size_t i = 0; i < ARRAY_SIZE(ranks); i++)
        peer_join(peer, (struct rdzv_join){.rank = ranks[i], .size = 1000000});
    sim_compact(sim);
    ck_assert_uint_lt(sim->core->memory->used - before, 8192);
    sim_restart(sim);
    ck_assert_uint_lt(sim->core->memory->used - before, 8192);

    assert_done(peer_connect(peer));
    peer_send(peer, REQUEST(JOIN, .join = {.name = rdzv_str("world"), .rank = 5, .size = 1000000}));
    sim_advance(sim, 0);
    assert_answer(peer_await(peer), RDZV_ERR_TIMEOUT, "missing ranks 1-4,6,9-999998 of 1000000");
    sim_free(sim);
}
END_TEST

START_TEST(the_first_timeout_fails_a_round_for_all_and_for_latecomers)
{
    static const char message[] =
        "barrier #1 of group \"world\": timed out after 30s; missing ranks 2,5-7 of 8";
    static const int punctual[] = {0, 1, 3, 4};
    struct sim *sim = sim_new();
    struct peer *ranks[8];

    sim_form_group(sim, ranks, 8);
    for (int i = 0; i < 4; i++)
        peer_enter_barrier(ranks[punctual[i]], i == 1 ? 30000 : RDZV_NEVER);
    sim_advance(sim, 29999);
    ck_assert(peer_is_waiting(ranks[1]));
    sim_advance(sim, 1);
    for (int i = 0; i < 4; i++)
        assert_answer(peer_await(ranks[punctual[i]]), RDZV_ERR_TIMEOUT, message);

    for (int rank = 0; rank < 8; rank++) {
        if (rank == 2 || rank >= 5) {
            peer_enter_barrier(ranks[rank], RDZV_NEVER);
            assert_answer(peer_await(ranks[rank]), RDZV_ERR_TIMEOUT, message);
        }
        peer_enter_barrier(ranks[rank], RDZV_NEVER);
    }
    for (int rank = 0; rank < 8; rank++)
        assert_done(peer_await(ranks[rank]));
    sim_free(sim);
}
END_TEST

START_TEST(ranks_that_disagree_on_the_root_are_both_named)
{
    struct sim *sim = sim_new();
    struct peer *ranks[3];

    sim_form_group(sim, ranks, 3);
    for (int rank = 0; rank < 3; rank++) {
        peer_send(ranks[rank], REQUEST(BROADCAST, .timeout_ms = RDZV_NEVER,
                                       .group = ranks[rank]->membership.group, .number = rank,
                                       .second_number = 2, .value = rdzv_str("hi")));
    }
    for (int rank = 0; rank < 3; rank++)
        assert_answer(
            peer_await(ranks[rank]), RDZV_ERR_CONFLICT,
            "rank 0 (host, pid 100) asked for broadcast of 2 bytes from root 0, but rank 1 "
            "(host, pid 101) for broadcast of 2 bytes from root 1");
    sim_free(sim);
}
END_TEST

static void enter_gather(struct peer *peer, int root, const char *value)
{
    peer_send(peer, REQUEST(GATHERV, .timeout_ms = RDZV_NEVER, .group = peer->membership.group,
                            .number = root, .value = rdzv_str(value)));
}

START_TEST(a_gather_sends_its_values_to_the_root_alone)
{
    static const char expected[] = "\1\0\0\0a"
                                   "\0\0\0\0"
                                   "\2\0\0\0cc";
    struct sim *sim = sim_new();
    struct peer *ranks[3];

    sim_form_group(sim, ranks, 3);
    enter_gather(ranks[1], 1, "");
    enter_gather(ranks[2], 1, "cc");
    sim_compact(sim);
    sim_restart(sim);
    for (int rank = 0; rank < 3; rank++)
        assert_done(peer_connect(ranks[rank]));
    enter_gather(ranks[0], 1, "a");

    for (int rank = 0; rank < 3; rank++) {
        struct answer answer = peer_await(ranks[rank]);

        assert_done(answer);
        ck_assert_uint_eq(answer.size, rank == 1 ? sizeof(expected) - 1 : 0);
        ck_assert_mem_eq(answer.text, expected, answer.size);
    }
    sim_free(sim);
}
END_TEST

START_TEST(a_gather_needs_one_root_that_exists)
{
    struct sim *sim = sim_new();
    struct peer *ranks[2];

    sim_form_group(sim, ranks, 2);
    enter_gather(ranks[0], 2, "");
    assert_answer(peer_await(ranks[0]), RDZV_ERR_INVALID, "of size 2 has no root 2");
    enter_gather(ranks[0], -1, "");
    assert_answer(peer_await(ranks[0]), RDZV_ERR_INVALID, "has no root -1");
    for (int rank = 0; rank < 2; rank++)
        enter_gather(ranks[rank], rank, "");
    for (int rank = 0; rank < 2; rank++)
        assert_answer(peer_await(ranks[rank]), RDZV_ERR_CONFLICT,
                      "gatherv to root 0, but rank 1 (host, pid 101) for gatherv to root 1");
    sim_free(sim);
}
END_TEST

START_TEST(an_all_gather_holds_its_answer_once)
{
    enum {
        SIZE = 32,
        PART = 100 * 1000
    };
    static char part[PART];
    struct sim *sim = sim_new();
    struct peer *ranks[SIZE];

    sim_form_group(sim, ranks, SIZE);
    for (int rank = 0; rank < SIZE; rank++)
        peer_send(ranks[rank],
                  REQUEST(ALL_GATHER, .timeout_ms = RDZV_NEVER,
                          .group = ranks[rank]->membership.group, .value = {part, PART}));
    ck_assert_uint_lt(sim->core->memory->used, UINT64_C(2) * SIZE * PART);

    sim_compact(sim);
    ck_assert_uint_lt(sim->journal.written, UINT64_C(2) * SIZE * PART);
    sim_restart(sim);
    ck_assert_uint_lt(sim->core->memory->used, UINT64_C(2) * SIZE * PART);
    assert_done(peer_connect(ranks[3]));
    ck_assert_uint_eq(peer_await(ranks[3]).size, (size_t)SIZE * PART);
    sim_free(sim);
}
END_TEST

START_TEST(a_split_orders_by_key_and_then_by_rank)
{
    static const int colors[] = {7, 7, RDZV_NO_COLOR, 7, 0};
    static const int keys[] = {5, 1, 0, 5, 9};
    static const uint32_t new_ranks[] = {1, 0, 0, 2, 0};
    struct sim *sim = sim_new();
    struct peer *ranks[5];

    sim_form_group(sim, ranks, 5);
    for (int rank = 0; rank < 5; rank++)
        peer_send(ranks[rank],
                  REQUEST(SPLIT, .timeout_ms = RDZV_NEVER, .group = ranks[rank]->membership.group,
                          .number = colors[rank], .second_number = keys[rank]));
    for (int rank = 0; rank < 5; rank++) {
        if (colors[rank] == RDZV_NO_COLOR) {
            ck_assert_uint_eq(peer_await(ranks[rank]).size, 0);
            continue;
        }
        ck_assert_uint_eq(peer_await_membership(ranks[rank]).rank, new_ranks[rank]);
        ck_assert_uint_eq(ranks[rank]->membership.size, colors[rank] == 7 ? 3 : 1);
    }
    peer_enter_barrier(ranks[0], 0);
    sim_advance(sim, 0);
    assert_answer(peer_await(ranks[0]), RDZV_ERR_TIMEOUT, "group \"world/split.7\"");
    sim_free(sim);
}
END_TEST

START_TEST(a_shrink_waits_for_every_survivor_and_renumbers_them)
{
    struct sim *sim = sim_new();
    struct peer *ranks[4];

    sim_form_group(sim, ranks, 4);
    peer_cut(ranks[1], true);
    sim_advance(sim, 500);
    peer_send(ranks[0],
              REQUEST(SHRINK, .timeout_ms = RDZV_NEVER, .group = ranks[0]->membership.group));
    peer_send(ranks[3],
              REQUEST(SHRINK, .timeout_ms = RDZV_NEVER, .group = ranks[3]->membership.group));
    ck_assert(peer_is_waiting(ranks[0]));

    assert_done(peer_connect(ranks[1]));
    assert_answer(peer_call(ranks[1], REQUEST(SHRINK, .group = ranks[1]->membership.group)),
                  RDZV_ERR_PEER_LOST, "itself declared lost");

    peer_cut(ranks[2], true);
    sim_advance(sim, 500);
    ck_assert_uint_eq(peer_await_membership(ranks[0]).rank, 0);
    ck_assert_uint_eq(peer_await_membership(ranks[3]).rank, 1);
    peer_enter_barrier(ranks[0], RDZV_NEVER);
    peer_enter_barrier(ranks[3], RDZV_NEVER);
    assert_done(peer_await(ranks[0]));
    sim_free(sim);
}
END_TEST

START_TEST(a_handle_works_only_for_its_own_client)
{
    struct sim *sim = sim_new();
    struct peer *ranks[2];

    sim_form_group(sim, ranks, 2);
    assert_answer(
        peer_call(peer_in(sim, "other"), REQUEST(LEAVE, .group = ranks[0]->membership.group)),
        RDZV_ERR_INVALID, "in no group");
    assert_answer(peer_call(ranks[1], REQUEST(LEAVE, .group = ranks[0]->membership.group)),
                  RDZV_ERR_INVALID, "in no group");
    sim_free(sim);
}
END_TEST

void add_group_tests(Suite *suite)
{
    ADD_TESTS(suite, any_rank_joins_are_numbered_node_by_node,
              a_conflicting_join_is_refused_and_harms_nobody,
              a_duplicate_of_a_live_rank_fails_the_forming_group,
              a_rerun_need_not_wait_for_the_grace_of_a_dead_rank,
              a_forming_group_costs_what_the_ranks_that_came_cost,
              the_first_timeout_fails_a_round_for_all_and_for_latecomers,
              ranks_that_disagree_on_the_root_are_both_named, an_all_gather_holds_its_answer_once,
              a_gather_sends_its_values_to_the_root_alone, a_gather_needs_one_root_that_exists,
              a_split_orders_by_key_and_then_by_rank,
              a_shrink_waits_for_every_survivor_and_renumbers_them,
              a_handle_works_only_for_its_own_client);
}

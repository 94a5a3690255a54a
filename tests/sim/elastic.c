/* SPDX-License-Identifier: MIT */
/* The rules of the elastic join, and of the strict one. */
#include "tests/sim/sim.h"

enum {
    LAST_CALL_MS = 3000,
    TIMEOUT_MS = 9000,
    GRACE_MS = 500
};

static struct rdzv_wire_request request_of(const struct peer *peer, uint32_t min, uint32_t max)
{
    return (struct rdzv_wire_request){
        .op = RDZV_OP_JOIN_ELASTIC,
        .flags = RDZV_FLAG_SPARE,
        .timeout_ms = RDZV_NEVER,
        .group = peer->membership.group,
        .value = rdzv_str("--torch"),
        .elastic = {.name = rdzv_str("world"),
                    .min = min,
                    .max = max,
                    .last_call_ms = LAST_CALL_MS,
                    .timeout_ms = TIMEOUT_MS},
    };
}

/* A peer that has a membership returns from it. */
static struct peer *join(struct peer *peer, uint32_t min, uint32_t max)
{
    const struct rdzv_wire_request request = request_of(peer, min, max);

    peer_send(peer, &request);
    sim_advance(peer->sim, 0);
    return peer;
}

static struct peer *come(struct sim *sim, uint32_t min, uint32_t max)
{
    return join(peer_in(sim, "job"), min, max);
}

#define assert_place(peer, expected_rank, expected_size)             \
    do {                                                             \
        struct rdzv_membership place_ = peer_await_membership(peer); \
        ck_assert_uint_eq(place_.rank, expected_rank);               \
        ck_assert_uint_eq(place_.size, expected_size);               \
    } while (0)

/* Makes a running generation of @p size, for 2 to 3 members. */
static struct sim *start(struct peer **nodes, uint32_t size)
{
    struct sim *sim = sim_new();

    for (uint32_t i = 0; i < size; i++)
        nodes[i] = come(sim, 2, 3);
    sim_advance(sim, size < 3 ? LAST_CALL_MS : 0);
    for (uint32_t i = 0; i < size; i++)
        assert_place(nodes[i], i, size);
    return sim;
}

static struct answer show(struct sim *sim)
{
    return peer_call(peer_in(sim, ""), REQUEST(JOB_SHOW, .key = rdzv_str("job")));
}

static struct answer try_barrier(struct peer *peer)
{
    return peer_call(peer, REQUEST(BARRIER, .group = peer->membership.group));
}

static void leave(struct peer *peer)
{
    assert_done(peer_call(peer, REQUEST(LEAVE, .group = peer->membership.group)));
    peer->membership.group = 0;
}

static void restart_from_snapshot(struct sim *sim)
{
    sim_compact(sim);
    sim_restart(sim);
    for (int i = 0; i < sim->peer_count; i++)
        assert_done(peer_connect(sim->peers[i]));
}

START_TEST(the_last_call_counts_from_min_and_survives_a_restart)
{
    struct sim *sim = sim_new();
    struct peer *first = come(sim, 2, 4);

    sim_advance(sim, 1000);
    assert_answer(show(sim), RDZV_OK, "1 waits (host) for at least 1 more; time left: 8s");

    struct peer *second = come(sim, 2, 4);
    sim_advance(sim, 1000);
    struct peer *third = come(sim, 2, 4);
    restart_from_snapshot(sim);
    assert_answer(show(sim), RDZV_OK, "up to 1 more, but can start without them; time left: 2s");
    sim_advance(sim, LAST_CALL_MS - 1001);
    ck_assert(peer_is_waiting(first));
    sim_advance(sim, 1);
    assert_place(first, 0, 3);
    assert_place(second, 1, 3);
    assert_place(third, 2, 3);
    sim_free(sim);
}
END_TEST

START_TEST(too_few_fail_together_and_the_name_is_free_again)
{
    struct sim *sim = sim_new();
    struct peer *first = come(sim, 3, 4);

    sim_advance(sim, TIMEOUT_MS - 1);
    struct peer *second = come(sim, 3, 4);
    sim_advance(sim, 1);
    assert_answer(peer_await(first), RDZV_ERR_TIMEOUT, "2 came (host, host), but at least 3");
    assert_answer(peer_await(second), RDZV_ERR_TIMEOUT, "timed out after 9s");
    ck_assert_uint_eq(sim->core->counters.failures, 1);
    assert_place(join(first, 1, 1), 0, 1);
    sim_free(sim);
}
END_TEST

START_TEST(survivors_keep_their_order_through_a_shrink_and_take_in_a_spare)
{
    struct peer *nodes[3];
    struct sim *sim = start(nodes, 3);
    struct peer *spare = come(sim, 2, 3), *later_spare = come(sim, 2, 3);

    peer_cut(nodes[0], true);
    sim_advance(sim, GRACE_MS);
    for (int i = 1; i < 3; i++)
        peer_send(nodes[i],
                  REQUEST(SHRINK, .timeout_ms = RDZV_NEVER, .group = nodes[i]->membership.group));
    assert_place(nodes[1], 0, 2);
    assert_place(nodes[2], 1, 2);
    join(nodes[2], 2, 3);
    assert_answer(try_barrier(nodes[1]), RDZV_ERR_CANCELLED, "pid 102 on host has joined again");
    assert_answer(show(sim), RDZV_OK, "for 1 of the last generation to join again or leave");
    ck_assert(peer_is_waiting(spare));

    assert_place(join(nodes[1], 2, 3), 0, 3);
    assert_place(nodes[2], 1, 3);
    assert_place(spare, 2, 3);
    ck_assert(peer_is_waiting(later_spare));
    sim_free(sim);
}
END_TEST

START_TEST(recovery_skips_the_last_call_and_a_lost_member_is_a_newcomer)
{
    struct peer *nodes[3];
    struct sim *sim = start(nodes, 3);

    join(nodes[2], 2, 3);
    join(nodes[1], 2, 3);
    peer_cut(nodes[0], true);
    sim_advance(sim, GRACE_MS);
    assert_place(nodes[1], 0, 2);
    assert_place(nodes[2], 1, 2);

    assert_done(peer_connect(nodes[0]));
    assert_answer(peer_call(nodes[0], REQUEST(END_ELASTIC, .group = nodes[0]->membership.group)),
                  RDZV_ERR_PEER_LOST, "was itself declared lost");
    for (int i = 0; i < 3; i++)
        join(nodes[i], 2, 3);
    assert_place(nodes[0], 2, 3);
    sim_free(sim);
}
END_TEST

START_TEST(growth_is_no_failure_of_the_job)
{
    struct peer *nodes[2];
    struct sim *sim = start(nodes, 2);
    struct peer *newcomer = come(sim, 2, 3);

    assert_answer(try_barrier(nodes[0]), RDZV_ERR_CANCELLED, "pid 102 on host has come to join");
    assert_answer(show(sim), RDZV_OK, "\"last_failure\":null");
    assert_answer(show(sim), RDZV_OK, "\"state\":\"waiting\"");
    join(nodes[1], 2, 3);
    assert_place(join(nodes[0], 2, 3), 0, 3);
    assert_place(newcomer, 2, 3);
    ck_assert_uint_eq(sim->core->counters.failures, 0);
    sim_free(sim);
}
END_TEST

START_TEST(spares_come_and_go_without_harm)
{
    struct peer *nodes[3];
    struct sim *sim = start(nodes, 3);
    struct peer *dying = come(sim, 2, 3), *cancelling = come(sim, 2, 3);
    struct peer *unwilling = peer_in(sim, "job");
    struct rdzv_wire_request request = request_of(unwilling, 2, 3);

    request.flags = 0;
    ck_assert_int_eq(peer_call(unwilling, &request).number, RDZV_ELASTIC_FULL);
    sim_advance(sim, 2 * (uint64_t)TIMEOUT_MS);
    assert_answer(show(sim), RDZV_OK, "\"oldest_wait_ms\":null,\"state\":\"active\"");
    assert_answer(show(sim), RDZV_OK, "\"verdict\":[\"nothing waits in rdzv");
    assert_answer(show(sim), RDZV_OK, "waiting as spares: host, host");
    assert_answer(show(sim), RDZV_OK, "\"pid\":103,\"waited_ms\":18000,\"spare\":true");

    peer_cut(dying, true);
    peer_send(cancelling, REQUEST(CANCEL, .number = (int64_t)cancelling->last_id));
    assert_answer(peer_await(cancelling), RDZV_ERR_CANCELLED, "(host, pid 104) cancelled");
    sim_advance(sim, GRACE_MS);
    assert_answer(show(sim), RDZV_OK, "\"candidates\":[]");
    ck_assert_uint_eq(sim->core->counters.failures + sim->core->counters.ranks_lost, 0);
    for (int i = 0; i < 3; i++)
        peer_enter_barrier(nodes[i], RDZV_NEVER);
    assert_done(peer_await(nodes[0]));
    sim_free(sim);
}
END_TEST

START_TEST(a_candidate_that_hung_up_is_not_counted_in)
{
    struct sim *sim = sim_new();

    peer_cut(come(sim, 2, 2), true);
    struct peer *second = come(sim, 2, 2), *third = come(sim, 2, 2);
    ck_assert(peer_is_waiting(second));
    sim_advance(sim, GRACE_MS + 100);
    sim_restart(sim);
    assert_done(peer_connect(second));
    assert_done(peer_connect(third));
    assert_place(second, 0, 2);
    assert_place(third, 1, 2);
    sim_free(sim);
}
END_TEST

START_TEST(other_terms_fail_all_before_the_start_and_only_the_newcomer_after)
{
    struct peer *nodes[2];
    struct sim *sim = start(nodes, 2);
    struct peer *other = peer_in(sim, "job");
    struct rdzv_wire_request request = request_of(other, 2, 3);

    request.value = rdzv_str("--plain");
    assert_answer(peer_call(other, &request), RDZV_ERR_CONFLICT,
                  "pid 102 on host asked for 2 to 3 members with \"--plain\", but pid 100 on host "
                  "for 2 to 3 members with \"--torch\"");
    join(nodes[0], 2, 3);
    leave(nodes[1]);
    assert_answer(peer_call(other, &request), RDZV_ERR_CONFLICT, "--plain");
    ck_assert(peer_is_waiting(nodes[0]));
    sim_advance(sim, TIMEOUT_MS);
    assert_answer(peer_await(nodes[0]), RDZV_ERR_TIMEOUT, "1 came");

    join(nodes[1], 2, 3);
    assert_answer(peer_await(join(other, 2, 4)), RDZV_ERR_CONFLICT, "2 to 4 members");
    assert_answer(peer_await(nodes[1]), RDZV_ERR_CONFLICT, "2 to 4 members");
    sim_free(sim);
}
END_TEST

static struct answer join_fixed(struct peer *peer, uint16_t flags, int32_t rank, uint32_t size)
{
    return peer_call(peer,
                     REQUEST(JOIN, .flags = flags, .timeout_ms = RDZV_NEVER,
                             .join = {.name = rdzv_str("world"), .rank = rank, .size = size}));
}

START_TEST(a_strict_join_that_disagrees_fails_those_that_wait)
{
    struct sim *sim = sim_new();
    struct peer *first = peer_in(sim, "job"), *second = peer_in(sim, "job");
    const struct rdzv_join fixed = {.rank = 0, .size = 2};

    peer_join(first, fixed);
    assert_answer(join_fixed(second, RDZV_FLAG_STRICT, 1, 3), RDZV_ERR_CONFLICT, "gave size 3");
    assert_answer(peer_await(first), RDZV_ERR_CONFLICT, "pid 101 on host gave size 3");
    peer_join(first, fixed);
    assert_answer(join_fixed(second, RDZV_FLAG_STRICT, RDZV_ANY_RANK, 2), RDZV_ERR_CONFLICT, "any");
    assert_answer(peer_await(first), RDZV_ERR_CONFLICT, "any rank");
    peer_join(first, fixed);
    assert_answer(peer_await(join(second, 2, 3)), RDZV_ERR_CONFLICT, "a fixed size of 2");
    assert_answer(peer_await(first), RDZV_ERR_CONFLICT, "2 to 3 members");

    join(first, 2, 3);
    assert_answer(join_fixed(second, 0, 0, 2), RDZV_ERR_CONFLICT, "a fixed size of 2");
    ck_assert(peer_is_waiting(first));
    assert_answer(join_fixed(second, RDZV_FLAG_STRICT, 0, 2), RDZV_ERR_CONFLICT, "a fixed size");
    assert_answer(peer_await(first), RDZV_ERR_CONFLICT, "a fixed size of 2");
    sim_free(sim);
}
END_TEST

static void end(struct peer *peer, const char *result)
{
    assert_done(peer_call(
        peer, REQUEST(END_ELASTIC, .group = peer->membership.group, .value = rdzv_str(result))));
}

static void assert_ended(struct peer *peer)
{
    struct answer answer = peer_await(peer);

    assert_answer(answer, RDZV_OK, "first");
    ck_assert_int_eq(answer.number, RDZV_ELASTIC_ENDED);
}

START_TEST(the_result_goes_to_spares_and_members_but_not_to_a_later_launch)
{
    struct peer *nodes[3];
    struct sim *sim = start(nodes, 3);
    struct peer *spare = come(sim, 2, 3);

    end(nodes[1], "first");
    end(nodes[0], "second");
    assert_ended(spare);
    restart_from_snapshot(sim);
    leave(nodes[0]);
    assert_ended(join(nodes[1], 2, 3));
    assert_answer(show(sim), RDZV_OK, "\"state\":\"running\"");
    assert_place(join(spare, 1, 1), 0, 1);
    leave(nodes[2]);
    sim_free(sim);
}
END_TEST

START_TEST(a_node_that_has_left_an_ended_job_comes_back_for_a_new_one)
{
    struct sim *sim = sim_new();
    struct peer *nodes[2];
    struct rdzv_wire_request requests[2];

    for (int i = 0; i < 2; i++) {
        nodes[i] = peer_in(sim, "job");
        requests[i] = request_of(nodes[i], 2, 2);
        requests[i].elastic.node = rdzv_str(i ? "b" : "a");
    }
    for (int launch = 0; launch < 2; launch++) {
        peer_send(nodes[0], &requests[0]);
        if (launch > 0) {
            ck_assert(peer_is_waiting(nodes[0]));
            restart_from_snapshot(sim);
            end(nodes[1], "late");
            leave(nodes[1]);
        }
        peer_send(nodes[1], &requests[1]);
        sim_advance(sim, 0);
        assert_place(nodes[0], 0, 2);
        assert_place(nodes[1], 1, 2);
        end(nodes[0], "first");
        leave(nodes[0]);
    }
    sim_free(sim);
}
END_TEST

START_TEST(an_abort_reaches_spares_and_a_reset_frees_the_name)
{
    struct peer *nodes[3];
    struct sim *sim = start(nodes, 3);
    struct peer *spare = come(sim, 2, 3), *admin = peer_in(sim, "");

    assert_done(peer_call(admin, REQUEST(JOB_ABORT, .key = rdzv_str("job"))));
    assert_answer(peer_await(spare), RDZV_ERR_ABORTED, "was aborted");
    for (int i = 0; i < 2; i++) {
        assert_done(
            peer_call(admin, REQUEST(JOB_RESET, .flags = RDZV_FLAG_FORCE, .key = rdzv_str("job"))));
        ck_assert(peer_is_waiting(come(sim, 5, 6 + (uint32_t)i)));
    }
    sim_free(sim);
}
END_TEST

START_TEST(bad_arguments_are_refused)
{
    static const char large[RDZV_RESULT_MAX + 1];
    struct sim *sim = sim_new();
    struct peer *peer = peer_in(sim, "job");
    struct rdzv_wire_request request = request_of(peer, 1, 1);

    assert_answer(peer_await(join(peer, 3, 2)), RDZV_ERR_INVALID, "the smallest size, 3");
    assert_answer(peer_await(join(peer, 0, 2)), RDZV_ERR_INVALID, "the smallest size, 0");
    assert_answer(peer_await(join(peer, 1, UINT32_MAX)), RDZV_ERR_LIMIT, "max-ranks");
    request.group = 99;
    assert_answer(peer_call(peer, &request), RDZV_ERR_INVALID, "no group with the handle 99");
    request.value = rdzv_mem(large, RDZV_TERMS_MAX + 1);
    assert_answer(peer_call(peer, &request), RDZV_ERR_INVALID, "its terms 4096");
    assert_place(join(peer, 1, 1), 0, 1);
    assert_answer(peer_call(peer, REQUEST(END_ELASTIC, .group = peer->membership.group,
                                          .value = rdzv_mem(large, sizeof(large)))),
                  RDZV_ERR_INVALID, "at most 16384");
    sim_set(sim, "max-ranks", "1");
    ck_assert(peer_is_waiting(come(sim, 1, 1)));
    assert_answer(peer_await(come(sim, 1, 1)), RDZV_ERR_LIMIT, "the number of spares");
    sim_free(sim);
}
END_TEST

void add_elastic_tests(Suite *suite)
{
    ADD_TESTS(suite, the_last_call_counts_from_min_and_survives_a_restart,
              too_few_fail_together_and_the_name_is_free_again,
              survivors_keep_their_order_through_a_shrink_and_take_in_a_spare,
              recovery_skips_the_last_call_and_a_lost_member_is_a_newcomer,
              growth_is_no_failure_of_the_job, spares_come_and_go_without_harm,
              a_candidate_that_hung_up_is_not_counted_in,
              other_terms_fail_all_before_the_start_and_only_the_newcomer_after,
              a_strict_join_that_disagrees_fails_those_that_wait,
              the_result_goes_to_spares_and_members_but_not_to_a_later_launch,
              a_node_that_has_left_an_ended_job_comes_back_for_a_new_one,
              an_abort_reaches_spares_and_a_reset_frees_the_name, bad_arguments_are_refused);
}

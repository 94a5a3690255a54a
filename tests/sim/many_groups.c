/* SPDX-License-Identifier: MIT */
/* Incremental teardown of thousands of groups and waits, with restarts between the steps. */
#include <stdio.h>

#include "daemon/core/group.h"
#include "daemon/core/job.h"
#include "tests/sim/sim.h"

enum {
    GROUPS = 2500,
    PER_TURN_MAX = GROUPS / 2
};

enum interruption {
    NONE,
    REPLAY,
    SNAPSHOT,
    INTERRUPTION_COUNT
};

struct pair {
    struct sim *sim;
    struct peer *ranks[2], *admin;
};

static struct pair form_many_groups(void)
{
    struct pair pair = {.sim = sim_new()};

    for (int rank = 0; rank < 2; rank++)
        pair.ranks[rank] = peer_in(pair.sim, "job");
    pair.admin = peer_in(pair.sim, "");
    for (int i = 0; i < GROUPS; i++) {
        for (int rank = 0; rank < 2; rank++)
            peer_join(pair.ranks[rank], (struct rdzv_join){.rank = rank, .size = 2});
        for (int rank = 0; rank < 2; rank++)
            peer_await_membership(pair.ranks[rank]);
    }
    return pair;
}

static int count_failed(struct sim *sim, enum rdzv_status status)
{
    const struct group *group;
    int count = 0;

    TAILQ_FOREACH (group, &job_find(sim->core, rdzv_str("job"))->groups, in_job)
        count += group->failure == status;
    return count;
}

static void interrupt(struct sim *sim, enum interruption how)
{
    if (how == SNAPSHOT)
        sim_compact(sim);
    if (how != NONE)
        sim_restart(sim);
}

static void assert_all_fail_in_steps(struct sim *sim, enum rdzv_status status,
                                     enum interruption how)
{
    int failed = count_failed(sim, status);

    ck_assert_int_gt(failed, 0);
    ck_assert_int_le(failed, PER_TURN_MAX);
    interrupt(sim, how);
    ck_assert_int_eq(count_failed(sim, status), failed);
    sim_advance(sim, 100);
    ck_assert_int_eq(count_failed(sim, status), GROUPS);
    sim_restart(sim);
    sim_advance(sim, 100);
    ck_assert_int_eq(count_failed(sim, status), GROUPS);
}

START_TEST(a_dead_client_is_lost_and_forgotten_in_steps)
{
    struct pair pair = form_many_groups();
    struct core *core = pair.sim->core;

    peer_cut(pair.ranks[0], true);
    sim_advance(pair.sim, 500);
    ck_assert_int_le(count_failed(pair.sim, RDZV_ERR_PEER_LOST), PER_TURN_MAX);
    sim_advance(pair.sim, 100);
    ck_assert_int_eq(count_failed(pair.sim, RDZV_ERR_PEER_LOST), GROUPS);
    ck_assert_uint_eq(core->counters.ranks_lost, 1);

    peer_send(pair.ranks[1], REQUEST(HEARTBEAT));
    sim_advance(pair.sim, 60000 - 600);
    ck_assert_uint_ge(core->members.count, 2 * GROUPS - PER_TURN_MAX);
    sim_advance(pair.sim, 100);
    ck_assert_uint_eq(core->members.count, GROUPS);
    sim_free(pair.sim);
}
END_TEST

START_TEST(a_client_that_says_bye_ends_in_steps_and_takes_no_item_meanwhile)
{
    const struct rdzv_bytes queue = rdzv_str("queue");
    struct pair pair = form_many_groups();

    peer_send(pair.ranks[0], REQUEST(POP_WAIT, .timeout_ms = RDZV_NEVER, .key = queue));
    peer_send(pair.ranks[0], REQUEST(BYE));
    assert_answer(peer_connect(pair.ranks[0]), RDZV_ERR_EXPIRED, "forgotten this client");
    assert_done(peer_call(pair.ranks[1], REQUEST(PUSH, .key = queue)));
    ck_assert_int_eq(peer_call(pair.ranks[1], REQUEST(QUEUE_LENGTH, .key = queue)).number, 1);
    assert_all_fail_in_steps(pair.sim, RDZV_ERR_PEER_LOST, _i);
    ck_assert_uint_eq(pair.sim->core->members.count, GROUPS);
    sim_free(pair.sim);
}
END_TEST

START_TEST(an_abort_ends_waits_first_and_groups_in_steps)
{
    struct pair pair = form_many_groups();

    peer_enter_barrier(pair.ranks[0], RDZV_NEVER);
    assert_done(peer_call(pair.admin, REQUEST(JOB_ABORT, .key = rdzv_str("job"))));
    assert_answer(peer_await(pair.ranks[0]), RDZV_ERR_ABORTED, "job job was aborted");
    assert_all_fail_in_steps(pair.sim, RDZV_ERR_ABORTED, _i);
    sim_free(pair.sim);
}
END_TEST

static int count_aborted_answers(struct peer *peer)
{
    struct client *client = client_find(peer->sim->core, rdzv_mem(peer->id, sizeof(peer->id)));
    const struct saved_reply *saved;
    int count = 0;

    STAILQ_FOREACH (saved, &client->saved_replies, in_client)
        count += saved->status == RDZV_ERR_ABORTED;
    return count;
}

/* Per group: a barrier, a join and a wait for a key. The last barrier and join time out. */
static void begin_many_waits(struct pair *pair)
{
    const struct group *group = TAILQ_FIRST(&job_find(pair->sim->core, rdzv_str("job"))->groups);

    for (int i = 1; i <= GROUPS; i++, group = TAILQ_NEXT(group, in_job)) {
        uint64_t timeout_ms = i == GROUPS ? 1 : RDZV_NEVER;
        char name[16];

        snprintf(name, sizeof(name), "%d", i);
        peer_send(pair->ranks[0],
                  REQUEST(BARRIER, .timeout_ms = timeout_ms, .group = group->members[0]->handle));
        peer_send(pair->ranks[0], REQUEST(JOIN, .timeout_ms = timeout_ms,
                                          .join = {.name = rdzv_str(name), .size = 2}));
        peer_send(pair->ranks[0], REQUEST(GET_WAIT, .timeout_ms = RDZV_NEVER));
    }
}

START_TEST(an_abort_ends_many_waits_in_steps_and_in_no_other_way)
{
    struct pair pair = form_many_groups();
    struct sim *sim = pair.sim;
    /* A group and its two members take three sequence numbers. */
    uint64_t next_to_last = pair.ranks[1]->membership.group - 3;

    begin_many_waits(&pair);
    assert_done(peer_call(pair.admin, REQUEST(JOB_ABORT, .key = rdzv_str("job"))));
    ck_assert_int_le(count_aborted_answers(pair.ranks[0]), PER_TURN_MAX);
    assert_done(peer_call(pair.ranks[1], REQUEST(LEAVE, .group = next_to_last)));
    sim_advance(sim, 1);

    int answered = count_aborted_answers(pair.ranks[0]);
    ck_assert_int_le(answered, GROUPS);
    interrupt(sim, _i);
    ck_assert_int_eq(count_aborted_answers(pair.ranks[0]), answered);
    sim_advance(sim, 100);
    sim_restart(sim);
    ck_assert_int_eq(count_aborted_answers(pair.ranks[0]), (intmax_t)3 * GROUPS);
    ck_assert_int_eq(count_failed(sim, RDZV_ERR_ABORTED), GROUPS);
    ck_assert_ptr_null(job_find(sim->core, rdzv_str("job"))->last_failure);
    sim_free(sim);
}
END_TEST

/* Here the cost lies in notifying the other ranks. */
START_TEST(a_client_in_a_few_large_groups_is_lost_in_steps_too)
{
    enum {
        LARGE_GROUPS = 8,
        SIZE = 1024
    };
    struct sim *sim = sim_new();
    struct peer *victim = peer_in(sim, "job");
    struct peer *others = peer_in(sim, "job");

    for (int i = 0; i < LARGE_GROUPS * SIZE; i++)
        peer_join(i % SIZE ? others : victim, (struct rdzv_join){.rank = i % SIZE, .size = SIZE});
    if (_i)
        peer_send(victim, REQUEST(BYE));
    peer_cut(victim, true);
    sim_advance(sim, _i ? 0 : 500);
    ck_assert_int_eq(count_failed(sim, RDZV_ERR_PEER_LOST), 1);
    sim_advance(sim, 100);
    sim_restart(sim);
    ck_assert_int_eq(count_failed(sim, RDZV_ERR_PEER_LOST), LARGE_GROUPS);
    sim_free(sim);
}
END_TEST

START_TEST(a_group_that_the_abort_has_yet_to_reach_fails_in_no_other_way)
{
    struct pair pair = form_many_groups();

    assert_done(peer_call(pair.admin, REQUEST(JOB_ABORT, .key = rdzv_str("job"))));
    assert_done(peer_call(pair.ranks[0], REQUEST(GROUP_ABORT, .flags = RDZV_FLAG_NETWORK,
                                                 .group = pair.ranks[0]->membership.group)));
    assert_all_fail_in_steps(pair.sim, RDZV_ERR_ABORTED, NONE);
    sim_free(pair.sim);
}
END_TEST

START_TEST(the_groups_of_an_ended_job_are_out_of_reach_at_once_and_freed_in_steps)
{
    struct pair pair = form_many_groups();
    struct rdzv_wire_request end = {.op = _i ? RDZV_OP_JOB_RESET : RDZV_OP_JOB_DESTROY,
                                    .flags = _i ? RDZV_FLAG_FORCE : 0,
                                    .key = rdzv_str("job")};

    assert_done(peer_call(pair.admin, &end));
    ck_assert_uint_ge(pair.sim->core->members.count, 2 * GROUPS - PER_TURN_MAX);
    for (int i = 0; i < 2; i++) {
        struct peer *newcomer = peer_in(pair.sim, "job");

        for (int rank = 0; rank < 2; rank++)
            assert_answer(
                peer_call(newcomer, REQUEST(LEAVE, .group = pair.ranks[rank]->membership.group)),
                RDZV_ERR_INVALID, "in no group");
    }
    sim_advance(pair.sim, 100);
    ck_assert_uint_eq(pair.sim->core->members.count, 0);
    sim_free(pair.sim);
}
END_TEST

/* Small jobs share a heap, so a client of one may get the address of another's freed client. */
START_TEST(the_groups_of_an_ended_job_are_out_of_reach_of_an_older_job)
{
    struct sim *sim = sim_new();
    struct peer *admin = peer_in(sim, "");
    struct peer *ranks[16];

    sim_form_group(sim, ranks, ARRAY_SIZE(ranks));
    assert_done(peer_call(admin, REQUEST(JOB_DESTROY, .key = rdzv_str("job"))));
    for (size_t i = 0; i < 2 * ARRAY_SIZE(ranks); i++) {
        struct peer *newcomer = peer_in(sim, DEFAULT_JOB);

        for (size_t rank = 0; rank < ARRAY_SIZE(ranks); rank++)
            assert_answer(
                peer_call(newcomer, REQUEST(LEAVE, .group = ranks[rank]->membership.group)),
                RDZV_ERR_INVALID, "in no group");
    }
    sim_free(sim);
}
END_TEST

void add_many_group_tests(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "many_groups");

    tcase_add_test(tcase, a_dead_client_is_lost_and_forgotten_in_steps);
    tcase_add_loop_test(tcase, a_client_that_says_bye_ends_in_steps_and_takes_no_item_meanwhile, 0,
                        INTERRUPTION_COUNT);
    tcase_add_loop_test(tcase, an_abort_ends_waits_first_and_groups_in_steps, 0,
                        INTERRUPTION_COUNT);
    tcase_add_loop_test(tcase, an_abort_ends_many_waits_in_steps_and_in_no_other_way, 0,
                        INTERRUPTION_COUNT);
    tcase_add_loop_test(tcase, a_client_in_a_few_large_groups_is_lost_in_steps_too, 0, 2);
    tcase_add_test(tcase, the_groups_of_an_ended_job_are_out_of_reach_of_an_older_job);
    tcase_add_test(tcase, a_group_that_the_abort_has_yet_to_reach_fails_in_no_other_way);
    tcase_add_loop_test(
        tcase, the_groups_of_an_ended_job_are_out_of_reach_at_once_and_freed_in_steps, 0, 2);
}

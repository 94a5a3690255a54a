/* SPDX-License-Identifier: MIT */
/* Ranks that resign from a group, or refuse a round. */
#include "tests/lib/files.h"
#include "tests/sim/sim.h"

static struct answer resign(struct peer *peer, const char *reason)
{
    return peer_call(peer,
                     REQUEST(RESIGN, .group = peer->membership.group, .value = rdzv_str(reason)));
}

static struct answer refuse(struct peer *peer, const char *reason)
{
    return peer_call(peer,
                     REQUEST(REFUSE, .group = peer->membership.group, .value = rdzv_str(reason)));
}

static struct answer barrier(struct peer *peer)
{
    peer_enter_barrier(peer, RDZV_NEVER);
    return peer_await(peer);
}

/* The first pass restarts from the journal's commands, and the second from a snapshot. */
static void restart(struct sim *sim, bool from_snapshot)
{
    for (int i = 0; i < sim->peer_count; i++)
        assert_done(peer_call(sim->peers[i], REQUEST(SET, .key = rdzv_str("acknowledge"))));
    if (from_snapshot)
        sim_compact(sim);
    sim_restart(sim);
    for (int i = 0; i < sim->peer_count; i++)
        assert_done(peer_connect(sim->peers[i]));
}

START_TEST(a_rank_that_resigns_is_lost_and_a_shrink_goes_on_without_it)
{
    static const char message[] = "group \"world\" lost rank 1 (host, pid 101): Oops:\\x0abad";
    struct sim *sim = sim_new();
    struct peer *ranks[4];

    sim_form_group(sim, ranks, 4);
    peer_send(ranks[0], REQUEST(GET_WAIT, .timeout_ms = RDZV_NEVER,
                                .group = ranks[0]->membership.group, .key = rdzv_str("never")));
    assert_done(resign(ranks[1], "Oops:\nbad"));
    assert_answer(peer_await(ranks[0]), RDZV_ERR_PEER_LOST, message);
    restart(sim, _i);
    assert_answer(barrier(ranks[1]), RDZV_ERR_INVALID, "in no group");

    for (int rank = 0; rank < 4; rank += 3)
        peer_send(ranks[rank], REQUEST(SHRINK, .timeout_ms = RDZV_NEVER,
                                       .group = ranks[rank]->membership.group));
    assert_answer(barrier(ranks[2]), RDZV_ERR_PEER_LOST, message);
    assert_done(resign(ranks[2], "a consequence"));
    ck_assert_uint_eq(peer_await_membership(ranks[0]).size, 2);
    assert_done(peer_await(ranks[3])); /* It keeps the handle of the old group. */
    assert_answer(barrier(ranks[3]), RDZV_ERR_PEER_LOST, message);
    restart(sim, _i);

    struct answer old =
        peer_call(ranks[0], REQUEST(OLD_RANKS, .group = ranks[0]->membership.group));
    ck_assert_uint_eq(old.size, 8);
    ck_assert_mem_eq(old.text, "\0\0\0\0\3\0\0\0", 8);
    assert_answer(peer_call(ranks[3], REQUEST(OLD_RANKS, .group = ranks[3]->membership.group)),
                  RDZV_ERR_UNSUPPORTED, "it was joined");
    sim_free(sim);
}
END_TEST

START_TEST(a_refusal_fails_one_round_for_early_and_late_ranks)
{
    static const char first[] =
        "round #1 of group \"world\" was refused by rank 1 (host, pid 101): bad root";
    struct sim *sim = sim_new();
    struct peer *ranks[3];

    sim_form_group(sim, ranks, 3);
    peer_enter_barrier(ranks[0], RDZV_NEVER);
    assert_answer(refuse(ranks[0], "too soon"), RDZV_ERR_INVALID, "is still in barrier #1");
    assert_done(refuse(ranks[1], "bad root"));
    assert_answer(peer_await(ranks[0]), RDZV_ERR_INVALID, first);
    assert_done(refuse(ranks[1], "bad value"));
    assert_done(refuse(ranks[0], "bad too"));
    restart(sim, _i);

    assert_answer(barrier(ranks[2]), RDZV_ERR_INVALID, first);
    assert_answer(barrier(ranks[2]), RDZV_ERR_INVALID, "#2");
    for (int rank = 0; rank < 3; rank++)
        peer_enter_barrier(ranks[rank], RDZV_NEVER);
    for (int rank = 0; rank < 3; rank++)
        assert_done(peer_await(ranks[rank]));
    sim_free(sim);
}
END_TEST

START_TEST(refusals_leave_nothing_behind_and_their_reasons_have_a_limit)
{
    struct sim *sim = sim_new();
    struct peer *ranks[2];
    uint64_t used = 0;

    sim_form_group(sim, ranks, 2);
    sim_set(sim, "max-value", "16");
    for (int i = 0; i < 8; i++) {
        used = i == 4 ? sim->core->memory->used : used;
        assert_done(refuse(ranks[0], formatted("%*s", RDZV_REASON_MAX, "")));
        assert_done(refuse(ranks[1], ""));
    }
    ck_assert_uint_le(sim->core->memory->used, used + RDZV_REASON_MAX);
    assert_answer(resign(ranks[0], formatted("%*s", RDZV_REASON_MAX + 1, "")), RDZV_ERR_INVALID,
                  "send at most 256");
    sim_free(sim);
}
END_TEST

void add_bad_rank_tests(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "bad_ranks");

    tcase_add_loop_test(tcase, a_rank_that_resigns_is_lost_and_a_shrink_goes_on_without_it, 0, 2);
    tcase_add_loop_test(tcase, a_refusal_fails_one_round_for_early_and_late_ranks, 0, 2);
    tcase_add_test(tcase, refusals_leave_nothing_behind_and_their_reasons_have_a_limit);
}

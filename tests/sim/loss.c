/* SPDX-License-Identifier: MIT */
/* When a rank is lost, when it is not, and who hears of it. */
#include "tests/sim/sim.h"

static void report_progress(struct peer *peer, uint64_t entered, uint64_t finished, uint64_t age_ms)
{
    struct rdzv_buffer item = {0};
    struct rdzv_buffer list = {0};

    rdzv_progress_encode(&item, &(struct rdzv_progress){.group = peer->membership.group,
                                                        .entered = entered,
                                                        .finished = finished,
                                                        .age_ms = age_ms,
                                                        .call = rdzv_str("all-to-all")});
    rdzv_item_encode(&list, rdzv_mem(item.data, item.size));
    peer_send(peer, REQUEST(HEARTBEAT, .items = {1, {list.data, list.size}}));
    rdzv_buffer_free(&item);
    rdzv_buffer_free(&list);
}

START_TEST(a_close_loses_the_rank_after_the_grace_and_only_for_its_group)
{
    static const char message[] =
        "group \"world\" lost rank 2 (host, pid 102): its connection closed";
    struct sim *sim = sim_new();
    struct peer *ranks[3];

    sim_form_group(sim, ranks, 3);

    struct peer *bystander = peer_in(sim, "job");
    peer_enter_barrier(ranks[0], RDZV_NEVER);
    peer_send(ranks[1], REQUEST(WAIT, .timeout_ms = RDZV_NEVER, .group = ranks[1]->membership.group,
                                .items = LIST("k")));
    peer_send(bystander, REQUEST(WAIT, .timeout_ms = RDZV_NEVER, .items = LIST("k")));
    peer_cut(ranks[2], true);
    sim_advance(sim, 499);
    ck_assert(peer_is_waiting(ranks[0]));
    sim_advance(sim, 1);
    assert_answer(peer_await(ranks[0]), RDZV_ERR_PEER_LOST, message);
    assert_answer(peer_await(ranks[1]), RDZV_ERR_PEER_LOST, message);
    ck_assert(peer_is_waiting(bystander));

    peer_enter_barrier(ranks[1], RDZV_NEVER);
    assert_answer(peer_await(ranks[1]), RDZV_ERR_PEER_LOST, message);
    sim_free(sim);
}
END_TEST

START_TEST(a_rank_that_comes_back_in_time_has_missed_nothing)
{
    struct sim *sim = sim_new();
    struct peer *ranks[2];

    sim_form_group(sim, ranks, 2);
    peer_enter_barrier(ranks[1], RDZV_NEVER);
    peer_cut(ranks[1], true);
    sim_advance(sim, 499);
    peer_enter_barrier(ranks[0], RDZV_NEVER);
    assert_done(peer_await(ranks[0]));
    assert_done(peer_connect(ranks[1]));
    assert_done(peer_await(ranks[1]));

    sim_advance(sim, 10000);
    peer_enter_barrier(ranks[0], RDZV_NEVER);
    ck_assert(peer_is_waiting(ranks[0]));
    sim_free(sim);
}
END_TEST

START_TEST(silence_loses_a_rank_after_the_peer_timeout_and_expires_its_client)
{
    struct sim *sim = sim_new();
    struct peer *ranks[2];

    sim_form_group(sim, ranks, 2);
    peer_enter_barrier(ranks[0], RDZV_NEVER);
    sim_advance(sim, 59999);
    peer_send(ranks[0], REQUEST(HEARTBEAT));
    ck_assert(peer_is_waiting(ranks[0]));
    sim_advance(sim, 1);
    assert_answer(peer_await(ranks[0]), RDZV_ERR_PEER_LOST,
                  "rank 1 (host, pid 101): it was silent for 1m");
    ck_assert_int_eq(ranks[1]->channel.state, CHANNEL_CLOSING);
    assert_answer(peer_connect(ranks[1]), RDZV_ERR_EXPIRED, "forgotten this client");
    sim_free(sim);
}
END_TEST

START_TEST(a_join_can_ask_for_a_longer_peer_timeout)
{
    struct sim *sim = sim_new();
    struct peer *debugged = peer_in(sim, "job");

    peer_join(debugged, (struct rdzv_join){.size = 1, .peer_timeout_ms = RDZV_NEVER});
    peer_await_membership(debugged);
    sim_advance(sim, UINT64_C(1000) * 3600 * 1000);
    peer_enter_barrier(debugged, RDZV_NEVER);
    assert_done(peer_await(debugged));

    assert_done(peer_call(debugged, REQUEST(LEAVE, .group = debugged->membership.group)));
    sim_advance(sim, 60000);
    ck_assert_uint_eq(sim->core->clients.count, 0);
    sim_free(sim);
}
END_TEST

START_TEST(that_timeout_ends_with_a_join_that_fails)
{
    struct sim *sim = sim_new();
    struct peer *peer = peer_in(sim, "job");

    peer_join(peer, (struct rdzv_join){.size = 2, .peer_timeout_ms = RDZV_NEVER});
    sim_advance(sim, 100000);
    peer_send(peer, REQUEST(CANCEL, .number = (int64_t)peer->last_id));
    assert_answer(peer_await(peer), RDZV_ERR_CANCELLED, "missing rank 1");
    sim_advance(sim, 59999);
    ck_assert_uint_eq(sim->core->clients.count, 1);
    sim_advance(sim, 1);
    ck_assert_uint_eq(sim->core->clients.count, 0);
    sim_free(sim);
}
END_TEST

START_TEST(a_loss_fails_a_forming_join)
{
    struct sim *sim = sim_new();
    struct peer *first = peer_in(sim, "job");
    struct peer *second = peer_in(sim, "job");

    peer_join(first, (struct rdzv_join){.rank = 0, .size = 3});
    peer_join(second, (struct rdzv_join){.rank = 1, .size = 3});
    peer_send(second, REQUEST(BYE));
    assert_answer(peer_await(first), RDZV_ERR_PEER_LOST, "lost rank 1 (host, pid 101)");
    sim_free(sim);
}
END_TEST

START_TEST(one_timer_loses_all_the_ranks_of_a_dead_client)
{
    struct sim *sim = sim_new();
    struct peer *peer = peer_in(sim, "job");

    for (int i = 0; i < 100; i++) {
        peer_join(peer, (struct rdzv_join){.size = 1});
        peer_await_membership(peer);
    }
    peer_join(peer, (struct rdzv_join){.rank = 0, .size = 3});
    peer_join(peer, (struct rdzv_join){.rank = 1, .size = 3});
    peer_cut(peer, true);
    sim->core->now_ms += 500;
    ck_assert(timers_fire_one(&sim->core->timers, sim->core->now_ms));
    ck_assert_uint_eq(sim->core->counters.failures, 101);
    ck_assert_uint_eq(sim->core->counters.ranks_lost, 1);
    sim_free(sim);
}
END_TEST

START_TEST(a_clean_leave_harms_only_what_needs_the_rank)
{
    struct sim *sim = sim_new();
    struct peer *ranks[3];
    struct answer event;

    sim_form_group(sim, ranks, 3);
    peer_send(ranks[0], REQUEST(GET_WAIT, .timeout_ms = RDZV_NEVER,
                                .group = ranks[0]->membership.group, .key = rdzv_str("k")));
    assert_done(
        peer_call(ranks[2], REQUEST(LEAVE, .group = ranks[2]->membership.group, .number = 5)));
    report_progress(ranks[1], 5, 4, 0);
    ck_assert(!peer_poll(ranks[0], &event));

    peer_enter_barrier(ranks[1], RDZV_NEVER);
    assert_answer(peer_await(ranks[1]), RDZV_ERR_PEER_LOST,
                  "needs rank 2 (host, pid 102), which has left");
    report_progress(ranks[1], 6, 5, 0);
    assert_answer(peer_await(ranks[0]), RDZV_ERR_PEER_LOST,
                  "left group \"world\" before all-to-all #6");
    sim_free(sim);
}
END_TEST

START_TEST(the_diagnosis_names_the_rank_outside_a_collective)
{
    struct sim *sim = sim_new();
    struct peer *ranks[5];

    sim_form_group(sim, ranks, 5);
    for (int rank = 0; rank < 5; rank++)
        report_progress(ranks[rank], rank == 2 ? 9040 : 9041, 9040, 240000);
    assert_answer(
        peer_call(peer_in(sim, ""), REQUEST(JOB_SHOW, .key = rdzv_str("job"))), RDZV_OK,
        "ranks 0-1,3-4 in all-to-all #9041 for 4m; rank 2 (host, pid 102) has not entered it");
    sim_free(sim);
}
END_TEST

START_TEST(the_diagnosis_names_a_stopped_rank_whatever_it_said_last)
{
    const struct rdzv_bytes job = rdzv_str("job");
    struct sim *sim = sim_new();
    struct peer *ranks[3];

    sim_form_group(sim, ranks, 3);
    report_progress(ranks[1], 5, 4, 1000);
    sim_advance(sim, 3000);

    struct peer *admin = peer_in(sim, "");
    assert_done(peer_call(admin, REQUEST(JOB_SHOW, .flags = RDZV_FLAG_PROBE, .key = job)));
    for (int rank = 0; rank < 3; rank += 2)
        report_progress(ranks[rank], 5, 4, 4000);
    assert_answer(peer_call(admin, REQUEST(JOB_SHOW, .key = job)), RDZV_OK,
                  "ranks 0-2 in all-to-all #5 for 4s; every rank has entered it, but rank 1 (host, "
                  "pid 101) does not answer; it has been silent for 3s");

    for (int rank = 0; rank < 3; rank += 2)
        report_progress(ranks[rank], 9, 8, 2000);
    assert_answer(peer_call(admin, REQUEST(JOB_SHOW, .key = job)), RDZV_OK,
                  "ranks 0,2 in all-to-all #9 for 2s; rank 1 (host, pid 101) has not entered it; "
                  "it has been silent for 3s");
    sim_free(sim);
}
END_TEST

START_TEST(a_new_connection_fences_the_old_one)
{
    struct sim *sim = sim_new();
    struct peer *old = peer_in(sim, "job");
    struct peer *fresh = peer_new(sim, "job");

    memcpy(fresh->id, old->id, sizeof(old->id));
    assert_answer(peer_connect(fresh), RDZV_ERR_CONFLICT, "stale");
    assert_done(peer_connect(fresh));
    peer_send(old, REQUEST(SET, .key = rdzv_str("late")));
    assert_answer(peer_call(fresh, REQUEST(GET, .key = rdzv_str("late"))), RDZV_ERR_NOT_FOUND, "");
    sim_free(sim);
}
END_TEST

static int64_t probe(struct peer *asker, int64_t rank)
{
    struct answer answer =
        peer_call(asker, REQUEST(PROBE_RANK, .group = asker->membership.group, .number = rank));

    assert_done(answer);
    return answer.number;
}

START_TEST(a_probe_tells_a_live_rank_from_one_that_is_silent_cut_off_or_gone)
{
    struct sim *sim = sim_new();
    struct peer *ranks[4];
    struct answer event;

    sim_form_group(sim, ranks, 4);
    sim_advance(sim, 300);
    peer_cut(ranks[2], true);
    assert_done(peer_call(ranks[3], REQUEST(LEAVE, .group = ranks[3]->membership.group)));
    ck_assert_int_eq(probe(ranks[0], 1), 300);
    ck_assert_int_eq(probe(ranks[0], 2), RDZV_PROBED_DISCONNECTED);
    ck_assert_int_eq(probe(ranks[0], 3), RDZV_PROBED_LEFT);

    ck_assert(peer_poll(ranks[1], &event) && event.header.kind == RDZV_REPLY_PROBE);
    report_progress(ranks[1], 0, 0, 0);
    ck_assert_int_eq(probe(ranks[0], 1), 0);
    assert_answer(
        peer_call(ranks[0], REQUEST(PROBE_RANK, .group = ranks[0]->membership.group, .number = 4)),
        RDZV_ERR_INVALID, "has no rank 4");
    sim_free(sim);
}
END_TEST

START_TEST(a_network_failure_has_its_own_status_through_a_restart)
{
    struct sim *sim = sim_new();
    struct peer *ranks[2];

    sim_form_group(sim, ranks, 2);
    assert_done(peer_call(ranks[0], REQUEST(GROUP_ABORT, .flags = RDZV_FLAG_NETWORK,
                                            .group = ranks[0]->membership.group,
                                            .value = rdzv_str("no route"))));
    sim_restart(sim);
    assert_done(peer_connect(ranks[1]));
    peer_enter_barrier(ranks[1], RDZV_NEVER);
    assert_answer(peer_await(ranks[1]), RDZV_ERR_NETWORK,
                  "network failure in group \"world\": no route");
    sim_free(sim);
}
END_TEST

static void append_line(void *log, enum rdzv_log_level level, const char *line)
{
    (void)level;
    rdzv_buffer_append(log, line, strlen(line));
    rdzv_buffer_append(log, "\n", 1);
}

static void fail_a_group(struct peer *peer)
{
    peer_join(peer, (struct rdzv_join){.size = 1});
    assert_done(peer_call(peer, REQUEST(GROUP_ABORT, .group = peer_await_membership(peer).group)));
}

START_TEST(a_job_that_fails_in_a_loop_floods_no_log_and_silences_no_other_job)
{
    struct sim *sim = sim_new();
    struct peer *looping = peer_in(sim, "looping"), *other = peer_in(sim, "other");
    struct rdzv_buffer log = {0};
    int lines = 0;

    sim->logger = (struct logger){.write = append_line, .context = &log, .level = RDZV_LOG_WARNING};
    for (int i = 0; i < 500; i++)
        fail_a_group(looping);
    fail_a_group(other);
    sim_advance(sim, 10000);
    fail_a_group(looping);
    rdzv_buffer_append(&log, "", 1);

    for (size_t i = 0; i < log.size; i++)
        lines += log.data[i] == '\n';
    ck_assert_int_eq(lines, 20 + 1 + 2);
    assert_contains((char *)log.data, "job other: rank 0");
    assert_contains((char *)log.data, "job looping: 480 more failures were not logged");
    sim_free(sim);
    rdzv_buffer_free(&log);
}
END_TEST

void add_loss_tests(Suite *suite)
{
    ADD_TESTS(suite, a_close_loses_the_rank_after_the_grace_and_only_for_its_group,
              a_rank_that_comes_back_in_time_has_missed_nothing,
              silence_loses_a_rank_after_the_peer_timeout_and_expires_its_client,
              a_join_can_ask_for_a_longer_peer_timeout, that_timeout_ends_with_a_join_that_fails,
              a_loss_fails_a_forming_join, one_timer_loses_all_the_ranks_of_a_dead_client,
              a_clean_leave_harms_only_what_needs_the_rank,
              the_diagnosis_names_the_rank_outside_a_collective,
              the_diagnosis_names_a_stopped_rank_whatever_it_said_last,
              a_new_connection_fences_the_old_one,
              a_probe_tells_a_live_rank_from_one_that_is_silent_cut_off_or_gone,
              a_network_failure_has_its_own_status_through_a_restart,
              a_job_that_fails_in_a_loop_floods_no_log_and_silences_no_other_job);
}

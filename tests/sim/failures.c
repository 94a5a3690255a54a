/* SPDX-License-Identifier: MIT */
/* The fields of failures, which failure a job keeps, and which ranks count as lost. */
#include "daemon/core/job.h"
#include "daemon/report/job_report.h"
#include "tests/sim/sim.h"

static struct rdzv_failure await_failure(struct peer *peer, enum rdzv_status status)
{
    struct answer answer = peer_await(peer);
    struct rdzv_failure failure;

    ck_assert_msg(answer.status == status, "status %d: %s", answer.status, answer.text);
    rdzv_failure_decode(status, rdzv_mem(answer.text, answer.size), &failure);
    return failure;
}

static void assert_names(const struct rdzv_failure *failure, const char *group, int rank,
                         int world_rank, const struct peer *process)
{
    ck_assert_str_eq(failure->group, group);
    ck_assert_int_ge(failure->range_count, 1);
    ck_assert_int_eq(failure->ranges[0].first, rank);
    ck_assert_int_eq(failure->world_rank, world_rank);
    ck_assert_str_eq(failure->host, "host");
    ck_assert_int_eq(failure->pid, process->pid);
}

/** Require that the job's failure has each field of the JSON object @p expected. */
static void assert_job_failure(struct sim *sim, const char *expected)
{
    json_t *report = report_job(job_find(sim->core, rdzv_str("job")));
    json_t *failure = json_object_get(report, "last_failure");
    json_t *wanted = json_loads(expected, 0, NULL);

    ck_assert_ptr_nonnull(wanted);
    for (void *each = json_object_iter(wanted); each; each = json_object_iter_next(wanted, each)) {
        const char *name = json_object_iter_key(each);

        ck_assert_msg(json_equal(json_object_iter_value(each), json_object_get(failure, name)),
                      "%s differs in %s", name, json_dumps(failure, JSON_ENCODE_ANY));
    }
    json_decref(wanted);
    json_decref(report);
}

static void join_attempt(struct sim *sim, struct peer **ranks, int size, const char *attempt)
{
    for (int rank = 0; rank < size; rank++) {
        ranks[rank] = peer_in(sim, "job");
        peer_join(
            ranks[rank],
            (struct rdzv_join){.attempt = rdzv_str(attempt), .rank = rank, .size = (uint32_t)size});
    }
    for (int rank = 0; rank < size; rank++)
        peer_await_membership(ranks[rank]);
}

/** Form a "world" of four and split it in two. Each peer's membership is then that of its pair. */
static void form_pairs(struct sim *sim, struct peer **ranks, const char *attempt)
{
    join_attempt(sim, ranks, 4, attempt);
    for (int rank = 0; rank < 4; rank++)
        peer_send(ranks[rank], REQUEST(SPLIT, .timeout_ms = RDZV_NEVER,
                                       .group = ranks[rank]->membership.group, .number = rank / 2));
    for (int rank = 0; rank < 4; rank++)
        peer_await_membership(ranks[rank]);
}

static void restart_and_reconnect(struct sim *sim, struct peer **ranks, int count)
{
    sim_restart(sim);
    sim_compact(sim);
    sim_restart(sim);
    for (int i = 0; i < count; i++)
        assert_done(peer_connect(ranks[i]));
}

START_TEST(a_loss_has_fields_for_those_that_wait_and_those_that_come_later)
{
    struct sim *sim = sim_new();
    struct peer *ranks[4];

    form_pairs(sim, ranks, "first");
    restart_and_reconnect(sim, ranks, 4);
    peer_send(ranks[3], REQUEST(HEARTBEAT));
    peer_cut(ranks[3], true);
    for (int turn = 0; turn < 2; turn++) {
        peer_enter_barrier(ranks[2], RDZV_NEVER);
        sim_advance(sim, 500);

        struct rdzv_failure failure = await_failure(ranks[2], RDZV_ERR_PEER_LOST);
        assert_names(&failure, "world/split.1", 1, 3, ranks[3]);
        ck_assert_int_eq(failure.rank_count, 1);
        ck_assert_str_eq(failure.attempt, "first");
        assert_contains(failure.reason, "its connection closed");
    }
    sim_free(sim);
}
END_TEST

START_TEST(a_timeout_lists_the_missing_ranks)
{
    static const struct rdzv_rank_range missing[] = {{1, 1}, {3, 5}};
    struct sim *sim = sim_new();
    struct peer *ranks[6];

    sim_form_group(sim, ranks, 6);
    peer_enter_barrier(ranks[0], 1000);
    peer_enter_barrier(ranks[2], RDZV_NEVER);
    sim_advance(sim, 1000);

    struct rdzv_failure failure = await_failure(ranks[2], RDZV_ERR_TIMEOUT);
    assert_names(&failure, "world", 1, 1, ranks[1]);
    ck_assert_int_eq(failure.rank_count, 4);
    ck_assert_int_eq(failure.range_count, 2);
    ck_assert_mem_eq(failure.ranges, missing, sizeof(missing));
    assert_job_failure(sim, "{\"status\": \"TIMEOUT\", \"ranks\": [1, 3, 4, 5], \"pid\": 101}");
    sim_free(sim);
}
END_TEST

START_TEST(a_rank_of_the_world_keeps_that_number_in_another_group_that_it_joins)
{
    struct sim *sim = sim_new();
    struct peer *ranks[3];

    sim_form_group(sim, ranks, 3);
    for (int rank = 1; rank < 3; rank++)
        peer_join(ranks[rank],
                  (struct rdzv_join){.name = rdzv_str("tp"), .rank = 2 - rank, .size = 2});
    peer_await_membership(ranks[1]);
    assert_done(
        peer_call(ranks[2], REQUEST(GROUP_ABORT, .group = peer_await_membership(ranks[2]).group,
                                    .value = rdzv_str("no data"))));
    peer_enter_barrier(ranks[1], RDZV_NEVER);

    struct rdzv_failure failure = await_failure(ranks[1], RDZV_ERR_ABORTED);
    assert_names(&failure, "tp", 0, 2, ranks[2]);
    ck_assert_str_eq(failure.reason, "no data");
    sim_free(sim);
}
END_TEST

/* Stop the ranks, as a launcher does once one of them has crashed. */
static void stop_all(struct sim *sim, struct peer **ranks, int count)
{
    for (int i = 0; i < count; i++) {
        peer_send(ranks[i], REQUEST(HEARTBEAT));
        peer_cut(ranks[i], true);
    }
    sim_advance(sim, 500);
}

START_TEST(a_job_keeps_the_first_failure_of_its_last_attempt)
{
    static const char first[] =
        "{\"status\": \"PEER_LOST\", \"group\": \"world\", \"attempt\": \"first\", \"ranks\": [3], "
        "\"world_rank\": 3, \"host\": \"host\", \"pid\": 103, \"regrouped\": false}";
    struct sim *sim = sim_new();
    struct peer *ranks[4];

    form_pairs(sim, ranks, "first");
    peer_send(ranks[3], REQUEST(BYE));
    restart_and_reconnect(sim, ranks, 3);
    stop_all(sim, ranks, 3);
    assert_job_failure(sim, first);
    restart_and_reconnect(sim, ranks, 0);
    assert_job_failure(sim, first);

    form_pairs(sim, ranks, "second");
    stop_all(sim, ranks + 1, 1);
    assert_job_failure(sim, "{\"attempt\": \"second\", \"world_rank\": 1}");
    sim_free(sim);
}
END_TEST

START_TEST(a_failure_that_the_ranks_got_over_gives_way_to_the_next)
{
    struct sim *sim = sim_new();
    struct peer *ranks[3];

    join_attempt(sim, ranks, 3, "only");
    peer_enter_barrier(ranks[0], 0);
    sim_advance(sim, 0);
    for (int rank = 0; rank < 3; rank++) {
        if (rank > 0)
            peer_enter_barrier(ranks[rank], RDZV_NEVER);
        await_failure(ranks[rank], RDZV_ERR_TIMEOUT);
        peer_enter_barrier(ranks[rank], RDZV_NEVER);
    }
    assert_job_failure(sim, "{\"status\": \"TIMEOUT\", \"regrouped\": true}");

    stop_all(sim, ranks, 1);
    assert_job_failure(sim, "{\"world_rank\": 0, \"regrouped\": false}");
    for (int rank = 1; rank < 3; rank++)
        peer_send(ranks[rank], REQUEST(SHRINK, .timeout_ms = RDZV_NEVER,
                                       .group = ranks[rank]->membership.group));
    stop_all(sim, ranks + 2, 1);
    assert_job_failure(sim, "{\"ranks\": [1], \"world_rank\": 2}");
    ck_assert_uint_eq(sim->core->counters.ranks_lost, 2);
    sim_free(sim);
}
END_TEST

START_TEST(ranks_that_die_together_all_count_but_not_those_that_are_stopped_afterwards)
{
    struct sim *sim = sim_new();
    struct peer *ranks[4];

    form_pairs(sim, ranks, "first");
    stop_all(sim, ranks, 2);
    ck_assert_uint_eq(sim->core->counters.ranks_lost, 2);
    stop_all(sim, ranks + 2, 2);
    ck_assert_uint_eq(sim->core->counters.ranks_lost, 2);
    sim_free(sim);
}
END_TEST

START_TEST(a_process_with_two_clients_counts_once_each_time_that_it_dies)
{
    struct sim *sim = sim_new();

    for (uint64_t life = 1; life <= 2; life++) {
        struct peer *clients[2];

        for (int i = 0; i < 2; i++) {
            clients[i] = peer_new(sim, "job");
            clients[i]->pid = 1;
            assert_done(peer_connect(clients[i]));
            peer_join(clients[i], (struct rdzv_join){.size = 1});
        }
        stop_all(sim, clients, 2);
        ck_assert_uint_eq(sim->core->counters.ranks_lost, life);
    }
    sim_free(sim);
}
END_TEST

void add_failure_tests(Suite *suite)
{
    ADD_TESTS(suite, a_loss_has_fields_for_those_that_wait_and_those_that_come_later,
              a_timeout_lists_the_missing_ranks,
              a_rank_of_the_world_keeps_that_number_in_another_group_that_it_joins,
              a_job_keeps_the_first_failure_of_its_last_attempt,
              a_failure_that_the_ranks_got_over_gives_way_to_the_next,
              ranks_that_die_together_all_count_but_not_those_that_are_stopped_afterwards,
              a_process_with_two_clients_counts_once_each_time_that_it_dies);
}

/* SPDX-License-Identifier: MIT */
/* When a job without clients ends, and the durations that a job can be given. */
#include "daemon/core/job.h"
#include "tests/sim/sim.h"

#define HOUR_MS (UINT64_C(3600) * 1000)
#define DAY_MS (24 * HOUR_MS)

static bool exists(struct sim *sim, const char *job)
{
    return job_find(sim->core, rdzv_str(job));
}

static struct answer call_once(struct sim *sim, const char *job,
                               const struct rdzv_wire_request *request)
{
    struct peer *peer = peer_in(sim, job);
    struct answer answer = peer_call(peer, request);

    peer_send(peer, REQUEST(BYE));
    peer_cut(peer, true);
    return answer;
}

static int64_t count(struct sim *sim, const char *job)
{
    return call_once(sim, job, REQUEST(ADD, .key = rdzv_str("n"), .number = 1)).number;
}

#define create(sim, job, ...) \
    call_once(sim, "", REQUEST(JOB_CREATE, .key = rdzv_str(job), .items = LIST(__VA_ARGS__)))

START_TEST(without_a_ttl_only_a_job_with_nothing_to_lose_ends)
{
    struct sim *sim = sim_new();

    count(sim, "counter");
    assert_done(call_once(sim, "queue", REQUEST(PUSH, .key = rdzv_str("q"))));
    assert_done(create(sim, "patient", "peer-timeout=1h"));
    assert_done(call_once(sim, "empty", REQUEST(QUEUE_LENGTH, .key = rdzv_str("q"))));
    assert_done(call_once(sim, "aborted", REQUEST(QUEUE_LENGTH, .key = rdzv_str("q"))));
    assert_done(call_once(sim, "", REQUEST(JOB_ABORT, .key = rdzv_str("aborted"))));

    sim_advance(sim, DAY_MS - 1);
    ck_assert(exists(sim, "empty"));
    sim_advance(sim, 1);
    ck_assert(!exists(sim, "empty"));
    sim_advance(sim, 400 * DAY_MS);
    sim_restart(sim);
    ck_assert_int_eq(count(sim, "counter"), 2);
    ck_assert(exists(sim, "queue") && exists(sim, "patient") && exists(sim, "aborted"));
    assert_answer(call_once(sim, "", REQUEST(JOB_SHOW, .key = rdzv_str("queue"))), RDZV_OK,
                  "\"ttl_ms\":null");

    assert_done(call_once(sim, "", REQUEST(JOB_RESET, .key = rdzv_str("queue"))));
    sim_advance(sim, DAY_MS);
    ck_assert(!exists(sim, "queue"));
    sim_free(sim);
}
END_TEST

START_TEST(a_ttl_that_was_given_ends_a_job_with_data_and_a_replay_agrees)
{
    struct sim *sim = sim_new();

    assert_done(create(sim, "own", "ttl=3d"));
    count(sim, "own");
    count(sim, "other");
    sim_advance(sim, 3 * DAY_MS - 1);
    sim_compact(sim);
    sim_restart(sim);
    ck_assert(exists(sim, "own"));
    sim_advance(sim, 1);
    ck_assert(!exists(sim, "own") && exists(sim, "other"));

    sim_set(sim, "job-ttl", "24h");
    sim_advance(sim, DAY_MS);
    ck_assert(!exists(sim, "other"));
    sim->settings.core.job_ttl_ms = 0;
    sim_restart(sim);
    ck_assert(!exists(sim, "own") && !exists(sim, "other"));
    sim_free(sim);
}
END_TEST

START_TEST(a_longer_job_ttl_saves_the_jobs_that_are_idle_already)
{
    struct sim *sim = sim_new();

    sim_set(sim, "job-ttl", "1h");
    count(sim, "job");
    sim_set(sim, "job-ttl", "30d");
    sim_advance(sim, 2 * HOUR_MS);
    sim_compact(sim);
    sim_restart(sim);
    sim_advance(sim, 30 * DAY_MS - 2 * HOUR_MS - 1);
    ck_assert(exists(sim, "job"));
    sim_advance(sim, 1);
    ck_assert(!exists(sim, "job"));
    sim_free(sim);
}
END_TEST

START_TEST(creating_a_job_again_with_other_durations_is_refused)
{
    struct sim *sim = sim_new();

    assert_done(create(sim, "job", "ttl=1h", "resume-grace=2s"));
    assert_done(create(sim, "job", "ttl=60m", "peer-timeout=60s"));
    assert_answer(create(sim, "job", "ttl=never"), RDZV_ERR_CONFLICT, "its ttl is 1h, not never");
    assert_answer(create(sim, "job", "resume-grace=3s"), RDZV_ERR_CONFLICT, "resume-grace is 2s");
    assert_answer(create(sim, "job", "peer-timeout=5m"), RDZV_ERR_CONFLICT, "peer-timeout is 1m");
    count(sim, "first-use");
    assert_answer(create(sim, "first-use", "ttl=24h"), RDZV_ERR_CONFLICT, "has no ttl");
    sim_free(sim);
}
END_TEST

START_TEST(a_peer_timeout_has_one_lower_limit_wherever_it_is_set)
{
    struct sim *sim = sim_new();
    struct peer *peer = peer_new(sim, "job");

    assert_answer(create(sim, "job", "peer-timeout=99ms"), RDZV_ERR_INVALID, "100ms or more");
    peer->peer_timeout_ms = 99;
    assert_answer(peer_connect(peer), RDZV_ERR_INVALID, "100ms or more");
    ck_assert(!exists(sim, "job"));

    assert_done(create(sim, "job", "peer-timeout=100ms"));
    peer = peer_in(sim, "job");
    peer_join(peer, (struct rdzv_join){.size = 1, .peer_timeout_ms = 99});
    assert_answer(peer_await(peer), RDZV_ERR_INVALID, "100ms or more");
    peer_join(peer, (struct rdzv_join){.size = 1, .peer_timeout_ms = 100});
    assert_done(peer_await(peer));
    sim_free(sim);
}
END_TEST

void add_lifetime_tests(Suite *suite)
{
    ADD_TESTS(suite, without_a_ttl_only_a_job_with_nothing_to_lose_ends,
              a_ttl_that_was_given_ends_a_job_with_data_and_a_replay_agrees,
              a_longer_job_ttl_saves_the_jobs_that_are_idle_already,
              creating_a_job_again_with_other_durations_is_refused,
              a_peer_timeout_has_one_lower_limit_wherever_it_is_set);
}

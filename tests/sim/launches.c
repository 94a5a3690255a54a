/* SPDX-License-Identifier: MIT */
/* Launchers' records and outcomes. */
#include <stdio.h>

#include "daemon/core/job.h"
#include "tests/sim/sim.h"

static char log_text[16384];

static void write_log(void *context, enum rdzv_log_level level, const char *line)
{
    size_t length = strlen(log_text);

    (void)context;
    snprintf(log_text + length, sizeof(log_text) - length, "%s: %s\n", rdzv_log_level_name(level),
             line);
}

/* A sim that logs, with the jobs "job" and "job.1". */
static struct sim *start(struct peer **admin)
{
    struct sim *sim = sim_new();

    *admin = peer_in(sim, "");
    assert_done(peer_call(*admin, REQUEST(JOB_CREATE, .key = rdzv_str("job"))));
    assert_done(
        peer_call(*admin, REQUEST(JOB_CREATE, .key = rdzv_str("job"), .items = LIST("child=yes"))));
    log_text[0] = '\0';
    sim->logger = (struct logger){.write = write_log, .level = RDZV_LOG_INFO};
    return sim;
}

static struct peer *launch(struct peer *peer, uint32_t node)
{
    peer_send(peer, REQUEST(LAUNCH, .timeout_ms = RDZV_NEVER,
                            .launch = {.attempt = 1,
                                       .node = node,
                                       .first_rank = 2 * node,
                                       .pids = rdzv_mem("\7\0\0\0\10\0\0\0", 8),
                                       .command = rdzv_str(node ? "other" : "train\n")}));
    return peer;
}

static struct answer show(struct peer *admin, const char *job)
{
    return peer_call(admin, REQUEST(JOB_SHOW, .key = rdzv_str(job)));
}

static struct answer report(struct peer *admin, const char *job, int64_t outcome, const char *text)
{
    return peer_call(admin, REQUEST(JOB_OUTCOME, .key = rdzv_str(job), .number = outcome,
                                    .second_number = 3, .value = rdzv_str(text)));
}

START_TEST(launchers_are_listed_by_node_and_hear_of_the_parents_abort)
{
    struct peer *admin;
    struct sim *sim = start(&admin);
    struct peer *second = launch(peer_in(sim, "job.1"), 1);

    sim_compact(sim);
    launch(peer_in(sim, "job.1"), 0);
    sim_advance(sim, 1000);
    sim_restart(sim);
    assert_done(peer_connect(admin));
    assert_done(peer_connect(second));
    assert_answer(show(admin, "job"), RDZV_OK,
                  "\"oldest_wait_ms\":null,\"state\":\"active\",\"torch_port\":null,"
                  "\"launcher_count\":2,\"host\":\"host\",\"command\":\"train\\\\x0a\"");
    assert_answer(
        show(admin, "job.1"), RDZV_OK,
        "{\"host\":\"host\",\"pid\":101,\"command\":\"other\",\"node\":1,\"attempt_number\":1,"
        "\"age_ms\":1000,\"ranks\":[{\"rank\":2,\"pid\":7},{\"rank\":3,\"pid\":8}],"
        "\"ranks_omitted\":0}],\"launchers_omitted\":0");
    assert_done(peer_call(admin, REQUEST(JOB_ABORT, .key = rdzv_str("job"))));
    sim_advance(sim, 10);
    assert_answer(peer_await(second), RDZV_ERR_ABORTED, "job job was aborted");
    assert_answer(peer_await(launch(second, 1)), RDZV_ERR_ABORTED, "job job was aborted");
    ck_assert_uint_eq(sim->core->launch_count, 0);
    sim_free(sim);
}
END_TEST

START_TEST(a_dead_launcher_is_logged_and_fails_nothing)
{
    struct peer *admin;
    struct sim *sim = start(&admin);

    peer_cut(launch(peer_in(sim, "job"), 0), true);
    sim_advance(sim, 500);
    assert_contains(log_text, "warning: job job: lost the launcher of node 0 (host, pid 101)");
    assert_answer(show(admin, "job"), RDZV_OK, "\"last_failure\":null,\"launchers\":[]");
    ck_assert_uint_eq(sim->core->counters.launchers_lost, 1);
    ck_assert_uint_eq(sim->core->counters.failures, 0);
    sim_free(sim);
}
END_TEST

START_TEST(an_outcome_needs_only_the_jobs_token_and_outlives_its_child)
{
    struct peer *admin;
    struct sim *sim = start(&admin);
    struct peer *holder = peer_new(sim, "");
    char output[RDZV_OUTCOME_MESSAGE_MAX + 1] = "";

    holder->identity = (struct identity){ROLE_JOB, job_find(sim->core, rdzv_str("job"))->instance};
    assert_done(peer_connect(holder));
    assert_answer(report(holder, "default", LAUNCH_FAILED, ""), RDZV_ERR_DENIED, "job outcome");
    memset(output, '\n', RDZV_OUTCOME_MESSAGE_MAX - 1);
    output[RDZV_OUTCOME_MESSAGE_MAX - 1] = '!';
    assert_done(report(holder, "job", LAUNCH_UNHEALTHY, output));
    assert_contains(log_text, "\\x0a!\n");
    assert_done(report(holder, "job", LAUNCH_RESIZED, ""));
    assert_contains(log_text, "info: job job: launch resized");
    assert_done(report(holder, "job.1", LAUNCH_FAILED, "boom"));
    assert_contains(log_text,
                    "warning: job job.1: launch failed (host, pid 101), exit status 3: boom");
    ck_assert_uint_eq(sim->core->counters.launches[LAUNCH_FAILED], 1);
    assert_done(peer_call(holder, REQUEST(JOB_DESTROY, .key = rdzv_str("job.1"))));

    for (int i = 0; i < 2; i++) {
        sim_restart(sim);
        assert_done(peer_connect(admin));
        assert_answer(show(admin, "job"), RDZV_OK,
                      "\"last_outcome\":{\"outcome\":\"failed\",\"exit_status\":3,"
                      "\"message\":\"boom\",\"job\":\"job.1\",\"launcher_host\":\"host\","
                      "\"launcher_pid\":101");
        sim_compact(sim);
    }
    sim_free(sim);
}
END_TEST

START_TEST(an_embedded_daemon_leaves_the_talking_to_its_launcher)
{
    struct peer *admin;
    struct sim *sim = start(&admin);

    sim->settings.core.omits_job_failures = true;
    peer_cut(launch(peer_in(sim, "job"), 0), true);
    sim_advance(sim, 500);
    assert_done(report(admin, "job", LAUNCH_FAILED, "boom"));
    assert_done(report(admin, "job", LAUNCH_SUCCEEDED, ""));
    ck_assert_str_eq(log_text, "");
    sim_free(sim);
}
END_TEST

START_TEST(bad_records_and_outcomes_are_refused)
{
    static const char large[RDZV_COMMAND_MAX + 1];
    struct peer *admin;
    struct sim *sim = start(&admin);
    struct peer *peer = peer_in(sim, "job");

    assert_answer(peer_call(peer, REQUEST(LAUNCH, .launch.pids = rdzv_str("abc"))),
                  RDZV_ERR_INVALID, "3 bytes of pids");
    assert_answer(peer_call(peer, REQUEST(LAUNCH, .launch.command = {large, sizeof(large)})),
                  RDZV_ERR_INVALID, "4097 of command");
    assert_answer(peer_await(launch(launch(peer, 0), 1)), RDZV_ERR_INVALID, "has one already");
    peer_send(peer, REQUEST(CANCEL, .number = (int64_t)peer->last_id - 1));
    assert_answer(peer_await(peer), RDZV_ERR_CANCELLED, "");
    ck_assert(peer_is_waiting(launch(peer, 1)));

    assert_answer(report(admin, "job", -1, ""), RDZV_ERR_INVALID, "from 0 to 5");
    assert_answer(report(admin, "job", LAUNCH_OUTCOME_COUNT, ""), RDZV_ERR_INVALID, "from 0 to 5");
    assert_answer(report(admin, "none", LAUNCH_FAILED, ""), RDZV_ERR_NOT_FOUND, "no job");
    sim_free(sim);
}
END_TEST

void add_launch_tests(Suite *suite)
{
    ADD_TESTS(suite, launchers_are_listed_by_node_and_hear_of_the_parents_abort,
              a_dead_launcher_is_logged_and_fails_nothing,
              an_outcome_needs_only_the_jobs_token_and_outlives_its_child,
              an_embedded_daemon_leaves_the_talking_to_its_launcher,
              bad_records_and_outcomes_are_refused);
}

/* SPDX-License-Identifier: MIT */
/* Ranks that really meet, on the embedded daemon and on a shared one. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "client/admin.h"
#include "common/clock.h"
#include "tests/integration/run/launch.h"
#include "tests/integration/run/rank.h"
#include "tests/lib/daemon.h"

static void meet_and_leave(void)
{
    assert_ok(rdzv_group_barrier(world, RDZV_DEFAULT_TIMEOUT));
    leave();
}

static void count_ranks(int rank, int size)
{
    int64_t count;

    join();
    ck_assert_int_eq(rdzv_group_rank(world), rank);
    ck_assert_int_eq(rdzv_group_local_size(world), size);
    assert_ok(rdzv_add(client, rdzv_str("count"), 1, NULL));
    assert_ok(rdzv_group_barrier(world, RDZV_DEFAULT_TIMEOUT));
    assert_ok(rdzv_add(client, rdzv_str("count"), 0, &count));
    printf("count %d\njob %s\n", (int)count, getenv("RDZV_JOB"));
    meet_and_leave();
}

/* @p flag and @p variable may be NULL. */
static struct process *launch(rank_fn *function, const char *flag, const char *variable)
{
    const struct process_options options = {.env = ARGS(rank_variable(function), variable),
                                            .own_group = true};

    return process_start(ARGS(RDZV_RUN, "-n", "3", flag ? flag : "--", rank_program()), &options);
}

/* Returns the name of the job. */
static const char *assert_counts(struct process *run, const char *count)
{
    assert_exits(run, 0);
    ck_assert_str_eq(run->err, "");
    ck_assert_str_eq(process_wait_line(run, "count "), count);

    const char *job = process_wait_line(run, "job ");
    process_free(run);
    return job;
}

static bool job_exists(const struct daemon *daemon, const char *name)
{
    struct rdzv_client_options options = RDZV_CLIENT_OPTIONS_INIT;
    struct rdzv_wire_request show = {.op = RDZV_OP_JOB_SHOW, .key = rdzv_str(name)};
    struct rdzv_client *admin;
    struct rdzv_value answer = {0};

    options.endpoint = daemon->endpoint;
    assert_ok(rdzv_admin_new(&options, &admin));
    assert_ok(rdzv_client_connect(admin));
    enum rdzv_status status = rdzv_admin_call(admin, &show, &answer);
    ck_assert_msg(status == RDZV_OK || status == RDZV_ERR_NOT_FOUND, "%s", rdzv_errmsg());
    rdzv_value_free(&answer);
    rdzv_client_free(admin);
    return status == RDZV_OK;
}

START_TEST(two_launches_meet_apart_on_their_own_daemons)
{
    struct process *first = launch(count_ranks, NULL, NULL);
    struct process *second = launch(count_ranks, NULL, "RDZV_ENDPOINT=");

    assert_counts(first, "3");
    assert_counts(second, "3");
}
END_TEST

START_TEST(an_unnamed_job_is_created_and_destroyed)
{
    struct daemon daemon = daemon_start(NULL);
    struct process *first = launch(count_ranks, NULL, daemon.variable);
    struct process *second = launch(count_ranks, formatted("-e%s", daemon.endpoint),
                                    formatted("RDZV_ENDPOINT=unix:%s", temp_path("absent")));
    const char *first_job = assert_counts(first, "3"), *second_job = assert_counts(second, "3");

    ck_assert_str_ne(first_job, second_job);
    ck_assert(!job_exists(&daemon, first_job) && !job_exists(&daemon, second_job));
    daemon_stop(&daemon);
}
END_TEST

static void wait_until_shown(const struct daemon *daemon, const char *text)
{
    uint64_t deadline_ms = rdzv_after(rdzv_now_ms(), PROCESS_WAIT_MS);

    for (bool is_shown = false; !is_shown;) {
        struct process *cli =
            process_run(ARGS(STORE_CLI, "-e", daemon->endpoint, "job", "show"), NULL);

        is_shown = strstr(cli->out, text);
        ck_assert_msg(is_shown || rdzv_now_ms() < deadline_ms, "no \"%s\" in %s", text, cli->out);
        process_free(cli);
    }
}

/* A ttl runs while a job has no client, and ranks may compute for days without one. */
START_TEST(an_unnamed_job_has_a_ttl_that_runs_once_the_launcher_is_dead)
{
    static const char until_idle[] =
        "until \"$0\" job show \"$1\" --json | grep '\"state\": *\"idle\"'; do sleep 0.02; done";
    struct daemon daemon = daemon_start(NULL);
    const struct process_options options = {.env = ARGS(daemon.variable)};
    struct process *run = process_start(
        ARGS(RDZV_RUN, "-n1", "sh", "-c", "echo \"job $RDZV_JOB\"; exec sleep 100"), &options);
    const char *job = process_wait_line(run, "job ");
    struct process *show = process_run(ARGS(STORE_CLI, "job", "show", job), &options);

    assert_contains(show->out, "ttl 1d");
    wait_until_shown(&daemon, "active");
    process_free(show);
    process_signal(run, SIGKILL);
    show = process_run(ARGS("sh", "-c", until_idle, STORE_CLI, job), &options);
    assert_exits(show, 0);
    process_free(show);
    process_free(run);
    daemon_stop(&daemon);
}
END_TEST

START_TEST(a_named_job_keeps_its_keys)
{
    struct daemon daemon = daemon_start(NULL);

    ck_assert_str_eq(assert_counts(launch(count_ranks, "-jmine", daemon.variable), "3"), "mine");
    assert_counts(launch(count_ranks, "-jmine", daemon.variable), "6");
    ck_assert(job_exists(&daemon, "mine"));
    daemon_stop(&daemon);
}
END_TEST

START_TEST(the_launcher_may_start_before_the_daemon)
{
    const char *address = formatted("unix:%s", temp_path("socket"));
    struct process *run = launch(count_ranks, formatted("-e%s", address), NULL);

    process_wait_line(run, "waiting for the daemon");
    struct daemon daemon = daemon_start(ARGS("--listen", address));
    assert_exits(run, 0);
    process_free(run);
    daemon_stop(&daemon);
}
END_TEST

START_TEST(a_daemon_that_never_comes_is_named)
{
    const char *path = temp_path("absent");
    struct process *run = launch(count_ranks, formatted("-eunix:%s", path), "RDZV_TIMEOUT=100ms");

    assert_exits(run, 125);
    assert_contains(process_wait_line(run, "create a job: "), path);
    process_free(run);
}
END_TEST

static void allow_few_files(void)
{
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64});
}

START_TEST(the_embedded_daemon_says_why_it_drops_or_cannot_accept_a_connection)
{
    const char *script = "port=/dev/tcp/${RDZV_ENDPOINT/://}; echo nonsense >$port;"
                         "for i in {1..35}; do exec {fd}<>$port; done; exec sleep 100";
    struct process *run =
        process_start(ARGS(RDZV_RUN, "-n2", "--serve", "-e127.0.0.1:0", "bash", "-c", script),
                      &(struct process_options){.prepare = allow_few_files});

    process_wait_line(run, "rdzv-run: daemon: warning: dropped 127.0.0.1:");
    process_wait_line(run, "Raise the limit on open files");
    process_free(run);
}
END_TEST

static void rank_1_is_killed(int rank, int size)
{
    (void)size;
    join();
    if (rank == 1)
        raise(SIGKILL);
    wait_and_complain();
}

START_TEST(survivors_have_time_to_name_the_lost_rank)
{
    struct process *run = launch(rank_1_is_killed, NULL, NULL);

    assert_exits(run, 128 + SIGKILL);
    ck_assert_int_eq(count_of(run->out, "survivor: "), 2);
    assert_contains(process_wait_line(run, "survivor: "), "rank 1");
    ck_assert_int_eq(count_of(run->err, "rdzv-run: "), 1);
    assert_contains(run->err, "rdzv-run: rank 1 (pid ");
    process_free(run);
}
END_TEST

START_TEST(the_lost_rank_is_reported_even_if_it_exits_last)
{
    struct process *run = launch(rank_2_fails_slowly, NULL, NULL);

    assert_exits(run, 7);
    assert_contains(run->err, "rdzv-run: rank 2 (pid ");
    process_free(run);
}
END_TEST

static void rank_1_is_killed_after_a_recovery(int rank, int size)
{
    struct rdzv_group *again;

    (void)size;
    join();
    if (rank == 0)
        assert_ok(rdzv_group_abort(world, "a failure that the job gets over"));
    assert_ok(rdzv_group_join(client, NULL, &again));
    world = again;
    if (rank == 1)
        raise(SIGKILL);
    wait_and_complain();
}

START_TEST(a_failure_that_the_job_got_over_is_not_blamed)
{
    struct process *run = launch(rank_1_is_killed_after_a_recovery, NULL, NULL);

    assert_exits(run, 128 + SIGKILL);
    assert_contains(run->err, "rdzv-run: rank 1 (pid ");
    process_free(run);
}
END_TEST

static void meet_when_told(int rank, int size)
{
    sigset_t go;
    int signal;

    (void)size;
    sigemptyset(&go);
    sigaddset(&go, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &go, NULL);
    join();
    printf("joined %d\n", rank);
    sigwait(&go, &signal);
    meet_and_leave();
}

START_TEST(a_job_suspended_past_its_peer_timeout_loses_no_rank)
{
    struct process *run = launch(meet_when_told, NULL, "RDZV_PEER_TIMEOUT=2s");

    for (int rank = 0; rank < 3; rank++)
        process_wait_line(run, formatted("joined %d", rank));
    ck_assert_int_eq(kill(-run->pid, SIGSTOP), 0);
    usleep(2500 * 1000);
    ck_assert_int_eq(kill(-run->pid, SIGCONT), 0);
    process_signal(run, SIGUSR1);
    assert_exits(run, 0);
    process_free(run);
}
END_TEST

START_TEST(a_launch_of_one_node_stops_when_its_job_is_aborted_or_destroyed)
{
    const char *verb = _i % 2 ? "abort" : "destroy";
    struct daemon daemon = daemon_start(NULL);
    struct process *run =
        process_start(LAUNCH("echo rank $$; exec sleep 100", "-n1", "-e", daemon.endpoint,
                             "-jtrain", "--max-restarts=3", _i / 2 ? "--fresh-job" : "--"),
                      NULL);
    pid_t rank = wait_for_pid(run, "rank");

    wait_until_shown(&daemon, formatted("%d", rank));

    struct process *cli =
        process_run(ARGS(STORE_CLI, "-e", daemon.endpoint, "job", verb, "train"), NULL);
    assert_exits(cli, 0);
    assert_exits(run, 125);
    assert_contains(run->err, _i % 2 ? "job train was aborted" : " ended: ");
    ck_assert_int_eq(count_of(run->out, "rank"), 1);
    process_free(cli);
    process_free(run);
    daemon_stop(&daemon);
}
END_TEST

START_TEST(destroying_the_job_ends_the_pause_before_a_restart)
{
    struct daemon daemon = daemon_start(NULL);
    struct process *run = process_start(
        LAUNCH("exit 1", "-n1", "-e", daemon.endpoint, "-jtrain", "--max-restarts=100"), NULL);

    process_wait_line(run, " of 100) in ");
    wait_until_shown(&daemon, "exit 1");

    struct process *cli =
        process_run(ARGS(STORE_CLI, "-e", daemon.endpoint, "job", "destroy", "train"), NULL);
    assert_exits(run, 125);
    assert_contains(run->err, "it was destroyed");
    process_free(cli);
    process_free(run);
    daemon_stop(&daemon);
}
END_TEST

START_TEST(the_daemon_hears_of_each_outcome)
{
    struct daemon daemon = daemon_start(NULL);
    struct process *run = process_run(LAUNCH("exit $((RDZV_RESTART_COUNT + 3))", "-n1", "-e",
                                             daemon.endpoint, "-jtrain", "--max-restarts=1"),
                                      NULL);

    assert_exits(run, 4);
    process_wait_line(daemon.process, "exited with status 3");
    process_wait_line(daemon.process, "exited with status 4");
    wait_until_shown(&daemon, "exited with status 4");
    process_free(run);
    daemon_stop(&daemon);
}
END_TEST

void add_job_tests(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "jobs");

    tcase_add_test(tcase, two_launches_meet_apart_on_their_own_daemons);
    tcase_add_test(tcase, an_unnamed_job_is_created_and_destroyed);
    tcase_add_test(tcase, an_unnamed_job_has_a_ttl_that_runs_once_the_launcher_is_dead);
    tcase_add_test(tcase, a_named_job_keeps_its_keys);
    tcase_add_loop_test(tcase, a_launch_of_one_node_stops_when_its_job_is_aborted_or_destroyed, 0,
                        4);
    tcase_add_test(tcase, destroying_the_job_ends_the_pause_before_a_restart);
    tcase_add_test(tcase, the_daemon_hears_of_each_outcome);
    tcase_add_test(tcase, the_launcher_may_start_before_the_daemon);
    tcase_add_test(tcase, a_daemon_that_never_comes_is_named);
    tcase_add_test(tcase, the_embedded_daemon_says_why_it_drops_or_cannot_accept_a_connection);
    tcase_add_test(tcase, survivors_have_time_to_name_the_lost_rank);
    tcase_add_test(tcase, the_lost_rank_is_reported_even_if_it_exits_last);
    tcase_add_test(tcase, a_failure_that_the_job_got_over_is_not_blamed);
    tcase_add_test(tcase, a_job_suspended_past_its_peer_timeout_loses_no_rank);
}

/* SPDX-License-Identifier: MIT */
/* rdzv-run's registration, against daemons that stall, forget, die and come back. */
#include <poll.h>
#include <stdlib.h>

#include "tests/integration/launches/cases.h"

#define REGISTRAR built_path("tests/integration/launches/registrar")
#define REGISTERED "runs attempt 0"

/* Its output lives until the test ends. */
static const char *cli(const char *const *argv)
{
    struct process *process = process_run(argv, NULL);

    assert_exits(process, 0);

    const char *out = formatted("%s", process->out);
    process_free(process);
    return out;
}

#define CLI(...) cli(ARGS(STORE_CLI, __VA_ARGS__))
#define SHOW(job) CLI("--json", "job", "show", job)

/* The job is the one that the user named, unless it is @p temporary. */
static struct process *start_registrar(const char *job, bool temporary)
{
    const struct process_options options = {
        .env = ARGS(temporary ? "RDZV_JOB" : formatted("RDZV_JOB=%s", job))};
    struct process *registrar =
        process_start(ARGS(REGISTRAR, job, "train", "--name", "a b", ""), &options);

    process_wait_line(registrar, "started");
    return registrar;
}

static struct process *register_in(const char *job)
{
    struct process *registrar = start_registrar(job, false);

    process_wait_line(the_daemon.process, formatted("pid %d) " REGISTERED, registrar->pid));
    return registrar;
}

static void await_registration(const char *job)
{
    uint64_t deadline = rdzv_now_ms() + PROCESS_WAIT_MS / 2;

    while (!strstr(SHOW(job), "7002")) {
        ck_assert_msg(rdzv_now_ms() < deadline, "the launcher never registered");
        poll(NULL, 0, 20);
    }
}

static void stop(struct process *registrar)
{
    process_signal(registrar, SIGTERM);
    assert_exits(registrar, 0);
    process_free(registrar);
}

static void assert_hears(struct process *registrar, const char *reason)
{
    assert_exits(registrar, 3);
    ck_assert_msg(strncmp(registrar->out, reason, strlen(reason)) == 0, "%s", registrar->out);
    process_free(registrar);
}

START_TEST(a_launcher_is_listed_until_it_reports_its_outcome)
{
    struct process *registrar = register_in("job");

    assert_contains(SHOW("job"), "train --name 'a b' ''");
    assert_contains(SHOW("job"), "7002");
    stop(registrar);
    assert_contains(process_wait_line(the_daemon.process, "job job: launch failed"),
                    "exit status 9: rank 5:\\x0aboom");
    assert_contains(SHOW("job"), "boom");
    ck_assert_ptr_null(strstr(SHOW("job"), "7002"));
    ck_assert_ptr_null(strstr(the_daemon.process->err, "lost the launcher"));
}
END_TEST

START_TEST(a_launcher_hears_of_an_abort_and_a_destroy_and_outlasts_a_reset)
{
    struct process *aborted = register_in("a"), *reset = register_in("r");
    struct process *destroyed = register_in("d");

    CLI("job", "abort", "a");
    CLI("job", "reset", "r");
    CLI("job", "destroy", "d");
    assert_hears(aborted, "job a was aborted from");
    await_registration("r");
    ck_assert(process_running(reset));
    process_free(reset);
    assert_hears(destroyed, "job d ended: it was destroyed\n");
}
END_TEST

START_TEST(a_killed_launcher_is_logged_and_forgotten)
{
    restart_daemon(ARGS("--peer-timeout", "never", "--resume-grace", "10ms"));
    process_free(register_in("job"));
    process_wait_line(the_daemon.process, "job job: lost the launcher of node 0");
    ck_assert_ptr_null(strstr(SHOW("job"), "7002"));
}
END_TEST

START_TEST(a_launcher_that_was_forgotten_registers_again)
{
    restart_daemon(ARGS("--peer-timeout", "300ms"));

    struct process *registrar = register_in("job");
    process_suspend(registrar);
    process_wait_line(the_daemon.process, "lost the launcher");
    process_signal(registrar, SIGCONT);
    await_registration("job");
    stop(registrar);
}
END_TEST

START_TEST(a_job_that_is_gone_is_not_created_again)
{
    const char *address = formatted("unix:%s", temp_path("socket"));

    restart_daemon(ARGS("--listen", address));

    struct process *named = register_in("named");
    restart_daemon(ARGS("--listen", address));

    struct process *temporary = start_registrar("temporary", true);
    process_wait_line(the_daemon.process, "there is no job \"named\"");
    process_wait_line(the_daemon.process, "there is no job \"temporary\"");
    ck_assert_ptr_null(strstr(the_daemon.process->err, ": created"));

    CLI("job", "create", "named");
    process_wait_line(the_daemon.process, REGISTERED);
    stop(named);
    stop(temporary);
}
END_TEST

START_TEST(a_record_survives_an_upgrade_and_a_crash)
{
    const char *const *flags =
        ARGS("--listen", formatted("unix:%s", temp_path("socket")), "--state-dir", temp_folder());

    restart_daemon(flags);

    struct process *registrar = register_in("job");
    process_signal(the_daemon.process, SIGUSR2);
    process_wait_line(the_daemon.process, "upgrading in place");
    assert_contains(SHOW("job"), "7002");
    daemon_kill(&the_daemon);
    the_daemon = daemon_start(flags);
    assert_contains(SHOW("job"), "7002");
    CLI("job", "abort", "job");
    assert_hears(registrar, "job job was aborted");
}
END_TEST

START_TEST(a_stalled_or_absent_daemon_does_not_hold_a_launcher)
{
    struct process *registrar = register_in("job");

    daemon_hold(&the_daemon);
    stop(registrar);
    daemon_let_go(&the_daemon);

    ck_assert_int_eq(setenv("RDZV_ENDPOINT", formatted("unix:%s", temp_path("absent")), 1), 0);
    stop(start_registrar("job", false));
}
END_TEST

void add_record_tests(Suite *suite)
{
    add_daemon_case(suite, "records",
                    TESTS(a_launcher_is_listed_until_it_reports_its_outcome,
                          a_launcher_hears_of_an_abort_and_a_destroy_and_outlasts_a_reset,
                          a_killed_launcher_is_logged_and_forgotten,
                          a_launcher_that_was_forgotten_registers_again,
                          a_job_that_is_gone_is_not_created_again,
                          a_record_survives_an_upgrade_and_a_crash,
                          a_stalled_or_absent_daemon_does_not_hold_a_launcher));
}

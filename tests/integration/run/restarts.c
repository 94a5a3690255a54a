/* SPDX-License-Identifier: MIT */
/* --max-restarts and --torch on one node: what each attempt starts from. */
#include <stdlib.h>
#include <unistd.h>

#include "tests/integration/run/launch.h"
#include "tests/lib/daemon.h"

/* One rank that prints what it finds, leaves a key, and succeeds in its third attempt. */
static const char third_time_lucky[] =
    "echo \"attempt$RDZV_RESTART_COUNT found $($CLI add visits 1)\";"
    "echo \"job$RDZV_RESTART_COUNT $RDZV_JOB\"; echo \"tag$RDZV_RESTART_COUNT $RDZV_ATTEMPT\";"
    "echo \"port$RDZV_RESTART_COUNT $MASTER_PORT\"; [ $RDZV_RESTART_COUNT = 2 ] || exit 9";

static struct process *run_with_cli(const char *const *argv, const char *variable)
{
    return process_run(
        argv, &(struct process_options){.env = ARGS(formatted("CLI=%s", STORE_CLI), variable)});
}

static void assert_differs_each_time(struct process *run, const char *name)
{
    const char *values[3];

    for (int i = 0; i < 3; i++)
        values[i] = process_wait_line(run, formatted("%s%d ", name, i));
    for (int i = 0; i < 3; i++)
        ck_assert_str_ne(values[i], values[(i + 1) % 3]);
}

static const char *cli_output(const struct daemon *daemon, const char *arguments)
{
    struct process *cli =
        run_with_cli(ARGS("sh", "-c", formatted("$CLI %s", arguments)), daemon->variable);
    const char *output = formatted("%s", cli->out);

    assert_exits(cli, 0);
    process_free(cli);
    return output;
}

START_TEST(each_attempt_starts_with_no_keys)
{
    struct daemon daemon = daemon_start(NULL);
    struct process *run = run_with_cli(LAUNCH(third_time_lucky, "-n1", "--max-restarts", "5"),
                                       _i ? daemon.variable : NULL);

    assert_exits(run, 0);
    ck_assert_int_eq(count_of(run->out, " found 1\n"), 3);
    assert_differs_each_time(run, "tag");
    ck_assert_int_eq(count_of(run->err, "exited with status 9 on "), 2);
    ck_assert_int_eq(count_of(run->err, "\nrdzv-run: restarting"), 2);
    assert_contains(run->err, "restarting all ranks (2 of 5)");
    ck_assert_ptr_null(strstr(cli_output(&daemon, "jobs"), "run-"));
    process_free(run);
    daemon_stop(&daemon);
}
END_TEST

START_TEST(a_named_job_is_never_emptied)
{
    struct daemon daemon = daemon_start(NULL);
    struct process *run = run_with_cli(
        LAUNCH(third_time_lucky, "-n1", "-jmine", "--max-restarts=2"), daemon.variable);

    assert_exits(run, 0);
    assert_contains(run->out, "attempt2 found 3\n");
    assert_differs_each_time(run, "tag");
    process_free(run);
    daemon_stop(&daemon);
}
END_TEST

START_TEST(with_torch_each_attempt_has_a_job_and_a_port_of_its_own)
{
    struct daemon daemon = daemon_start(ARGS("--torch-ports", "any"));

    cli_output(&daemon, "-j mine set visits 40");

    struct process *run =
        run_with_cli(LAUNCH(third_time_lucky, "-n1", "-jmine", "--torch", "--max-restarts=2"),
                     _i ? daemon.variable : NULL);
    assert_exits(run, 0);
    ck_assert_int_eq(count_of(run->out, " found 1\n"), 3);
    assert_differs_each_time(run, "job");
    assert_differs_each_time(run, "port");
    ck_assert_str_eq(cli_output(&daemon, "-j mine get visits"), "40");
    assert_contains(run->out, "job0 mine.");
    ck_assert_ptr_null(strstr(cli_output(&daemon, "jobs"), "mine."));
    process_free(run);
    daemon_stop(&daemon);
}
END_TEST

START_TEST(torch_ranks_are_told_their_jobs_port)
{
    static const char script[] =
        "$CLI job env $RDZV_JOB | grep -q \"MASTER_PORT='$MASTER_PORT'\" && echo $MASTER_ADDR "
        "$TORCHELASTIC_USE_AGENT_STORE $TORCHELASTIC_RESTART_COUNT $GROUP_RANK $OMP_NUM_THREADS";
    struct process *run = run_with_cli(LAUNCH(script, "-n2", "--torch"),
                                       _i ? "OMP_NUM_THREADS=7" : "OMP_NUM_THREADS");

    assert_exits(run, 0);
    ck_assert_int_eq(count_of(run->out, formatted("127.0.0.1 True 0 0 %d\n", _i ? 7 : 1)), 2);
    process_free(run);
}
END_TEST

START_TEST(the_last_attempts_failure_is_the_result)
{
    struct process *run =
        process_run(LAUNCH("exit $((RDZV_RESTART_COUNT + 3))", "-n2", "--max-restarts=1"), NULL);

    assert_exits(run, 4);
    ck_assert_int_eq(count_of(run->err, "restarting"), 1);
    process_free(run);
}
END_TEST

START_TEST(a_program_that_cannot_run_is_not_restarted)
{
    struct process *run = process_run(ARGS(RDZV_RUN, "-n2", "--max-restarts=3", "/absent"), NULL);

    assert_exits(run, 127);
    ck_assert_int_eq(count_of(run->err, "\n"), 1);
    process_free(run);
}
END_TEST

START_TEST(a_job_that_is_told_to_stop_is_not_restarted)
{
    struct process *run = process_start(
        LAUNCH("trap 'exit 5' TERM; echo ready; " IDLE, "-n1", "--max-restarts=3"), NULL);

    process_wait_line(run, "ready");
    process_signal(run, SIGTERM);
    assert_exits(run, 5);
    ck_assert_int_eq(count_of(run->out, "ready"), 1);
    process_free(run);
}
END_TEST

START_TEST(with_fresh_job_a_named_job_is_left_alone)
{
    struct process *run = run_with_cli(
        LAUNCH(third_time_lucky, "-n1", "-jtrain", "--fresh-job", "--max-restarts=2"), NULL);

    assert_exits(run, 0);
    assert_contains(run->out, "attempt2 found 1\njob2 train.");
    process_free(run);
}
END_TEST

START_TEST(restarts_back_off_and_a_signal_ends_the_pause)
{
    struct process *run = process_start(LAUNCH("exit 1", "-n1", "--max-restarts=100"), NULL);

    process_wait_line(run, "restarting all ranks (5 of 100) in 1.6s");
    process_signal(run, SIGTERM);
    assert_exits(run, 128 + SIGTERM);
    process_free(run);
}
END_TEST

START_TEST(a_job_whose_reader_has_gone_is_not_restarted)
{
    struct process *run =
        process_run(ARGS("sh", "-c", "\"$0\" -n2 --max-restarts=3 yes | head -n1", RDZV_RUN), NULL);

    assert_contains(run->err, "signal 13");
    ck_assert_ptr_null(strstr(run->err, "restarting"));
    process_free(run);
}
END_TEST

void add_restart_tests(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "restarts");

    /* The index chooses between the embedded daemon and a shared one. */
    tcase_add_loop_test(tcase, each_attempt_starts_with_no_keys, 0, 2);
    tcase_add_loop_test(tcase, with_torch_each_attempt_has_a_job_and_a_port_of_its_own, 0, 2);
    tcase_add_test(tcase, a_named_job_is_never_emptied);
    tcase_add_loop_test(tcase, torch_ranks_are_told_their_jobs_port, 0, 2);
    tcase_add_test(tcase, the_last_attempts_failure_is_the_result);
    tcase_add_test(tcase, a_program_that_cannot_run_is_not_restarted);
    tcase_add_test(tcase, a_job_that_is_told_to_stop_is_not_restarted);
    tcase_add_test(tcase, with_fresh_job_a_named_job_is_left_alone);
    tcase_add_test(tcase, restarts_back_off_and_a_signal_ends_the_pause);
    tcase_add_test(tcase, a_job_whose_reader_has_gone_is_not_restarted);
}

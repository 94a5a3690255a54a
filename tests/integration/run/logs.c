/* SPDX-License-Identifier: MIT */
/* --log-dir, and torchrun's flags for output. */
#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/integration/run/launch.h"

#define GREET "echo out$RANK; echo err$RANK >&2"

/* What makes a command line torchrun's, with a program that is no Python script. */
#define AS_TORCHRUN "--standalone", "--no-python", "--nproc-per-node"

static const char *logs;

static void set_up(void)
{
    logs = temp_path("not/yet");
}

static size_t count_files(const char *pattern)
{
    glob_t found;
    size_t count = glob(formatted("%s/%s", logs, pattern), 0, NULL, &found) ? 0 : found.gl_pathc;

    globfree(&found);
    return count;
}

/* The path that matches @p pattern in the log folder. There must be only one. */
static const char *log_path(const char *pattern)
{
    glob_t found;

    ck_assert_msg(glob(formatted("%s/%s", logs, pattern), 0, NULL, &found) == 0 &&
                      found.gl_pathc == 1,
                  "not one file is %s", pattern);

    const char *path = formatted("%s", found.gl_pathv[0]);
    globfree(&found);
    return path;
}

static void assert_log(const char *pattern, const char *expected)
{
    char *text = read_file(log_path(pattern), NULL);

    ck_assert_str_eq(text, expected);
    free(text);
}

START_TEST(every_attempt_rank_and_stream_has_a_file_and_is_still_shown)
{
    struct process *run = process_run(LAUNCH(GREET "; [ $RANK$RDZV_RESTART_COUNT != 10 ]", "-n",
                                             "2", "--max-restarts", "1", "--log-dir", logs),
                                      NULL);

    assert_exits(run, 0);
    ck_assert_int_eq(count_of(run->out, "out1\n"), 2);
    assert_contains(run->err, "err0\n");
    ck_assert_uint_eq(count_files("*"), 1);
    ck_assert_uint_eq(count_files("*/attempt_[01]/[01]/std???.log"), 8);
    assert_log("*/attempt_0/1/stderr.log", "err1\n");
    assert_log("*/attempt_1/0/stdout.log", "out0\n");
    process_free(run);
}
END_TEST

START_TEST(a_launch_with_the_same_name_gets_another_folder)
{
    for (int i = 0; i < 2; i++) {
        struct process *run = process_run(
            LAUNCH(GREET, "--no-python", "--rdzv-id", "train", "--log-dir", logs), NULL);

        assert_exits(run, 0);
        process_free(run);
    }
    ck_assert_uint_eq(count_files("train_*/attempt_0/0/stdout.log"), 2);
}
END_TEST

START_TEST(a_folder_that_cannot_be_written_starts_no_rank)
{
    const char *const folders[] = {"/proc", "/proc/absent/logs", "/dev/zero"};
    struct process *run = process_run(LAUNCH(GREET, "-n", "1", "--log-dir", folders[_i]), NULL);

    assert_exits(run, 125);
    assert_contains(run->err, formatted("cannot write logs in \"%s\": ", folders[_i]));
    ck_assert_str_eq(run->out, "");
    process_free(run);
}
END_TEST

START_TEST(a_log_that_is_full_is_reported_once_and_stops_nothing)
{
    const char *script = "(trap '' XFSZ; ulimit -f 1; \"$0\" -n 2 --log-dir \"$1\" seq 1000; "
                         "echo status $?) 2>&1 | cat";
    struct process *run = process_run(ARGS("sh", "-c", script, RDZV_RUN, logs), NULL);

    assert_contains(run->out, "status 0\n");
    ck_assert_int_eq(count_of(run->out, "stdout.log: File too large; the job goes on"), 1);
    ck_assert_int_eq(count_of(run->out, "1000\n"), 2);
    process_free(run);
}
END_TEST

START_TEST(redirects_and_tee_choose_streams_by_rank)
{
    struct process *run = process_run(
        LAUNCH(GREET, AS_TORCHRUN, "2", "-r", "0:1,1:2", "-t", "1:1", "--log-dir", logs), NULL);

    assert_exits(run, 0);
    ck_assert_str_eq(run->out, "[default1]:out1\n");
    ck_assert_str_eq(run->err, "err0\n");
    ck_assert_uint_eq(count_files("*/attempt_0/*/*"), 3);
    assert_log("*/attempt_0/0/stdout.log", "out0\n");
    assert_log("*/attempt_0/1/stdout.log", "out1\n");
    assert_log("*/attempt_0/1/stderr.log", "err1\n");
    process_free(run);
}
END_TEST

START_TEST(the_filter_on_ranks_hides_output_but_not_from_the_logs)
{
    struct process *run = process_run(LAUNCH(GREET, AS_TORCHRUN, "2", "--tee", "2", "--role", "w",
                                             "--local-ranks-filter", "1", "--log-dir", logs),
                                      NULL);

    assert_exits(run, 0);
    ck_assert_str_eq(run->out, "out1\n");
    ck_assert_str_eq(run->err, "[w1]:err1\n");
    assert_log("*/attempt_0/0/stderr.log", "err0\n");
    process_free(run);
}
END_TEST

START_TEST(a_template_is_expanded_as_python_would)
{
    struct process *run = process_run(
        LAUNCH("echo x", AS_TORCHRUN, "1", "--tee", "1", "--log-dir", logs,
               "--log-line-prefix-template",
               "${hostname} $role_name-$rank/${local_rank} $$rank $ranks ${other} ${rank $"),
        NULL);
    char host[HOST_NAME_MAX + 1];

    assert_exits(run, 0);
    ck_assert_int_eq(gethostname(host, sizeof(host)), 0);
    ck_assert_str_eq(run->out, formatted("%s default-0/0 $rank $ranks ${other} ${rank $x\n", host));
    process_free(run);
}
END_TEST

START_TEST(lines_that_match_a_filter_are_copied_to_a_file)
{
    struct process *run = process_run(
        LAUNCH("printf 'loss 1\\na\\nb\\na,b\\nlast loss'; echo loss >&2; echo oops >&2",
               AS_TORCHRUN, "2", "--tee", "0:3", "--log-dir", logs, "--duplicate-stdout-filters",
               "loss,a,,b", "--duplicate-stderr-filters", "oops"),
        NULL);

    assert_exits(run, 0);
    assert_log("*/attempt_0/filtered_stdout.log",
               "[default0]:loss 1\n[default0]:a,b\n[default0]:last loss\n");
    assert_log("*/attempt_0/filtered_stderr.log", "[default0]:oops\n");
    process_free(run);
}
END_TEST

START_TEST(dev_null_keeps_nothing_and_leaves_the_streams_alone)
{
    struct process *run =
        process_run(LAUNCH("[ -f /dev/stderr ] && echo \"<$TORCHELASTIC_ERROR_FILE>\"", AS_TORCHRUN,
                           "1", "-r", "3", "--local-ranks-filter", "1", "--log-dir", "/dev/null"),
                    NULL);

    assert_exits(run, 0);
    ck_assert_str_eq(run->out, "<>\n");
    process_free(run);
}
END_TEST

START_TEST(without_a_folder_logs_go_to_a_temporary_one_that_is_named_once)
{
    logs = temp_folder();

    struct process *run =
        process_run(LAUNCH(GREET "; [ $RDZV_RESTART_COUNT = 1 ]", AS_TORCHRUN, "1", "-r", "1",
                           "--max-restarts", "1"),
                    &(struct process_options){.env = ARGS(formatted("TMPDIR=%s", logs))});
    assert_exits(run, 0);
    ck_assert_int_eq(count_of(run->err, formatted("logs are in %s\n", log_path("rdzv-run_*"))), 1);
    assert_log("*/attempt_1/0/stdout.log", "out0\n");
    process_free(run);
}
END_TEST

START_TEST(an_error_file_is_kept_only_with_the_logs)
{
    const char *temporary = temp_folder();
    struct process *run =
        process_run(LAUNCH("echo {} > $TORCHELASTIC_ERROR_FILE", "-n", "1", "--torch", "--log-dir",
                           _i ? logs : ""),
                    &(struct process_options){.env = ARGS(formatted("TMPDIR=%s", temporary))});

    assert_exits(run, 0);
    ck_assert_int_eq(rmdir(temporary), 0);
    ck_assert_uint_eq(count_files("*/attempt_0/0/error.json"), _i);
    process_free(run);
}
END_TEST

START_TEST(a_launcher_that_is_killed_leaves_no_temporary_folder)
{
    const char *temporary = temp_folder();
    struct process *run =
        process_start(LAUNCH("echo keeper $PPID; exec sleep 100", "-n", "1", "--torch"),
                      &(struct process_options){.env = ARGS(formatted("TMPDIR=%s", temporary))});
    pid_t keeper = wait_for_pid(run, "keeper");

    process_free(run);
    wait_until_gone(keeper);
    ck_assert_int_eq(rmdir(temporary), 0);
}
END_TEST

void add_log_tests(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "logs");

    tcase_add_checked_fixture(tcase, set_up, NULL);
    tcase_add_test(tcase, every_attempt_rank_and_stream_has_a_file_and_is_still_shown);
    tcase_add_test(tcase, a_launcher_that_is_killed_leaves_no_temporary_folder);
    tcase_add_test(tcase, a_launch_with_the_same_name_gets_another_folder);
    tcase_add_loop_test(tcase, a_folder_that_cannot_be_written_starts_no_rank, 0, 3);
    tcase_add_test(tcase, a_log_that_is_full_is_reported_once_and_stops_nothing);
    tcase_add_test(tcase, redirects_and_tee_choose_streams_by_rank);
    tcase_add_test(tcase, the_filter_on_ranks_hides_output_but_not_from_the_logs);
    tcase_add_test(tcase, a_template_is_expanded_as_python_would);
    tcase_add_test(tcase, lines_that_match_a_filter_are_copied_to_a_file);
    tcase_add_test(tcase, dev_null_keeps_nothing_and_leaves_the_streams_alone);
    tcase_add_test(tcase, without_a_folder_logs_go_to_a_temporary_one_that_is_named_once);
    tcase_add_loop_test(tcase, an_error_file_is_kept_only_with_the_logs, 0, 2);
}

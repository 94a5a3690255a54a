/* SPDX-License-Identifier: MIT */
/* The command line, and what a rank finds when it starts. */
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/integration/run/launch.h"

START_TEST(ranks_learn_their_place)
{
    struct process *run = process_run(
        LAUNCH("echo $RDZV_RANK/$RDZV_SIZE $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $KEPT",
               "-n", "3"),
        &(struct process_options){.env = ARGS("RANK=7", "RDZV_SIZE=9", "KEPT=kept")});

    assert_exits(run, 0);
    for (int rank = 0; rank < 3; rank++)
        assert_contains(run->out, formatted("%d/3 %d/3 %d/3 kept\n", rank, rank, rank));
    ck_assert_int_eq(count_of(run->out, "\n"), 3);
    ck_assert_str_eq(run->err, "");
    process_free(run);
}
END_TEST

START_TEST(ranks_share_an_attempt_tag_that_no_other_launch_has)
{
    struct process *first = process_run(LAUNCH("echo tag $RDZV_ATTEMPT", "-n", "2"), NULL);
    const char *tag = process_wait_line(first, "tag ");
    struct process *second =
        process_run(LAUNCH("echo tag $RDZV_ATTEMPT", "-n", "1"),
                    &(struct process_options){.env = ARGS(formatted("RDZV_ATTEMPT=%s", tag))});

    ck_assert_str_eq(first->out, formatted("tag %s\ntag %s\n", tag, tag));
    ck_assert_str_ne(process_wait_line(second, "tag "), tag);
    process_free(first);
    process_free(second);
}
END_TEST

START_TEST(flags_after_the_program_are_its_own)
{
    struct process *run =
        process_run(ARGS(RDZV_RUN, "-n1", "printf", "<%s>", "-n", "--label", "", "a b"), NULL);

    assert_exits(run, 0);
    ck_assert_str_eq(run->out, "<-n><--label><><a b>");
    process_free(run);
}
END_TEST

START_TEST(only_rank_0_reads_standard_input)
{
    struct process *run = process_run(LAUNCH("echo \"$RANK:$(cat)\"", "-n", "3"),
                                      &(struct process_options){.input = "hello"});

    assert_exits(run, 0);
    assert_contains(run->out, "0:hello\n");
    assert_contains(run->out, "1:\n");
    assert_contains(run->out, "2:\n");
    process_free(run);
}
END_TEST

static void start_unusually(void)
{
    struct rlimit files;

    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = 40;
    setrlimit(RLIMIT_NOFILE, &files);
    signal(SIGHUP, SIG_IGN);
    signal(SIGCHLD, SIG_IGN);
}

static const char *const *const inspections[] = {
    /* Only the standard signals: glibc resets two of its own in any program with threads. */
    ARGS("sed", "-nE", "s/^(SigBlk|SigIgn).*(.{7})$/\\1 \\2/p", "/proc/self/status"),
    ARGS("grep", "open files", "/proc/self/limits"),
    ARGS("ls", "-1", "--", "/proc/self/fd"),
};

START_TEST(a_rank_starts_as_it_would_without_the_launcher)
{
    const struct process_options unusual = {.prepare = start_unusually};
    const char *const *argv = inspections[_i];
    struct process *direct = process_run(argv, &unusual);
    /* The pipes of these ranks exceed the soft limit, which the launcher raises for itself. */
    struct process *run = process_run(
        ARGS(RDZV_RUN, "-n", "12", "--label", argv[0], argv[1], argv[2], argv[3]), &unusual);

    assert_exits(direct, 0);
    ck_assert_uint_gt(direct->out_size, 0);
    assert_exits(run, 0);
    ck_assert_int_eq(count_of(run->out, "\n"), 12L * count_of(direct->out, "\n"));
    for (char *rest = direct->out, *line; *(line = strsep(&rest, "\n"));)
        assert_contains(run->out, formatted("[11] %s\n", line));
    process_free(direct);
    process_free(run);
}
END_TEST

static void close_input(void)
{
    close(STDIN_FILENO);
}

START_TEST(a_closed_standard_stream_is_not_mistaken_for_one_of_ours)
{
    struct process *run = process_run(ARGS(RDZV_RUN, "-n", "1", "readlink", "/proc/self/fd/0"),
                                      &(struct process_options){.prepare = close_input});

    ck_assert_str_eq(run->out, "/dev/null\n");
    process_free(run);
}
END_TEST

START_TEST(a_program_that_cannot_start_is_reported_once)
{
    struct process *absent = process_run(ARGS(RDZV_RUN, "-n", "4", "no-such-program"), NULL);
    struct process *folder = process_run(ARGS(RDZV_RUN, "-n", "4", temp_folder()), NULL);

    assert_exits(absent, 127);
    ck_assert_str_eq(absent->err,
                     "rdzv-run: cannot run \"no-such-program\": No such file or directory\n");
    assert_exits(folder, 126);
    ck_assert_int_eq(count_of(folder->err, "Permission denied"), 1);
    process_free(absent);
    process_free(folder);
}
END_TEST

static const struct {
    const char *arguments;
    const char *message;
} mistakes[] = {
    {"true", "with -n"},
    {"-n 2", "name the program"},
    {"-n 0 true", "-n: \"0\" is not a whole number from 1"},
    {"-n four true", "-n: \"four\""},
    {"-n 2 --frobnicate true", "--frobnicate"},
    {"-n 2 -e host:99999 true", "-e: bad address \"host:99999\""},
    {"-n 2 -j a/b true", "-j: bad job name \"a/b\""},
    {"-n 2 --grace soon true", "--grace: bad duration \"soon\""},
    {"-n 2 --max-restarts -1 true", "--max-restarts: \"-1\""},
    {"-n 2 --nodes 2 --node-rank 2 -e 127.0.0.1 -j a true", "below --nodes"},
    {"-n 2 --nodes 2 --node-rank 1 -j a true", "the same --endpoint and --job"},
    {"-n 2 --nodes 2 --node-rank 1 -e 127.0.0.1 true", "the same --endpoint and --job"},
    {"-n 2 --serve true", "--serve: say where"},
    {"-n 2 --token-file /absent true", "--token-file: \"/absent\": No such file"},
    {"-n 2 --token-file /dev/null true", "regular file"},
    {"-n 2 --torch --torch-store some true", "neither first-node nor each-node"},
    {"-n 2 --torch-store each-node true", "--torch-store: it needs --torch"},
    {"-n 2 --torch --torch-store first-node --no-relay true", "the port is on the daemon"},
    {"-n 2 --torch --allow 10.0.0.0/33 true", "--allow: bad range of addresses"},
    {"-n 2 --torch $(seq -f --allow=10.0.0.%g 65) true", "at most 64"},
    {"-n 2 --allow 10.0.0.0/8 true", "--allow: it needs --torch"},
    {"-n 2 --torch --allow 10.0.0.0/8 --no-relay true", "leave --no-relay out"},
    {"-n 2 --torch --allow 10.0.0.0/8 --torch-store each-node true", "other hosts cannot reach"},
};

START_TEST(a_mistake_is_named)
{
    const char *command = formatted("exec \"$0\" %s", mistakes[_i].arguments);
    struct process *run = process_run(ARGS("sh", "-c", command, RDZV_RUN), NULL);

    assert_exits(run, 2);
    assert_contains(run->err, mistakes[_i].message);
    process_free(run);
}
END_TEST

START_TEST(a_bad_variable_is_named)
{
    struct process *run = process_run(LAUNCH("true", "-n", "1"),
                                      &(struct process_options){.env = ARGS("RDZV_ENDPOINT=::1")});

    assert_exits(run, 2);
    assert_contains(run->err, "RDZV_ENDPOINT: bad address");
    process_free(run);
}
END_TEST

START_TEST(help_and_version_go_to_standard_output)
{
    struct process *help = process_run(ARGS(RDZV_RUN, "--help"), NULL);
    struct process *version = process_run(ARGS(RDZV_RUN, "--version"), NULL);

    assert_exits(help, 0);
    assert_contains(help->out, "Usage: rdzv-run -n");
    assert_exits(version, 0);
    ck_assert_str_eq(version->out, "rdzv-run " PACKAGE_VERSION "\n");
    process_free(help);
    process_free(version);
}
END_TEST

#define UNSHARE "unshare --net --map-current-user "

static bool can_unshare(void)
{
    struct process *trial = process_run(ARGS("sh", "-c", UNSHARE "true"), NULL);
    bool can = trial->status == 0;

    process_free(trial);
    return can;
}

START_TEST(a_rank_in_a_network_namespace_is_told_at_once_what_would_reach_it)
{
    if (!can_unshare())
        skip_test("no network namespace can be made");

    const char *script = formatted(UNSHARE "'%s' --timeout 1h barrier all", STORE_CLI);
    struct process *run = process_run(LAUNCH(script, "-n", "2"), NULL);
    ck_assert_int_ne(run->status, 0);
    assert_contains(run->err, "another network namespace");
    process_free(run);

    const char *endpoint = formatted("unix:%s", temp_path("socket"));
    run = process_run(LAUNCH(script, "-n", "2", "--serve", "--endpoint", endpoint), NULL);
    assert_exits(run, 0);
    process_free(run);
}
END_TEST

void add_starting_tests(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "starting");

    tcase_add_test(tcase, ranks_learn_their_place);
    tcase_add_test(tcase, ranks_share_an_attempt_tag_that_no_other_launch_has);
    tcase_add_test(tcase, flags_after_the_program_are_its_own);
    tcase_add_test(tcase, only_rank_0_reads_standard_input);
    tcase_add_loop_test(tcase, a_rank_starts_as_it_would_without_the_launcher, 0,
                        ARRAY_SIZE(inspections));
    tcase_add_test(tcase, a_closed_standard_stream_is_not_mistaken_for_one_of_ours);
    tcase_add_test(tcase, a_program_that_cannot_start_is_reported_once);
    tcase_add_loop_test(tcase, a_mistake_is_named, 0, ARRAY_SIZE(mistakes));
    tcase_add_test(tcase, a_rank_in_a_network_namespace_is_told_at_once_what_would_reach_it);
    tcase_add_test(tcase, a_bad_variable_is_named);
    tcase_add_test(tcase, help_and_version_go_to_standard_output);
}

/* SPDX-License-Identifier: MIT */
/* What a rank finds when it starts. */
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

START_TEST(torchruns_arguments_name_the_local_rank)
{
    static const char words[] = "${local_rank}x $local_rank/ $local_ranks $$ ${rank} $";
    struct process *theirs =
        process_run(ARGS(RDZV_RUN, "--nproc-per-node=2", "--no-python", "echo", words), NULL);
    struct process *ours = process_run(ARGS(RDZV_RUN, "-n1", "--torch", "echo", words), NULL);

    assert_contains(theirs->out, "0x 0/ $local_ranks $ ${rank} $\n");
    assert_contains(theirs->out, "1x 1/ $local_ranks $ ${rank} $\n");
    ck_assert_str_eq(ours->out, formatted("%s\n", words));
    process_free(theirs);
    process_free(ours);
}
END_TEST

static struct process *run_with_gpus(const char *variable)
{
    return process_run(
        LAUNCH("echo $RANK $LOCAL_RANK $CUDA_VISIBLE_DEVICES", "-n2", "--virtual-local-rank"),
        &(struct process_options){.env = ARGS(variable)});
}

START_TEST(with_virtual_local_ranks_each_sees_one_gpu)
{
    struct process *all = run_with_gpus("CUDA_VISIBLE_DEVICES");
    struct process *some = run_with_gpus("CUDA_VISIBLE_DEVICES=GPU-a, 5,7");
    struct process *too_few = run_with_gpus("CUDA_VISIBLE_DEVICES=4");

    assert_contains(all->out, "0 0 0\n");
    assert_contains(all->out, "1 0 1\n");
    assert_contains(some->out, "0 0 GPU-a\n");
    assert_contains(some->out, "1 0 5\n");
    assert_exits(too_few, 125);
    assert_contains(too_few->err, "too few GPUs for 2 ranks");
    ck_assert_str_eq(too_few->out, "");
    process_free(all);
    process_free(some);
    process_free(too_few);
}
END_TEST

/* Lightning takes Slurm's rank unless it finds the run ID. */
START_TEST(torch_ranks_have_one_run_id_in_all_attempts)
{
    struct process *run = process_run(
        LAUNCH("echo id$TORCHELASTIC_RESTART_COUNT/$TORCHELASTIC_MAX_RESTARTS $TORCHELASTIC_RUN_ID;"
               "[ $RDZV_RESTART_COUNT = 1 ]",
               "-n1", "--torch", "--max-restarts=2"),
        &(struct process_options){.env = ARGS("TORCHELASTIC_RUN_ID=outer")});

    assert_exits(run, 0);
    ck_assert_str_ne(process_wait_line(run, "id0/2 "), "outer");
    ck_assert_str_eq(process_wait_line(run, "id0/2 "), process_wait_line(run, "id1/2 "));
    process_free(run);
}
END_TEST

START_TEST(a_script_may_renumber_torch_ranks)
{
    const char *script = formatted("RDZV_RANK=$((1 - RANK)) exec '%s' barrier all", STORE_CLI);
    struct process *run = process_run(LAUNCH(script, "-n2", "--torch"), NULL);

    assert_exits(run, 0);
    process_free(run);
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
    tcase_add_test(tcase, torchruns_arguments_name_the_local_rank);
    tcase_add_test(tcase, with_virtual_local_ranks_each_sees_one_gpu);
    tcase_add_test(tcase, torch_ranks_have_one_run_id_in_all_attempts);
    tcase_add_test(tcase, a_script_may_renumber_torch_ranks);
    tcase_add_test(tcase, a_rank_in_a_network_namespace_is_told_at_once_what_would_reach_it);
}

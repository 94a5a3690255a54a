/* SPDX-License-Identifier: MIT */
/* rdzv-run --label. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/integration/run/launch.h"

START_TEST(each_stream_keeps_its_lines_and_an_unfinished_one_is_ended)
{
    struct process *run = process_run(
        LAUNCH("printf 'out\\n\\nlast'; printf 'e\\0r\\n' >&2", "-n", "1", "--label"), NULL);

    assert_exits(run, 0);
    ck_assert_str_eq(run->out, "[0] out\n[0] \n[0] last\n");
    ck_assert_uint_eq(run->err_size, 8);
    ck_assert_mem_eq(run->err, "[0] e\0r\n", 8);
    process_free(run);
}
END_TEST

START_TEST(lines_written_in_pieces_come_out_whole_and_in_order)
{
    struct process *run =
        process_run(LAUNCH("for i in $(seq 0 499); do printf $RANK; printf :; echo $i; done", "-n",
                           "4", "--label"),
                    NULL);
    int next[4] = {0};

    assert_exits(run, 0);
    for (char *rest = run->out, *line; *(line = strsep(&rest, "\n"));) {
        int rank = line[1] - '0';

        ck_assert_msg(rank >= 0 && rank < 4, "%s", line);

        /* A rank that the machine holds up in mid-line has the start of that line shown early. */
        const char *whole = formatted("[%d] %d:%d", rank, rank, next[rank]);
        if (strlen(line) > strlen("[0] 0:")) {
            ck_assert_str_eq(line, whole);
            next[rank]++;
        }
    }
    for (int rank = 0; rank < 4; rank++)
        ck_assert_int_eq(next[rank], 500);
    process_free(run);
}
END_TEST

START_TEST(an_endless_line_loses_nothing)
{
    struct process *run =
        process_run(LAUNCH("head -c 2500000 /dev/zero | tr '\\0' x", "-n", "1", "--label"), NULL);

    assert_exits(run, 0);
    ck_assert_int_eq(count_of(run->out, "[0] x"), 1);
    ck_assert_uint_eq(run->out_size, 2500000 + strlen("[0] \n"));
    process_free(run);
}
END_TEST

START_TEST(the_report_follows_the_failed_ranks_last_words)
{
    struct process *run =
        process_run(LAUNCH("printf 'bad input' >&2; exit 3", "-n", "1", "--label"), NULL);

    assert_exits(run, 3);
    assert_contains(run->err, "[0] bad input\nrdzv-run: the end of ");
    assert_contains(run->err, ":\n    bad input\nrdzv-run: rank 0 (pid ");
    process_free(run);
}
END_TEST

START_TEST(a_reader_that_goes_away_ends_the_writers)
{
    struct process *run =
        process_run(ARGS("sh", "-c", "\"$0\" -n 2 --label yes | head -n 1", RDZV_RUN), NULL);

    assert_contains(run->out, "] y\n");
    assert_contains(run->err, "Broken pipe");
    process_free(run);
}
END_TEST

static void write_to_a_full_disk(void)
{
    dup2(open("/dev/full", O_WRONLY), STDOUT_FILENO);
}

START_TEST(lost_output_is_a_failure)
{
    struct process *run = process_run(LAUNCH("echo result", "-n", "1", "--label"),
                                      &(struct process_options){.prepare = write_to_a_full_disk});

    assert_exits(run, 125);
    assert_contains(run->err, "output was lost: No space left on device");
    process_free(run);
}
END_TEST

static void allow_few_files(void)
{
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64});
}

START_TEST(too_few_descriptors_start_no_rank_and_name_the_limit)
{
    struct process *run = process_run(LAUNCH("echo started", "-n", "50", "--label"),
                                      &(struct process_options){.prepare = allow_few_files});

    assert_exits(run, 125);
    assert_contains(run->err, "ulimit -Hn");
    ck_assert_str_eq(run->out, "");
    process_free(run);
}
END_TEST

void add_output_tests(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "output");

    tcase_add_test(tcase, each_stream_keeps_its_lines_and_an_unfinished_one_is_ended);
    tcase_add_test(tcase, lines_written_in_pieces_come_out_whole_and_in_order);
    tcase_add_test(tcase, an_endless_line_loses_nothing);
    tcase_add_test(tcase, the_report_follows_the_failed_ranks_last_words);
    tcase_add_test(tcase, a_reader_that_goes_away_ends_the_writers);
    tcase_add_test(tcase, lost_output_is_a_failure);
    tcase_add_test(tcase, too_few_descriptors_start_no_rank_and_name_the_limit);
}

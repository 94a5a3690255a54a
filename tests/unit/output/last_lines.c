/* SPDX-License-Identifier: MIT */
/* Where a rank's last lines come from, with the test in the place of the launcher. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/unit/output/cases.h"
#include "tools/rdzv-run/output.h"

#define TRACEBACK "Traceback (most recent call last):\n  File 1\nKeyError: 3"
#define RECORD(json) "printf %s '" json "' > $0"

/* The rank is filtered out, so that nothing reaches the test's own streams. */
static struct options options = {.ranks = 1, .torch = true, .output.shown.is_given = true};

static const char *temporary;

/* Runs @p script as rank 4 in attempt 2, with its error file in $0. */
static struct output *run_rank(const char *script)
{
    struct output *output;
    int status;

    temporary = temp_folder();
    ck_assert_int_eq(setenv("TMPDIR", temporary, 1), 0);
    ck_assert_int_eq(output_new(&options, &(struct output_attempt){"id", 2, 4, 5}, &output),
                     RDZV_OK);

    pid_t pid = fork();
    if (pid == 0) {
        if (output_redirect(output, 0))
            execlp("sh", "sh", "-c", script, output_error_file(output, 0), NULL);
        _exit(127);
    }
    ck_assert_int_eq(output_start(output), RDZV_OK);
    ck_assert(waitpid(pid, &status, 0) == pid && status == 0);
    ck_assert_int_eq(output_drain(output, -1, false), RDZV_OK);
    return output;
}

static const struct {
    const char *script, *expected;
} endings[] = {
    {RECORD("{\"message\": {\"message\": \"KeyError: 4\", \"extraInfo\": {\"py_callstack\": "
            "\"Traceback (most recent call last):\\n  File 2\\nKeyError: \\u001b[1m4\\n\"}}}"),
     "Traceback (most recent call last):\n  File 2\nKeyError: 4"},
    {RECORD("{\"message\": {\"message\": \"KeyError: 4\"}}"), "KeyError: 4"},
    {RECORD("{\"message\": \"plain\"}"), "plain"},
    {RECORD("{\"message\": \"plain\"}") "; echo '" TRACEBACK "' >&2", TRACEBACK},
    {"true", "last"},
    {RECORD("{\"message\": [1]}"), "last"},
    {RECORD("{\"mess"), "last"},
    {"truncate -s 1G $0", "last"},
    {"mkfifo $0", "last"},
    {"mkdir $0", "last"},
    {"ln -s /dev/zero $0", "last"},
};

START_TEST(a_traceback_comes_before_the_error_file_and_that_before_other_lines)
{
    struct output *output = run_rank(formatted("echo last >&2; %s", endings[_i].script));
    char lines[OUTPUT_LAST_LINES_SIZE];

    output_last_lines(output, 0, lines, sizeof(lines));
    ck_assert_str_eq(lines, endings[_i].expected);
    output_free(output);
    /* Only an empty folder can be removed. */
    ck_assert_int_eq(rmdir(temporary), 0);
}
END_TEST

START_TEST(a_redirected_rank_has_last_lines_a_time_and_a_log)
{
    const char *folder = options.output.log_dir = temp_folder();
    uint64_t before_ms = rdzv_now_ms();
    char lines[OUTPUT_LAST_LINES_SIZE];

    options.output.redirects = (struct stream_choice){.is_given = true, .by_rank = {STREAM_ERR}};

    struct output *output = run_rank("printf '" TRACEBACK "' >&2");
    output_last_lines(output, 0, lines, sizeof(lines));
    ck_assert_str_eq(lines, TRACEBACK);
    ck_assert_uint_ge(output_traceback_ms(output, 0), before_ms);
    ck_assert_str_eq(output_stderr_log(output, 0),
                     formatted("%s/id/attempt_2/4/stderr.log", folder));
    output_free(output);
}
END_TEST

void add_last_lines_tests(TCase *tcase)
{
    tcase_add_loop_test(tcase, a_traceback_comes_before_the_error_file_and_that_before_other_lines,
                        0, ARRAY_SIZE(endings));
    tcase_add_test(tcase, a_redirected_rank_has_last_lines_a_time_and_a_log);
}

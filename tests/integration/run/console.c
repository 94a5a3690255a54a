/* SPDX-License-Identifier: MIT */
/* Output that passes through rdzv-run must look as if it did not, whatever it is written to. */
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/buffer.h"
#include "tests/integration/run/launch.h"

/* The launcher's standard output and error go to this file, and we read from the descriptor. */
static const char *console_path;
static int console;
static struct rdzv_buffer seen;

static void use_console(void)
{
    setsid();

    /* Only root can take control of a terminal that it has not opened for reading. */
    int fd = open(console_path, isatty(console) ? O_RDWR : O_WRONLY);
    ioctl(fd, TIOCSCTTY, 0);
    dup2(fd, STDOUT_FILENO);
    dup2(fd, STDERR_FILENO);
    close(fd);
}

static void resize(unsigned short rows, unsigned short columns)
{
    ck_assert_int_eq(ioctl(console, TIOCSWINSZ, &(struct winsize){rows, columns, 0, 0}), 0);
}

static void make_terminal(void)
{
    console = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    ck_assert(console >= 0 && unlockpt(console) == 0);
    console_path = formatted("%s", ptsname(console));
    resize(24, 100);
}

static void make_pipe(void)
{
    console_path = temp_path("pipe");
    ck_assert_int_eq(mkfifo(console_path, 0600), 0);
    console = open(console_path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    ck_assert_int_ge(console, 0);
}

static void (*const consoles[])(void) = {make_pipe, make_terminal};
static const struct process_options on_console = {.prepare = use_console};

/* Returns all that has been read so far. With NULL, it reads until the console is closed. */
static const char *read_until(const char *text)
{
    char bytes[65536];

    rdzv_buffer_printf(&seen, "%s", "");
    while (!text || !strstr((const char *)seen.data, text)) {
        ck_assert_msg(poll(&(struct pollfd){console, POLLIN, 0}, 1, PROCESS_WAIT_MS) == 1,
                      "nothing came after \"%.1500s\"", (const char *)seen.data);

        ssize_t size = read(console, bytes, sizeof(bytes));
        if (size <= 0 && !text)
            break;
        ck_assert_msg(size > 0, "no \"%s\" in \"%.1500s\"", text, (const char *)seen.data);
        rdzv_buffer_printf(&seen, "%.*s", (int)size, bytes);
    }
    return (const char *)seen.data;
}

START_TEST(standard_error_passes_byte_for_byte_and_standard_output_is_direct)
{
    struct process *run = process_run(
        LAUNCH("[ -f /dev/stdout ] && printf 'a\\0\\377\\r\\033[1m\\nb' >&2", "-n", "1"), NULL);

    assert_exits(run, 0);
    ck_assert_uint_eq(run->err_size, 10);
    ck_assert_mem_eq(run->err, "a\0\377\r\033[1m\nb", 10);
    process_free(run);
}
END_TEST

START_TEST(two_streams_to_one_place_keep_their_order)
{
    consoles[_i]();

    struct process *run = process_start(
        LAUNCH("for i in $(seq 300); do printf o; printf e >&2; done", "-n", "1"), &on_console);
    ck_assert_int_eq(count_of(read_until(NULL), "oe"), 300);
    ck_assert_uint_eq(seen.size, 600);
    assert_exits(run, 0);
    process_free(run);
}
END_TEST

START_TEST(the_lines_of_ranks_that_fill_a_pipe_stay_whole)
{
    make_pipe();

    struct process *run = process_start(
        LAUNCH("line=$(printf %0999d 0 | tr 0 $RANK); for i in $(seq 300); do echo $line; done",
               "-n", "4"),
        &on_console);
    const char *line = read_until(NULL);
    size_t whole = 0;

    for (; *line; line += strcspn(line, "\n") + 1)
        whole += strspn(line, (char[]){line[0], '\0'}) == 999;
    ck_assert_uint_eq(whole, 1200);
    assert_exits(run, 0);
    process_free(run);
}
END_TEST

START_TEST(a_terminal_stays_a_terminal_and_its_new_size_is_announced)
{
    make_terminal();

    struct process *run = process_start(
        LAUNCH("trap 'stty size <&2' WINCH; [ -t 1 ] && [ -t 2 ] && stty size <&2; " IDLE, "-n",
               "1", "--log-dir", _i ? temp_folder() : ""),
        &on_console);
    ck_assert_str_eq(read_until("\n"), "24 100\r\n");
    resize(50, 132);
    read_until("50 132\r\n");
    process_free(run);
}
END_TEST

START_TEST(a_sole_rank_at_a_keyboard_has_the_real_terminal)
{
    make_terminal();

    struct process *run = process_start(
        ARGS("sh", "-c", "exec \"$0\" -n 1 sh -c 'tty <&2' </dev/tty", RDZV_RUN), &on_console);
    ck_assert_str_eq(read_until(NULL), formatted("%s\r\n", console_path));
    assert_exits(run, 0);
    process_free(run);
}
END_TEST

static const struct {
    const char *flag, *script, *expected;
} unfinished[] = {
    {"--", "printf 'name? ' >&2; " IDLE, "name? "},
    {"--label", "printf 'name? '; " IDLE, "[0] name? "},
    {"--label", "printf '\\r1%%\\r2%%' >&2; " IDLE, "[0] 1%\r[0] 2%"},
};

START_TEST(prompts_and_bars_appear_while_the_rank_waits)
{
    make_pipe();

    struct process *run =
        process_start(LAUNCH(unfinished[_i].script, "-n", "1", unfinished[_i].flag), &on_console);
    ck_assert_str_eq(read_until(unfinished[_i].expected), unfinished[_i].expected);
    process_free(run);
}
END_TEST

START_TEST(a_reader_that_goes_away_ends_a_rank_that_writes_errors)
{
    make_pipe();

    struct process *run = process_start(LAUNCH("exec yes >&2", "-n", "1"), &on_console);
    read_until("y\n");
    close(console);
    assert_exits(run, 128 + SIGPIPE);
    process_free(run);
}
END_TEST

/* Starts a rank that writes more than the console takes, and waits until it has ended. */
static struct process *start_with_stalled_reader(const char *logs)
{
    const char *pid_path = temp_path("pid");

    make_pipe();
    ck_assert_int_gt(fcntl(console, F_SETPIPE_SZ, 4096), 0);

    struct process *run =
        process_start(LAUNCH(formatted("echo $$ > %s; seq 8000; echo end", pid_path), "-n", "1",
                             "--label", "--log-dir", logs),
                      &on_console);
    ck_assert_int_eq(poll(&(struct pollfd){console, POLLIN, 0}, 1, PROCESS_WAIT_MS), 1);

    char *pid = read_file(pid_path, NULL);
    wait_until_gone((pid_t)strtol(pid, NULL, 10));
    free(pid);
    return run;
}

START_TEST(a_slow_reader_gets_everything)
{
    struct process *run = start_with_stalled_reader("");

    ck_assert_int_eq(count_of(read_until(NULL), "\n"), 8001);
    assert_exits(run, 0);
    process_free(run);
}
END_TEST

START_TEST(a_stalled_reader_holds_up_neither_a_signal_nor_the_logs)
{
    const char *logs = temp_folder();
    struct process *run = start_with_stalled_reader(logs);

    process_signal(run, SIGTERM);
    process_wait(run);
    ck_assert(try_script(formatted("grep -qx end %s/*/attempt_0/0/stdout.log", logs)));
    process_free(run);
}
END_TEST

START_TEST(a_full_disk_is_a_failure_only_for_standard_output)
{
    const char *limited = "trap '' XFSZ; ulimit -f 1; exec \"$0\" -n 1 seq 1000 2>&1";
    struct process *both = process_run(ARGS("sh", "-c", limited, RDZV_RUN), NULL);
    struct process *errors = process_run(
        ARGS("sh", "-c", "exec \"$0\" -n 1 sh -c 'echo >&2' 2>/dev/full", RDZV_RUN), NULL);

    assert_exits(both, 125);
    assert_exits(errors, 0);
    process_free(both);
    process_free(errors);
}
END_TEST

static void allow_few_files(void)
{
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64});
}

START_TEST(with_few_descriptors_ranks_write_directly)
{
    struct process *run = process_run(LAUNCH("[ -f /dev/stderr ] && echo direct >&2", "-n", "50"),
                                      &(struct process_options){.prepare = allow_few_files});

    assert_exits(run, 0);
    ck_assert_int_eq(count_of(run->err, "direct\n"), 50);
    process_free(run);
}
END_TEST

void add_console_tests(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "console");

    tcase_add_test(tcase, standard_error_passes_byte_for_byte_and_standard_output_is_direct);
    tcase_add_loop_test(tcase, two_streams_to_one_place_keep_their_order, 0, ARRAY_SIZE(consoles));
    tcase_add_test(tcase, the_lines_of_ranks_that_fill_a_pipe_stay_whole);
    tcase_add_loop_test(tcase, a_terminal_stays_a_terminal_and_its_new_size_is_announced, 0, 2);
    tcase_add_test(tcase, a_sole_rank_at_a_keyboard_has_the_real_terminal);
    tcase_add_loop_test(tcase, prompts_and_bars_appear_while_the_rank_waits, 0,
                        ARRAY_SIZE(unfinished));
    tcase_add_test(tcase, a_reader_that_goes_away_ends_a_rank_that_writes_errors);
    tcase_add_test(tcase, a_slow_reader_gets_everything);
    tcase_add_test(tcase, a_stalled_reader_holds_up_neither_a_signal_nor_the_logs);
    tcase_add_test(tcase, a_full_disk_is_a_failure_only_for_standard_output);
    tcase_add_test(tcase, with_few_descriptors_ranks_write_directly);
}

/* SPDX-License-Identifier: MIT */
/* The reader of standard error stalls, as a log collector or a paused terminal does. */
#include <fcntl.h>
#include <pty.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "client/admin.h"
#include "common/address.h"
#include "common/clock.h"
#include "tests/integration/service/fixture.h"
#include "tests/lib/ranks.h"

enum stream {
    PIPE,
    NONBLOCKING_PIPE,
    SOCKET, /* As under journald. */
    TERMINAL,
    STREAM_COUNT
};

/* Their lines outgrow the daemon's queue and the kernel's buffer. Each has two. */
enum {
    JOBS = 1500
};

#define DROPPED "warning: dropped "

static int writer_fd;
static FILE *reader;
static struct daemon rdzvd;
static const char *metrics_address;

static void open_stream(enum stream stream)
{
    int ends[2];

    if (stream == SOCKET)
        ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    else if (stream == TERMINAL && openpty(&ends[0], &ends[1], NULL, NULL, NULL) != 0)
        skip_test("there are no pseudo-terminals");
    else if (stream != TERMINAL)
        ck_assert_int_eq(pipe(ends), 0);
    if (stream == NONBLOCKING_PIPE)
        ck_assert_int_eq(fcntl(ends[1], F_SETFL, O_NONBLOCK), 0);
    for (int i = 0; i < 2; i++)
        ck_assert_int_eq(fcntl(ends[i], F_SETFD, FD_CLOEXEC), 0);
    reader = fdopen(ends[0], "r");
    ck_assert_ptr_nonnull(reader);
    writer_fd = ends[1];
}

static void log_to_the_stream(void)
{
    dup2(writer_fd, STDERR_FILENO);
}

/* The next line with @p text, from that text on. @p skipped counts the lines before it. */
static const char *read_until(const char *text, int *skipped)
{
    char line[2048];

    for (*skipped = 0; fgets(line, sizeof(line), reader); ++*skipped) {
        const char *found = strstr(line, text);

        if (found)
            return formatted("%.*s", (int)strcspn(found, "\r\n"), found);
    }
    ck_abort_msg("the log has no \"%s\"", text);
}

static void start(enum stream stream)
{
    int skipped;

    open_stream(stream);
    rdzvd.process =
        process_start(ARGS(RDZVD, "--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"),
                      &(struct process_options){.prepare = log_to_the_stream});
    rdzvd.endpoint = read_until("127.0.0.1:", &skipped);

    const char *line = read_until("127.0.0.1:", &skipped);
    metrics_address = formatted("%.*s", (int)strcspn(line, " "), line);
    read_until("ready", &skipped);
}

static void create_and_destroy_jobs(int count)
{
    struct rdzv_client_options options = RDZV_CLIENT_OPTIONS_INIT;
    const char *name = formatted("%0128d", 1);
    struct rdzv_client *admin;

    options.endpoint = rdzvd.endpoint;
    options.timeout_ms = PROCESS_WAIT_MS / 4;
    assert_ok(rdzv_admin_new(&options, &admin));
    for (int i = 0; i < 2 * count; i++) {
        struct rdzv_wire_request request = {.op = i % 2 ? RDZV_OP_JOB_DESTROY : RDZV_OP_JOB_CREATE,
                                            .key = rdzv_str(name)};
        struct rdzv_value answer = {0};

        assert_ok(rdzv_admin_call(admin, &request, &answer));
        rdzv_value_free(&answer);
    }
    rdzv_client_free(admin);
}

/* Resumes reading. Returns the lines that were dropped, and counts in @p written the others. */
static long read_until_the_count(int *written)
{
    return strtol(read_until(DROPPED, written) + strlen(DROPPED), NULL, 10);
}

START_TEST(a_stalled_reader_costs_lines_which_are_counted)
{
    int written;

    start(_i);
    create_and_destroy_jobs(JOBS);
    ck_assert_int_eq(!!(fcntl(writer_fd, F_GETFL) & O_NONBLOCK), _i == NONBLOCKING_PIPE);

    double metric = metric_at(metrics_address, "rdzv_log_lines_dropped_total");
    long dropped = read_until_the_count(&written);
    ck_assert_int_gt(dropped, 0);
    ck_assert_int_eq(written + dropped, 2L * JOBS);
    ck_assert_double_eq(metric, (double)dropped);

    daemon_stop(&rdzvd);
    read_until("stopping on SIGTERM", &written);
    ck_assert_int_eq(written, 0);
}
END_TEST

START_TEST(a_stalled_reader_does_not_hold_up_sigterm)
{
    start(PIPE);
    create_and_destroy_jobs(JOBS / 4);
    daemon_stop(&rdzvd);
}
END_TEST

START_TEST(an_upgrade_under_a_stalled_reader_counts_the_lines_that_it_loses)
{
    uint64_t deadline_ms = rdzv_now_ms() + PROCESS_WAIT_MS;
    int written;

    start(PIPE);
    create_and_destroy_jobs(JOBS / 4);
    process_signal(rdzvd.process, SIGUSR2);
    for (bool upgraded = false; !upgraded; usleep(2000)) {
        size_t size;
        char *variables = read_file(formatted("/proc/%d/environ", rdzvd.process->pid), &size);

        upgraded = memmem(variables, size, "RDZV_HANDOVER=", strlen("RDZV_HANDOVER=")) != NULL;
        free(variables);
        ck_assert_msg(rdzv_now_ms() < deadline_ms, "the daemon never upgraded");
    }
    rdzv_client_free(client_of(rdzvd.endpoint));

    /* The new program's own lines may come before the count, or after it. */
    long dropped = read_until_the_count(&written);
    ck_assert_int_gt(dropped, 0);
    ck_assert_int_ge(written + dropped, 2 * (JOBS / 4) + 1);
    daemon_stop(&rdzvd);
}
END_TEST

START_TEST(lines_that_a_full_file_refuses_are_counted_once_it_has_room)
{
    struct rlimit limit;

    rdzvd = daemon_start(NULL);
    ck_assert_int_eq(getrlimit(RLIMIT_FSIZE, &limit), 0);

    const struct rlimit full = {rdzvd.process->err_size, limit.rlim_max};
    ck_assert_int_eq(prlimit(rdzvd.process->pid, RLIMIT_FSIZE, &full, NULL), 0);
    create_and_destroy_jobs(50);
    ck_assert_int_eq(prlimit(rdzvd.process->pid, RLIMIT_FSIZE, &limit, NULL), 0);
    create_and_destroy_jobs(1);
    ck_assert_int_gt(strtol(process_wait_line(rdzvd.process, DROPPED), NULL, 10), 0);
    daemon_stop(&rdzvd);
}
END_TEST

static void make_the_daemon_warn(int rank, int size)
{
    static const char garbage[] = "GET / HTTP/1.1\r\nHost: a-stranger\r\n\r\n";
    const char *endpoint = getenv("RDZV_ENDPOINT");
    int fd = dial(endpoint);

    (void)rank, (void)size;
    ck_assert_int_gt(send(fd, garbage, strlen(garbage), MSG_NOSIGNAL), 0);
    while (recv(fd, (char[256]){0}, 256, 0) > 0)
        continue;
    close(fd);
    rdzv_client_free(client_of(endpoint));
}

START_TEST(the_launchers_own_daemon_serves_under_a_stalled_reader)
{
    open_stream(PIPE);

    int capacity = fcntl(writer_fd, F_GETPIPE_SZ);
    ck_assert_int_eq(dprintf(writer_fd, "%*s", _i ? capacity : 0, ""), _i ? capacity : 0);

    struct process *run =
        process_start(ARGS(RDZV_RUN, "-n", "1", rank_program()),
                      &(struct process_options){.env = ARGS(rank_variable(make_the_daemon_warn)),
                                                .prepare = log_to_the_stream});
    assert_exits(run, 0);
    process_free(run);
    close(writer_fd);
    if (_i == 0)
        read_until("rdzv-run: daemon: warning: ", &(int){0});
}
END_TEST

void add_stalled_log_tests(TCase *tcase)
{
    tcase_add_loop_test(tcase, a_stalled_reader_costs_lines_which_are_counted, 0, STREAM_COUNT);
    tcase_add_test(tcase, a_stalled_reader_does_not_hold_up_sigterm);
    tcase_add_test(tcase, an_upgrade_under_a_stalled_reader_counts_the_lines_that_it_loses);
    tcase_add_test(tcase, lines_that_a_full_file_refuses_are_counted_once_it_has_room);
    tcase_add_loop_test(tcase, the_launchers_own_daemon_serves_under_a_stalled_reader, 0, 2);
}

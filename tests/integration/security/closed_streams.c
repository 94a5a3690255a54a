/* SPDX-License-Identifier: MIT */
/* Programs whose standard streams are closed: what they print must not land in a socket or file. */
#include <errno.h>
#include <fcntl.h>
#include <rdzv/server.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/integration/security/site.h"

static void close_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        close(fd);
}

static void assert_streams_lead_nowhere(pid_t pid)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        char target[256] = "";

        if (readlink(formatted("/proc/%d/fd/%d", (int)pid, fd), target, sizeof(target) - 1) > 0)
            ck_assert_str_eq(target, "/dev/null");
    }
}

/* The streams must still fail as closed ones do, in this program and in its children. */
static void assert_own_streams_act_closed(void)
{
    assert_streams_lead_nowhere(getpid());
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        ck_assert(write(fd, "x", 1) < 0 && errno == EBADF);
        ck_assert(read(fd, &(char){0}, 1) < 0 && errno == EBADF);
        ck_assert(fcntl(fd, F_GETFD) & FD_CLOEXEC);
    }
}

/* The sanitizers report on standard error. */
static int saved_streams[STDERR_FILENO + 1];

static void save_and_close_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        saved_streams[fd] = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close_streams();
}

static void restore_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(saved_streams[fd], fd);
}

START_TEST(a_client_leaves_closed_streams_alone)
{
    the_daemon = daemon_start(NULL);
    save_and_close_streams();

    struct rdzv_client *client = new_client(the_daemon.endpoint, 0);
    assert_own_streams_act_closed();
    close_streams();
    assert_ok(rdzv_client_connect(client));
    assert_own_streams_act_closed();
    assert_ok(rdzv_set(client, rdzv_str("k"), rdzv_str("v")));
    rdzv_client_free(client);
    restore_streams();
}
END_TEST

START_TEST(an_embedded_server_leaves_closed_streams_alone)
{
    struct rdzv_server *server;

    save_and_close_streams();
    assert_ok(rdzv_server_new(NULL, &server));
    assert_ok(rdzv_server_set(server, "listen", "127.0.0.1:0"));
    assert_ok(rdzv_server_start(server));
    assert_own_streams_act_closed();
    rdzv_server_free(server);
    restore_streams();
}
END_TEST

static struct process *start_without_streams(const char *const *argv)
{
    return process_start(argv, &(struct process_options){.prepare = close_streams});
}

START_TEST(our_programs_leave_closed_streams_alone)
{
    const char *endpoint = formatted("unix:%s", temp_path("socket"));

    the_daemon.process =
        start_without_streams(ARGS(RDZVD, "--listen", endpoint, "--state-dir", temp_folder()));
    assert_cli("1\n", "-e", endpoint, "-t", "1m", "add", "n", "1");
    assert_streams_lead_nowhere(the_daemon.process->pid);
    ck_assert_int_eq(setenv("RDZV_ENDPOINT", endpoint, 1), 0);
    the_daemon.endpoint = endpoint;

    struct process *waiters[] = {
        start_without_streams(ARGS(STORE_CLI, "wait", "alone")),
        start_without_streams(
            ARGS(RDZV_RUN, "-n", "1", "-j", "default", STORE_CLI, "wait", "launched")),
        start_without_streams(ARGS("env", "RDZV_RANK=0", "RDZV_SIZE=2", RDZV_PERF, "all-reduce")),
    };
    await_report("default", "\"alone\"");
    await_report("default", "\"launched\"");
    await_report("default", "forming");
    for (size_t i = 0; i < ARRAY_SIZE(waiters); i++) {
        assert_streams_lead_nowhere(waiters[i]->pid);
        process_free(waiters[i]);
    }
}
END_TEST

void add_closed_stream_tests(Suite *suite)
{
    add_site_case(suite, "closed_streams",
                  TESTS(a_client_leaves_closed_streams_alone,
                        an_embedded_server_leaves_closed_streams_alone,
                        our_programs_leave_closed_streams_alone));
}

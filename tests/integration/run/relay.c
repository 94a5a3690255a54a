/* SPDX-License-Identifier: MIT */
/* The relay's life on one node: when it is started, what it survives, and how it ends. */
#include <stdlib.h>
#include <unistd.h>

#include "common/address.h"
#include "tests/integration/run/launch.h"
#include "tests/lib/daemon.h"
#include "tests/lib/status.h"

static struct daemon rdzvd;

static void start_daemon(void)
{
    rdzvd = daemon_start(ARGS("--torch-ports", "any"));
}

static void stop_daemon(void)
{
    daemon_stop(&rdzvd);
}

/* @p variable may be NULL. */
static struct process *start(const char *const *argv, const char *variable)
{
    const struct process_options options = {
        .env = ARGS(formatted("CLI=%s", STORE_CLI), rdzvd.variable, variable), .own_group = true};

    return process_start(argv, &options);
}

static void set_key(const char *key)
{
    struct process *cli = start(ARGS(STORE_CLI, "-jtrain", "set", key, "1"), NULL);

    assert_exits(cli, 0);
    process_free(cli);
}

/* Waits for the line "NAME ADDRESS", and returns the process that listens there. */
static pid_t wait_for_relay(struct process *launcher, const char *name)
{
    struct rdzv_address address;
    struct rdzv_sockaddr resolved[RDZV_RESOLVED_MAX];
    struct ucred listener;
    socklen_t size = sizeof(listener);
    size_t count;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    assert_ok(rdzv_address_parse(process_wait_line(launcher, formatted("%s ", name)), &address));
    assert_ok(rdzv_address_resolve(&address, resolved, &count));
    ck_assert_int_eq(connect(fd, &resolved->any, resolved->size), 0);
    ck_assert_int_eq(getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &listener, &size), 0);
    close(fd);
    ck_assert_int_gt(listener.pid, 1);
    return listener.pid;
}

static const struct {
    const char *flags;
    bool has_relay;
} choices[] = {
    {"", true},
    {"--serve -e 127.0.0.1:0", true},
    {"--no-relay", false},
    {"--serve -e unix:$SOCKET --torch", false},
    {"--serve -e unix:$SOCKET --torch --allow 127.0.0.0/8", true},
};

START_TEST(ranks_get_the_launchers_own_relay_or_none)
{
    const char *command = formatted(
        "SOCKET=%s; exec \"$0\" -n1 %s sh -c '$CLI set a 1 && echo \"relay ${RDZV_RELAY-none}\"'",
        temp_path("socket"), choices[_i].flags);
    struct process *run = start(ARGS("sh", "-c", command, RDZV_RUN), "RDZV_RELAY=unix:@inherited");

    assert_exits(run, 0);
    assert_contains(run->out, choices[_i].has_relay ? "relay unix:@rdzv-relay-" : "relay none");
    process_free(run);
}
END_TEST

START_TEST(the_relay_is_found_on_the_path_or_its_absence_is_explained)
{
    const char *copy = temp_path("rdzv-run");
    struct process *run = process_run(ARGS("cp", RDZV_RUN, copy), NULL);

    assert_exits(run, 0);
    process_free(run);

    run = start(ARGS(copy, "-n1", STORE_CLI, "set", "a", "1"),
                formatted("PATH=%s", built_path("relay")));
    assert_exits(run, 0);
    process_free(run);

    run = start(ARGS(copy, "-n1", STORE_CLI, "set", "a", "1"), formatted("PATH=%s", temp_folder()));
    assert_exits(run, 125);
    assert_contains(run->err, "cannot run rdzv-relay: No such file");
    assert_contains(run->err, "--no-relay");
    process_free(run);
}
END_TEST

START_TEST(ranks_outlive_a_killed_relay_and_the_next_attempt_has_a_new_one)
{
    static const char script[] = "n=$RDZV_RESTART_COUNT; echo relay$n $RDZV_RELAY; $CLI wait go$n "
                                 "&& echo went$n; [ $n = 1 ]";
    struct process *run = start(LAUNCH(script, "-n1", "-jtrain", "--max-restarts=1"), NULL);
    pid_t first = wait_for_relay(run, "relay0");

    kill(first, SIGKILL);
    assert_contains(process_wait_line(run, formatted("rdzv-relay (pid %d) was killed", first)),
                    "connect to the daemon directly");
    set_key("go0");
    process_wait_line(run, "went0");

    pid_t second = wait_for_relay(run, "relay1");
    set_key("go1");
    assert_exits(run, 0);
    ck_assert_int_eq(count_of(run->err, "rdzv-relay"), 1);
    ck_assert(!process_exists(first) && !process_exists(second));
    process_free(run);
}
END_TEST

START_TEST(pytorchs_store_dies_with_the_relay_and_is_back_after_a_restart)
{
    static const char script[] = "echo relay $RDZV_RELAY; $CLI -jtrain wait go; " TORCH_ADD;
    struct process *run =
        start(ARGS(RDZV_RUN, "-n1", "-jtrain", "--torch", "--max-restarts=1", "bash", "-c", script),
              NULL);

    kill(wait_for_relay(run, "relay"), SIGKILL);
    process_wait_line(run, "PyTorch's store is gone");
    set_key("go");
    assert_exits(run, 0);
    assert_contains(run->err, "restarting all ranks");
    ck_assert_int_eq(count_of(run->out, "added 1\n"), 1);
    process_free(run);
}
END_TEST

/* The signal goes to the process group, as a terminal's does. */
START_TEST(a_rank_that_is_told_to_stop_can_still_use_the_relay)
{
    static const char script[] = "trap 'trap \"\" TERM; " TORCH_ADD "; exit' TERM;"
                                 "echo relay $RDZV_RELAY;" IDLE;
    struct process *run =
        start(ARGS(RDZV_RUN, "-n1", "--torch", "--grace=never", "bash", "-c", script), NULL);
    pid_t relay = wait_for_relay(run, "relay");

    ck_assert_int_eq(getsid(relay), relay);
    kill(-run->pid, SIGTERM);
    assert_exits(run, 0);
    assert_contains(run->out, "added 1\n");
    ck_assert(!process_exists(relay));
    process_free(run);
}
END_TEST

/* A stopped keeper kills no rank, so neither of them may be holding the relay's input open. */
START_TEST(the_relay_ends_when_the_launcher_is_killed)
{
    struct process *run =
        start(LAUNCH("echo keeper $PPID; echo relay $RDZV_RELAY; exec sleep 100", "-n1"), NULL);
    pid_t keeper = wait_for_pid(run, "keeper"), relay = wait_for_relay(run, "relay");

    kill(keeper, SIGSTOP);
    process_signal(run, SIGKILL);
    wait_until_gone(relay);
    kill(keeper, SIGCONT);
    wait_until_gone(keeper);
    process_free(run);
}
END_TEST

START_TEST(the_relay_is_not_among_the_orphans_of_a_killed_keeper)
{
    struct process *run =
        start(LAUNCH("echo keeper $PPID; echo relay $RDZV_RELAY; exec sleep 100", "-n1"), NULL);
    pid_t keeper = wait_for_pid(run, "keeper"), relay = wait_for_relay(run, "relay");

    kill(keeper, SIGKILL);
    assert_exits(run, 125);
    ck_assert_pstr_eq(strstr(run->err, "rdzv-relay"), NULL);
    ck_assert(!process_exists(relay));
    process_free(run);
}
END_TEST

void add_relay_tests(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "relay");

    tcase_add_checked_fixture(tcase, start_daemon, stop_daemon);
    tcase_add_loop_test(tcase, ranks_get_the_launchers_own_relay_or_none, 0, ARRAY_SIZE(choices));
    tcase_add_test(tcase, the_relay_is_found_on_the_path_or_its_absence_is_explained);
    tcase_add_test(tcase, ranks_outlive_a_killed_relay_and_the_next_attempt_has_a_new_one);
    tcase_add_test(tcase, pytorchs_store_dies_with_the_relay_and_is_back_after_a_restart);
    tcase_add_test(tcase, a_rank_that_is_told_to_stop_can_still_use_the_relay);
    tcase_add_test(tcase, the_relay_ends_when_the_launcher_is_killed);
    tcase_add_test(tcase, the_relay_is_not_among_the_orphans_of_a_killed_keeper);
}

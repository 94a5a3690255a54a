/* SPDX-License-Identifier: MIT */
/* `job log`, `jobs --all` and --watch, through crashes and upgrades. */
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/integration/durability/host.h"

static void fail_on(const char *job, const char *failed_host)
{
    static uint8_t clients;
    const uint8_t id[RDZV_CLIENT_ID_SIZE] = {++clients};
    int fd = raw_client_with(the_daemon.endpoint,
                             &(struct rdzv_hello){.client_id = {id, sizeof(id)}, .connection = 1});

    CLI(0, "job", "create", job);
    raw_send_request(fd,
                     REQUEST(JOB_OUTCOME, .id = 1, .key = rdzv_str(job), .number = LAUNCH_FAILED,
                             .second_number = 3, .value = rdzv_str("bo\033om"),
                             .culprit = {rdzv_str(failed_host), 2}));
    ck_assert_int_eq(raw_read_answer(fd).status, RDZV_OK);
    close(fd);
}

static int count_of(const char *text, const char *part)
{
    int count = 0;

    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

START_TEST(the_history_outlives_jobs_crashes_and_upgrades)
{
    long long began_ms = (long long)rdzv_unix_time_ms();

    boot(NULL);
    fail_on("train", "node7");
    crash_and_restart();
    CLI(0, "job", "destroy", "train");

    const char *log = CLI(0, "--json", "job", "log", "train");
    long long time_ms = strtoll(strstr(log, "\"time_ms\":") + strlen("\"time_ms\":"), NULL, 10);
    ck_assert(time_ms > began_ms - 1000 && time_ms < (long long)rdzv_unix_time_ms() + 1000);
    ck_assert_int_eq(count_of(log, "\"event\""), 3);
    ck_assert(upgrade());
    ck_assert_str_eq(CLI(0, "--json", "job", "log"), log);
    crash_and_restart();
    ck_assert_str_eq(CLI(0, "--json", "job", "log", "--since", "yesterday"), log);

    assert_contains(CLI(0, "job", "log", "--host", "node7"),
                    "outcome  node7       first failure, failed, exit status 3: bo\\x1bom\n");
    assert_contains(CLI(0, "jobs", "--all"), "ended  failed   node7 ");
    ck_assert_int_eq(count_of(CLI(0, "jobs"), "train"), 0);
    ck_assert_int_eq(count_of(CLI(0, "jobs", "--all", "--since", "2999-01-01"), "train"), 0);
    ck_assert_str_eq(CLI(0, "job", "log", "train", "--since", "2999-01-01"), "");
    assert_contains(CLI(1, "job", "log", "other"), "nothing that you may see of a job \"other\"");
    assert_contains(CLI(2, "job", "log", "--since", "soon"), "\"soon\" is no time");
}
END_TEST

START_TEST(the_history_starts_with_the_first_event_after_format_1)
{
    install_journal(sample(1, "journal"));
    boot(NULL);
    ck_assert_str_eq(CLI(0, "job", "log", "--host", "node7"), "");
    ck_assert_int_eq(count_of(CLI(0, "job", "log"), " created "), 0);
    fail_on("train", "node7");
    crash_and_restart();
    assert_contains(CLI(0, "job", "log", "--host", "node7"), "first failure");
}
END_TEST

START_TEST(one_command_says_which_hosts_failed_first)
{
    host.folder = NULL;
    boot(NULL);
    fail_on("a", "node1");
    fail_on("a", "node2");
    fail_on("b", "node2");
    fail_on("b", "node2");
    ck_assert(upgrade());

    const char *table = CLI(0, "job", "log", "--by-host", "--since", "7d");
    assert_contains(table, "WHY\nnode2  3             0      2     2");
    assert_contains(table, "  b       bo\\x1bom\nnode1  1             0      1     2");
    assert_contains(CLI(0, "--json", "job", "log", "b", "--by-host"),
                    "[{\"host\": \"node2\", \"first_failures\": 2, \"hangs\": 0, \"jobs\": 1, ");
}
END_TEST

/* The first run has a journal. In the second, the daemon comes back empty. */
START_TEST(a_follower_and_a_watcher_survive_a_restart)
{
    if (_i == 1)
        host.folder = NULL;
    boot(NULL);
    fail_on("before", "node1");

    struct process *follower =
        process_start(ARGS(STORE_CLI, "job", "log", "--follow", "--json"), NULL);
    struct process *watcher = process_start(ARGS(STORE_CLI, "jobs", "--watch"), NULL);
    process_wait_line(follower, "node1");
    process_wait_line(watcher, "before");
    daemon_kill(&the_daemon);
    process_wait_line(follower, "store-cli: waiting for the daemon: ");
    process_wait_line(watcher, "store-cli: waiting for the daemon: ");
    adopt(launch(NULL));
    fail_on("after", "node2");
    process_wait_line(follower, "node2");
    process_wait_line(watcher, "after");
    process_signal(follower, SIGINT);
    process_signal(watcher, SIGINT);
    assert_exits(follower, 128 + SIGINT);
    assert_exits(watcher, 128 + SIGINT);
    ck_assert_int_eq(count_of(follower->out, "}\n"), 4);
    ck_assert_int_eq(count_of(follower->err, "\n"), 1);
    ck_assert_int_eq(count_of(watcher->out, "\033"), 0);
    process_free(follower);
    process_free(watcher);
}
END_TEST

static void read_until(int fd, char *text, size_t capacity, const char *part, int count)
{
    for (size_t size = strlen(text); count_of(text, part) < count; text[size] = '\0') {
        ck_assert_int_eq(poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, PROCESS_WAIT_MS), 1);

        ssize_t got = read(fd, text + size, capacity - size - 1);
        ck_assert_int_gt(got, 0);
        size += (size_t)got;
    }
}

START_TEST(a_watch_redraws_within_the_terminal_and_ends_with_its_job)
{
    int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    char screen[8192] = "";

    ck_assert(terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0);
    ck_assert_int_eq(ioctl(terminal, TIOCSWINSZ, &(struct winsize){.ws_row = 5, .ws_col = 12}), 0);
    boot(NULL);
    CLI(0, "job", "create", "train");

    struct process *drawing =
        process_start(ARGS("sh", "-c", "TERM=vt100 exec \"$0\" job show train --watch >\"$1\"",
                           STORE_CLI, ptsname(terminal)),
                      NULL);
    struct process *json =
        process_start(ARGS(STORE_CLI, "job", "show", "train", "--watch", "--json"), NULL);
    read_until(terminal, screen, sizeof(screen), "\033[H", 2);
    *strstr(screen + 1, "\033[H") = '\0';
    ck_assert_int_eq(count_of(screen, "\n"), 4);
    assert_contains(screen, "\033[2Kno client is\r\n\033[J...\r\n");
    process_wait_line(json, "{\"name\": \"train\"");

    CLI(0, "job", "destroy", "train");
    assert_exits(drawing, 1);
    assert_exits(json, 1);
    assert_contains(drawing->err, "there is no job \"train\"");
    assert_contains(json->out, "}\n{\"error\": ");
    process_free(drawing);
    process_free(json);
    close(terminal);
}
END_TEST

void add_history_tests(Suite *suite)
{
    add_test(suite, the_history_outlives_jobs_crashes_and_upgrades, 1);
    add_test(suite, the_history_starts_with_the_first_event_after_format_1, 1);
    add_test(suite, one_command_says_which_hosts_failed_first, 1);
    add_test(suite, a_follower_and_a_watcher_survive_a_restart, 2);
    add_test(suite, a_watch_redraws_within_the_terminal_and_ends_with_its_job, 1);
}

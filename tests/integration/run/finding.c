/* SPDX-License-Identifier: MIT */
/* How store-cli finds launches, and the job that a command means. */
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common/address.h"
#include "common/clock.h"
#include "tests/integration/run/launch.h"
#include "tests/lib/daemon.h"

#define CLI(status, ...) run_cli(status, ARGS(STORE_CLI, __VA_ARGS__))

enum {
    OTHER_USER = 4242
};

/* So that store-cli finds only this test's launches, and no daemon of the machine's. */
static void isolate(void)
{
    if (unshare(CLONE_NEWNET | CLONE_NEWNS) != 0 ||
        mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
        (access("/run/rdzv", F_OK) == 0 && mount("rdzv", "/run/rdzv", "tmpfs", 0, NULL) != 0) ||
        !try_script("ip link set lo up"))
        skip_test("no network namespace can be made");
}

/** Standard output and then standard error, which live until the test ends. */
static const char *run_cli(int status, const char *const *argv)
{
    struct process *cli = process_run(argv, NULL);

    assert_exits(cli, status);
    const char *output = formatted("%s%s", cli->out, cli->err);
    process_free(cli);
    return output;
}

/** A rank that leaves its mark in its job, and stays. */
static const char *marking(const char *mark)
{
    return formatted(": %s; %s set mark %s && echo ready && " IDLE, mark, STORE_CLI, mark);
}

static struct process *start_ready(const char *const *argv)
{
    struct process *launcher = process_start(argv, NULL);

    process_wait_line(launcher, "ready");
    return launcher;
}

static const char *job_of(const struct process *launcher, const char *name)
{
    return formatted("%d/%s", (int)launcher->pid, name);
}

static const char *line_of(const char *listing, const char *name)
{
    const char *line = strstr(listing, formatted("\n%s", name));

    ck_assert_msg(line, "no \"%s\" in\n%s", name, listing);
    return formatted("%.*s", (int)strcspn(line + 1, "\n"), line + 1);
}

static void assert_leads_to_mark(const char *name, const char *mark)
{
    ck_assert(try_script(formatted("eval \"$(%s job env %s)\" && [ $(%s get mark) = %s ]",
                                   STORE_CLI, name, STORE_CLI, mark)));
}

static void stop(struct process *launcher)
{
    process_signal(launcher, SIGTERM);
    process_wait(launcher);
    process_free(launcher);
}

START_TEST(the_only_launch_needs_no_name_and_no_daemon)
{
    assert_contains(CLI(4, "job", "show"), "start rdzvd");

    struct process *launcher = start_ready(_i == 0 ? LAUNCH(marking("a"), "-n", "1")
                                                   : LAUNCH(marking("a"), "-n", "1", "--torch"));
    const char *report = CLI(0, "job", "show");
    assert_contains(report, formatted("launch %d, at unix:@", (int)launcher->pid));
    assert_contains(report, "keys 1");
    assert_contains(CLI(0, "job", "show", "--json"),
                    formatted("\"launch\": {\"pid\": %d, \"endpoint\"", (int)launcher->pid));
    assert_leads_to_mark(job_of(launcher, ""), "a");
    stop(launcher);
}
END_TEST

START_TEST(launches_with_one_job_name_are_told_apart_by_pid)
{
    struct process *first = start_ready(LAUNCH(marking("first"), "-n", "1"));
    struct process *second = start_ready(LAUNCH(marking("second"), "-n", "1"));
    const char *listing = CLI(0, "jobs");

    ck_assert_int_eq(count_of(listing, "\n"), 3);
    assert_contains(line_of(listing, job_of(first, "default")), ": first;");
    assert_contains(line_of(listing, job_of(second, "default")), ": second;");
    assert_contains(CLI(0, "jobs", "--json"),
                    formatted("\"name\": \"%s\"", job_of(first, "default")));
    assert_contains(CLI(2, "job", "show"), job_of(second, "default"));
    assert_contains(CLI(2, "job", "show", "default"), job_of(first, "default"));
    assert_leads_to_mark(job_of(second, "default"), "second");

    CLI(4, "job", "abort", "default");
    CLI(0, "job", "abort", job_of(first, "default"), "enough");
    ck_assert_ptr_null(strstr(CLI(0, "job", "show", job_of(second, "")), "enough"));
    assert_contains(CLI(1, "job", "show", job_of(second, "absent")), "absent");
    assert_contains(CLI(1, "job", "show", "1/"), "no launch with pid 1");
    assert_contains(CLI(2, "-e", "unix:@none", "job", "show", job_of(second, "")), "leave out -e");
    stop(first);
    stop(second);
}
END_TEST

START_TEST(the_default_daemon_is_listed_too_and_has_first_claim_on_a_name)
{
    struct daemon daemon = daemon_start(ARGS("--listen", RDZV_DEFAULT_ENDPOINT));
    struct process *launcher = start_ready(LAUNCH(marking("a"), "-n", "1", "-j", "train"));

    assert_contains(CLI(0, "job", "show"), "in the daemon of launch");
    assert_contains(CLI(0, "job", "show", "train"), "in the daemon of launch");
    CLI(1, "job", "destroy", "train");

    CLI(0, "job", "create", "train");
    ck_assert_ptr_null(strstr(CLI(0, "job", "show", "train"), "in the daemon of launch"));
    assert_contains(CLI(2, "job", "show"), formatted("train, %s", job_of(launcher, "train")));
    ck_assert_ptr_null(strstr(CLI(0, "jobs", "-e", daemon.endpoint), "/train"));
    stop(launcher);
    daemon_stop(&daemon);
}
END_TEST

START_TEST(a_launch_that_serves_at_the_default_endpoint_is_listed_once)
{
    struct process *launcher = start_ready(
        LAUNCH(marking("a"), "-n", "1", "--serve", "-e", RDZV_DEFAULT_ENDPOINT, "-j", "train"));
    const char *listing = CLI(0, "jobs");

    line_of(listing, job_of(launcher, "train"));
    ck_assert_ptr_null(strstr(listing, "\ntrain"));
    assert_contains(CLI(0, "job", "show"), "job train: ");
    stop(launcher);
}
END_TEST

START_TEST(a_stopped_launch_is_listed_without_being_asked)
{
    struct process *stopped = start_ready(LAUNCH(marking("first"), "-n", "1"));
    struct process *running = start_ready(LAUNCH(marking("second"), "-n", "1"));

    process_suspend(stopped);
    const char *listing = CLI(0, "jobs");
    assert_contains(line_of(listing, job_of(stopped, " ")), " stopped ");
    assert_contains(line_of(listing, job_of(stopped, " ")), ": first;");
    line_of(listing, job_of(running, "default"));
    assert_contains(CLI(4, "job", "show", job_of(stopped, "")), "is stopped");
    process_signal(stopped, SIGCONT);
    stop(stopped);
    stop(running);
}
END_TEST

START_TEST(a_socket_that_never_answers_is_given_up)
{
    const struct sockaddr_un address = {AF_UNIX, "\0" RDZV_LAUNCHER_SOCKET "0a"};
    socklen_t size = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address.sun_path + 1);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    ck_assert_int_eq(bind(fd, (const struct sockaddr *)&address, size), 0);
    ck_assert_int_eq(listen(fd, 8), 0);
    assert_contains(line_of(CLI(0, "jobs", "-t", "100ms"), formatted("%d/ ", (int)getpid())),
                    " unreachable ");
    assert_contains(CLI(4, "job", "show", "-t", "100ms"), "does not answer");
    close(fd);
}
END_TEST

static void become_other_user(void)
{
    /* A change of user clears the signal that ends a program with its test. */
    if (setresuid(OTHER_USER, OTHER_USER, OTHER_USER) != 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) != 0)
        _exit(EXIT_FAILURE);
}

/* The other user may be unable to reach the build folder by its path. */
static struct process *start_as_other_user(const char *program, const char *const *words)
{
    const char *argv[8] = {formatted("/proc/self/fd/%d", open(program, O_RDONLY))};

    for (size_t i = 0; words[i]; i++)
        argv[i + 1] = words[i];
    return process_start(argv, &(struct process_options){.prepare = become_other_user});
}

START_TEST(another_users_launch_is_neither_listed_nor_disturbed)
{
    struct process *launcher = start_ready(LAUNCH(marking("a"), "-n", "1"));
    struct process *theirs = start_as_other_user(STORE_CLI, ARGS("jobs"));

    if (process_wait(theirs) == EXIT_FAILURE)
        skip_test("no other user can be assumed");
    assert_exits(theirs, 4);
    ck_assert_str_eq(theirs->out, "");
    process_free(theirs);

    theirs = start_as_other_user(RDZV_RUN, ARGS("-n", "1", "sh", "-c", ("echo ready; " IDLE)));
    process_wait_line(theirs, "ready");
    const char *listing = CLI(0, "jobs");
    line_of(listing, job_of(launcher, "default"));
    ck_assert_int_eq(count_of(listing, "\n"), 2);
    ck_assert(process_running(launcher));
    ck_assert_str_eq(launcher->err, "");
    stop(theirs);
    stop(launcher);
}
END_TEST

START_TEST(with_an_endpoint_the_only_job_needs_no_name)
{
    struct daemon daemon = daemon_start(NULL);

    setenv("RDZV_ENDPOINT", daemon.endpoint, 1);
    assert_contains(CLI(0, "job", "show"), "job default: idle");
    CLI(0, "job", "create", "train");
    CLI(0, "job", "create", "train", "--child");
    assert_contains(CLI(0, "job", "show"), "job train: idle");
    CLI(0, "job", "create", "eval");
    assert_contains(CLI(2, "job", "show"), ": eval, train\n");
    assert_contains(CLI(0, "job", "show", "-j", "eval"), "job eval: idle");
    daemon_stop(&daemon);
}
END_TEST

START_TEST(the_report_has_the_launcher_its_ranks_and_then_its_outcome)
{
    struct daemon daemon = daemon_start(NULL);

    setenv("RDZV_ENDPOINT", daemon.endpoint, 1);
    CLI(0, "job", "create", "train");

    struct process *launcher = process_start(
        LAUNCH(": \033[2J; echo rank $RANK is $$; " IDLE, "-n", "2", "-j", "train"), NULL);
    pid_t rank = wait_for_pid(launcher, "rank 0 is");
    uint64_t deadline = rdzv_now_ms() + PROCESS_WAIT_MS;
    const char *report;

    /* The launcher can tell the daemon its ranks' pids only after they have started. */
    do
        report = CLI(0, "job", "show");
    while (!strstr(report, " 0-1 ") && rdzv_now_ms() < deadline);
    assert_contains(report, " 0-1 ");
    assert_contains(line_of(report, "  0 "), formatted(" %d ", (int)launcher->pid));
    assert_contains(line_of(report, "  0 "), formatted(" %d", (int)rank));
    assert_contains(line_of(report, "  0 "), " sh -c ");
    ck_assert_ptr_null(strchr(report, '\033'));
    assert_contains(line_of(CLI(0, "jobs"), "train"), " sh -c ");

    ck_assert_int_eq(kill(rank, SIGKILL), 0);
    assert_exits(launcher, 128 + SIGKILL);
    report = line_of(CLI(0, "job", "show"), "  last outcome");
    assert_contains(report, "failed with status 137");
    assert_contains(report, "was killed by signal 9");
    process_free(launcher);
    daemon_stop(&daemon);
}
END_TEST

void add_finding_tests(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "finding");

    tcase_add_checked_fixture(tcase, isolate, NULL);
    tcase_add_loop_test(tcase, the_only_launch_needs_no_name_and_no_daemon, 0, 2);
    tcase_add_test(tcase, launches_with_one_job_name_are_told_apart_by_pid);
    tcase_add_test(tcase, the_default_daemon_is_listed_too_and_has_first_claim_on_a_name);
    tcase_add_test(tcase, a_launch_that_serves_at_the_default_endpoint_is_listed_once);
    tcase_add_test(tcase, a_stopped_launch_is_listed_without_being_asked);
    tcase_add_test(tcase, a_socket_that_never_answers_is_given_up);
    tcase_add_test(tcase, another_users_launch_is_neither_listed_nor_disturbed);

    tcase = suite_add_case(suite, "finding-on-a-daemon");
    tcase_add_test(tcase, with_an_endpoint_the_only_job_needs_no_name);
    tcase_add_test(tcase, the_report_has_the_launcher_its_ranks_and_then_its_outcome);
}

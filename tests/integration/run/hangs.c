/* SPDX-License-Identifier: MIT */
/* --hang-timeout, and what a launcher reports of its ranks. */
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <unistd.h>

#include "tests/integration/run/cluster.h"
#include "tests/integration/run/rank.h"

/* A healthy job has the longer timeout, so that a starved rank does not make it hang. */
#define SHORT "--hang-timeout=1s"
#define LONG "--hang-timeout=2s"

enum {
    PAST_LONG_MS = 3000,
    /* Long enough for a launcher that did not allow for the interruption to act. */
    LATE_MS = 700,
};

static struct daemon rdzvd;

static void start_daemon(void)
{
    rdzvd = daemon_start(NULL);
}

static void stop_daemon(void)
{
    daemon_stop(&rdzvd);
}

#define START(function, ...)                         \
    process_start(                                   \
        ARGS(RDZV_RUN, __VA_ARGS__, rank_program()), \
        &(struct process_options){.env = ARGS(rank_variable(function)), .own_group = true})

#define ON_RDZVD "-e", rdzvd.endpoint, "-jtrain"

static const char *ask_about_job(const char *command)
{
    struct process *cli =
        process_run(ARGS(STORE_CLI, "-e", rdzvd.endpoint, "job", command, "train"), NULL);
    const char *text = formatted("%s", cli->out);

    process_free(cli);
    return text;
}

static void finish(struct process *launcher, int status)
{
    assert_exits(launcher, status);
    process_free(launcher);
}

static void exit_quietly(int signal)
{
    (void)signal;
    _exit(0);
}

/* Ranks that save a checkpoint on SIGTERM exit with 0, which must not hide the hang. */
static void meet(void)
{
    signal(SIGTERM, exit_quietly);
    join();
}

static void pass_barrier(struct rdzv_group *group)
{
    if (rdzv_group_barrier(group, RDZV_FOREVER) != RDZV_OK)
        _exit(1);
}

static void rank_2_hangs_at_first(int rank, int size)
{
    (void)size;
    meet();
    if (rank == 2 && strcmp(getenv("RDZV_RESTART_COUNT") ?: "", "0") == 0)
        pause();
    pass_barrier(world);
    leave();
}

static void assert_names_rank(const char *text, int rank)
{
    assert_contains(text, "hung for 1s (--hang-timeout): ");
    assert_contains(strstr(text, "hung for 1s (--hang-timeout): "),
                    formatted("rank %d (%s, pid ", rank, host_name()));
}

START_TEST(a_hang_is_named_and_ends_the_launch)
{
    struct process *launcher = START(rank_2_hangs_at_first, "-n3", SHORT);

    assert_exits(launcher, 124);
    assert_contains(launcher->err, "the job has hung for 1s");
    assert_names_rank(launcher->err, 2);
    process_free(launcher);
}
END_TEST

START_TEST(a_hang_spends_a_restart_and_is_in_the_history)
{
    struct process *launcher =
        START(rank_2_hangs_at_first, "-n3", SHORT, "--max-restarts=3", "--torch", ON_RDZVD);

    assert_exits(launcher, 0);
    assert_contains(launcher->err, "restarting all ranks (1 of 3)");
    assert_names_rank(ask_about_job("log"), 2);
    process_free(launcher);
}
END_TEST

static void rank_1_is_stopped(int rank, int size)
{
    (void)size;
    meet();
    if (rank == 1)
        raise(SIGSTOP);
    pass_barrier(world);
}

START_TEST(a_stopped_rank_is_named_as_such_and_needs_no_killing)
{
    struct process *launcher = START(rank_1_is_stopped, "-n2", SHORT, "--grace=1h");

    assert_exits(launcher, 124);
    assert_names_rank(launcher->err, 1);
    assert_contains(launcher->err, "stopped by a signal");
    process_free(launcher);
}
END_TEST

static struct cluster start_cluster(int size, rank_fn *function)
{
    struct cluster cluster = {.size = size,
                              .endpoint = rdzvd.endpoint,
                              .script = formatted("exec %s", rank_program()),
                              .variable = rank_variable(function)};

    for (int node = 0; node < size; node++)
        cluster_start_node(&cluster, node, SHORT);
    return cluster;
}

START_TEST(every_node_stops_for_a_hang_and_says_why)
{
    struct cluster cluster = start_cluster(2, rank_2_hangs_at_first);

    process_wait_line(cluster.node[0], "the job has hung");
    assert_names_rank(cluster_finish(&cluster, 124), 2);
}
END_TEST

static struct rdzv_group *split_off_lowest(int rank, int count)
{
    struct rdzv_group *part;

    assert_ok(rdzv_group_split(world, rank >= count, rank, RDZV_DEFAULT_TIMEOUT, &part));
    return part;
}

static void node_0_finishes_and_rank_2_hangs(int rank, int size)
{
    (void)size;
    meet();

    struct rdzv_group *part = split_off_lowest(rank, 2);
    if (rank == 2)
        pause();
    pass_barrier(part);
    assert_ok(rdzv_group_leave(part));
    leave();
}

START_TEST(node_0_keeps_watch_after_its_own_ranks_have_finished)
{
    struct cluster cluster = start_cluster(3, node_0_finishes_and_rank_2_hangs);

    assert_names_rank(cluster_finish(&cluster, 124), 2);
}
END_TEST

START_TEST(an_elastic_job_ends_on_a_hang_too)
{
    struct cluster cluster = {.size = 2};

    for (int i = 0; i < 2; i++)
        cluster.node[i] = START(rank_2_hangs_at_first, "-n2", "--nodes=2:2", SHORT, ON_RDZVD);
    assert_names_rank(cluster_finish(&cluster, 124), 2);
}
END_TEST

START_TEST(nodes_must_have_the_same_timeout)
{
    struct cluster cluster = {.size = 2, .endpoint = rdzvd.endpoint, .script = "true"};

    cluster_start_node(&cluster, 0, NULL);
    cluster_start_node(&cluster, 1, SHORT);
    assert_contains(cluster_finish(&cluster, 125), "--hang-timeout 1s\", but node 0");
}
END_TEST

/* Rank 1 waits for a key as PyTorch's client would, and rank 0 never comes to set it. */
START_TEST(a_wait_for_pytorchs_store_is_a_hang_if_no_rank_works)
{
    const char *script =
        "[ $RANK = 0 ] || { exec 3<>/dev/tcp/$MASTER_ADDR/$MASTER_PORT; printf "
        "'\\0\\xce\\xf7\\x85\\x3c\\6\\1\\0\\0\\0\\0\\0\\0\\0\\2\\0\\0\\0\\0\\0\\0\\0/k' >&3; };"
        "exec sleep 1000";
    struct process *launcher =
        process_run(ARGS(RDZV_RUN, "-n2", "--torch", SHORT, "bash", "-c", script), NULL);

    assert_exits(launcher, 124);
    assert_contains(launcher->err, "has lacked ");
    process_free(launcher);
}
END_TEST

static void rank_0_waits_while_the_others_work(int rank, int size)
{
    (void)size;
    meet();

    struct rdzv_group *part = split_off_lowest(rank, 1);
    for (int ms = 0; rank > 0 && ms < PAST_LONG_MS; ms += 50) {
        usleep(50 * 1000);
        pass_barrier(part);
    }
    pass_barrier(world);
    assert_ok(rdzv_group_leave(part));
    leave();
}

static void all_pause(int rank, int size)
{
    (void)rank, (void)size;
    meet();
    pass_barrier(world);
    poll(NULL, 0, PAST_LONG_MS);
    pass_barrier(world);
    leave();
}

static void rank_1_is_late_after_a_cue(int rank, int size)
{
    sigset_t cue;

    (void)size;
    sigemptyset(&cue);
    sigaddset(&cue, SIGUSR1);
    sigprocmask(SIG_BLOCK, &cue, NULL);
    meet();
    printf("rank%d %d\n", rank, getpid());
    while (rank == 1 && sigwaitinfo(&cue, NULL) < 0)
        continue;
    poll(NULL, 0, rank == 1 ? LATE_MS : 0);
    pass_barrier(world);
    leave();
}

static struct process *start_and_let_rank_0_wait(const char *job, pid_t pids[2])
{
    struct process *launcher =
        START(rank_1_is_late_after_a_cue, "-n2", LONG, "-e", rdzvd.endpoint, "-j", job);

    for (int rank = 0; rank < 2; rank++)
        pids[rank] = wait_for_pid(launcher, formatted("rank%d", rank));
    poll(NULL, 0, 100);
    return launcher;
}

/* The jobs run side by side, since each must last longer than its timeout. */
START_TEST(a_job_that_is_slow_pauses_or_is_suspended_does_not_hang)
{
    struct process *slow = START(rank_0_waits_while_the_others_work, "-n3", LONG);
    struct process *pausing = START(all_pause, "-n2", LONG);
    pid_t whole[2], part[2];

    struct process *suspended = start_and_let_rank_0_wait("whole", whole);
    kill(-suspended->pid, SIGSTOP);

    struct process *without_launcher = start_and_let_rank_0_wait("part", part);
    kill(part[0], SIGSTOP);
    kill(part[1], SIGSTOP);

    poll(NULL, 0, PAST_LONG_MS);
    kill(whole[1], SIGUSR1);
    kill(part[1], SIGUSR1);
    kill(-suspended->pid, SIGCONT);
    kill(-without_launcher->pid, SIGCONT);
    finish(slow, 0);
    finish(pausing, 0);
    finish(suspended, 0);
    finish(without_launcher, 0);
}
END_TEST

START_TEST(a_daemon_that_is_away_is_no_hang)
{
    pid_t pids[2];
    struct process *launcher = start_and_let_rank_0_wait("train", pids);

    daemon_hold(&rdzvd);
    poll(NULL, 0, PAST_LONG_MS);
    daemon_let_go(&rdzvd);
    kill(pids[1], SIGUSR1);
    finish(launcher, 0);
}
END_TEST

START_TEST(the_user_is_told_if_no_rank_reports)
{
    const char *script = formatted("%s set key$RANK 1; " IDLE, STORE_CLI);
    struct process *launcher = process_start(LAUNCH(script, "-n2", "--hang-timeout=1h"), NULL);

    process_wait_line(launcher, "--hang-timeout cannot see the ranks' collectives");
    process_signal(launcher, SIGTERM);
    finish(launcher, 128 + SIGTERM);
}
END_TEST

/* A described cgroup stands in for the kernel, which counts a victim and then kills it. */
START_TEST(a_rank_that_is_killed_for_memory_is_told_from_one_that_is_just_killed)
{
    const char *script = "echo oom_kill $0 >/sys/fs/cgroup/memory.events; kill -9 $$";

    if (!try_script("grep -q ^0:: /proc/self/cgroup") || unshare(CLONE_NEWNS) != 0 ||
        mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
        mount("rdzv", "/sys/fs/cgroup", "tmpfs", 0, NULL) != 0)
        skip_test("no cgroup can be described");
    for (int launch = 0; launch < 2; launch++) {
        struct process *launcher =
            process_run(ARGS(RDZV_RUN, "-n1", "sh", "-c", script, "1"), NULL);

        assert_contains(launcher->err,
                        launch == 0 ? "was killed for lack of memory" : "was killed by signal 9");
        finish(launcher, 128 + SIGKILL);
    }
}
END_TEST

void add_hang_tests(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "hangs");

    tcase_add_checked_fixture(tcase, start_daemon, stop_daemon);
    tcase_add_test(tcase, a_hang_is_named_and_ends_the_launch);
    tcase_add_test(tcase, a_hang_spends_a_restart_and_is_in_the_history);
    tcase_add_test(tcase, a_stopped_rank_is_named_as_such_and_needs_no_killing);
    tcase_add_test(tcase, every_node_stops_for_a_hang_and_says_why);
    tcase_add_test(tcase, node_0_keeps_watch_after_its_own_ranks_have_finished);
    tcase_add_test(tcase, an_elastic_job_ends_on_a_hang_too);
    tcase_add_test(tcase, nodes_must_have_the_same_timeout);
    tcase_add_test(tcase, a_wait_for_pytorchs_store_is_a_hang_if_no_rank_works);
    tcase_add_test(tcase, a_job_that_is_slow_pauses_or_is_suspended_does_not_hang);
    tcase_add_test(tcase, a_daemon_that_is_away_is_no_hang);
    tcase_add_test(tcase, the_user_is_told_if_no_rank_reports);
    tcase_add_test(tcase, a_rank_that_is_killed_for_memory_is_told_from_one_that_is_just_killed);
}

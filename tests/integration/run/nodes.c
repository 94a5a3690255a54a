/* SPDX-License-Identifier: MIT */
/* Jobs of several nodes, on a shared daemon. */
#include <glob.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/integration/run/cluster.h"
#include "tests/integration/run/rank.h"
#include "tests/lib/daemon.h"

static struct daemon rdzvd;
static struct cluster cluster;

static void start_daemon(void)
{
    rdzvd = daemon_start(ARGS("--torch-ports", "any"));
    cluster = (struct cluster){.size = 3, .endpoint = rdzvd.endpoint};
}

static void stop_daemon(void)
{
    if (rdzvd.process)
        daemon_stop(&rdzvd);
}

static void start(const char *script)
{
    cluster.script = script;
    cluster_start(&cluster);
}

static void start_function(rank_fn *function)
{
    cluster.variable = rank_variable(function);
    start(formatted("exec '%s'", rank_program()));
}

static const char *cli_output(const char *first, const char *second, const char *third)
{
    struct process *cli =
        process_run(ARGS(STORE_CLI, "-e", rdzvd.endpoint, "-jtrain", first, second, third), NULL);
    const char *output = formatted("%s", cli->out);

    assert_exits(cli, 0);
    process_free(cli);
    return output;
}

/* The history must count one first failure, and the outcome must name @p rank. */
static void assert_failed_first(const char *rank)
{
    assert_contains(cli_output("job", "log", "--by-host"), "  1             0      1  ");

    const char *outcome = strstr(cli_output("job", "log", "--json"), "\"event\": \"outcome\"");
    ck_assert_ptr_nonnull(outcome);
    assert_contains(outcome, formatted("\", \"rank\": %s,", rank));
}

static void print_membership(int rank, int size)
{
    join();
    printf("%d of %d on node %d of %d, %d of %d there\n", rank, size, rdzv_group_node(world),
           rdzv_group_node_count(world), rdzv_group_local_rank(world),
           rdzv_group_local_size(world));
    leave();
}

START_TEST(uneven_nodes_make_one_group_and_leave_no_trace)
{
    start_function(print_membership);
    process_wait_line(cluster.node[0], "1 of 6 on node 0 of 3, 1 of 2 there");
    process_wait_line(cluster.node[1], "2 of 6 on node 1 of 3, 0 of 1 there");
    process_wait_line(cluster.node[2], "4 of 6 on node 2 of 3, 1 of 3 there");
    ck_assert_str_eq(cluster_finish(&cluster, 0), "");
    ck_assert_str_eq(cli_output("keys", NULL, NULL), "");
    assert_contains(cli_output("job", "show", "train"), "job train: idle");
    process_running(rdzvd.process);
    ck_assert_ptr_null(strstr(rdzvd.process->err, "rdzv-run"));
}
END_TEST

static void join_and_stay(int rank, int size)
{
    (void)rank;
    (void)size;
    join();
    puts("ready");
    assert_ok(rdzv_wait(client, &(struct rdzv_bytes){"go", 2}, 1, NULL, RDZV_DEFAULT_TIMEOUT));
    leave();
}

static size_t count_daemons_descriptors(void)
{
    glob_t found;

    ck_assert_int_eq(glob(formatted("/proc/%d/fd/*", rdzvd.process->pid), 0, NULL, &found), 0);

    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

START_TEST(a_node_has_one_connection_or_without_a_relay_one_for_each_process)
{
    size_t idle = count_daemons_descriptors();

    cluster.size = 2;
    cluster.flags = _i ? ARGS("--no-relay") : NULL;
    start_function(join_and_stay);
    cluster_wait_ready(&cluster);
    /* A launcher has a second client, for its record, which it makes in the background. */
    size_t expected = idle + (_i ? 2 * 2 + 3 : 2);
    for (int ms = 0; ms < PROCESS_WAIT_MS && count_daemons_descriptors() < expected; ms++)
        usleep(1000);
    ck_assert_uint_eq(count_daemons_descriptors(), expected);
    cli_output("set", "go", "1");
    cluster_finish(&cluster, 0);
}
END_TEST

START_TEST(variables_labels_and_input_go_by_the_rank_in_the_job)
{
    cluster.flags = ARGS("--label");
    start("echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE \"<$(cat)>\"");
    process_wait_line(cluster.node[0], "[0] 0/6 0/2 <input>");
    process_wait_line(cluster.node[1], "[2] 2/6 0/1 <>");
    process_wait_line(cluster.node[2], "[5] 5/6 2/3 <>");
    cluster_finish(&cluster, 0);
}
END_TEST

/* Node 0 has finished by then, and node 1 answers SIGTERM with a failure of its own. */
START_TEST(a_failure_stops_every_node_with_one_report)
{
    start("case $RANK in 0|1) ;; 2) trap 'exit 1' TERM; $CLI set armed 1; " IDLE ";;"
          "*) $CLI wait armed; [ $RANK != 4 ] || exit 42;; esac");

    const char *report = cluster_finish(&cluster, 42);
    assert_contains(report, "rdzv-run: node 2 (");
    assert_contains(report, "): rank 4 (pid ");
    assert_failed_first("4");
}
END_TEST

START_TEST(the_lost_rank_is_reported_even_if_other_nodes_fail_first)
{
    start_function(rank_2_fails_slowly);
    assert_contains(cluster_finish(&cluster, 7), "): rank 2 (pid ");
}
END_TEST

/* The name looks like the daemon's words for a process. */
static void rank_2_fails_slowly_in_an_odd_group(int rank, int size)
{
    struct rdzv_group_options options = RDZV_GROUP_OPTIONS_INIT;
    struct rdzv_group *odd;

    options.name = "; before that, tp (stage 0)";
    assert_ok(rdzv_client_new(NULL, &client));
    assert_ok(rdzv_group_join(client, &options, &odd));
    assert_ok(rdzv_group_split(odd, 0, 0, RDZV_DEFAULT_TIMEOUT, &world));
    rank_2_goes_first_and_exits_last(rank, size);
}

START_TEST(a_groups_name_changes_neither_the_blame_nor_the_jobs_failure)
{
    start_function(rank_2_fails_slowly_in_an_odd_group);
    assert_contains(cluster_finish(&cluster, 7), "): rank 2 (pid ");
    assert_contains(cli_output("job", "show", "train"),
                    "ago: group \"; before that, tp (stage 0)\" lost rank 2 (");
}
END_TEST

static void rank_2_is_stopped(int rank, int size)
{
    struct rdzv_group_options options = RDZV_GROUP_OPTIONS_INIT;

    (void)size;
    options.peer_timeout_ms = rank == 2 ? 1000 : 0;
    assert_ok(rdzv_client_new(NULL, &client));
    /* The ranks meet first, so that rank 2 is not silent merely for being starved. */
    assert_ok(rdzv_group_join(client, NULL, &world));
    assert_ok(rdzv_group_leave(world));
    assert_ok(rdzv_group_join(client, &options, &world));
    signal(SIGTERM, SIG_DFL); /* Check's handler would pass it on to the test. */
    if (rank == 2)
        raise(SIGSTOP);
    wait_and_complain();
}

START_TEST(a_stopped_rank_is_named_though_it_never_fails)
{
    start_function(rank_2_is_stopped);

    const char *report = cluster_finish(&cluster, 1);
    assert_contains(report, "exited with status 1; before that, group \"world\" lost rank 2 (");
    assert_contains(report, "it was silent for 1s");
    assert_failed_first("2");
}
END_TEST

/* Node 2's ranks drop their connections on a signal. Only rank 3 exits, after the other nodes'. */
static void node_2_goes_dark(int rank, int size)
{
    pid_t mine = getpid(), pids[RANKS_MAX];
    sigset_t cue;

    ck_assert_int_le(size, RANKS_MAX);
    sigemptyset(&cue);
    sigaddset(&cue, SIGUSR1);
    sigprocmask(SIG_BLOCK, &cue, NULL);
    join();
    assert_ok(rdzv_group_all_gather(world, &mine, pids, sizeof(mine), RDZV_DEFAULT_TIMEOUT));
    if (rank < 3)
        wait_and_complain();
    printf("rank%d %d\n", rank, mine);
    sigwaitinfo(&cue, NULL);
    execlp("sh", "sh", "-c",
           formatted("echo dark$RANK; [ $RANK = 3 ] || exec sleep 100; for pid in %d %d %d; do "
                     "while kill -0 $pid 2>&-; do sleep 0.01; done; done; sleep 0.1; exit 7",
                     pids[0], pids[1], pids[2]),
           NULL);
    ck_abort();
}

START_TEST(of_ranks_that_were_lost_together_none_is_singled_out)
{
    pid_t pids[3];

    cluster.flags = ARGS("--no-relay");
    start_function(node_2_goes_dark);
    for (int i = 0; i < 3; i++)
        pids[i] = wait_for_pid(cluster.node[2], formatted("rank%d", 3 + i));
    /* So it finds all three connections closed at one instant. */
    process_suspend(rdzvd.process);
    for (int i = 0; i < 3; i++) {
        kill(pids[i], SIGUSR1);
        process_wait_line(cluster.node[2], formatted("dark%d", 3 + i));
    }
    process_signal(rdzvd.process, SIGCONT);
    assert_contains(cluster_finish(&cluster, 1), "before that, group \"world\" lost ranks 3-5 (");
}
END_TEST

START_TEST(a_killed_launcher_is_named_by_all_and_nothing_restarts)
{
    cluster.flags = ARGS("--max-restarts=3", "--torch");
    start("echo ready; " IDLE);
    cluster_wait_ready(&cluster);
    cluster_kill(&cluster, 0);

    const char *report = cluster_finish(&cluster, 125);
    assert_contains(report, "rdzv-run: lost node 0 (");
    assert_contains(report, "its connection closed");
    ck_assert_ptr_null(strstr(cli_output("jobs", NULL, NULL), "train."));
    assert_failed_first("null");
}
END_TEST

START_TEST(a_silent_launcher_is_lost_and_stops_its_ranks_when_it_wakes)
{
    cluster.variable = "RDZV_PEER_TIMEOUT=2s";
    start("echo ready $$; " IDLE);
    cluster_wait_ready(&cluster);

    struct process *sleeper = cluster.node[1];
    pid_t rank = wait_for_pid(sleeper, "ready");
    cluster.node[1] = NULL;
    process_signal(sleeper, SIGSTOP);
    process_wait_line(rdzvd.process, "lost rank 1");
    process_signal(sleeper, SIGCONT);

    const char *report = cluster_finish(&cluster, 125);
    assert_contains(report, "rdzv-run: lost node 1 (");
    assert_contains(report, "silent");
    assert_exits(sleeper, 125);
    ck_assert(!process_exists(rank));
    process_free(sleeper);
}
END_TEST

/* Its own rank takes the signal well, which must not pass for the job's success. */
START_TEST(a_signal_to_one_launcher_stops_all_for_good)
{
    cluster.flags = ARGS("--max-restarts=3");
    start("[ $RANK != 2 ] || trap 'exit 0' TERM; echo ready; " IDLE);
    cluster_wait_ready(&cluster);
    process_signal(cluster.node[1], SIGTERM);

    const char *report = cluster_finish(&cluster, 128 + SIGTERM);
    assert_contains(report, "rdzv-run: node 1 (");
    assert_contains(report, "stopped by signal 15");
}
END_TEST

START_TEST(aborting_the_job_ends_it_on_every_node)
{
    cluster.flags = ARGS("--max-restarts=3");
    start("echo ready; " IDLE);
    cluster_wait_ready(&cluster);
    cli_output("job", "abort", "train");
    assert_contains(cluster_finish(&cluster, 125), "job train was aborted");
}
END_TEST

START_TEST(all_nodes_restart_together_on_one_fresh_port)
{
    cluster.flags = ARGS("--torch", "--max-restarts=2");
    start("n=$RDZV_RESTART_COUNT; echo \"job$n $RDZV_JOB $RDZV_ATTEMPT $MASTER_ADDR:$MASTER_PORT\";"
          "$CLI add visits 1 >/dev/null; $CLI barrier all; echo visits$n $($CLI get visits);"
          "[ $n = 2 ] || [ $RANK != $((n + 2)) ]");

    const char *last = "";
    for (int attempt = 0; attempt < 3; attempt++) {
        const char *label = formatted("job%d ", attempt);
        const char *job = process_wait_line(cluster.node[0], label);

        for (int node = 0; node < 3; node++) {
            ck_assert_str_eq(process_wait_line(cluster.node[node], label), job);
            process_wait_line(cluster.node[node], formatted("visits%d 6", attempt));
        }
        ck_assert_pstr_ne(strrchr(job, ':'), strrchr(last, ':'));
        last = job;
    }
    assert_contains(cluster_finish(&cluster, 0), "restarting all ranks (2 of 2)");
    ck_assert_ptr_null(strstr(cli_output("jobs", NULL, NULL), "train."));
}
END_TEST

START_TEST(every_node_shows_the_first_traceback)
{
    cluster.size = 2;
    start(rank_1_raises_first_and_exits_last());
    for (int node = 0; node < cluster.size; node++) {
        assert_exits(cluster.node[node], 7);
        assert_contains(last_report(cluster.node[node]),
                        "    ValueError: the cause\nrdzv-run: node 0 (");
    }
    cluster_finish(&cluster, 7);
}
END_TEST

START_TEST(max_failures_counts_the_ranks_of_all_nodes)
{
    cluster.flags = ARGS(_i ? "--max-failures=2" : "--max-failures=3");
    start("[ $LOCAL_RANK != 0 ] || exit 5");
    cluster_finish(&cluster, _i ? 5 : 0);
    ck_assert_str_eq(cli_output("keys", NULL, NULL), "");
}
END_TEST

/* @p meanwhile is a file to create, or NULL. */
static void suspend_until_lost(const char *meanwhile)
{
    for (int node = 0; node < cluster.size; node++)
        process_suspend(cluster.node[node]);
    if (meanwhile)
        write_file(meanwhile, "", 0);
    process_wait_line(rdzvd.process, "it was silent");
    for (int node = 0; node < cluster.size; node++)
        process_signal(cluster.node[node], SIGCONT);
}

START_TEST(a_job_that_was_suspended_past_the_peer_timeout_restarts)
{
    cluster.size = 2;
    cluster.variable = "RDZV_PEER_TIMEOUT=2s";
    cluster.flags = ARGS("--torch", "--max-restarts=1");
    /* Node 1 is the slower to stop, and still needs the attempt's job when node 0 is done. */
    start("[ $GROUP_RANK = 0 ] || trap 'sleep 0.5; exit 1' TERM; echo ready;"
          "[ $RDZV_RESTART_COUNT = 1 ] || { " IDLE "; }");
    cluster_wait_ready(&cluster);
    suspend_until_lost(NULL);
    assert_contains(cluster_finish(&cluster, 0), "restarting all ranks (1 of 1)");
    ck_assert_ptr_null(strstr(cli_output("jobs", NULL, NULL), "train."));
}
END_TEST

START_TEST(ranks_that_finish_while_their_launchers_are_lost_do_not_run_twice)
{
    const char *go_file = temp_path("go");

    cluster.size = 2;
    cluster.variable = "RDZV_PEER_TIMEOUT=2s";
    cluster.flags = ARGS("--max-restarts=1");
    start(formatted("echo ready; until [ -e %s ]; do sleep 0.05; done", go_file));
    cluster_wait_ready(&cluster);
    suspend_until_lost(go_file);
    assert_contains(cluster_finish(&cluster, 0), "all ranks had finished");
}
END_TEST

START_TEST(a_suspension_during_the_set_up_costs_only_a_restart)
{
    const char *go_file = temp_path("go");

    cluster.size = 2;
    cluster.variable = "RDZV_PEER_TIMEOUT=2s";
    cluster.flags = ARGS(
        "--max-restarts=1",
        formatted("--health-check=touch %1$s.$RDZV_NODE; until [ -e %1$s ]; do sleep 0.05; done",
                  go_file));
    start("true");
    ck_assert(try_script(
        formatted("until [ -e %1$s.node0 -a -e %1$s.node1 ]; do sleep 0.05; done", go_file)));
    suspend_until_lost(go_file);
    assert_contains(cluster_finish(&cluster, 0), "restarting all ranks (1 of 1)");
}
END_TEST

START_TEST(failures_during_an_outage_are_counted_afterwards)
{
    const char *go_file = temp_path("go");

    cluster.size = 2;
    cluster.flags = ARGS("--max-failures=1");
    start(formatted("echo ready; until [ -e %s ]; do sleep 0.05; done; exit $((RANK ? 7 : 0))",
                    go_file));
    cluster_wait_ready(&cluster);
    daemon_hold(&rdzvd);
    write_file(go_file, "", 0);
    for (int node = 0; node < cluster.size; node++)
        process_wait_line(cluster.node[node], "the others go on");
    daemon_let_go(&rdzvd);
    assert_contains(cluster_finish(&cluster, 7), "2 ranks failed, and at most 1 may");
}
END_TEST

START_TEST(a_node_that_never_comes_is_named)
{
    cluster.script = "true";
    cluster.variable = "RDZV_TIMEOUT=200ms";
    cluster.size = 2;
    cluster_start_node(&cluster, 0, NULL);
    assert_contains(cluster_finish(&cluster, 125), "missing rank 1 of 2");
}
END_TEST

static const char *const disagreements[][2] = {
    {"--torch", "0 --torch\", but node 0 ("},
    {"--no-relay", "--no-relay\", but node 0 ("},
    {"--torch-store=each-node", "--torch-store each-node\", but node 0 ("},
    {"--allow=127.0.0.1", "--allow 127.0.0.1\", but node 0 ("},
    {"--max-failures=1", "--max-failures 1 --torch\", but node 0 ("},
    {"--nodes=3", "size 3"},
    {"--log-dir=/dev/null/logs", "): cannot write logs in"},
    {"--health-check=echo no link; false", "status 1: no link"},
    {"-ngpu", "): -n gpu"},
};

START_TEST(a_disagreement_or_a_problem_of_one_node_is_an_error_on_all)
{
    cluster.size = 2;
    cluster.script = "$CLI -jtrain set started 1";
    cluster.flags = _i > 0 ? ARGS("--torch") : NULL;
    cluster.variable = "CUDA_VISIBLE_DEVICES=";
    cluster_start_node(&cluster, 0, NULL);
    cluster_start_node(&cluster, 1, disagreements[_i][0]);
    for (int node = 0; node < cluster.size; node++) {
        assert_exits(cluster.node[node], 125);
        assert_contains(cluster.node[node]->err, disagreements[_i][1]);
        cluster_kill(&cluster, node);
    }
    ck_assert_str_eq(cli_output("keys", NULL, NULL), "");
}
END_TEST

START_TEST(ranks_outlive_a_shared_daemon_but_launchers_do_not_wait_for_ever)
{
    const char *go_file = temp_path("go");

    cluster.variable = "RDZV_TIMEOUT=2s";
    cluster.size = 2;
    start(
        formatted("echo ready; until [ -e %s ]; do sleep 0.05; done; sleep 3; echo done", go_file));
    cluster_wait_ready(&cluster);
    daemon_kill(&rdzvd);
    write_file(go_file, "", 0);
    process_wait_line(cluster.node[1], "done");
    assert_contains(cluster_finish(&cluster, 125), "lost the daemon");
}
END_TEST

START_TEST(a_launcher_that_is_told_to_stop_does_not_wait_for_an_absent_daemon)
{
    cluster.variable = "RDZV_TIMEOUT=never";
    cluster.size = 2;
    start("echo ready; " IDLE);
    cluster_wait_ready(&cluster);
    daemon_kill(&rdzvd);
    for (int node = 0; node < cluster.size; node++)
        process_signal(cluster.node[node], SIGTERM);
    assert_contains(cluster_finish(&cluster, 125), "lost the daemon");
}
END_TEST

void add_node_tests(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "nodes");

    tcase_add_checked_fixture(tcase, start_daemon, stop_daemon);
    tcase_add_test(tcase, uneven_nodes_make_one_group_and_leave_no_trace);
    tcase_add_loop_test(tcase, a_node_has_one_connection_or_without_a_relay_one_for_each_process, 0,
                        2);
    tcase_add_test(tcase, variables_labels_and_input_go_by_the_rank_in_the_job);
    tcase_add_test(tcase, a_failure_stops_every_node_with_one_report);
    tcase_add_test(tcase, the_lost_rank_is_reported_even_if_other_nodes_fail_first);
    tcase_add_test(tcase, a_groups_name_changes_neither_the_blame_nor_the_jobs_failure);
    tcase_add_test(tcase, a_stopped_rank_is_named_though_it_never_fails);
    tcase_add_test(tcase, of_ranks_that_were_lost_together_none_is_singled_out);
    tcase_add_test(tcase, a_killed_launcher_is_named_by_all_and_nothing_restarts);
    tcase_add_test(tcase, a_silent_launcher_is_lost_and_stops_its_ranks_when_it_wakes);
    tcase_add_test(tcase, a_signal_to_one_launcher_stops_all_for_good);
    tcase_add_test(tcase, aborting_the_job_ends_it_on_every_node);
    tcase_add_test(tcase, all_nodes_restart_together_on_one_fresh_port);
    tcase_add_test(tcase, every_node_shows_the_first_traceback);
    tcase_add_loop_test(tcase, max_failures_counts_the_ranks_of_all_nodes, 0, 2);
    tcase_add_test(tcase, a_job_that_was_suspended_past_the_peer_timeout_restarts);
    tcase_add_test(tcase, ranks_that_finish_while_their_launchers_are_lost_do_not_run_twice);
    tcase_add_test(tcase, a_suspension_during_the_set_up_costs_only_a_restart);
    tcase_add_test(tcase, failures_during_an_outage_are_counted_afterwards);
    tcase_add_test(tcase, a_node_that_never_comes_is_named);
    tcase_add_loop_test(tcase, a_disagreement_or_a_problem_of_one_node_is_an_error_on_all, 0,
                        ARRAY_SIZE(disagreements));
    tcase_add_test(tcase, ranks_outlive_a_shared_daemon_but_launchers_do_not_wait_for_ever);
    tcase_add_test(tcase, a_launcher_that_is_told_to_stop_does_not_wait_for_an_absent_daemon);
}

/* SPDX-License-Identifier: MIT */
/* The test program of elastic jobs: nodes that come and go, spares, and health checks. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/integration/run/launch.h"
#include "tests/lib/daemon.h"
#include "tests/lib/random.h"

static struct daemon rdzvd;
static const char *folder;

/* A rank says "attempt 0: node 1 of 2, 0 restarts", and ends as the file "script" says. */
static const char rank_script[] =
    "echo attempt $RDZV_RESTART_COUNT: node $GROUP_RANK of $GROUP_WORLD_SIZE,"
    "     $TORCHELASTIC_RESTART_COUNT restarts;"
    "cd $FOLDER; until [ -s script ]; do sleep 0.05; done; . ./script";

static void start_daemon(void)
{
    folder = temp_folder();
    rdzvd = daemon_start(NULL);
}

static void stop_daemon(void)
{
    daemon_stop(&rdzvd);
}

static struct process *start_script(const char *script, const char *const *flags,
                                    const char *variable)
{
    const char *argv[16] = {RDZV_RUN, "-n1", "-jtrain"};
    size_t count = 3;

    while (*flags)
        argv[count++] = *flags++;
    argv[count++] = "sh";
    argv[count++] = "-c";
    argv[count] = script;
    return process_start(
        argv, &(struct process_options){
                  .env = ARGS(rdzvd.variable, formatted("FOLDER=%s", folder), variable)});
}

#define START(...) start_script(rank_script, ARGS("--torch", __VA_ARGS__), NULL)

static void put_file(const char *name, const char *text)
{
    write_file(formatted("%s/%s", folder, name), text, strlen(text));
}

static void finish(struct process *launcher, int status)
{
    assert_exits(launcher, status);
    process_free(launcher);
}

/* Nodes that start together are numbered as they arrive. This puts node 0 first. */
static void sort_pair(struct process *pair[2])
{
    struct process *first = pair[0];

    process_wait_line(pair[1], "attempt 0: node ");
    if (process_wait_line(first, "attempt 0: node ")[0] == '1') {
        pair[0] = pair[1];
        pair[1] = first;
    }
}

START_TEST(a_job_starts_at_its_minimum_after_the_last_call_and_then_grows)
{
    struct process *first = START("--nodes=1:2", "--last-call=100ms");

    process_wait_line(first, "attempt 0: node 0 of 1");

    struct process *second = START("--nodes=1:2", "--last-call=100ms");
    process_wait_line(first, "attempt 1: node 0 of 2, 0 restarts");
    process_wait_line(second, "attempt 1: node 1 of 2, 0 restarts");
    assert_contains(first->err, "another node has come");
    put_file("script", "exit 0");
    finish(first, 0);
    finish(second, 0);
}
END_TEST

/* With this last call, only a full house or a recovery starts an attempt within the test's time. */
START_TEST(survivors_go_on_at_once_and_keep_their_order)
{
    struct process *nodes[3], *by_rank[3];

    for (int i = 0; i < 3; i++)
        nodes[i] = START("--nodes=2:3", "--last-call=1h");
    for (int i = 0; i < 3; i++)
        by_rank[process_wait_line(nodes[i], "attempt 0: node ")[0] - '0'] = nodes[i];
    process_signal(by_rank[0], _i ? SIGTERM : SIGKILL);
    process_wait_line(by_rank[1], "attempt 1: node 0 of 2, 0 restarts");
    process_wait_line(by_rank[2], "attempt 1: node 1 of 2, 0 restarts");
    assert_contains(by_rank[2]->err, _i ? "stopped by signal 15" : "lost node 0 (");
    finish(by_rank[0], 128 + (_i ? SIGTERM : SIGKILL));
    put_file("script", "exit 0");
    finish(by_rank[1], 0);
    finish(by_rank[2], 0);

    struct process *jobs = process_run(ARGS(STORE_CLI, "-e", rdzvd.endpoint, "jobs"), NULL);
    ck_assert_ptr_null(strstr(jobs->out, "train."));
    ck_assert_ptr_null(strstr(jobs->out, "failed"));
    finish(jobs, 0);
}
END_TEST

START_TEST(a_spare_disturbs_nobody_and_ends_as_the_job_does)
{
    struct process *node = START("--nodes=1:1");

    process_wait_line(node, "attempt 0: node 0 of 1");

    struct process *spare = START("--nodes=1:1");
    process_wait_line(spare, "waits as a spare");
    put_file("script", formatted("echo out of luck >&2; exit %d", 7 * _i));
    assert_exits(spare, 7 * _i);
    ck_assert_str_eq(spare->out, "");
    ck_assert_int_eq(count_of(spare->err, "    out of luck\n"), _i);
    assert_exits(node, 7 * _i);
    ck_assert_int_eq(count_of(node->out, "attempt"), 1);
    process_free(spare);
    process_free(node);
}
END_TEST

START_TEST(a_newcomer_inherits_the_restarts_that_were_spent)
{
    put_file("script", "[ $GROUP_WORLD_SIZE = 1 ] && [ $RDZV_RESTART_COUNT = 1 ] && exec sleep 100;"
                       "exit 3");

    struct process *first = START("--nodes=1:2", "--last-call=1ms", "--max-restarts=2");
    process_wait_line(first, "attempt 1: node 0 of 1, 1 restarts");

    struct process *second = START("--nodes=1:2", "--max-restarts=2");
    assert_exits(second, 3);
    ck_assert_str_eq(second->out,
                     "attempt 2: node 1 of 2, 1 restarts\nattempt 3: node 1 of 2, 2 restarts\n");
    process_free(second);
    finish(first, 3);
}
END_TEST

/* Such ranks save a checkpoint and exit with 0, which is not the end of the job. */
START_TEST(ranks_that_stop_gracefully_are_started_again)
{
    put_file("script",
             "[ $GROUP_WORLD_SIZE = 1 ] || exit 0; trap 'exit 0' TERM; echo armed; " IDLE);

    struct process *first = START("--nodes=1:2", "--last-call=1ms");
    process_wait_line(first, "armed");
    finish(START("--nodes=1:2"), 0);
    process_wait_line(first, "attempt 1: node 0 of 2");
    finish(first, 0);
}
END_TEST

static const char *check_of(const char *name)
{
    return formatted("--health-check=echo looking; ! cat %s/%s 2>&-", folder, name);
}

START_TEST(an_unhealthy_newcomer_is_refused_and_disturbs_nobody)
{
    struct process *node = START("--nodes=1:2", "--last-call=1ms", check_of("good"));

    process_wait_line(node, "attempt 0");
    put_file("bad", "GPU 3 has fallen off the bus\n");

    struct process *bad = START("--nodes=1:2", check_of("bad"));
    assert_exits(bad, 125);
    assert_contains(bad->err, "exited with status 1: looking | GPU 3 has fallen off the bus\n");
    process_wait_line(rdzvd.process, "GPU 3 has fallen off the bus");
    put_file("script", "exit 0");
    assert_exits(node, 0);
    ck_assert_str_eq(node->out, "attempt 0: node 0 of 1, 0 restarts\n");
    process_free(node);
    process_free(bad);
}
END_TEST

START_TEST(every_node_is_checked_before_each_attempt_even_after_waiting_as_a_spare)
{
    struct process *nodes[3];

    for (int i = 0; i < 3; i++) {
        nodes[i] = START("--nodes=1:1", "--max-restarts=1", check_of(i < 2 ? "bad" : "good"));
        process_wait_line(nodes[i], i == 0 ? "attempt 0" : "waits as a spare");
    }
    put_file("bad", "too hot");
    put_file("script", "[ -e failed ] || { touch failed; exit 1; }");
    for (int i = 0; i < 2; i++) {
        assert_exits(nodes[i], 125);
        assert_contains(nodes[i]->err, "too hot");
        ck_assert_int_eq(count_of(nodes[i]->out, "attempt"), i == 0);
        process_free(nodes[i]);
    }
    finish(nodes[2], 0);
}
END_TEST

START_TEST(a_check_that_hangs_fails_and_leaves_no_process)
{
    struct process *node = start_script(
        "true", ARGS("--nodes=1:1", "--health-check=sleep 100 & echo sleeper $!; wait"),
        "RDZV_TIMEOUT=2s");

    assert_exits(node, 125);
    assert_contains(node->err, "did not end within 2s");
    ck_assert(!process_exists(wait_for_pid(node, "sleeper")));
    process_free(node);
}
END_TEST

START_TEST(too_few_nodes_is_an_error_at_the_deadline)
{
    struct process *node = start_script("true", ARGS("--nodes=2:3"), "RDZV_TIMEOUT=300ms");

    assert_exits(node, 125);
    assert_contains(node->err, "timed out");
    process_free(node);
}
END_TEST

static const char *const other_terms[] = {"--nodes=2:4", "--nodes=2", "--max-restarts=1"};

START_TEST(nodes_that_disagree_all_fail)
{
    struct process *pair[] = {START("--nodes=2:3"), START("--nodes=2:3", other_terms[_i])};

    for (int i = 0; i < 2; i++) {
        assert_exits(pair[i], 125);
        assert_contains(pair[i]->err, "give all the same");
        process_free(pair[i]);
    }
}
END_TEST

START_TEST(a_newcomer_that_cannot_run_costs_the_job_nothing)
{
    struct process *node = START("--nodes=1:2", "--last-call=1ms");

    process_wait_line(node, "attempt 0");
    finish(START("--nodes=1:2", "--max-restarts=1"), 125);
    finish(START("--nodes=1:2", "/nonexistent"), 127);
    process_wait_line(node, "attempt 2: node 0 of 1, 0 restarts");
    put_file("script", "exit 0");
    finish(node, 0);
}
END_TEST

START_TEST(a_node_that_was_silent_comes_back_as_a_newcomer)
{
    struct process *pair[2];

    for (int i = 0; i < 2; i++)
        pair[i] = start_script(rank_script, ARGS("--nodes=1:2"), "RDZV_PEER_TIMEOUT=2s");
    sort_pair(pair);
    process_suspend(pair[0]);
    process_wait_line(pair[1], "attempt 1: node 0 of 1");
    process_signal(pair[0], SIGCONT);
    process_wait_line(pair[0], "attempt 2: node 1 of 2");
    put_file("script", "exit 0");
    finish(pair[0], 0);
    finish(pair[1], 0);
}
END_TEST

START_TEST(a_node_that_was_silent_does_not_start_a_finished_job_again)
{
    struct process *pair[2];

    for (int i = 0; i < 2; i++)
        pair[i] = start_script(rank_script, ARGS("--nodes=1:2", "--torch"), "RDZV_PEER_TIMEOUT=2s");
    sort_pair(pair);
    process_suspend(pair[0]);
    process_wait_line(pair[1], "attempt 1: node 0 of 1");
    put_file("script", "exit 0");
    finish(pair[1], 0);
    process_signal(pair[0], SIGCONT);
    process_wait_line(pair[0], "the job has succeeded without it");
    finish(pair[0], 125);
}
END_TEST

START_TEST(a_spare_that_cannot_run_leaves_the_job_to_the_next)
{
    struct process *node = START("--nodes=1:1");

    process_wait_line(node, "attempt 0");

    struct process *bad = START("--nodes=1:1", "/nonexistent");
    process_wait_line(bad, "waits as a spare");

    struct process *good = START("--nodes=1:1");
    process_wait_line(good, "waits as a spare");
    process_signal(node, SIGTERM);
    finish(node, 128 + SIGTERM);
    put_file("script", "exit 0");
    finish(bad, 127);
    finish(good, 0);
}
END_TEST

START_TEST(aborting_the_job_ends_its_nodes_and_its_spares)
{
    struct process *node = START("--nodes=1:1");

    process_wait_line(node, "attempt 0");

    struct process *spare = START("--nodes=1:1");
    process_wait_line(spare, "waits as a spare");
    finish(process_run(ARGS(STORE_CLI, "-e", rdzvd.endpoint, "job", "abort", "train"), NULL), 0);
    process_wait_line(spare, "job train was aborted");
    finish(spare, 125);
    finish(node, 125);
}
END_TEST

START_TEST(a_job_that_is_stopped_with_its_daemon_does_not_pass_for_finished)
{
    const char *endpoint = formatted("unix:%s", temp_path("socket"));
    struct process *pair[2];

    for (int i = 0; i < 2; i++) {
        pair[i] = process_start(LAUNCH("trap 'exit 0' TERM; echo armed; " IDLE, "--nnodes=1:2",
                                       "--rdzv-backend=c10d", "--rdzv-endpoint", endpoint),
                                NULL);
        ck_assert(try_script(
            formatted("until [ -e %s ]; do sleep 0.01; done", endpoint + strlen("unix:"))));
    }
    for (int i = 0; i < 2; i++)
        process_wait_line(pair[i], "armed");
    process_signal(pair[0], SIGTERM);
    process_wait_line(pair[1], "stopped by signal 15");
    for (int i = 0; i < 2; i++)
        finish(pair[i], 128 + SIGTERM);
}
END_TEST

enum {
    FEWEST = 2,
    MOST = 4,
    ALIVE_MAX = MOST + 2,
};

/* Each rank leaves a file with its pid, and looks for live ranks of other attempts. */
static const char watchful_script[] =
    "cd $FOLDER; echo $$ >$RDZV_ATTEMPT.$RANK; for file in *.*; do"
    "  [ ${file%.*} != $RDZV_ATTEMPT ] && read -r pid 2>&- <$file || continue;"
    "  if kill -0 $pid 2>&-; then echo $RDZV_ATTEMPT $file >>overlaps; else rm -f $file; fi;"
    "done; echo in $RDZV_ATTEMPT of $WORLD_SIZE; exec sleep 100";

static const char *latest_attempt(struct process *launcher)
{
    ck_assert_msg(process_running(launcher), "a launcher has ended: %.1000s", launcher->err);

    const char *end =
        launcher->out_size ? memrchr(launcher->out, '\n', launcher->out_size - 1) : NULL;
    return end ? end + 1 : launcher->out;
}

/* Whether one attempt has as many of the live nodes as it may. */
static bool has_settled(struct process *const *alive, int count)
{
    const char *latest[ALIVE_MAX];
    char size[32];

    snprintf(size, sizeof(size), " of %d\n", MIN(count, MOST));
    for (int i = 0; i < count; i++)
        latest[i] = latest_attempt(alive[i]);
    for (int i = 0; i < count; i++) {
        int same = 0;

        for (int other = 0; other < count; other++)
            same += strcmp(latest[i], latest[other]) == 0;
        if (strstr(latest[i], size) && same == MIN(count, MOST))
            return true;
    }
    return false;
}

static void wait_until_settled(struct process *const *alive, int count)
{
    uint64_t deadline_ms = rdzv_after(rdzv_now_ms(), PROCESS_WAIT_MS);

    while (!has_settled(alive, count)) {
        ck_assert_msg(rdzv_now_ms() < deadline_ms, "%d nodes hang", count);
        usleep(5000);
    }
}

/* Most events fall into the set-up or the end of an attempt that an earlier one has caused. */
START_TEST(a_hundred_joins_and_deaths_give_one_attempt_at_a_time_and_no_hang)
{
    const char *nodes = formatted("--nodes=%d:%d", FEWEST, MOST);
    uint64_t random = random_seed();
    struct process *alive[ALIVE_MAX];
    int count = 0;

    for (int event = 0; event < 100; event++) {
        if (count < FEWEST || (count < ALIVE_MAX && random_below(&random, 2))) {
            alive[count++] =
                start_script(watchful_script, ARGS("--torch", nodes, "--last-call=50ms"), NULL);
        } else {
            struct process **victim = &alive[random_below(&random, (uint64_t)count)];

            process_signal(*victim, random_below(&random, 3) ? SIGKILL : SIGTERM);
            process_wait(*victim);
            process_free(*victim);
            *victim = alive[--count];
        }
        if (count >= FEWEST && random_below(&random, 4) == 0)
            wait_until_settled(alive, count);
        usleep((useconds_t)random_below(&random, 30000));
    }
    if (count >= FEWEST)
        wait_until_settled(alive, count);
    ck_assert_msg(access(formatted("%s/overlaps", folder), F_OK) != 0, "attempts overlapped");
    while (count > 0)
        process_free(alive[--count]);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("rdzv-run in elastic jobs");
    TCase *tcase = suite_add_case(suite, "elastic");

    tcase_add_checked_fixture(tcase, start_daemon, stop_daemon);
    tcase_add_test(tcase, a_job_starts_at_its_minimum_after_the_last_call_and_then_grows);
    tcase_add_loop_test(tcase, survivors_go_on_at_once_and_keep_their_order, 0, 2);
    tcase_add_loop_test(tcase, a_spare_disturbs_nobody_and_ends_as_the_job_does, 0, 2);
    tcase_add_test(tcase, a_newcomer_inherits_the_restarts_that_were_spent);
    tcase_add_test(tcase, ranks_that_stop_gracefully_are_started_again);
    tcase_add_test(tcase, an_unhealthy_newcomer_is_refused_and_disturbs_nobody);
    tcase_add_test(tcase, every_node_is_checked_before_each_attempt_even_after_waiting_as_a_spare);
    tcase_add_test(tcase, a_check_that_hangs_fails_and_leaves_no_process);
    tcase_add_test(tcase, too_few_nodes_is_an_error_at_the_deadline);
    tcase_add_loop_test(tcase, nodes_that_disagree_all_fail, 0, ARRAY_SIZE(other_terms));
    tcase_add_test(tcase, a_newcomer_that_cannot_run_costs_the_job_nothing);
    tcase_add_test(tcase, a_node_that_was_silent_comes_back_as_a_newcomer);
    tcase_add_test(tcase, a_node_that_was_silent_does_not_start_a_finished_job_again);
    tcase_add_test(tcase, a_spare_that_cannot_run_leaves_the_job_to_the_next);
    tcase_add_test(tcase, a_job_that_is_stopped_with_its_daemon_does_not_pass_for_finished);
    tcase_add_test(tcase, aborting_the_job_ends_its_nodes_and_its_spares);

    add_probing_tests(suite);

    tcase = suite_add_case(suite, "churn");
    tcase_add_checked_fixture(tcase, start_daemon, stop_daemon);
    tcase_add_test(tcase, a_hundred_joins_and_deaths_give_one_attempt_at_a_time_and_no_hang);
    return suite_run(suite);
}

/* SPDX-License-Identifier: MIT */
/* Ranks that die, stop, leave or abort, and what the others are told. */
#include <inttypes.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/private.h"
#include "tests/integration/client/fixture.h"

static void join_and_idle(int rank, int size)
{
    join(connected_client(), NULL, rank, size);
    printf("joined\n");
    pause();
}

static void survive_rank_2(int rank, int size)
{
    struct rdzv_client *client = connected_client();
    struct rdzv_group *world = join(client, NULL, rank, size);
    struct rdzv_group *survivors;
    struct rdzv_value value;

    if (rank == 2)
        pause();
    assert_fails(rank == 3 ? rdzv_get_wait(client, rdzv_str("from-2"), world, RDZV_FOREVER, &value)
                           : rdzv_group_barrier(world, RDZV_FOREVER),
                 RDZV_ERR_PEER_LOST, "rank 2");
    printf("told at %" PRIu64 " %s\n", rdzv_now_ms(), rdzv_errmsg());
    assert_fails(rdzv_group_barrier(world, RDZV_FOREVER), RDZV_ERR_PEER_LOST, "rank 2");
    assert_fails(rdzv_group_status(world), RDZV_ERR_PEER_LOST, "rank 2");

    assert_ok(rdzv_group_shrink(world, RDZV_FOREVER, &survivors));
    assert_ok(rdzv_group_leave(world));
    ck_assert_int_eq(rdzv_group_size(survivors), size - 1);
    ck_assert_int_eq(rdzv_group_rank(survivors), rank - (rank > 2));
    assert_ok(rdzv_group_barrier(survivors, RDZV_FOREVER));
    assert_ok(rdzv_group_leave(survivors));
    rdzv_client_free(client);
}

static void loop_until_told(int rank, int size)
{
    struct rdzv_client *client = connected_client();
    struct rdzv_group *world = join(client, NULL, rank, size);

    printf("looping\n");
    for (bool stop = false; !stop; usleep(1000)) {
        assert_ok(rdzv_check(client, &(struct rdzv_bytes){"stop", 4}, 1, &stop));
        assert_ok(rdzv_group_broadcast(world, &stop, sizeof(stop), 0, RDZV_FOREVER));
    }
    assert_ok(rdzv_group_leave(world));
    rdzv_client_free(client);
}

START_TEST(every_survivor_names_a_killed_rank_within_1s_while_another_job_carries_on)
{
    struct ranks other = ranks_start(loop_until_told, 2, the_daemon.endpoint, ARGS("RDZV_JOB=b"));
    struct ranks ranks = ranks_start(survive_rank_2, 4, the_daemon.endpoint, NULL);
    const char *victim = formatted("%d", (int)ranks.process[2]->pid);

    process_wait_line(other.process[0], "looping");
    await_report("default", "ranks 0-1 in barrier #1");
    await_report("default", "\"from-2\"");

    uint64_t killed_at = rdzv_now_ms();
    ranks_kill(&ranks, 2);
    for (int rank = 0; rank < ranks.size; rank++) {
        if (rank == 2)
            continue;

        const char *told = process_wait_line(ranks.process[rank], "told at ");
        ck_assert_uint_lt(strtoull(told, NULL, 10) - killed_at, 1000);
        assert_contains(told, victim);
    }
    ranks_finish(&ranks);

    ck_assert(process_running(other.process[0]) && process_running(other.process[1]));
    setenv("RDZV_JOB", "b", 1);

    struct rdzv_client *client = connected_client();
    assert_ok(rdzv_set(client, rdzv_str("stop"), rdzv_str("")));
    ranks_finish(&other);
    rdzv_client_free(client);
}
END_TEST

START_TEST(the_stopped_ranks_of_a_node_are_named_together)
{
    const char *const *node_b = ARGS("RDZV_NODE=b", "RDZV_PEER_TIMEOUT=2s");
    struct process *peers[] = {rank_start(join_and_idle, 1, 3, the_daemon.endpoint, node_b),
                               rank_start(join_and_idle, 2, 3, the_daemon.endpoint, node_b)};
    struct rdzv_client *client = connected_client();
    struct rdzv_group *world = join(client, NULL, 0, 3);

    process_signal(peers[0], SIGSTOP);
    process_signal(peers[1], SIGSTOP);
    assert_fails(rdzv_group_barrier(world, 30000), RDZV_ERR_PEER_LOST, "lost ranks 1-2 (node b)");
    ck_assert_int_eq(rdzv_last_failure()->rank_count, 2);
    process_free(peers[0]);
    process_free(peers[1]);
    rdzv_client_free(client);
}
END_TEST

START_TEST(an_idle_rank_lives_on_heartbeats_and_a_stopped_one_is_lost)
{
    struct process *peer =
        rank_start(join_and_idle, 1, 2, the_daemon.endpoint, ARGS("RDZV_PEER_TIMEOUT=1s"));
    struct rdzv_client *client = connected_client();
    struct rdzv_group *world = join(client, NULL, 0, 2);

    assert_fails(rdzv_group_barrier(world, 1500), RDZV_ERR_TIMEOUT, "missing rank 1 of 2");
    process_signal(peer, SIGSTOP);
    assert_fails(rdzv_group_barrier(world, 30000), RDZV_ERR_PEER_LOST, "rank 1");
    process_free(peer);
    rdzv_client_free(client);
}
END_TEST

static void leave_at_once(int rank, int size)
{
    struct rdzv_client *client = connected_client();

    assert_ok(rdzv_group_leave(join(client, NULL, rank, size)));
    rdzv_client_free(client);
}

START_TEST(leaving_harms_only_a_round_that_needs_the_rank)
{
    struct process *peer = rank_start(leave_at_once, 1, 2, the_daemon.endpoint, NULL);
    struct rdzv_client *client = connected_client();
    struct rdzv_group *world = join(client, NULL, 0, 2);
    struct rdzv_value value;

    assert_exits(peer, 0);
    assert_status(rdzv_get_wait(client, rdzv_str("a"), world, SHORT_MS, &value), RDZV_ERR_TIMEOUT);
    assert_ok(rdzv_group_status(world));
    assert_fails(rdzv_group_barrier(world, RDZV_FOREVER), RDZV_ERR_PEER_LOST, "rank 1");
    assert_contains(rdzv_errmsg(), "left");
    process_free(peer);
    rdzv_client_free(client);
}
END_TEST

static void free_without_leaving(int rank, int size)
{
    struct rdzv_client *client = connected_client();

    join(client, NULL, rank, size);
    rdzv_client_free(client);
}

struct notice {
    sem_t given;
    atomic_int count;
    enum rdzv_status status;
};

static void take_notice(void *context, const struct rdzv_failure *failure)
{
    struct notice *notice = context;

    assert_contains(failure->message, "rank 1");
    notice->status = failure->status;
    notice->count++;
    sem_post(&notice->given);
}

static void assert_rank_1_is_lost(const struct rdzv_failure *failure, const struct process *rank)
{
    ck_assert_ptr_nonnull(failure);
    ck_assert_int_eq(failure->status, RDZV_ERR_PEER_LOST);
    ck_assert_str_eq(failure->message, rdzv_errmsg());
    ck_assert_str_eq(failure->group, "world");
    ck_assert(failure->rank_count == 1 && failure->ranges[0].first == 1);
    ck_assert_int_eq(failure->pid, rank->pid);
}

START_TEST(a_failure_reaches_a_rank_that_makes_no_call)
{
    restart_daemon(ARGS("--resume-grace", "1h"));

    struct process *peer = rank_start(free_without_leaving, 1, 2, the_daemon.endpoint, NULL);
    struct rdzv_client *client = connected_client();
    struct rdzv_group *world = join(client, NULL, 0, 2);
    struct notice notice = {0};

    sem_init(&notice.given, 0, 0);
    rdzv_group_on_failure(world, take_notice, &notice);
    ck_assert_int_eq(sem_wait(&notice.given), 0);
    ck_assert_int_eq(notice.status, RDZV_ERR_PEER_LOST);
    assert_status(rdzv_group_barrier(world, 0), RDZV_ERR_PEER_LOST);
    ck_assert_int_eq(notice.count, 1);
    assert_rank_1_is_lost(rdzv_last_failure(), peer);
    assert_status(rdzv_delete(client, rdzv_str("absent")), RDZV_ERR_NOT_FOUND);
    ck_assert_ptr_null(rdzv_last_failure());
    assert_status(rdzv_group_status(world), RDZV_ERR_PEER_LOST);
    assert_rank_1_is_lost(rdzv_last_failure(), peer);

    rdzv_group_on_failure(world, take_notice, &notice);
    ck_assert_int_eq(notice.count, 2);
    assert_exits(peer, 0);
    process_free(peer);
    rdzv_client_free(client);
}
END_TEST

static void abort_or_be_aborted(int rank, int size)
{
    struct rdzv_client *client = connected_client();
    struct rdzv_group *world = join(client, NULL, rank, size);
    struct rdzv_group *again;

    if (rank == 1)
        assert_ok(rdzv_group_abort(world, "loss is NaN"));
    assert_fails(rdzv_group_barrier(world, RDZV_FOREVER), RDZV_ERR_ABORTED, "loss is NaN");
    assert_fails(rdzv_group_status(world), RDZV_ERR_ABORTED, "rank 1");
    assert_ok(rdzv_group_shrink(world, RDZV_FOREVER, &again));
    ck_assert_int_eq(rdzv_group_size(again), size);
    assert_ok(rdzv_group_status(again));
    assert_status(rdzv_group_status(world), RDZV_ERR_ABORTED);
    assert_ok(rdzv_group_leave(world));
    assert_ok(rdzv_group_barrier(again, RDZV_FOREVER));
    assert_ok(rdzv_group_leave(again));
    rdzv_client_free(client);
}

START_TEST(abort_gives_everybody_the_reason_and_shrink_recovers)
{
    ranks_run(abort_or_be_aborted, 3, the_daemon.endpoint, NULL);
}
END_TEST

static void fork_and_idle(int rank, int size)
{
    struct rdzv_client *client = connected_client();
    struct rdzv_group *world = join(client, NULL, rank, size);
    pid_t child = fork();

    ck_assert_int_ge(child, 0);
    if (child == 0) {
        alarm(PROCESS_WAIT_MS / 1000);
        printf("child %d\n", (int)getpid());
    }
    pause();
    rdzv_group_leave(world);
}

START_TEST(a_forked_child_does_not_hide_its_parents_death)
{
    struct process *peer = rank_start(fork_and_idle, 1, 2, the_daemon.endpoint, NULL);
    struct rdzv_client *client = connected_client();
    struct rdzv_group *world = join(client, NULL, 0, 2);
    pid_t child = (pid_t)strtol(process_wait_line(peer, "child "), NULL, 10);

    process_signal(peer, SIGKILL);

    enum rdzv_status status = rdzv_group_barrier(world, 20000);
    ck_assert_int_gt(child, 1);
    ck_assert_int_eq(kill(child, SIGKILL), 0);
    assert_fails(status, RDZV_ERR_PEER_LOST, "rank 1");
    process_free(peer);
    rdzv_client_free(client);
}
END_TEST

static void stall_in_a_collective(int rank, int size)
{
    struct rdzv_group *world = join(connected_client(), NULL, rank, size);
    struct rdzv_call_counter *counter = rdzv_group_call_counter(world);

    counter->call = "all-to-all";
    counter->entered_at_ms = rdzv_now_ms() - 5000;
    counter->finished = 40;
    counter->entered = rank == 1 ? 40 : 41;
    printf("stalled\n");
    pause();
}

START_TEST(job_show_opens_with_the_rank_that_holds_up_a_collective)
{
    struct ranks ranks = ranks_start(stall_in_a_collective, 3, the_daemon.endpoint, NULL);

    for (int rank = 0; rank < ranks.size; rank++)
        process_wait_line(ranks.process[rank], "stalled");

    struct process *show = process_run(ARGS(STORE_CLI, "job", "show", "default"), NULL);
    assert_exits(show, 0);
    show->out[strcspn(show->out, "\n")] = '\0';
    assert_contains(show->out, "ranks 0,2 in all-to-all #41");
    assert_contains(show->out, "rank 1 (");
    assert_contains(show->out, formatted("%d", (int)ranks.process[1]->pid));
    process_free(show);
    for (int rank = 0; rank < ranks.size; rank++)
        ranks_kill(&ranks, rank);
}
END_TEST

void add_loss_tests(Suite *suite)
{
    add_daemon_case(suite, "loss",
                    TESTS(every_survivor_names_a_killed_rank_within_1s_while_another_job_carries_on,
                          the_stopped_ranks_of_a_node_are_named_together,
                          an_idle_rank_lives_on_heartbeats_and_a_stopped_one_is_lost,
                          leaving_harms_only_a_round_that_needs_the_rank,
                          a_failure_reaches_a_rank_that_makes_no_call,
                          abort_gives_everybody_the_reason_and_shrink_recovers,
                          a_forked_child_does_not_hide_its_parents_death,
                          job_show_opens_with_the_rank_that_holds_up_a_collective));
}

/* SPDX-License-Identifier: MIT */
/* What counts against a call's deadline, and that nothing makes a call outlast it. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/integration/coll/host.h"

enum {
    TIMEOUT_MS = 3000,
    OVERRUN_MAX_MS = 1000,
};

enum stage {
    IN_CREATION,
    IN_A_COLLECTIVE,
    STAGE_COUNT,
};

static struct settings settings_at(enum stage stage, int nodes)
{
    return (struct settings){.size = 2,
                             .nodes = nodes,
                             .timeout_ms = TIMEOUT_MS,
                             .no_comm = stage == IN_CREATION,
                             .argument = (int)stage};
}

static enum rdzv_status call_at_stage(struct rank *self)
{
    struct rdzv_comm_options options = comm_options(self);

    if (self->settings.argument == IN_CREATION)
        return rdzv_comm_new(self->world, &options, &self->comm);
    return rdzv_barrier(self->comm, NULL);
}

static void come_after_a_suspension(struct rank *self)
{
    printf("ready\n");
    if (self->rank == 1) {
        await_cue();
        usleep(300000);
    }
    expect_ok(call_at_stage(self));
}

/* The daemon is stopped too, as the one inside rdzv-run would be. */
START_TEST(time_for_which_a_job_was_suspended_does_not_count)
{
    struct daemon daemon = daemon_start(NULL);
    const char *cue = temp_path("cue");
    struct ranks ranks =
        job_start(&daemon, come_after_a_suspension, settings_at(_i, 1), ARGS(cue_variable(cue)));

    job_await(&ranks, "ready");
    usleep(200000);
    daemon_hold(&daemon);
    for (int rank = 0; rank < ranks.size; rank++)
        process_signal(ranks.process[rank], SIGSTOP);
    usleep((TIMEOUT_MS + OVERRUN_MAX_MS + 200) * 1000);
    give_cue(cue);
    daemon_let_go(&daemon);
    for (int rank = 0; rank < ranks.size; rank++)
        process_signal(ranks.process[rank], SIGCONT);
    ranks_finish(&ranks);
    daemon_stop(&daemon);
}
END_TEST

/** A lone rank is the last to arrive at every step, like the slowest rank of many. */
static void interrupt_without_waiting(struct rank *self)
{
    enum rdzv_status status = RDZV_OK;

    set_interrupted(true);
    for (int i = 0; i < 100 && status == RDZV_OK; i++)
        status = rdzv_barrier(self->comm, NULL);
    set_interrupted(false);
    expect_error(status, RDZV_ERR_CANCELLED, "cancelled (rank 0");
}

START_TEST(a_rank_that_never_waits_can_be_interrupted)
{
    job_run(interrupt_without_waiting, (struct settings){.size = 1}, NULL);
}
END_TEST

#ifdef HAVE_LIBFABRIC
static void fail_without_the_daemon(struct rank *self)
{
    printf("ready\n");
    await_cue();
    while (self->rank == 1)
        pause();

    uint64_t began = rdzv_now_ms();
    expect(call_at_stage(self) != RDZV_OK);
    expect(rdzv_now_ms() - began <= TIMEOUT_MS + OVERRUN_MAX_MS);

    began = rdzv_now_ms();
    expect(!self->comm || rdzv_comm_abort(self->comm, NULL) == RDZV_OK);
    expect_ok(rdzv_comm_free(self->comm));
    expect(rdzv_now_ms() - began <= OVERRUN_MAX_MS);
    self->comm = NULL;
    printf("cleaned up\n");
}

static void run_rank_0_without_the_daemon(body_fn *body, struct settings settings)
{
    struct daemon daemon = daemon_start(NULL);
    const char *cue = temp_path("cue");
    struct ranks ranks = job_start(&daemon, body, settings, ARGS(cue_variable(cue)));

    job_await(&ranks, "ready");
    daemon_hold(&daemon);
    give_cue(cue);
    process_wait_line(ranks.process[0], "cleaned up");
    daemon_let_go(&daemon);
    ranks_kill(&ranks, 1);
    ranks_finish(&ranks);
    daemon_stop(&daemon);
}

START_TEST(a_call_and_its_clean_up_end_in_time_when_the_daemon_is_silent)
{
    run_rank_0_without_the_daemon(fail_without_the_daemon, settings_at(_i, 2));
}
END_TEST

static void interrupt_without_the_daemon(struct rank *self)
{
    printf("ready\n");
    await_cue();
    while (self->rank == 1)
        pause();

    set_interrupted(true);
    expect_error(call_at_stage(self), self->comm ? RDZV_ERR_CANCELLED : RDZV_ERR_OUTCOME_UNKNOWN,
                 "cancelled");
    expect_ok(rdzv_comm_free(self->comm));
    set_interrupted(false);
    self->comm = NULL;
    printf("cleaned up\n");
}

START_TEST(an_interrupt_ends_a_call_and_its_clean_up_when_the_daemon_is_silent)
{
    struct settings settings = settings_at(_i, 2);

    settings.timeout_ms = RDZV_FOREVER;
    run_rank_0_without_the_daemon(interrupt_without_the_daemon, settings);
}
END_TEST

static void free_while_a_peer_is_stopped(struct rank *self)
{
    expect_ok(rdzv_barrier(self->comm, NULL));
    printf("ready\n");
    await_cue();
    while (self->rank == 1)
        pause();
    expect_error(rdzv_comm_free(self->comm), RDZV_ERR_TIMEOUT, "rank 1 has not acknowledged");
    self->comm = NULL;
}

START_TEST(freeing_names_a_rank_that_does_not_acknowledge)
{
    struct daemon daemon = daemon_start(NULL);
    const char *cue = temp_path("cue");
    struct ranks ranks = job_start(&daemon, free_while_a_peer_is_stopped,
                                   settings_at(IN_A_COLLECTIVE, 2), ARGS(cue_variable(cue)));

    job_await(&ranks, "ready");
    process_signal(ranks.process[1], SIGSTOP);
    while (process_state(ranks.process[1]->pid) != 'T')
        usleep(5000);
    give_cue(cue);
    assert_exits(ranks.process[0], 0);
    ranks_kill(&ranks, 1);
    ranks_finish(&ranks);
    daemon_stop(&daemon);
}
END_TEST

/** Rank 3 sends its part to the root, which has no reason to send it anything. */
static void gather_and_leave_early(struct rank *self)
{
    int ranks[4];

    expect_ok(rdzv_gather(self->comm, &self->rank, ranks, sizeof(int), 0, NULL));
    if (self->rank == 0) {
        expect_ok(rdzv_comm_free(self->comm));
        self->comm = NULL;
    }
    printf("ready\n");
    await_cue();
    expect(!self->comm || rdzv_comm_status(self->comm) == RDZV_OK);
}

START_TEST(a_rank_says_goodbye_to_one_that_it_has_only_heard_from)
{
    struct daemon daemon = daemon_start(NULL);
    const char *cue = temp_path("cue");
    struct ranks ranks =
        job_start(&daemon, gather_and_leave_early, (struct settings){.size = 4, .nodes = 2},
                  ARGS(cue_variable(cue)));

    job_await(&ranks, "ready");
    daemon_hold(&daemon);
    usleep(2500000);
    daemon_let_go(&daemon);
    give_cue(cue);
    ranks_finish(&ranks);
    daemon_stop(&daemon);
}
END_TEST
#endif

void add_deadline_cases(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "deadlines");

    tcase_add_loop_test(tcase, time_for_which_a_job_was_suspended_does_not_count, 0, STAGE_COUNT);
    tcase_add_test(tcase, a_rank_that_never_waits_can_be_interrupted);
#ifdef HAVE_LIBFABRIC
    tcase_add_loop_test(tcase, a_call_and_its_clean_up_end_in_time_when_the_daemon_is_silent, 0,
                        STAGE_COUNT);
    tcase_add_loop_test(tcase, an_interrupt_ends_a_call_and_its_clean_up_when_the_daemon_is_silent,
                        0, STAGE_COUNT);
    tcase_add_test(tcase, freeing_names_a_rank_that_does_not_acknowledge);
    tcase_add_test(tcase, a_rank_says_goodbye_to_one_that_it_has_only_heard_from);
#endif
}

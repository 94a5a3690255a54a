/* SPDX-License-Identifier: MIT */
/* The fields that describe a communicator's failure, whether the daemon or a rank detected it. */
#include <stdio.h>
#include <unistd.h>

#include "tests/integration/coll/host.h"

static const struct rdzv_failure *expect_blame(enum rdzv_status got, enum rdzv_status status,
                                               int rank)
{
    const struct rdzv_failure *failure = rdzv_last_failure();

    ck_assert_msg(got == status && failure, "%s", rdzv_errmsg());
    ck_assert_int_eq(failure->status, status);
    ck_assert_str_eq(failure->message, rdzv_errmsg());
    ck_assert_int_eq(failure->rank_count, 1);
    ck_assert_int_eq(failure->ranges[0].first, rank);
    return failure;
}

static void outlive_the_last_rank(struct rank *self)
{
    struct rdzv_comm *reversed;
    int last = self->size - 1, pid = getpid();

    expect_ok(rdzv_comm_split(self->comm, 0, -self->rank, &reversed));
    expect_ok(rdzv_group_broadcast(self->world, &pid, sizeof(pid), last, RDZV_DEFAULT_TIMEOUT));
    printf("ready\n");
    if (self->rank == last)
        pause();

    const struct rdzv_failure *failure =
        expect_blame(rdzv_barrier(reversed, NULL), RDZV_ERR_PEER_LOST, 0);
    ck_assert_int_eq(failure->world_rank, last);
    ck_assert_int_eq(failure->pid, pid);
    expect_ok(rdzv_comm_free(reversed));
}

START_TEST(a_loss_comes_with_the_ranks_process_and_world_rank)
{
    struct daemon daemon = daemon_start(NULL);
    struct settings settings = {.size = 3, .resume_grace_ms = 10};
    struct ranks ranks = job_start(&daemon, outlive_the_last_rank, settings, NULL);

    job_await(&ranks, "ready");
    ranks_kill(&ranks, 2);
    ranks_finish(&ranks);
    daemon_stop(&daemon);
}
END_TEST

static void need_a_rank_that_has_gone(struct rank *self)
{
    /* Otherwise the failure could reach a rank that is still creating the communicator. */
    daemon_barrier(self);
    if (self->rank != 1)
        expect_blame(rdzv_barrier(self->comm, NULL), RDZV_ERR_PEER_LOST, 1);
}

START_TEST(a_rank_that_frees_its_communicator_early_is_in_the_fields)
{
    struct daemon daemon = daemon_start(NULL);
    struct ranks ranks =
        job_start(&daemon, need_a_rank_that_has_gone, (struct settings){.size = 3}, NULL);

    ranks_finish(&ranks);
    daemon_stop(&daemon);
}
END_TEST

void add_blame_cases(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "blame");

    tcase_add_test(tcase, a_loss_comes_with_the_ranks_process_and_world_rank);
    tcase_add_test(tcase, a_rank_that_frees_its_communicator_early_is_in_the_fields);
}

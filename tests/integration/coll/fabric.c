/* SPDX-License-Identifier: MIT */
/* Host memory across nodes. Loading libfabric is slow, so each job tries several things. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/gpu/cases/batch.h"
#include "tests/gpu/cases/hosts.h"
#include "tests/integration/coll/host.h"

#ifdef HAVE_LIBFABRIC

#define UNEVEN "01201" /* Two, two and one, dealt in turn. */

enum {
    PEER_TIMEOUT_MS = 3000,
    ROUNDS_COUNT = 350001, /* Of 8 bytes: with three ranks, a share takes several rounds. */
    INLINE_MAX = 16320,    /* The longest part that travels with the nodes' agreement. */
};

void renew(struct rank *self)
{
    struct rdzv_comm_options options = comm_options(self);

    expect_ok(rdzv_comm_free(self->comm));
    expect_ok(rdzv_comm_new(self->world, &options, &self->comm));
}

/** Sizes at which a buffer is cut into shares, the last of them short or empty. */
static void run_in_shares(struct rank *self)
{
    static const enum operation operations[] = {BROADCAST, ALL_REDUCE, REDUCE};
    struct batch batch;

    batch_open(&batch, self, 1 << 20);
    for (int i = 0; i < (SANITIZED ? 6 : 30); i++) {
        struct trial trial = batch_invent(&batch, 16);

        trial.operation = operations[i % ARRAY_SIZE(operations)];
        trial.in_place = i % 2;
        trial.count = 27001 + 3001 * (size_t)i;
        if (trial.operation != BROADCAST)
            trial.count /= rdzv_type_size(trial.type);
        batch_add(&batch, trial);
    }
    batch_close(&batch);
}

static void every_call(struct rank *self)
{
    expect(rdzv_group_node_count(self->world) == 3);
    expect(rdzv_group_local_size(self->world) == (self->rank == 2 ? 1 : 2));
    every_collective(self);
    run_in_shares(self);
    run_mixed_trials(self, SANITIZED ? 50 : 500);
    split_and_free(self);
}

START_TEST(every_collective_matches_the_reference_on_three_uneven_hosts)
{
    hosts_run(UNEVEN, every_call, (struct settings){0}, NULL);
}
END_TEST

static void large_calls(struct rank *self)
{
    struct batch batch;

    megabytes(self);
    if (SANITIZED)
        return;
    batch_open(&batch, self, 64 * (size_t)ROUNDS_COUNT);
    batch_add(&batch, (struct trial){.operation = REDUCE_SCATTER,
                                     .count = ROUNDS_COUNT,
                                     .type = RDZV_INT64,
                                     .in_place = true});
    batch_close(&batch);
}

/* Two of the ranks are on the head, whose Unix socket does not show them the network. */
START_TEST(large_calls_are_right_and_the_daemons_own_node_finds_its_interface)
{
    hosts_run("303", large_calls, (struct settings){.default_staging = true}, NULL);
}
END_TEST

static void parts_around_the_inline_limit(struct rank *self)
{
    struct batch batch;

    batch_open(&batch, self, 1 << 20);
    for (int operation = BROADCAST; operation < OPERATION_COUNT; operation++) {
        for (int i = 0; i < 4; i++)
            batch_add(&batch, (struct trial){.operation = operation,
                                             .count = INLINE_MAX + (size_t)i / 2,
                                             .type = RDZV_UINT8,
                                             .in_place = i % 2});
    }
    batch_close(&batch);
}

/** Rank 0's part of the all-gather lies on the connection ahead of the message's data. */
static void message_behind_a_collective(struct rank *self)
{
    static const size_t size = 1 << 20;
    struct rdzv_request *request;
    char *bytes = calloc(1, size + (size_t)self->size * INLINE_MAX), *shares = bytes + size;

    expect(bytes);
    bytes[size - 1] = (char)(self->rank == 0);
    if (self->rank == 0)
        expect_ok(rdzv_isend(self->comm, bytes, size, 1, 0, &request));
    if (self->rank == 1) {
        expect_ok(rdzv_irecv(self->comm, bytes, size, 0, 0, &request));
        expect_ok(rdzv_request_wait(&request, RDZV_DEFAULT_TIMEOUT, NULL));
        expect(bytes[size - 1] == 1);
    }
    expect_ok(rdzv_all_gather(self->comm, shares + (size_t)self->rank * INLINE_MAX, shares,
                              INLINE_MAX, NULL));
    if (self->rank == 0)
        expect_ok(rdzv_request_wait(&request, RDZV_DEFAULT_TIMEOUT, NULL));
    free(bytes);
}

static void short_parts(struct rank *self)
{
    parts_around_the_inline_limit(self);
    message_behind_a_collective(self);
}

START_TEST(short_parts_travel_with_the_agreement_and_hold_up_no_message)
{
    job_run(short_parts, (struct settings){.size = 3, .threads = 3, .nodes = 2},
            ARGS(provider_variables[_i]));
}
END_TEST

static void on_signal(int number)
{
    (void)number;
}

static void every_message(struct rank *self)
{
    struct sigaction before[NSIG] = {0}, after;
    struct rank pair = *self;

    expect(signal(SIGINT, on_signal) != SIG_ERR);
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &before[number]);
    daemon_barrier(self); /* So that no thread of this process is loading libfabric yet. */
    renew(self);
    for (int number = 1; number < NSIG; number++)
        expect(sigaction(number, NULL, &after) != 0 ||
               after.sa_handler == before[number].sa_handler);

    message_ring(self);
    message_flood(self);

    expect_ok(rdzv_comm_split(self->comm, self->rank / 2, 0, &pair.comm));
    pair.rank = rdzv_comm_rank(pair.comm);
    pair.size = 2;
    message_group(&pair);
    message_overflow(&pair);
    run_mixed_trials(&pair, 50);
    expect_ok(rdzv_comm_free(pair.comm));
}

START_TEST(messages_cross_nodes_and_signal_handlers_stay)
{
    job_run(every_message, (struct settings){.size = 4, .threads = 2, .nodes = 3, .no_comm = true},
            NULL);
}
END_TEST

void some_of_everything(struct rank *self)
{
    run_in_shares(self);
    run_mixed_trials(self, 50);
    message_ring(self);
    message_flood(self);
}

/** Another node may find out first, and abort the communicator with its reason. */
static void expect_refusal(struct rank *self, enum rdzv_status status, const char *text)
{
    expect_error(status, status == RDZV_ERR_ABORTED ? status : RDZV_ERR_CONFLICT, text);
    renew(self);
}

/** Rank 1 has a node to itself, so only the other node can see what it does wrong. */
static void disagree(struct rank *self)
{
    char send[64] = "new bytes", recv[64] = "old bytes";
    size_t sizes[] = {4, 4, 4}, expected[] = {4, self->rank == 2 ? 5 : 4, 4};
    bool odd = self->rank == 1;
    void *window;

    expect_refusal(self, rdzv_broadcast(self->comm, send, recv, odd ? 9 : 8, 0, NULL),
                   "ranks disagree on the size: rank 0 has 8, rank 1 has 9");
    expect_refusal(self, rdzv_gather(self->comm, send, recv, 8, odd, NULL),
                   "ranks disagree on the root: rank 0 has 0, rank 1 has 1");
    expect_refusal(self,
                   rdzv_all_to_allv(self->comm, send, sizes, NULL, recv, expected, NULL, NULL),
                   "rank 1 sends 4 bytes to rank 2, which expects 5");
    expect_refusal(
        self,
        rdzv_sendrecv(self->comm, send, 3, odd ? 0 : RDZV_NO_PEER, NULL, 0, RDZV_NO_PEER, NULL),
        "rank 1 sends 3 bytes to rank 0, which expects 0");
    expect_refusal(self,
                   odd ? rdzv_window_alloc(self->comm, 8, &window) : rdzv_barrier(self->comm, NULL),
                   "rank 0 has barrier, rank 1 has window-alloc");

    expect(rdzv_all_gather(self->comm, odd ? NULL : send, recv, 8, NULL) != RDZV_OK);
    expect(strstr(rdzv_errmsg(), "rank 1: the send buffer is NULL"));
    expect(strcmp(recv, "old bytes") == 0);
}

START_TEST(nodes_that_disagree_all_fail_with_the_reason_and_write_nothing)
{
    job_run(disagree, (struct settings){.size = 3, .threads = 3, .nodes = 2}, NULL);
}
END_TEST

static int64_t thread_cpu_ms(void)
{
    struct timespec used;

    expect(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used) == 0);
    return used.tv_sec * 1000 + used.tv_nsec / 1000000;
}

static void wait_for_a_late_rank(struct rank *self)
{
    enum {
        LATE_MS = 1000
    };

    expect_ok(rdzv_barrier(self->comm, NULL));
    int64_t before = thread_cpu_ms();
    if (self->rank == 1)
        usleep(LATE_MS * 1000);
    expect_ok(rdzv_barrier(self->comm, NULL));
    expect(thread_cpu_ms() - before < LATE_MS / 2);
}

START_TEST(a_rank_sleeps_while_it_waits_for_another_node)
{
    job_run(wait_for_a_late_rank, (struct settings){.size = 2, .threads = 2, .nodes = 2},
            ARGS(provider_variables[_i]));
}
END_TEST

static void cancel_a_call(struct rank *self)
{
    struct rdzv_request *request;
    char byte;

    if (self->rank == 0) {
        expect_ok(rdzv_irecv(self->comm, &byte, 1, 1, 0, &request));
        expect_error(rdzv_request_wait(&request, 20, NULL), RDZV_ERR_TIMEOUT, "from rank 1");
        rdzv_client_cancel(self->client);
        expect_error(rdzv_request_wait(&request, RDZV_FOREVER, NULL), RDZV_ERR_CANCELLED, NULL);
        expect(request);
    }
    expect(rdzv_barrier(self->comm, NULL) != RDZV_OK);
    expect(strstr(rdzv_errmsg(), "cancelled (rank 0, in barrier #1)"));
    rdzv_client_clear_cancel(self->client);
}

static void miss_a_call(struct rank *self)
{
    struct rdzv_comm_options options = comm_options(self);

    /* Only rank 0 times out. A loaded machine may need a longer timeout, to set up in time. */
    for (int tries = 0, made = 0; made < self->size; tries++) {
        int mine, all[JOB_SIZE_MAX];

        expect(tries < 7);
        options.timeout_ms = self->rank == 0 ? 500 << tries : 0;
        rdzv_comm_free(self->comm);
        mine = rdzv_comm_new(self->world, &options, &self->comm) == RDZV_OK;
        expect_ok(rdzv_group_all_gather(self->world, &mine, all, sizeof(mine), 0));
        made = all[0] + all[1] + all[2];
    }
    if (self->rank != 1) {
        expect(rdzv_barrier(self->comm, NULL) != RDZV_OK);
        expect(strstr(rdzv_errmsg(), "s: missing rank 1 of 3 (rank 0, in barrier #1)"));
    }
    daemon_barrier(self);
}

/** Rank 1 frees the communicator while the others wait for a message, or for a collective. */
static void leave_early(struct rank *self, bool message)
{
    struct rdzv_request *request;
    char byte;

    renew(self);
    daemon_barrier(self);
    if (self->rank == 1)
        return;

    enum rdzv_status status =
        message ? rdzv_irecv(self->comm, &byte, 1, 1, 0, &request) : rdzv_barrier(self->comm, NULL);
    if (status == RDZV_OK && message)
        status = rdzv_request_wait(&request, RDZV_DEFAULT_TIMEOUT, NULL);
    expect_error(status, RDZV_ERR_PEER_LOST, message ? "rank 1 has freed" : "rank 1 ");
}

static void stay_away(struct rank *self)
{
    cancel_a_call(self);
    miss_a_call(self);
    leave_early(self, true);
    leave_early(self, false);
}

START_TEST(a_rank_of_another_node_that_cancels_is_late_or_leaves_is_named)
{
    job_run(stay_away, (struct settings){.size = 3, .threads = 3, .nodes = 2}, NULL);
}
END_TEST

static void *abort_soon(void *comm)
{
    usleep(20000);
    expect_ok(rdzv_comm_abort(comm, "enough"));
    return NULL;
}

static void abort_midway(struct rank *self)
{
    size_t share = 8 << 20, total = share * (size_t)self->size;
    char *buffers = calloc(2, total);

    expect(buffers);
    for (int round = 0; round < (SANITIZED ? 2 : 8); round++) {
        bool aborts = self->rank == round % self->size;
        enum rdzv_status status = RDZV_OK;
        pthread_t thread;

        renew(self);
        /* Connect first: an abort while 1.17's tcp provider accepts makes it leak 376 bytes. */
        expect_ok(rdzv_barrier(self->comm, NULL));
        daemon_barrier(self);
        expect(!aborts || pthread_create(&thread, NULL, abort_soon, self->comm) == 0);
        while (status == RDZV_OK)
            status = rdzv_all_to_all(self->comm, buffers, buffers + total, share, NULL);
        expect_error(status, RDZV_ERR_ABORTED, "enough");
        expect(!aborts || pthread_join(thread, NULL) == 0);
    }
    free(buffers);
}

START_TEST(an_abort_amid_large_messages_does_not_crash_the_provider)
{
    job_run(abort_midway, (struct settings){.size = 3, .threads = 3, .nodes = 3, .no_comm = true},
            ARGS(provider_variables[_i]));
}
END_TEST

START_TEST(a_rank_killed_on_another_host_is_named_within_two_seconds)
{
    struct hosts hosts = hosts_make();

    hosts_start(&hosts, "010", repeat_until_loss, (struct settings){.argument = ALL_TO_ALL}, NULL);
    job_await(&hosts.ranks, "running");

    uint64_t killed_at = rdzv_now_ms();
    ranks_kill(&hosts.ranks, 1);
    require_reports(&hosts.ranks, "lost rank 1 (", killed_at, 2000);
    hosts_finish(&hosts);
}
END_TEST

/** Counts its calls until one fails, and shows that they go on. */
static void count_until_loss(struct rank *self)
{
    enum rdzv_status status = RDZV_OK;
    uint64_t since = rdzv_now_ms(), seconds = 0;

    for (int64_t call = 0, sum; status == RDZV_OK; call++) {
        status = rdzv_all_reduce(self->comm, &call, &sum, 1, RDZV_INT64, RDZV_SUM, NULL);
        expect(status != RDZV_OK || sum == call * self->size);
        while (status == RDZV_OK && seconds <= (rdzv_now_ms() - since) / 1000)
            printf("running for %d s\n", (int)seconds++);
        usleep(5000);
    }
    report_failure(status);
}

START_TEST(a_short_cut_from_the_daemon_harms_nobody_and_a_host_that_is_cut_off_is_named)
{
    struct hosts hosts = hosts_make();

    hosts_start(&hosts, UNEVEN, count_until_loss, (struct settings){0},
                ARGS(formatted("RDZV_PEER_TIMEOUT=%dms", PEER_TIMEOUT_MS)));
    job_await(&hosts.ranks, "running for 0 s");

    /* Had the cut been fatal, that would show within a peer-timeout of its start. */
    hosts_cut(&hosts, HEAD, true);
    usleep(PEER_TIMEOUT_MS * 1000 * 2 / 5);
    hosts_cut(&hosts, HEAD, false);
    job_await(&hosts.ranks, formatted("running for %d s", PEER_TIMEOUT_MS / 1000 + 1));

    struct ranks survivors = hosts.ranks;
    survivors.process[2] = NULL;
    hosts_cut(&hosts, 2, true);
    uint64_t cut_at = rdzv_now_ms();
    require_reports(&survivors, "lost rank 2 (", cut_at, PEER_TIMEOUT_MS + 2000);
    require_reports(&survivors, formatted("pid %d", (int)hosts.ranks.process[2]->pid), cut_at,
                    PEER_TIMEOUT_MS + 2000);
    ranks_kill(&hosts.ranks, 2);
    hosts_finish(&hosts);
}
END_TEST

#endif

static void be_refused(struct rank *self)
{
#ifdef HAVE_LIBFABRIC
    const char *reason = "libfabric has no provider";
#else
    const char *reason = "the ranks are on 2 nodes, and rdzv was built without libfabric";
#endif
    enum rdzv_status status = rdzv_comm_new(self->world, NULL, &self->comm);
    struct rdzv_group *node;

    expect_error(status, status == RDZV_ERR_ABORTED ? status : RDZV_ERR_UNSUPPORTED, reason);
    expect_ok(rdzv_group_split(self->world, rdzv_group_node(self->world), 0, 0, &node));
    expect_ok(rdzv_comm_new(node, NULL, &self->comm));
    expect_ok(rdzv_group_leave(node));
    run_mixed_trials(self, 10);
}

START_TEST(without_libfabric_or_a_provider_creation_says_why_and_one_node_still_works)
{
    job_run(be_refused, (struct settings){.size = 4, .threads = 4, .nodes = 2, .no_comm = true},
            ARGS("FI_PROVIDER=none"));
}
END_TEST

void add_fabric_cases(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "fabric");

#ifdef HAVE_LIBFABRIC
    tcase_add_test(tcase, every_collective_matches_the_reference_on_three_uneven_hosts);
    tcase_add_test(tcase, large_calls_are_right_and_the_daemons_own_node_finds_its_interface);
    tcase_add_loop_test(tcase, short_parts_travel_with_the_agreement_and_hold_up_no_message, 0,
                        ARRAY_SIZE(provider_variables));
    tcase_add_test(tcase, messages_cross_nodes_and_signal_handlers_stay);
    tcase_add_test(tcase, nodes_that_disagree_all_fail_with_the_reason_and_write_nothing);
    tcase_add_loop_test(tcase, a_rank_sleeps_while_it_waits_for_another_node, 0,
                        ARRAY_SIZE(provider_variables));
    tcase_add_test(tcase, a_rank_of_another_node_that_cancels_is_late_or_leaves_is_named);
    tcase_add_loop_test(tcase, an_abort_amid_large_messages_does_not_crash_the_provider, 0,
                        ARRAY_SIZE(provider_variables));
    tcase_add_test(tcase, a_rank_killed_on_another_host_is_named_within_two_seconds);
    tcase_add_test(tcase,
                   a_short_cut_from_the_daemon_harms_nobody_and_a_host_that_is_cut_off_is_named);
#endif
    tcase_add_test(tcase,
                   without_libfabric_or_a_provider_creation_says_why_and_one_node_still_works);
}

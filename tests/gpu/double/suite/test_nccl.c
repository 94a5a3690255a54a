/* SPDX-License-Identifier: MIT */
/*
 * The NCCL double. One thread drives both ranks, through non-blocking communicators. The suites of
 * librdzv-coll check its results for every operation, type and number of ranks.
 */
#include "tests/gpu/double/suite/fixture.h"

#include <nccl.h>

static struct rank {
    ncclComm_t comm;
    CUstream stream;
    char *send;
    char *recv;
} pair[2];

static ncclResult_t poll_once(ncclComm_t comm)
{
    ncclResult_t state;

    assert_ok(ncclCommGetAsyncError(comm, &state));
    return state;
}

/** Poll until the call that returned @p result is over. */
static ncclResult_t finish(ncclComm_t comm, ncclResult_t result)
{
    while (result == ncclInProgress)
        result = poll_once(comm);
    return result;
}

static ncclUniqueId new_id(void)
{
    ncclUniqueId id;

    assert_ok(ncclGetUniqueId(&id));
    return id;
}

static void start_init(ncclUniqueId id, int rank, int device)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;

    config.blocking = 0;
    use_device(device);
    pair[rank] =
        (struct rank){NULL, new_stream(), (char *)new_buffer(rank + 1), (char *)new_buffer(0)};
    ck_assert_int_eq(ncclCommInitRankConfig(&pair[rank].comm, 2, id, rank, &config),
                     ncclInProgress);
}

static ncclUniqueId init_pair(void)
{
    ncclUniqueId id = new_id();

    start_init(id, 0, 0);
    start_init(id, 1, 1);
    for (int rank = 0; rank < 2; rank++)
        assert_ok(finish(pair[rank].comm, ncclInProgress));
    return id;
}

static void all_reduce(int rank, size_t count, ncclDataType_t type, ncclRedOp_t op)
{
    const struct rank *self = &pair[rank];

    assert_ok(finish(self->comm, ncclAllReduce(self->send, self->recv, count, type, op, self->comm,
                                               self->stream)));
}

static uint64_t received(int rank, size_t size)
{
    uint64_t bits = 0;

    use_device(rank);
    assert_ok(cuStreamSynchronize(pair[rank].stream));
    assert_ok(cuMemcpyDtoH(&bits, (CUdeviceptr)pair[rank].recv, size));
    return bits;
}

static const struct example {
    ncclDataType_t type;
    ncclRedOp_t op;
    size_t size;
    uint64_t inputs[2];
    uint64_t result;
} examples[] = {
    {ncclInt8, ncclAvg, 1, {100, 101}, 0xe5}, /* the sum wraps to -55, and -27 is toward zero */
    {ncclUint8, ncclMax, 1, {0x80, 1}, 0x80},
    {ncclInt32, ncclMin, 4, {0xffffffff, 1}, 0xffffffff},
    {ncclUint32, ncclProd, 4, {0x10001, 0x10000}, 0x10000},
    {ncclInt64, ncclMax, 8, {UINT64_MAX, 1}, 1},
    {ncclUint64, ncclAvg, 8, {UINT64_MAX - 2, 1}, INT64_MAX},
    {ncclFloat16, ncclSum, 2, {0x6800, 0x3c00}, 0x6800},   /* 2048 + 1 ties to even, down */
    {ncclFloat16, ncclSum, 2, {0x6801, 0x3c00}, 0x6802},   /* 2050 + 1 ties to even, up */
    {ncclFloat16, ncclSum, 2, {0x03ff, 0x0001}, 0x0400},   /* out of the subnormals */
    {ncclFloat16, ncclSum, 2, {0xfbff, 0xfbff}, 0xfc00},   /* overflows */
    {ncclFloat16, ncclAvg, 2, {0x7bff, 0x7bff}, 0x7bff},   /* scaled first, so it does not */
    {ncclFloat16, ncclSum, 2, {0x7c00, 0xfc00}, 0x7fff},   /* infinities cancel to NaN */
    {ncclBfloat16, ncclProd, 2, {0x4040, 0xc040}, 0xc110}, /* 3 * -3 */
    {ncclFloat32, ncclMax, 4, {0x7fc00000, 0x3f800000}, 0x3f800000},
    {ncclFloat64, ncclAvg, 8, {0x3ff0000000000000, 0x4008000000000000}, 0x4000000000000000},
};

START_TEST(reductions_wrap_and_round)
{
    init_pair();
    for (const struct example *e = examples; e < examples + ARRAY_SIZE(examples); e++) {
        for (int rank = 0; rank < 2; rank++) {
            use_device(rank);
            assert_ok(cuMemcpyHtoD((CUdeviceptr)pair[rank].send, &e->inputs[rank], e->size));
            all_reduce(rank, 1, e->type, e->op);
        }
        for (int rank = 0; rank < 2; rank++)
            ck_assert_uint_eq(received(rank, e->size), e->result);
    }
}
END_TEST

START_TEST(in_progress_defers_the_launch_and_a_send_blocks_until_matched)
{
    const struct rank *a = &pair[0];
    const struct rank *b = &pair[1];

    init_pair();
    ck_assert_int_eq(ncclSend(a->send, 1, ncclInt8, 1, a->comm, a->stream), ncclInProgress);
    assert_ok(cuStreamQuery(a->stream));
    ck_assert_int_eq(ncclSend(a->send, 1, ncclInt8, 1, a->comm, a->stream), ncclInvalidArgument);
    assert_ok(finish(a->comm, ncclInProgress));
    assert_stuck(a->stream);

    assert_ok(finish(b->comm, ncclRecv(b->recv, 1, ncclInt8, 0, b->comm, b->stream)));
    ck_assert_uint_eq(received(1, 1), 1);
    assert_ok(cuStreamSynchronize(a->stream));
    assert_ok(finish(a->comm, ncclCommFinalize(a->comm)));
    assert_ok(ncclCommDestroy(a->comm));
}
END_TEST

START_TEST(a_group_starts_at_its_outermost_end)
{
    init_pair();
    for (int rank = 0; rank < 2; rank++) {
        const struct rank *self = &pair[rank];

        assert_ok(ncclGroupStart());
        assert_ok(ncclGroupStart());
        assert_ok(ncclSend(self->send, SIZE, ncclInt8, !rank, self->comm, self->stream));
        assert_ok(ncclGroupEnd());
        assert_ok(poll_once(self->comm));
        assert_ok(cuStreamQuery(self->stream));
        assert_ok(ncclRecv(self->recv, SIZE, ncclInt8, !rank, self->comm, self->stream));
        assert_ok(finish(self->comm, ncclGroupEnd()));
    }
    ck_assert_uint_eq(received(0, 1), 2);
    ck_assert_uint_eq(received(1, 1), 1);
    ck_assert_int_eq(ncclGroupEnd(), ncclInvalidUsage);
}
END_TEST

static void split_pair(const int colors[2], ncclComm_t children[2])
{
    for (int rank = 0; rank < 2; rank++) {
        ck_assert_int_eq(ncclCommSplit(pair[rank].comm, colors[rank], -rank, &children[rank], NULL),
                         ncclInProgress);
    }
    while (poll_once(pair[0].comm) + poll_once(pair[1].comm) != ncclSuccess)
        continue;
}

START_TEST(split_orders_by_key_and_gives_no_colour_nothing)
{
    ncclComm_t children[2];
    int value;

    init_pair();
    split_pair((int[]){4, 4}, children);
    assert_ok(ncclCommUserRank(children[0], &value));
    ck_assert_int_eq(value, 1);

    split_pair((int[]){NCCL_SPLIT_NOCOLOR, 4}, children);
    ck_assert_ptr_null(children[0]);
    assert_ok(ncclCommCount(children[1], &value));
    ck_assert_int_eq(value, 1);
}
END_TEST

START_TEST(a_failed_init_leaves_its_output_alone)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclComm_t untouched = (ncclComm_t)&config;
    ncclComm_t comm = untouched;
    ncclUniqueId used = init_pair();

    ck_assert_int_eq(ncclCommInitRank(&comm, 1, used, 0), ncclSystemError);
    assert_contains(ncclGetLastError(NULL), "used up");
    ck_assert_int_eq(ncclCommInitRank(&comm, 1, new_id(), 1), ncclInvalidArgument);
    config.magic = 0;
    ck_assert_int_eq(ncclCommInitRankConfig(&comm, 1, new_id(), 0, &config), ncclInvalidArgument);
    ck_assert_ptr_eq(comm, untouched);
}
END_TEST

static const struct {
    const char *variable; /* set for the second rank only */
    const char *value;
    int device;
    ncclResult_t result;
} second_ranks[] = {
    {"NCCL_DEBUG", "WARN", 0, ncclInvalidUsage},
    {"NCCL_HOSTID", "elsewhere", 0, ncclSuccess},
    {"GPU_DOUBLE_NCCL_VERSION", "22203", 1, ncclInvalidUsage},
};

START_TEST(ranks_need_their_own_gpus_and_one_version)
{
    ncclUniqueId id = new_id();

    start_init(id, 0, 0);
    setenv(second_ranks[_i].variable, second_ranks[_i].value, true);
    start_init(id, 1, second_ranks[_i].device);
    for (int rank = 0; rank < 2; rank++)
        ck_assert_int_eq(finish(pair[rank].comm, ncclInProgress), second_ranks[_i].result);
}
END_TEST

/** Be rank 0 of a blocking communicator, for one all-reduce. */
static void first_rank(int rank, int size)
{
    ncclUniqueId id = new_id();

    (void)size;
    use_device(0);
    publish(&id, sizeof(id));
    assert_ok(ncclCommInitRank(&pair[0].comm, 2, id, rank));
    pair[0].send = pair[0].recv = (char *)new_buffer(40);
    all_reduce(0, SIZE, ncclInt8, ncclSum);
    pause_rank();
}

START_TEST(a_dead_peer_hangs_until_abort)
{
    struct process *peer = start_rank(first_rank);
    ncclUniqueId id;

    pass_on(peer);
    read_published(&id, sizeof(id));
    start_init(id, 1, 1);
    assert_ok(finish(pair[1].comm, ncclInProgress));
    all_reduce(1, SIZE, ncclInt8, ncclSum);
    ck_assert_uint_eq(received(1, 1), 42);

    process_free(peer);
    all_reduce(1, SIZE, ncclInt8, ncclSum);
    assert_stuck(pair[1].stream);
    assert_ok(poll_once(pair[1].comm));
    assert_ok(ncclCommAbort(pair[1].comm));
    assert_ok(cuStreamQuery(pair[1].stream));
}
END_TEST

START_TEST(finalize_waits_until_captured_graphs_are_destroyed)
{
    CUgraph graph;

    init_pair();
    assert_ok(cuStreamBeginCapture(pair[1].stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    all_reduce(1, 1, ncclInt8, ncclSum);
    assert_ok(cuStreamEndCapture(pair[1].stream, &graph));

    ck_assert_int_eq(ncclCommFinalize(pair[1].comm), ncclInProgress);
    for (int i = 0; i < 10; i++)
        ck_assert_int_eq(poll_once(pair[1].comm), ncclInProgress);
    assert_ok(cuGraphDestroy(graph));
    assert_ok(poll_once(pair[1].comm));
}
END_TEST

START_TEST(an_id_needs_a_live_creator)
{
    struct process *creator = start_rank(first_rank);
    ncclUniqueId id;

    pass_on(creator);
    read_published(&id, sizeof(id));
    process_free(creator);
    ck_assert_int_eq(ncclCommInitRank(&pair[1].comm, 2, id, 1), ncclSystemError);
}
END_TEST

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 23, 0)
START_TEST(scalable_init_uses_up_every_id)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclUniqueId ids[2] = {new_id(), new_id()};

    config.blocking = 0;
    ck_assert_int_eq(ncclCommInitRankScalable(&pair[0].comm, 1, 0, 2, ids, &config),
                     ncclInvalidArgument);
    for (int rank = 0; rank < 2; rank++) {
        use_device(rank);
        ck_assert_int_eq(ncclCommInitRankScalable(&pair[rank].comm, 2, rank, 2, ids, &config),
                         ncclInProgress);
    }
    assert_ok(finish(pair[0].comm, ncclInProgress));
    ck_assert_int_eq(ncclCommInitRank(&pair[0].comm, 1, ids[1], 0), ncclSystemError);
}
END_TEST
#endif

static void answer_all_reduce(size_t count, ncclDataType_t type, ncclRedOp_t op)
{
    init_pair();
    all_reduce(0, 1, ncclInt8, ncclSum);
    all_reduce(1, count, type, op);
    received(1, 1);
}

static void disagree_on_count(void)
{
    answer_all_reduce(2, ncclInt8, ncclSum);
}

static void disagree_on_type(void)
{
    answer_all_reduce(1, ncclUint8, ncclSum);
}

static void disagree_on_reduction(void)
{
    answer_all_reduce(1, ncclInt8, ncclMax);
}

static void broadcast(int rank, int root)
{
    const struct rank *self = &pair[rank];

    finish(self->comm,
           ncclBroadcast(self->send, self->recv, 1, ncclInt8, root, self->comm, self->stream));
}

static void disagree_on_operation(void)
{
    init_pair();
    all_reduce(0, 1, ncclInt8, ncclSum);
    broadcast(1, 0);
    received(1, 1);
}

static void disagree_on_root(void)
{
    init_pair();
    broadcast(0, 0);
    broadcast(1, 1);
    received(1, 1);
}

static void overlap_out_of_place(void)
{
    init_pair();
    pair[0].recv = pair[0].send + 1;
    all_reduce(0, 2, ncclInt8, ncclSum);
}

static void join_twice(void)
{
    ncclUniqueId id = new_id();

    start_init(id, 0, 0);
    start_init(id, 0, 1);
}

static void use_after_abort(void)
{
    init_pair();
    assert_ok(ncclCommAbort(pair[0].comm));
    poll_once(pair[0].comm);
}

static void *destroy_first(void *unused)
{
    ncclCommDestroy(pair[0].comm);
    return unused;
}

static void call_from_two_threads(void)
{
    pthread_t thread;

    init_pair();
    all_reduce(0, 1, ncclInt8, ncclSum);
    assert_ok(pthread_create(&thread, NULL, destroy_first, NULL));
    destroy_first(NULL);
}

static void call_something_too_new(void)
{
    setenv("GPU_DOUBLE_NCCL_VERSION", "21701", true);
    init_pair();
    ncclCommSplit(pair[0].comm, 0, 0, &pair[1].comm, NULL);
}

static void change_threads_after_polling(void)
{
    pthread_t thread;

    setenv("GPU_DOUBLE_NCCL_VERSION", "22105", true);
    init_pair();
    assert_ok(pthread_create(&thread, NULL, destroy_first, NULL));
    assert_ok(pthread_join(thread, NULL));
}

static void use_the_per_thread_stream(void)
{
    init_pair();
    pair[0].stream = CU_STREAM_PER_THREAD;
    all_reduce(0, 1, ncclInt8, ncclSum);
}

static const struct breach breaches[] = {
    {change_threads_after_polling, "still in another thread's memory"},
    {use_the_per_thread_stream, "per-thread stream is not the caller's"},
    {disagree_on_count, "ranks disagree"},
    {disagree_on_type, "ranks disagree"},
    {disagree_on_reduction, "ranks disagree"},
    {disagree_on_operation, "ranks disagree"},
    {disagree_on_root, "ranks disagree"},
    {overlap_out_of_place, "the buffers overlap"},
    {join_twice, "already used by a rank 0"},
    {use_after_abort, "already aborted"},
    {call_from_two_threads, "another thread is inside"},
    {call_something_too_new, "(version 21701) does not have the call"},
};

START_TEST(nccl_breach_aborts)
{
    assert_breach_aborts(&breaches[_i]);
}
END_TEST

void add_nccl_tests(TCase *tcase)
{
    tcase_add_test(tcase, reductions_wrap_and_round);
    tcase_add_test(tcase, in_progress_defers_the_launch_and_a_send_blocks_until_matched);
    tcase_add_test(tcase, a_group_starts_at_its_outermost_end);
    tcase_add_test(tcase, split_orders_by_key_and_gives_no_colour_nothing);
    tcase_add_test(tcase, a_failed_init_leaves_its_output_alone);
    tcase_add_loop_test(tcase, ranks_need_their_own_gpus_and_one_version, 0,
                        ARRAY_SIZE(second_ranks));
    tcase_add_test(tcase, a_dead_peer_hangs_until_abort);
    tcase_add_test(tcase, finalize_waits_until_captured_graphs_are_destroyed);
    tcase_add_test(tcase, an_id_needs_a_live_creator);
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 23, 0)
    tcase_add_test(tcase, scalable_init_uses_up_every_id);
#endif
    tcase_add_loop_test(tcase, nccl_breach_aborts, 0, ARRAY_SIZE(breaches));
}

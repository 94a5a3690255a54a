/* SPDX-License-Identifier: MIT */
/* The order of work on streams, and driver errors. A struct gate stands in for a slow kernel. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/gpu/cases/batch.h"
#include "tests/gpu/cases/memory.h"
#include "tests/gpu/cuda/gpu.h"

/** Rank 0 writes its number only after a delay. */
static void broadcast_late_data(struct rank *self)
{
    int *numbers = numbers_window(self), received;
    struct gate gate = gate_new();

    if (self->rank == 0) {
        gate_block(gate, self->stream);
        memory_copy(self, &numbers[0], &numbers[1], sizeof(int));
    }
    expect_ok(rdzv_broadcast(self->comm, numbers, numbers, sizeof(int), 0, self->stream));

    /* The call has returned on every rank, though no GPU can have finished it. */
    daemon_barrier(self);
    usleep(HEAD_START_US);
    gate_open(gate);
    expect_ok(rdzv_comm_wait(self->comm, self->stream, RDZV_DEFAULT_TIMEOUT));
    memory_download(self, &received, numbers, sizeof(int));
    expect(received == 1);
    gate_free(gate);
}

START_TEST(a_receiver_waits_until_the_senders_data_is_ready)
{
    job_run(broadcast_late_data, (struct settings){.size = 2, .transport = RDZV_TRANSPORT_MEMCPY},
            NULL);
}
END_TEST

/** Rank 0 has nothing to copy, and at once overwrites the end of what rank 1 takes long to read. */
static void overwrite_after_sending(struct rank *self)
{
    size_t size = SANITIZED ? 1 << 20 : 8 << 20;
    int *numbers = numbers_window(self), received;
    void *window;

    expect_ok(rdzv_window_alloc(self->comm, size, &window));
    char *last = (char *)window + size - sizeof(int);
    for (int i = 0; i < 10; i++) {
        memory_copy(self, last, &numbers[self->rank == 0], sizeof(int));
        expect_ok(rdzv_broadcast(self->comm, window, window, size, 0, self->stream));
        if (self->rank == 0)
            memory_copy(self, last, &numbers[2], sizeof(int));
        memory_download(self, &received, last, sizeof(int));
        expect(received == (self->rank == 0 ? 2 : 1));
    }
}

START_TEST(a_sender_waits_until_its_data_has_been_read)
{
    job_run(overwrite_after_sending,
            (struct settings){.size = 2, .transport = RDZV_TRANSPORT_MEMCPY}, NULL);
}
END_TEST

static void change_streams(struct rank *self)
{
    int *numbers = numbers_window(self), received;
    struct gate gate = gate_new();
    CUstream other;

    CUDA(cuStreamCreate, &other, CU_STREAM_NON_BLOCKING);
    gate_block(gate, self->stream);
    expect_ok(rdzv_broadcast(self->comm, &numbers[1], numbers, sizeof(int), 0, self->stream));
    expect_ok(rdzv_broadcast(self->comm, &numbers[2], numbers, sizeof(int), 1, other));
    usleep(HEAD_START_US);
    gate_open(gate);

    /* On the default stream, which neither call used. */
    expect_ok(rdzv_comm_wait(self->comm, NULL, RDZV_DEFAULT_TIMEOUT));
    memory_download(self, &received, numbers, sizeof(int));
    expect(received == 2);
    CUDA(cuStreamDestroy, other);
    gate_free(gate);
}

START_TEST(calls_keep_their_order_across_streams)
{
    job_run(change_streams, (struct settings){.size = 2, .transport = RDZV_TRANSPORT_MEMCPY}, NULL);
}
END_TEST

START_TEST(threads_whose_streams_share_a_queue_do_not_deadlock)
{
    struct settings settings = {
        .size = 4,
        .threads = 4,
        .one_gpu = true,
        .timeout_ms = 20000,
        .argument = 200,
    };

    job_run(mixed_trials, settings,
            ARGS("CUDA_DEVICE_MAX_CONNECTIONS=1", "GPU_DOUBLE_ONE_QUEUE=1",
                 "GPU_DOUBLE_SYNC_FREE=1", _i ? "GPU_DOUBLE_QUEUE_DEPTH=2" : NULL));
}
END_TEST

/** Whichever call fails, every rank ends with an error that names it, and none hangs. */
static void hit_a_driver_error(struct rank *self)
{
    struct rdzv_comm_options options = comm_options(self);
    enum rdzv_status status = rdzv_comm_new(self->world, &options, &self->comm);
    char *window = NULL;

    if (status == RDZV_OK)
        status = rdzv_window_alloc(self->comm, 64, (void **)&window);
    for (int i = 0; i < 4 && status == RDZV_OK; i++) {
        status = rdzv_all_to_all(self->comm, window, window + 32, 8, self->stream);
        if (status == RDZV_OK)
            status =
                rdzv_all_reduce(self->comm, window, window, 8, RDZV_INT8, RDZV_SUM, self->stream);
    }
    if (status == RDZV_OK)
        status = rdzv_comm_wait(self->comm, self->stream, RDZV_DEFAULT_TIMEOUT);
    report_failure(status);
    free_after_fault(self);
}

static const struct {
    const char *how, *text;
} driver_errors[] = {
    {"cuEventCreate:1", "cuEventCreate failed"},
    {"cuMemAlloc:2", "rank 1: cannot allocate 2097152 bytes"},
    {"cuStreamBatchMemOp:3", "cuStreamBatchMemOp failed"},
    {"cuMemcpyBatchAsync:2:sticky", "cuMemcpyBatchAsync failed"},
    {"ncclAllReduce:2", "NCCL failed"},
};

START_TEST(one_ranks_driver_error_reaches_all)
{
    struct daemon daemon = daemon_start(NULL);
    struct settings settings = {.size = 2, .transport = RDZV_TRANSPORT_MEMCPY, .no_comm = true};
    struct ranks ranks = {.size = settings.size};
    const char *how = formatted("GPU_DOUBLE_FAIL=%s", driver_errors[_i].how);

    /* A dead context cannot unmap, so its peer has to leak. */
    const char *leaks = strstr(how, "sticky") ? "GPU_DOUBLE_LEAKS=ignore" : "GPU_DOUBLE_LEAKS=fail";
    for (int rank = 0; rank < ranks.size; rank++)
        ranks.process[rank] = job_start_process(&daemon, hit_a_driver_error, settings, rank,
                                                ARGS(leaks, rank == 1 ? how : NULL));
    require_reports(&ranks, driver_errors[_i].text, rdzv_now_ms(), PROCESS_WAIT_MS);
    ranks_finish(&ranks);
    daemon_stop(&daemon);
}
END_TEST

static void wait_in_a_dead_context(struct rank *self)
{
    expect_error(rdzv_comm_wait(self->comm, self->stream, RDZV_DEFAULT_TIMEOUT), RDZV_ERR_GPU,
                 "CUDA_ERROR_ILLEGAL_ADDRESS");
    expect_error(rdzv_comm_status(self->comm), RDZV_ERR_GPU, "CUDA_ERROR_ILLEGAL_ADDRESS");
    free_after_fault(self);
}

/* Were it taken for a bad argument, the peers would go on waiting for this rank's flags. */
START_TEST(a_fault_that_shows_when_the_stream_is_checked_ends_the_communicator)
{
    job_run(wait_in_a_dead_context, (struct settings){.size = 1},
            ARGS("GPU_DOUBLE_FAIL=cuStreamIsCapturing:1:sticky"));
}
END_TEST

START_TEST(processes_may_number_their_gpus_differently)
{
    static const char *const visible[] = {"2,1,0", "0,1"};
    struct daemon daemon = daemon_start(NULL);
    struct settings settings = {.size = 2, .transport = RDZV_TRANSPORT_MEMCPY, .argument = 40};
    struct ranks ranks = {.size = settings.size};

    for (int rank = 0; rank < ranks.size; rank++)
        ranks.process[rank] = job_start_process(
            &daemon, mixed_trials, settings, rank,
            ARGS("GPU_DOUBLE_DEVICES=3", formatted("CUDA_VISIBLE_DEVICES=%s", visible[rank])));
    ranks_finish(&ranks);
    daemon_stop(&daemon);
}
END_TEST

void add_stream_cases(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "streams");

    tcase_add_test(tcase, a_receiver_waits_until_the_senders_data_is_ready);
    tcase_add_test(tcase, a_sender_waits_until_its_data_has_been_read);
    tcase_add_test(tcase, calls_keep_their_order_across_streams);
    tcase_add_loop_test(tcase, threads_whose_streams_share_a_queue_do_not_deadlock, 0,
                        gpu.can_steer ? 2 : 1);
    if (gpu.can_steer) {
        tcase_add_loop_test(tcase, one_ranks_driver_error_reaches_all, 0,
                            ARRAY_SIZE(driver_errors));
        tcase_add_test(tcase, a_fault_that_shows_when_the_stream_is_checked_ends_the_communicator);
        tcase_add_test(tcase, processes_may_number_their_gpus_differently);
    }
}

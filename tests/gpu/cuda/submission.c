/* SPDX-License-Identifier: MIT */
/* How a call's work reaches the GPU: in a few batches, with NCCL's part beside the copies. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/gpu/cases/memory.h"
#include "tests/gpu/cuda/gpu.h"

enum {
    SHARE = 1000,
    IMAGE_SIZE = 1 << 20,
    STAGED_SIZE = 48 << 10,
};

/** The calls so far by which this process has put work on a stream. */
static int count_submissions(void)
{
    char *trace = read_file(getenv("GPU_DOUBLE_TRACE"), NULL), mine[32];
    int count = 0;

    snprintf(mine, sizeof(mine), "\n%d enqueue ", getpid());
    for (const char *at = strstr(trace, mine); at; at = strstr(at + 1, mine))
        count++;
    free(trace);
    return count;
}

static const struct {
    const char *driver;
    bool legacy_stream;
    int submissions;
} batchings[] = {
    {"GPU_DOUBLE_CUDA_VERSION=13000", false, 7},
    {"GPU_DOUBLE_CUDA_VERSION=12080", false, 7},
    {"GPU_DOUBLE_CUDA_VERSION=12060", false, 14},
    {"GPU_DOUBLE_CUDA_VERSION=13000", true, 14},
};

static void count_an_all_to_all(struct rank *self)
{
    CUstream own = self->stream;
    char *window;

    if (batchings[self->settings.argument].legacy_stream)
        self->stream = NULL;
    expect_ok(rdzv_window_alloc(self->comm, IMAGE_SIZE, (void **)&window));
    expect(all_to_all_in(self, window, SHARE) == RDZV_TRANSPORT_MEMCPY);

    int before = count_submissions();
    expect_ok(rdzv_all_to_all(self->comm, window, window + IMAGE_SIZE / 2, SHARE, self->stream));

    int count = count_submissions() - before;
    if (count != batchings[self->settings.argument].submissions)
        rank_fail(__FILE__, __LINE__, "it took %d calls", count);
    self->stream = own;
}

START_TEST(an_all_to_all_of_eight_ranks_is_submitted_in_batches)
{
    job_run(count_an_all_to_all,
            (struct settings){.size = 8, .transport = RDZV_TRANSPORT_MEMCPY, .argument = _i},
            ARGS(batchings[_i].driver, formatted("GPU_DOUBLE_TRACE=%s", temp_path("trace"))));
}
END_TEST

/** Rank 0 sends STAGED_SIZE bytes, divided among @p receivers. @return The work that it took. */
static int count_a_staged_all_to_allv(struct rank *self, char *buffer, int receivers)
{
    size_t sends[JOB_SIZE_MAX] = {0}, receives[JOB_SIZE_MAX] = {0};
    int before = count_submissions();

    for (int rank = 1; rank <= receivers && self->rank == 0; rank++)
        sends[rank] = STAGED_SIZE / (size_t)receivers;
    if (self->rank >= 1 && self->rank <= receivers)
        receives[0] = STAGED_SIZE / (size_t)receivers;
    expect_ok(rdzv_all_to_allv(self->comm, buffer, sends, NULL, buffer + STAGED_SIZE, receives,
                               NULL, self->stream));
    expect_ok(rdzv_comm_wait(self->comm, self->stream, RDZV_DEFAULT_TIMEOUT));
    return count_submissions() - before;
}

static void stage_one_part_and_many(struct rank *self)
{
    char *buffer = memory_alloc(2 * (size_t)STAGED_SIZE);
    int spread = count_a_staged_all_to_allv(self, buffer, self->size - 1);
    int whole = count_a_staged_all_to_allv(self, buffer, 1);

    /* Staging slots are rounded up to cache lines, so three hold a little more than one. */
    if (self->rank == 0 && whole > spread + spread / 4)
        rank_fail(__FILE__, __LINE__, "it took %d calls, and %d when spread", whole, spread);
    memory_free(buffer);
}

START_TEST(one_large_part_costs_its_sender_no_more_than_its_bytes_spread_evenly)
{
    job_run(stage_one_part_and_many,
            (struct settings){.size = 4, .transport = RDZV_TRANSPORT_MEMCPY},
            ARGS(formatted("GPU_DOUBLE_TRACE=%s", temp_path("trace"))));
}
END_TEST

/** Rank 0 copies from rank 2, which shares its node, and sends to rank 1, which does not. */
static void pass_along(struct rank *self, int *numbers)
{
    static const int targets[] = {1, RDZV_NO_PEER, 0};

    expect_ok(
        rdzv_permute(self->comm, &numbers[1], &numbers[0], sizeof(int), targets, self->stream));
}

static void send_past_a_stuck_copy(struct rank *self)
{
    int *numbers = numbers_window(self), received;
    struct gate gate = gate_new();

    /* NCCL connects a pair when it is first used, and may wait for the whole GPU then. */
    pass_along(self, numbers);
    expect_ok(rdzv_comm_wait(self->comm, self->stream, RDZV_DEFAULT_TIMEOUT));
    memory_upload(self, numbers, &(int){0}, sizeof(int));

    if (self->rank == 2)
        gate_block(gate, self->stream);
    pass_along(self, numbers);
    if (self->rank == 1)
        expect_drained(self->stream);
    daemon_barrier(self);

    gate_open(gate);
    expect_ok(rdzv_comm_wait(self->comm, self->stream, RDZV_DEFAULT_TIMEOUT));
    memory_download(self, &received, numbers, sizeof(int));
    expect(received == (self->rank != 2));
    gate_free(gate);
}

START_TEST(parts_for_other_nodes_do_not_wait_for_the_copies)
{
    job_run(send_past_a_stuck_copy,
            (struct settings){.size = 3, .nodes = 2, .transport = RDZV_TRANSPORT_MEMCPY}, NULL);
}
END_TEST

void add_submission_cases(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "submission");

    tcase_add_test(tcase, parts_for_other_nodes_do_not_wait_for_the_copies);
    if (!gpu.can_steer)
        return;
    tcase_add_loop_test(tcase, an_all_to_all_of_eight_ranks_is_submitted_in_batches, 0,
                        ARRAY_SIZE(batchings));
    tcase_add_test(tcase, one_large_part_costs_its_sender_no_more_than_its_bytes_spread_evenly);
}

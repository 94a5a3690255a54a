/* SPDX-License-Identifier: MIT */
/* Tests that one rank's mistake fails the call on all, writes nothing, and keeps them in step. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/gpu/cases/batch.h"
#include "tests/gpu/cases/cases.h"
#include "tests/gpu/cases/memory.h"

enum {
    BUFFER_SIZE = 4096
};

/** A rank's arguments, in a job of three. Rank 1 is the odd one, which makes the mistakes. */
struct scene {
    struct rdzv_comm *comm;
    struct CUstream_st *stream;
    char *send, *recv;
    bool odd;
};

static void disagree(struct scene s)
{
    expect_error(rdzv_all_to_all(s.comm, s.send, s.recv, s.odd ? 32 : 64, s.stream),
                 RDZV_ERR_CONFLICT,
                 "all-to-all #1: ranks disagree on the size: rank 0 has 64, rank 1 has 32");
    expect_error(s.odd ? rdzv_barrier(s.comm, s.stream)
                       : rdzv_all_gather(s.comm, s.send, s.recv, 8, s.stream),
                 RDZV_ERR_CONFLICT, "operation: rank 0 has all-gather, rank 1 has barrier");
    expect_error(rdzv_broadcast(s.comm, s.send, s.recv, 8, s.odd ? 2 : 0, s.stream),
                 RDZV_ERR_CONFLICT, "root: rank 0 has 0, rank 1 has 2");
    expect_error(rdzv_all_reduce(s.comm, s.send, s.recv, 8, s.odd ? RDZV_INT32 : RDZV_FLOAT32,
                                 RDZV_SUM, s.stream),
                 RDZV_ERR_CONFLICT, "type: rank 0 has float32, rank 1 has int32");
    expect_error(
        rdzv_reduce(s.comm, s.send, s.recv, 8, RDZV_INT8, s.odd ? RDZV_MAX : RDZV_SUM, 0, s.stream),
        RDZV_ERR_CONFLICT, "reduction: rank 0 has sum, rank 1 has max");
    expect_error(
        rdzv_reduce_scatter(s.comm, s.send, s.recv, s.odd ? 0 : 9, RDZV_INT8, RDZV_SUM, s.stream),
        RDZV_ERR_CONFLICT, "count: rank 0 has 9, rank 1 has 0");
}

static void disagree_on_pairs(struct scene s)
{
    size_t sizes[] = {8, 8, 8}, expected[] = {8, 8, s.odd ? 7 : 8};
    int targets[] = {1, 2, 0}, others[] = {2, 0, 1};

    expect_error(rdzv_all_to_allv(s.comm, s.send, sizes, NULL, s.recv, expected, NULL, s.stream),
                 RDZV_ERR_CONFLICT, "rank 2 sends 8 bytes to rank 1, which expects 7");
    expect_error(rdzv_permute(s.comm, s.send, s.recv, 8, s.odd ? others : targets, s.stream),
                 RDZV_ERR_CONFLICT, "ranks 0 and 1 disagree on the targets");
    expect_error(
        rdzv_sendrecv(s.comm, s.send, 8, s.odd ? 0 : RDZV_NO_PEER, NULL, 0, RDZV_NO_PEER, s.stream),
        RDZV_ERR_CONFLICT, "rank 1 sends 8 bytes to rank 0, which expects 0");
}

static void pass_bad_values(struct scene s)
{
    size_t sizes[] = {8, 8, 8}, huge[] = {8, SIZE_MAX - 4, 8};
    int targets[] = {1, 2, 0}, twice[] = {1, 2, 1}, outside[] = {1, 2, 3};

    expect_error(rdzv_gather(s.comm, s.send, s.recv, 8, s.odd ? 3 : 0, s.stream), RDZV_ERR_INVALID,
                 "rank 1: the root is 3, but the ranks are 0 to 2");
    expect_error(rdzv_all_reduce(s.comm, s.send, s.recv, 8, s.odd ? 256 : 0, RDZV_SUM, s.stream),
                 RDZV_ERR_INVALID, "rank 1: unknown type 256");
    expect_error(rdzv_all_reduce(s.comm, s.send, s.recv, 8, RDZV_INT8, s.odd ? 5 : 0, s.stream),
                 RDZV_ERR_INVALID, "rank 1: unknown reduction 5");
    expect_error(
        rdzv_all_reduce(s.comm, s.send, s.recv, SIZE_MAX / 4, RDZV_INT64, RDZV_SUM, s.stream),
        RDZV_ERR_INVALID, "the count overflows");
    expect_error(rdzv_all_to_all(s.comm, s.send, s.recv, SIZE_MAX / 2, s.stream), RDZV_ERR_INVALID,
                 "the size overflows");
    expect_error(
        rdzv_all_to_allv(s.comm, s.send, s.odd ? huge : sizes, NULL, s.recv, sizes, NULL, s.stream),
        RDZV_ERR_INVALID, "rank 1: send_sizes[1] overflows");
    expect_error(
        rdzv_all_to_allv(s.comm, s.send, sizes, NULL, s.recv, s.odd ? NULL : sizes, NULL, s.stream),
        RDZV_ERR_INVALID, "rank 1: recv_sizes is NULL");
    expect_error(rdzv_permute(s.comm, s.send, s.recv, 8, s.odd ? twice : targets, s.stream),
                 RDZV_ERR_INVALID, "rank 1: ranks 0 and 2 both have the target 1");
    expect_error(rdzv_permute(s.comm, s.send, s.recv, 8, outside, s.stream), RDZV_ERR_INVALID,
                 "a target is 3");
    expect_error(rdzv_sendrecv(s.comm, s.send, 8, -2, s.recv, 8, 0, s.stream), RDZV_ERR_INVALID,
                 "the rank to send to is -2");
}

static void pass_bad_buffers(struct scene s)
{
    size_t sizes[] = {8, 8, 8}, apart[] = {0, 8, 16}, clashing[] = {16, 0, 9};
    int targets[] = {1, 2, 0};

    expect_error(rdzv_all_gather(s.comm, s.odd ? NULL : s.send, s.recv, 8, s.stream),
                 RDZV_ERR_INVALID, "rank 1: the send buffer is NULL");
    expect_error(rdzv_all_reduce(s.comm, s.send, s.recv + s.odd, 8, RDZV_INT32, RDZV_SUM, s.stream),
                 RDZV_ERR_INVALID, "is not aligned for int32");
    expect_error(rdzv_all_to_all(s.comm, s.odd ? s.recv : s.send, s.recv, 8, s.stream),
                 RDZV_ERR_INVALID, "rank 1: the send and receive buffers overlap");
    expect_error(rdzv_all_gather(s.comm, s.recv, s.recv, 8, s.stream), RDZV_ERR_INVALID,
                 "rank 1: the send and receive buffers overlap");
    expect_error(rdzv_all_reduce(s.comm, s.recv + 4, s.recv, 2, RDZV_INT32, RDZV_SUM, s.stream),
                 RDZV_ERR_INVALID, "overlap");
    expect_error(rdzv_permute(s.comm, s.recv, s.recv, 8, targets, s.stream), RDZV_ERR_INVALID,
                 "overlap");
    expect_error(rdzv_all_to_allv(s.comm, s.recv + 23, sizes, NULL, s.recv, sizes, NULL, s.stream),
                 RDZV_ERR_INVALID, "overlap");
    expect_error(rdzv_all_to_allv(s.comm, s.send, sizes, NULL, s.recv, sizes,
                                  s.odd ? clashing : apart, s.stream),
                 RDZV_ERR_INVALID, "rank 1: two parts of the receive buffer overlap");
}

static void misuse_windows(struct scene s)
{
    void *first, *second, *none = &first;

    expect_ok(rdzv_window_alloc(s.comm, 64, &first));
    expect_ok(rdzv_window_alloc(s.comm, 64, &second));
    expect_error(rdzv_all_to_all(s.comm, first, s.recv, 32, s.stream), RDZV_ERR_INVALID,
                 "the send buffer of 96 bytes runs past the end of its window");
    expect_error(rdzv_window_free(s.comm, s.odd ? first : second), RDZV_ERR_CONFLICT,
                 "ranks 0 and 1 disagree on the window");
    expect_error(rdzv_window_free(s.comm, (char *)first + s.odd), RDZV_ERR_INVALID,
                 "rank 1: no window of this communicator starts at");
    expect_error(rdzv_window_alloc(s.comm, s.odd ? (size_t)1 << 50 : 0, &none), RDZV_ERR_NOMEM,
                 memory_kind == RDZV_MEMORY_HOST
                     ? "needs 1125899906850816 bytes"
                     : "rank 1: cannot allocate 1125899906842624 bytes");
    expect(none == NULL);
    expect_error(rdzv_window_alloc(s.comm, SIZE_MAX, &none), RDZV_ERR_NOMEM, "no memory holds");
    expect_ok(rdzv_window_free(s.comm, first)); /* The other is freed with the communicator. */
}

static void make_mistakes(struct rank *self)
{
    struct scene scene = {self->comm, self->stream, memory_alloc(BUFFER_SIZE),
                          memory_alloc(BUFFER_SIZE), self->rank == 1};
    char before[BUFFER_SIZE], after[BUFFER_SIZE];
    struct rdzv_comm *part;

    memset(before, 's', sizeof(before));
    memory_upload(self, scene.send, before, sizeof(before));
    memset(before, 'r', sizeof(before));
    memory_upload(self, scene.recv, before, sizeof(before));

    disagree(scene);
    disagree_on_pairs(scene);
    pass_bad_values(scene);
    pass_bad_buffers(scene);
    misuse_windows(scene);
    expect_error(rdzv_comm_split(self->comm, scene.odd ? -2 : 0, 0, &part), RDZV_ERR_INVALID,
                 "rank 1: the colour is -2");
    expect_error(rdzv_comm_set_transport(self->comm, 9), RDZV_ERR_INVALID, "unknown transport 9");
    expect_error(rdzv_comm_wait(self->comm, self->stream, -5), RDZV_ERR_INVALID, "timeout is -5");

    expect_ok(rdzv_comm_wait(self->comm, self->stream, RDZV_DEFAULT_TIMEOUT));
    memory_download(self, after, scene.recv, sizeof(after));
    expect(memcmp(before, after, sizeof(after)) == 0);
    run_mixed_trials(self, 30);
    memory_free(scene.send);
    memory_free(scene.recv);
}

START_TEST(a_mistake_fails_the_call_on_every_rank_and_nothing_else)
{
    job_run(make_mistakes, (struct settings){.size = 3}, NULL);
}
END_TEST

/* The rank at fault gets @p status, and the others get an abort. */
static void expect_no_comm(struct rank *self, const struct rdzv_comm_options *odd_options,
                           enum rdzv_status status, const char *text)
{
    struct rdzv_comm_options options = comm_options(self);
    struct rdzv_comm *comm = (void *)self;

    expect_error(rdzv_comm_new(self->world, self->rank == 1 ? odd_options : &options, &comm),
                 self->rank == 1 ? status : RDZV_ERR_ABORTED, text);
    expect(comm == NULL);
}

static void pass_bad_options(struct rank *self)
{
    struct rdzv_comm_options options = comm_options(self), bad = options;

    bad.staging_size = 1 << 20;
    expect_no_comm(self, &bad, RDZV_ERR_CONFLICT, "staging_size 1048576");
    bad = options;
    bad.memory = 7;
    expect_no_comm(self, &bad, RDZV_ERR_INVALID, "unknown kind of memory 7");
    bad = options;
    bad.size = 0;
    expect_no_comm(self, &bad, RDZV_ERR_INVALID, "_INIT macro");

    expect_error(rdzv_barrier(NULL, NULL), RDZV_ERR_INVALID, "the communicator is NULL");
    expect_ok(rdzv_comm_new(self->world, &options, &self->comm));
    expect_ok(rdzv_barrier(self->comm, self->stream));
}

START_TEST(bad_options_fail_every_rank_and_spare_the_group)
{
    job_run(pass_bad_options, (struct settings){.size = 3, .no_comm = true}, NULL);
}
END_TEST

static void fork_a_child(struct rank *self)
{
    int status;
    pid_t child = fork();

    if (child == 0) {
        expect_error(rdzv_barrier(self->comm, NULL), RDZV_ERR_INVALID, "does not survive fork()");
        expect_ok(rdzv_comm_free(self->comm));
        _exit(EXIT_SUCCESS);
    }
    expect(waitpid(child, &status, 0) == child && status == 0);

    /* Make the peer wait, so that it would notice if the child had marked this rank as gone. */
    if (self->rank == 0)
        usleep(20000);
    run_mixed_trials(self, 10);
}

START_TEST(a_forked_child_cannot_disturb_its_parent)
{
    job_run(fork_a_child, (struct settings){.size = 2}, NULL);
}
END_TEST

void add_bad_input_cases(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "bad_input");

    tcase_add_test(tcase, a_mistake_fails_the_call_on_every_rank_and_nothing_else);
    tcase_add_test(tcase, bad_options_fail_every_rank_and_spare_the_group);
    tcase_add_test(tcase, a_forked_child_cannot_disturb_its_parent);
}

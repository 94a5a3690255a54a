/* SPDX-License-Identifier: MIT */
/* The reference for every collective, written from its description in the public header. */
#include "tests/gpu/cases/trial.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "tests/gpu/cases/memory.h"
#include "tests/gpu/cases/numbers.h"
#include "tests/lib/random.h"

enum {
    MARGIN = 16
};

/** Where a rank's buffers start in its image. */
struct layout {
    size_t send, recv;
};

static bool reduces(const struct trial *trial)
{
    return trial->operation >= FIRST_REDUCTION;
}

static size_t element_size(const struct trial *trial)
{
    return reduces(trial) ? rdzv_type_size(trial->type) : 1;
}

static size_t share_size(const struct trial *trial)
{
    return trial->count * element_size(trial);
}

/** The bytes that an image sets aside for one buffer. */
static size_t area_size(const struct trial *trial, int size)
{
    bool one_share = trial->operation == ALL_REDUCE || trial->operation == REDUCE ||
                     trial->operation == BROADCAST;

    return roundup(share_size(trial) * (one_share ? 1 : (size_t)size), 8) + 2 * (size_t)MARGIN;
}

size_t trial_image_size(const struct trial *trial, int size)
{
    return 2 * area_size(trial, size);
}

/** A pseudo-random number below @p bound, which is the same on every rank. */
static uint64_t draw(const struct trial *trial, int a, int b, uint64_t bound)
{
    uint64_t state = trial->seed * 1000003 + (uint64_t)a * 101 + (uint64_t)b;

    return random_below(&state, bound);
}

static struct layout layout_of(const struct trial *trial, int rank, int size)
{
    size_t start = 8 + draw(trial, rank, 99, 2) * element_size(trial);
    size_t own = start + (size_t)rank * share_size(trial);
    struct layout apart = {start, area_size(trial, size) + MARGIN};

    switch (trial->in_place ? trial->operation : BARRIER) {
    case BROADCAST:
    case ALL_REDUCE:
    case REDUCE:
        return (struct layout){start, start};
    case SCATTER:
    case REDUCE_SCATTER:
        return (struct layout){start, own};
    case GATHER:
    case ALL_GATHER:
        return (struct layout){own, start};
    default:
        return apart;
    }
}

/** A rank's target in a permute or a sendrecv: a rotation, in which some ranks send nothing. */
static int target_of(const struct trial *trial, int rank, int size)
{
    if (draw(trial, rank, 98, 4) == 0)
        return RDZV_NO_PEER;
    return (rank + (int)draw(trial, 0, 97, (uint64_t)size)) % size;
}

static size_t pair_size(const struct trial *trial, int from, int to, int size)
{
    size_t share = share_size(trial);

    switch (trial->operation) {
    case BARRIER:
        return 0;
    case BROADCAST:
    case SCATTER:
        return from == trial->root ? share : 0;
    case GATHER:
        return to == trial->root ? share : 0;
    case ALL_TO_ALLV:
        return draw(trial, from, to + 10, 4) == 0 ? 0
                                                  : share - draw(trial, from, to, share / 2 + 1);
    case PERMUTE:
        return target_of(trial, from, size) == to ? share : 0;
    case SENDRECV:
        return target_of(trial, from, size) == to ? share - draw(trial, from, to, share / 2 + 1)
                                                  : 0;
    default:
        return share;
    }
}

static bool is_packed(const struct trial *trial)
{
    return trial->seed % 2 == 0;
}

/** Where an all-to-allv keeps the part for, or from, @p other: packed, or backwards with gaps. */
static size_t allv_offset(const struct trial *trial, int rank, int other, int size, bool sending)
{
    size_t offset = 0;

    if (!is_packed(trial))
        return (size_t)(size - 1 - other) * share_size(trial);
    for (int i = 0; i < other; i++)
        offset += sending ? pair_size(trial, rank, i, size) : pair_size(trial, i, rank, size);
    return offset;
}

static enum rdzv_status call_all_to_allv(const struct trial *trial, struct rdzv_comm *comm,
                                         const char *send, char *recv, struct CUstream_st *stream)
{
    int rank = rdzv_comm_rank(comm), size = rdzv_comm_size(comm);
    size_t send_sizes[JOB_SIZE_MAX], send_offsets[JOB_SIZE_MAX];
    size_t recv_sizes[JOB_SIZE_MAX], recv_offsets[JOB_SIZE_MAX];

    for (int other = 0; other < size; other++) {
        send_sizes[other] = pair_size(trial, rank, other, size);
        recv_sizes[other] = pair_size(trial, other, rank, size);
        send_offsets[other] = allv_offset(trial, rank, other, size, true);
        recv_offsets[other] = allv_offset(trial, rank, other, size, false);
    }
    return rdzv_all_to_allv(comm, send, send_sizes, is_packed(trial) ? NULL : send_offsets, recv,
                            recv_sizes, is_packed(trial) ? NULL : recv_offsets, stream);
}

static enum rdzv_status call_with_targets(const struct trial *trial, struct rdzv_comm *comm,
                                          const char *send, char *recv, struct CUstream_st *stream)
{
    int rank = rdzv_comm_rank(comm), size = rdzv_comm_size(comm);
    int targets[JOB_SIZE_MAX], from = RDZV_NO_PEER, to = target_of(trial, rank, size);

    for (int other = 0; other < size; other++) {
        targets[other] = target_of(trial, other, size);
        if (targets[other] == rank)
            from = other;
    }
    if (trial->operation == PERMUTE)
        return rdzv_permute(comm, send, recv, trial->count, targets, stream);
    return rdzv_sendrecv(comm, send, to < 0 ? 0 : pair_size(trial, rank, to, size), to, recv,
                         from < 0 ? 0 : pair_size(trial, from, rank, size), from, stream);
}

enum rdzv_status trial_call(const struct trial *trial, struct rdzv_comm *comm, char *image,
                            struct CUstream_st *stream)
{
    struct layout layout = layout_of(trial, rdzv_comm_rank(comm), rdzv_comm_size(comm));
    char *send = image + layout.send, *recv = image + layout.recv;
    bool is_root = rdzv_comm_rank(comm) == trial->root;
    size_t count = trial->count;

    switch (trial->operation) {
    case BARRIER:
        return rdzv_barrier(comm, stream);
    case BROADCAST:
        return rdzv_broadcast(comm, is_root ? send : NULL, recv, count, trial->root, stream);
    case SCATTER:
        return rdzv_scatter(comm, is_root ? send : NULL, recv, count, trial->root, stream);
    case GATHER:
        return rdzv_gather(comm, send, is_root ? recv : NULL, count, trial->root, stream);
    case ALL_GATHER:
        return rdzv_all_gather(comm, send, recv, count, stream);
    case ALL_TO_ALL:
        return rdzv_all_to_all(comm, send, recv, count, stream);
    case ALL_TO_ALLV:
        return call_all_to_allv(trial, comm, send, recv, stream);
    case ALL_REDUCE:
        return rdzv_all_reduce(comm, send, recv, count, trial->type, trial->reduction, stream);
    case REDUCE:
        return rdzv_reduce(comm, send, is_root ? recv : NULL, count, trial->type, trial->reduction,
                           trial->root, stream);
    case REDUCE_SCATTER:
        return rdzv_reduce_scatter(comm, send, recv, count, trial->type, trial->reduction, stream);
    default:
        return call_with_targets(trial, comm, send, recv, stream);
    }
}

/**
 * NCCL picks its own order, and rounds at each step. With a single step that cannot matter. With
 * more, the inputs must be powers of two, whose sums and products are exact in every format.
 */
static bool needs_exact_inputs(const struct trial *trial, int size)
{
    return memory_kind == RDZV_MEMORY_CUDA && reduces(trial) && is_float(trial->type) &&
           (size > 2 || trial->reduction == RDZV_AVG);
}

void trial_fill(const struct trial *trial, int rank, int size, char *image)
{
    static const double exact[] = {-2, -1, -0.5, 0.5, 1, 2};
    size_t image_size = trial_image_size(trial, size), step = element_size(trial);
    uint64_t state = trial->seed * JOB_SIZE_MAX + (uint64_t)rank;
    char elements[ARRAY_SIZE(exact)][8];

    random_fill(&state, image, image_size);
    if (!needs_exact_inputs(trial, size))
        return;
    for (size_t i = 0; i < ARRAY_SIZE(exact); i++)
        float_store(trial->type, elements[i], exact[i]);
    for (size_t at = 0; at < area_size(trial, size); at += step)
        memcpy(image + at, elements[(uint8_t)image[at] % ARRAY_SIZE(exact)], step);
}

static void predict_move(const struct trial *trial, int from, int to, int size, const char *send,
                         char *recv)
{
    enum operation operation = trial->operation;

    if (operation == SCATTER || operation == ALL_TO_ALL)
        send += (size_t)to * share_size(trial);
    if (operation == GATHER || operation == ALL_GATHER || operation == ALL_TO_ALL)
        recv += (size_t)from * share_size(trial);
    if (operation == ALL_TO_ALLV) {
        send += allv_offset(trial, from, to, size, true);
        recv += allv_offset(trial, to, from, size, false);
    }
    memcpy(recv, send, pair_size(trial, from, to, size));
}

/** Tolerate NCCL's own NaNs, and its averages, which scale first and so round a third. */
static void allow_for_nccl(const struct trial *trial, int size, char *expected, const char *actual)
{
    double slack = trial->reduction == RDZV_AVG && !powerof2(size) ? 0.03 : 0;

    for (size_t at = 0; at < share_size(trial); at += element_size(trial)) {
        double want = float_load(trial->type, expected + at);
        double got = float_load(trial->type, actual + at);

        if ((isnan(want) && isnan(got)) || fabs(want - got) <= slack)
            memcpy(expected + at, actual + at, element_size(trial));
    }
}

/** Compute the expected image. @p images holds every rank's initial one, then room for this. */
static const char *predict(const struct trial *trial, int rank, int size, char *images,
                           const char *actual)
{
    size_t image_size = trial_image_size(trial, size), recv = layout_of(trial, rank, size).recv;
    char *expected = images + (size_t)size * image_size;
    const void *inputs[JOB_SIZE_MAX];

    memcpy(expected, images + (size_t)rank * image_size, image_size);
    for (int from = 0; from < size; from++) {
        const char *send = images + (size_t)from * image_size + layout_of(trial, from, size).send;

        inputs[from] =
            send + (trial->operation == REDUCE_SCATTER ? (size_t)rank * share_size(trial) : 0);
        if (!reduces(trial))
            predict_move(trial, from, rank, size, send, expected + recv);
    }
    if (reduces(trial) && (trial->operation != REDUCE || rank == trial->root)) {
        reference_reduce(trial->type, trial->reduction, expected + recv, inputs, size,
                         trial->count);
        if (memory_kind == RDZV_MEMORY_CUDA && is_float(trial->type))
            allow_for_nccl(trial, size, expected + recv, actual + recv);
    }
    return expected;
}

void trial_check(const struct trial *trial, int rank, int size, const char *image)
{
    size_t image_size = trial_image_size(trial, size), at = 0;
    char *images = malloc(((size_t)size + 1) * image_size);

    expect(images);
    for (int from = 0; from < size; from++)
        trial_fill(trial, from, size, images + (size_t)from * image_size);

    const char *expected = predict(trial, rank, size, images, image);
    if (memcmp(image, expected, image_size) != 0) {
        while (image[at] == expected[at])
            at++;
        rank_fail(
            __FILE__, __LINE__,
            "rank %d of %d has a wrong byte at %zu (recv is at %zu): operation %d, count %zu, "
            "%s %s, root %d, in place %d, windows %#x, seed %" PRIu64,
            rank, size, at, layout_of(trial, rank, size).recv, trial->operation, trial->count,
            rdzv_type_name(trial->type), rdzv_reduction_name(trial->reduction), trial->root,
            trial->in_place, trial->windows, trial->seed);
    }
    free(images);
}

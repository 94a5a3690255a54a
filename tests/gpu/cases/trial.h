/* SPDX-License-Identifier: MIT */
/*
 * A trial is one collective call with its expected result. A rank's "image" is a block that holds
 * both of its buffers with some margin, filled from the seed. Comparing the whole image afterwards
 * also finds any byte written where none should be.
 */
#pragma once

#include "tests/gpu/cases/job.h"

enum operation {
    BARRIER,
    BROADCAST,
    SCATTER,
    GATHER,
    ALL_GATHER,
    ALL_TO_ALL,
    ALL_TO_ALLV,
    PERMUTE,
    SENDRECV,
    ALL_REDUCE,
    REDUCE,
    REDUCE_SCATTER,
    OPERATION_COUNT,
    FIRST_REDUCTION = ALL_REDUCE,
};

/** A trial's parameters, which are the same on every rank. */
struct trial {
    enum operation operation;
    size_t count; /* Elements in a share, or their maximum if sizes vary. */
    enum rdzv_type type;
    enum rdzv_reduction reduction;
    int root;
    bool in_place;    /* If the operation has such a form. */
    unsigned windows; /* A bit for each rank whose image lies in a window. */
    uint64_t seed;
};

/** The size of an image: a multiple of 8, and the same on all ranks. */
size_t trial_image_size(const struct trial *trial, int size);

void trial_fill(const struct trial *trial, int rank, int size, char *image);

/** Make the call, on an image in the communicator's memory. */
enum rdzv_status trial_call(const struct trial *trial, struct rdzv_comm *comm, char *image,
                            struct CUstream_st *stream);

/** Require that @p image is what the call should have left. */
void trial_check(const struct trial *trial, int rank, int size, const char *image);

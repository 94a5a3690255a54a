/* SPDX-License-Identifier: MIT */
/*
 * Runs trials back to back, and checks them afterwards. Every trial uses the same buffers, and all
 * filling and saving of them is queued on the stream, so a call that starts too early or ends too
 * early meets the bytes of its neighbour.
 */
#pragma once

#include "tests/gpu/cases/trial.h"

enum {
    BATCH_TRIALS_MAX = 64
};

struct batch {
    struct rank *rank;
    size_t capacity; /* Of each block below. */
    char *window, *plain;
    char *store; /* The images, before their calls and after. */
    char *host;

    struct trial trials[BATCH_TRIALS_MAX];
    size_t count, used;
    uint64_t random; /* The same on all ranks. */
    int pause_odds;  /* If not 0, this rank dawdles before one call in so many. */
};

/** Collective. @p capacity holds the largest image. */
void batch_open(struct batch *batch, struct rank *self, size_t capacity);

/** Give the trial a seed and queue it. A reduction that the job cannot run is left out. */
void batch_add(struct batch *batch, struct trial trial);

/** A trial of any operation, type and form, with up to @p count_max elements in a share. */
struct trial batch_invent(struct batch *batch, size_t count_max);

void batch_flush(struct batch *batch);

/** Flushes first. */
void batch_close(struct batch *batch);

/** Run and check @p count invented trials, or fewer where memory is not quick. */
void run_mixed_trials(struct rank *self, int count);

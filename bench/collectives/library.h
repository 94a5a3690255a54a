/* SPDX-License-Identifier: MIT */
/* What measure.c needs from the library that it measures. A failure ends the program. */
#pragma once

#include <stddef.h>

enum {
    RANKS_MAX = 256
};

struct job {
    int rank, size;
};

struct job library_start(void);
void library_stop(void);

/** Collective: the memory that the library moves best. It lasts until library_stop(). */
void *library_window(size_t size);

void library_all_to_all(const float *send, float *recv, size_t count_per_rank);
void library_sum(const float *send, float *recv, size_t count);

/** An all-to-allv whose only part goes from rank 0 to rank 1. */
void library_one_part(const float *send, float *recv, size_t count);

/** The largest of the ranks' values. Also a barrier. */
double library_max(double value);

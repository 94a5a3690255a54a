/* SPDX-License-Identifier: MIT */
/* A communicator's windows, in two sorted arrays, so that every call finds one by binary search. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/** How a back end describes one rank's part to its peers. */
struct rdzv_handle {
    uint64_t words[16];
};

struct rdzv_view {
    char *base; /* NULL for a peer's part that could not be mapped. */
    size_t size;
    void *mapping; /* The back end's. */
};

struct rdzv_window {
    uint32_t id;                           /* The same on all ranks, and never used again. */
    bool registered;                       /* This rank's part is the caller's memory. */
    bool shared;                           /* Every peer maps every part. */
    char reason[320];                      /* Why it is not shared. */
    uint64_t segment_offset, segment_size; /* On host memory: the range that holds all parts. */
    uint64_t buffer_id;                    /* On CUDA: names the allocation of this rank's part. */
    struct rdzv_view views[];              /* By local rank. */
};

/** This rank's part of a window. */
struct rdzv_window_range {
    uintptr_t start, end;
    struct rdzv_window *window;
    size_t furthest; /* Registered ranges may overlap: of those up to here, this one ends last. */
};

/** All zeroes is an empty one. */
struct rdzv_window_index {
    struct rdzv_window **by_id;
    struct rdzv_window_range *by_address; /* Those that start together are oldest first. */
    size_t count, placed, capacity;       /* The lengths of the two, and their room. */
};

/** Make room for one more window, so that the next two calls cannot fail. */
bool rdzv_window_index_reserve(struct rdzv_window_index *index);

/** List a window, whose ID is above all the others. */
void rdzv_window_index_add(struct rdzv_window_index *index, struct rdzv_window *window);

/** Let an added window be found by address, once it has one. */
void rdzv_window_index_place(struct rdzv_window_index *index, struct rdzv_window *window,
                             const void *start, size_t size);

/** @param start What rdzv_window_index_place() was given, if it was called. */
void rdzv_window_index_remove(struct rdzv_window_index *index, const struct rdzv_window *window,
                              const void *start);

/** Release the arrays, but not the windows. */
void rdzv_window_index_free(struct rdzv_window_index *index);

/** The window with this ID, which must be in the index. */
struct rdzv_window *rdzv_window_numbered(const struct rdzv_window_index *index, uint32_t id);

/** The newest window that starts at @p start, or NULL. */
struct rdzv_window *rdzv_window_starting(const struct rdzv_window_index *index, const void *start);

/** A window that holds all of a range, or NULL. */
struct rdzv_window *rdzv_window_holding(const struct rdzv_window_index *index, const void *start,
                                        size_t size);

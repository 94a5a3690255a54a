/* SPDX-License-Identifier: MIT */
/* Windows, and an index that finds one by ID or by address with a binary search. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/** An opaque handle with which a peer maps one rank's part of a window. */
struct rdzv_handle {
    uint64_t words[16];
};

/** One rank's part of a window, as this process sees it. */
struct rdzv_view {
    char *base; /* NULL for a peer's part that could not be mapped. */
    size_t size;
    void *mapping; /* Private to the back end. */
};

/** As in MPI, a window is memory of which each local rank owns a part that its peers can map. */
struct rdzv_window {
    uint32_t id;                           /* The same on all ranks, and never reused. */
    bool registered;                       /* This rank's part is the caller's memory. */
    bool shared;                           /* Every peer maps every part. */
    char reason[320];                      /* Why the window is not shared. */
    uint64_t segment_offset, segment_size; /* On host memory: the range that holds all parts. */
    uint64_t buffer_id;                    /* On CUDA: the driver's ID of this rank's allocation. */
    struct rdzv_window_ref *ref;           /* NULL until rdzv_window_ref() is called. */
    struct rdzv_view views[];              /* By local rank. */
};

/** The addresses of this rank's part of a window. */
struct rdzv_window_range {
    uintptr_t start, end;
    struct rdzv_window *window;
    /* Ranges may overlap. This is the index of the one that ends last, among those up to here. */
    size_t furthest;
};

/** A zeroed index is empty. */
struct rdzv_window_index {
    struct rdzv_window **by_id;
    struct rdzv_window_range *by_address; /* Ranges with the same start are oldest first. */
    size_t count, placed, capacity;       /* The arrays' lengths, and their allocated size. */
};

/** Make room for one more window, so that adding and placing it cannot fail. */
bool rdzv_window_index_reserve(struct rdzv_window_index *index);

/** Add a window, whose ID must be above all the others. */
void rdzv_window_index_add(struct rdzv_window_index *index, struct rdzv_window *window);

/** Let an added window be found by address, once it has one. */
void rdzv_window_index_place(struct rdzv_window_index *index, struct rdzv_window *window,
                             const void *start, size_t size);

/** Remove a window. @p start is what rdzv_window_index_place() was given, if it was called. */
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

/* SPDX-License-Identifier: MIT */
/* The count of references to a window's memory. The window itself holds one. */
#pragma once

#include <stdatomic.h>

#include "collectives/core/private.h"
#include "collectives/core/window_index.h"

struct rdzv_window_ref {
    atomic_int count;
    bool with_peers;
    uint64_t process;

    /* A back end fills these in when it leaves the memory to the last reference. */
    void (*release)(const struct rdzv_window_ref *ref);
    void *mapping;
    size_t size; /* On host memory. */
    int device;  /* On CUDA, with a reference to its primary context: */
    void *context;
};

/** Whether the window's memory must outlive the window. */
static inline bool rdzv_window_is_referenced(const struct rdzv_window *window)
{
    return window->ref && atomic_load(&window->ref->count) > 1;
}

/** Add a reference to @p window's memory. Returns NULL for lack of memory. */
struct rdzv_window_ref *rdzv_window_add_ref(struct rdzv_window *window, uint64_t process);

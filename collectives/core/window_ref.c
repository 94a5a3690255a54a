/* SPDX-License-Identifier: MIT */
/* Counts the references to a window's memory, and has the last one release it. */
#include "collectives/core/window_ref.h"

#include <stdlib.h>

#include "collectives/core/process.h"

struct rdzv_window_ref *rdzv_window_add_ref(struct rdzv_window *window, uint64_t process)
{
    if (!window->ref) {
        window->ref = malloc(sizeof(*window->ref));
        if (!window->ref)
            return NULL;
        *window->ref = (struct rdzv_window_ref){.count = 1, .process = process};
    }
    atomic_fetch_add(&window->ref->count, 1);
    return window->ref;
}

void rdzv_window_unref(struct rdzv_window_ref *ref)
{
    if (!ref || atomic_fetch_sub(&ref->count, 1) > 1)
        return;

    /* A forked child has not inherited the memory, and may have reused its addresses. */
    if (ref->release && rdzv_process_is(ref->process))
        ref->release(ref);
    free(ref);
}

/* SPDX-License-Identifier: MIT */
/*
 * Linked into a copy of rdzv-perf with --wrap, to give it wrong results to find. With SKIP_CALLS
 * set the all-to-all does nothing. Otherwise rank 0's first element is spoiled once it has been
 * filled.
 */
#include <rdzv/coll.h>
#include <stdlib.h>

__typeof__(rdzv_window_alloc) __real_rdzv_window_alloc, __wrap_rdzv_window_alloc;
__typeof__(rdzv_barrier) __real_rdzv_barrier, __wrap_rdzv_barrier;
__typeof__(rdzv_all_to_all) __real_rdzv_all_to_all, __wrap_rdzv_all_to_all;

static void *window;

enum rdzv_status __wrap_rdzv_window_alloc(struct rdzv_comm *comm, size_t size, void **base)
{
    enum rdzv_status status = __real_rdzv_window_alloc(comm, size, base);

    window = *base;
    return status;
}

enum rdzv_status __wrap_rdzv_barrier(struct rdzv_comm *comm, struct CUstream_st *stream)
{
    if (rdzv_comm_rank(comm) == 0 && !getenv("SKIP_CALLS"))
        memset(window, 0x55, sizeof(float));
    return __real_rdzv_barrier(comm, stream);
}

enum rdzv_status __wrap_rdzv_all_to_all(struct rdzv_comm *comm, const void *send, void *recv,
                                        size_t size, struct CUstream_st *stream)
{
    return getenv("SKIP_CALLS") ? RDZV_OK : __real_rdzv_all_to_all(comm, send, recv, size, stream);
}

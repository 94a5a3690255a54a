/* SPDX-License-Identifier: MIT */
/* The back end for host memory. A window is a range of the segment, and work is synchronous. */
#include "collectives/core/backend.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "collectives/core/copy.h"
#include "collectives/core/failure.h"
#include "collectives/core/window_ref.h"
#include "collectives/gpu/detect.h"
#include "collectives/host/reduce.h"
#include "collectives/node/p2p.h"
#include "collectives/node/segment.h"
#include "collectives/node/wait.h"
#include "collectives/node/window.h"

struct host {
    const struct rdzv_kernels *kernels;
    bool may_see_gpu_pointers;
};

static enum rdzv_status host_open(struct rdzv_comm *comm)
{
    struct host *host = malloc(sizeof(*host));

    if (!host)
        return rdzv_fail_nomem("a communicator");
    *host = (struct host){rdzv_best_kernels(), rdzv_cuda_in_use()};
    comm->backend_state = host;
    return RDZV_OK;
}

/* Closing need not wait for peers, since their own mappings keep the pages alive. */
static enum rdzv_status host_close(struct rdzv_comm *comm, bool *in_use)
{
    enum rdzv_status status = comm->host_net ? comm->host_net->close(comm) : RDZV_OK;

    *in_use = false;
    rdzv_p2p_close(comm);
    for (size_t i = 0; i < comm->windows.count; i++) {
        const struct rdzv_window *window = comm->windows.by_id[i];

        /* No later window can get this range, so a copy on write is enough. */
        if (rdzv_window_is_referenced(window))
            rdzv_segment_map_privately(comm->segment.fd, window->segment_offset,
                                       window->segment_size,
                                       window->views[comm->local_rank].mapping);
    }
    rdzv_windows_release(comm);
    free(comm->backend_state);
    return status;
}

static enum rdzv_status check_stream(struct rdzv_comm *comm, struct CUstream_st *stream,
                                     bool *capturing)
{
    (void)comm;
    *capturing = false;
    if (stream)
        return rdzv_fail(RDZV_ERR_INVALID, "a communicator on host memory takes no stream: pass "
                                           "NULL, or create it with RDZV_MEMORY_CUDA");
    return RDZV_OK;
}

static enum rdzv_status check_buffer(struct rdzv_comm *comm, const char *name, const void *buffer,
                                     size_t size)
{
    const struct host *host = comm->backend_state;

    (void)size;
    if (host->may_see_gpu_pointers && rdzv_cuda_owns(buffer))
        return rdzv_fail(RDZV_ERR_INVALID,
                         "the %s at %p is GPU memory, but the communicator is on host memory: "
                         "create it with RDZV_MEMORY_CUDA",
                         name, buffer);
    return RDZV_OK;
}

/** Where a peer's part starts within its window. Even an empty part has an address of its own. */
static size_t part_offset(const struct rdzv_window *window, int local)
{
    size_t page = (size_t)getpagesize(), offset = 0;

    for (int i = 0; i < local; i++)
        offset += roundup(MAX(window->views[i].size, 1), page);
    return offset;
}

/** The newest window's offset: after all the others, and so the same on every rank. */
static uint64_t end_of_segment(const struct rdzv_comm *comm)
{
    if (comm->windows.count < 2)
        return comm->control_size;

    const struct rdzv_window *previous = comm->windows.by_id[comm->windows.count - 2];
    return previous->segment_offset + previous->segment_size;
}

/* Reserving gigabytes takes seconds, so keep answering other nodes and checking the deadline. */
static enum rdzv_status progress_or_stop(void *context)
{
    struct rdzv_comm *comm = context;
    bool moved = false;
    enum rdzv_status status = rdzv_progress(comm, &moved);

    if (status == RDZV_OK)
        status = rdzv_should_stop(comm);
    return status == RDZV_OK ? RDZV_OK : rdzv_comm_fail(comm, status);
}

static enum rdzv_status share(struct rdzv_comm *comm, struct rdzv_window *window,
                              struct rdzv_handle *handle)
{
    struct rdzv_view *view = &window->views[comm->local_rank];
    size_t size = part_offset(window, comm->local_size),
           own = part_offset(window, comm->local_rank);

    (void)handle;
    window->segment_offset = end_of_segment(comm);
    window->segment_size = size;

    /* Each rank reserves its own part, so that the kernel puts the pages on its NUMA node. */
    enum rdzv_status status =
        rdzv_segment_reserve(comm->segment.fd, window->segment_offset + own,
                             part_offset(window, comm->local_rank + 1) - own,
                             (struct rdzv_stop_check){progress_or_stop, comm});
    if (rdzv_comm_has_failed(comm))
        return rdzv_comm_failure(comm);
    if (status == RDZV_OK)
        view->mapping = rdzv_segment_map(comm->segment.fd, window->segment_offset, size);
    if (!view->mapping)
        return rdzv_fail(RDZV_ERR_NOMEM, "the window needs %zu bytes: %s", size, rdzv_errmsg());
    view->base = (char *)view->mapping + own;
    return RDZV_OK;
}

static enum rdzv_status map(struct rdzv_comm *comm, struct rdzv_window *window, int local,
                            const struct rdzv_handle *handle)
{
    (void)handle;
    window->views[local].base =
        (char *)window->views[comm->local_rank].mapping + part_offset(window, local);
    return RDZV_OK;
}

/* A later window may get the same range of the segment, so references are left with a copy. */
static enum rdzv_status unmap(struct rdzv_comm *comm, struct rdzv_window *window)
{
    const struct rdzv_view *own = &window->views[comm->local_rank];

    if (!rdzv_window_is_referenced(window))
        return RDZV_OK;
    if (window->ref->with_peers)
        return rdzv_segment_unshare(own->mapping, window->segment_size, 0, window->segment_size);
    return rdzv_segment_unshare(own->mapping, window->segment_size,
                                part_offset(window, comm->local_rank), own->size);
}

static void release_referenced(const struct rdzv_window_ref *ref)
{
    munmap(ref->mapping, ref->size);
}

static void release(struct rdzv_comm *comm, struct rdzv_window *window)
{
    void *mapping = window->views[comm->local_rank].mapping;

    if (rdzv_window_is_referenced(window)) {
        window->ref->release = release_referenced;
        window->ref->mapping = mapping;
        window->ref->size = window->segment_size;
    } else if (mapping) {
        munmap(mapping, window->segment_size);
    }
}

static void copy(struct rdzv_comm *comm, void *to, const void *from, size_t size)
{
    (void)comm;
    rdzv_copy(to, from, size);
}

static void reduce(struct rdzv_comm *comm, const struct rdzv_signature *signature, void *to,
                   const void *const *inputs, int input_count, size_t size)
{
    const struct host *host = comm->backend_state;

    host->kernels->of[signature->type][signature->reduction](to, inputs, input_count, size);
}

const struct rdzv_backend rdzv_host_backend = {
    .default_staging_size = 768 << 10,      /* Small enough to stay in a core's cache. */
    .oversubscribed_staging_size = 3 << 20, /* Context switches cost more than cache misses. */
    .swaps_slots = true,
    .eager_size = 1 << 10,
    .open = host_open,
    .close = host_close,
    .check_stream = check_stream,
    .check_buffer = check_buffer,
    .share = share,
    .map = map,
    .unmap = unmap,
    .release = release,
    .copy = copy,
    .copy_uncached = rdzv_copy_uncached,
    .reduce = reduce,
};

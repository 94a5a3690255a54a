/* SPDX-License-Identifier: MIT */
/* Allocates, registers and frees windows, through the back end. */
#include "collectives/node/window.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "collectives/core/backend.h"
#include "collectives/core/enter.h"
#include "collectives/core/failure.h"
#include "collectives/core/window_ref.h"
#include "collectives/node/agree.h"
#include "collectives/node/barrier.h"
#include "collectives/node/p2p.h"
#include "collectives/node/segment.h"

static_assert(sizeof(struct rdzv_handle) <= RDZV_DESC_BODY_MIN, "it travels in a descriptor");

static enum rdzv_status find_by_base(const struct rdzv_comm *comm, const void *base,
                                     struct rdzv_window **out)
{
    *out = rdzv_window_starting(&comm->windows, base);
    if (!*out)
        return rdzv_fail(RDZV_ERR_INVALID, "no window of this communicator starts at %p", base);
    return RDZV_OK;
}

static void release(struct rdzv_comm *comm, struct rdzv_window *window)
{
    comm->backend->release(comm, window);
    rdzv_window_unref(window->ref);
    free(window);
}

void rdzv_windows_release(struct rdzv_comm *comm)
{
    for (size_t i = comm->windows.count; i > 0; i--)
        release(comm, comm->windows.by_id[i - 1]);
    rdzv_window_index_free(&comm->windows);
}

/** Release a window that no rank uses any more. Returns @p status. */
static enum rdzv_status discard(struct rdzv_comm *comm, struct rdzv_window *window,
                                enum rdzv_status status)
{
    if (window->segment_size > 0)
        rdzv_segment_discard(comm->segment.fd, window->segment_offset, window->segment_size);
    rdzv_window_index_remove(&comm->windows, window, window->views[comm->local_rank].base);
    release(comm, window);
    return status;
}

/** Map the peers' parts. If any rank cannot, calls stage the window's data or use the network. */
static enum rdzv_status map_parts(struct rdzv_comm *comm, struct rdzv_window *window)
{
    enum rdzv_status status = RDZV_OK;

    for (int local = 0; local < comm->local_size; local++) {
        const struct rdzv_handle *handle = (const void *)rdzv_desc_of(comm, local)->body;

        if (local != comm->local_rank &&
            comm->backend->map(comm, window, local, handle) != RDZV_OK) {
            snprintf(window->reason, sizeof(window->reason), "%s", rdzv_errmsg());
            status = RDZV_ERR_UNSUPPORTED;
        }
    }
    if (status != RDZV_OK)
        rdzv_set_errmsg("%s", window->reason);

    window->shared = rdzv_vote(comm, status) == RDZV_OK;
    if (!window->shared && status == RDZV_OK)
        snprintf(window->reason, sizeof(window->reason), "%s", rdzv_errmsg());
    return rdzv_comm_health(comm);
}

/** Allocate or adopt this rank's part, once all sizes are published, and map the others. */
static enum rdzv_status share_parts(struct rdzv_comm *comm, struct rdzv_window *window)
{
    for (int local = 0; local < comm->local_size; local++)
        window->views[local].size = rdzv_desc_of(comm, local)->size;

    /* Index the window now: after a failure, peers may map it until they free the communicator. */
    window->id = ++comm->last_window_id;
    rdzv_window_index_add(&comm->windows, window);

    enum rdzv_status status =
        rdzv_vote(comm, comm->backend->share(comm, window, (void *)rdzv_next_desc(comm)->body));
    if (status == RDZV_OK) {
        const struct rdzv_view *own = &window->views[comm->local_rank];

        rdzv_window_index_place(&comm->windows, window, own->base, own->size);
        return map_parts(comm, window);
    }
    if (rdzv_comm_has_failed(comm))
        return status;
    return discard(comm, window, status);
}

static enum rdzv_status create(struct rdzv_comm *comm, enum rdzv_coll_op op, void *base,
                               size_t size, enum rdzv_status status, struct rdzv_window **out)
{
    struct rdzv_signature signature = {.op = op};
    struct rdzv_window *window =
        calloc(1, sizeof(*window) + (size_t)comm->local_size * sizeof(*window->views));

    if (!window || !rdzv_window_index_reserve(&comm->windows))
        status = rdzv_fail_nomem("a window");
    else if (status == RDZV_OK && size > PTRDIFF_MAX / 2 / (size_t)comm->local_size)
        status = rdzv_fail(RDZV_ERR_NOMEM, "no memory holds a window of %zu bytes", size);

    rdzv_next_desc(comm)->size = size;
    status = rdzv_agree_everywhere(comm, &signature, NULL, status);
    if (status != RDZV_OK) {
        free(window);
        return status;
    }
    assert(window);
    window->registered = op == RDZV_COLL_WINDOW_REGISTER;
    window->views[comm->local_rank].base = base;
    status = share_parts(comm, window);
    if (status == RDZV_OK)
        *out = window;
    return status;
}

enum rdzv_status rdzv_window_new(struct rdzv_comm *comm, size_t size, struct rdzv_window **out)
{
    return create(comm, RDZV_COLL_WINDOW_ALLOC, NULL, size, RDZV_OK, out);
}

enum rdzv_status rdzv_window_alloc(struct rdzv_comm *comm, size_t size, void **base)
{
    struct rdzv_window *window = NULL;
    enum rdzv_status status = rdzv_comm_enter(comm, rdzv_patterns[RDZV_COLL_WINDOW_ALLOC].name);

    if (base)
        *base = NULL;
    if (status != RDZV_OK)
        return status;
    if (!base)
        status = rdzv_fail(RDZV_ERR_INVALID, "base is NULL");
    status = create(comm, RDZV_COLL_WINDOW_ALLOC, NULL, size, status, &window);
    status = rdzv_comm_leave(comm, status);
    if (status == RDZV_OK && base && window)
        *base = window->views[comm->local_rank].base;
    return status;
}

enum rdzv_status rdzv_window_register(struct rdzv_comm *comm, void *base, size_t size)
{
    struct rdzv_window *window;
    enum rdzv_status status = rdzv_comm_enter(comm, rdzv_patterns[RDZV_COLL_WINDOW_REGISTER].name);

    if (status != RDZV_OK)
        return status;
    if (comm->options.memory == RDZV_MEMORY_HOST)
        status = rdzv_fail(RDZV_ERR_UNSUPPORTED,
                           "host memory cannot be shared once it is allocated: use "
                           "rdzv_window_alloc(), or pass the buffer to collectives as it is");
    else if (size > 0)
        status = comm->backend->check_buffer(comm, "window", base, size);
    return rdzv_comm_leave(comm,
                           create(comm, RDZV_COLL_WINDOW_REGISTER, base, size, status, &window));
}

/* Freeing GPU memory that a peer still maps is undefined: drain, unmap, barrier, and then free. */
static enum rdzv_status retire(struct rdzv_comm *comm, struct rdzv_window *window)
{
    const struct rdzv_backend *backend = comm->backend;
    enum rdzv_status status = backend->streams ? backend->streams->drain(comm, NULL) : RDZV_OK;

    if (status != RDZV_OK)
        return status;
    status = backend->unmap(comm, window);
    status = status == RDZV_OK ? rdzv_node_barrier(comm) : rdzv_comm_fail(comm, status);
    return status == RDZV_OK ? discard(comm, window, RDZV_OK) : status;
}

enum rdzv_status rdzv_window_free(struct rdzv_comm *comm, void *base)
{
    struct rdzv_signature signature = {.op = RDZV_COLL_WINDOW_FREE};
    struct rdzv_window *window;
    enum rdzv_status status = rdzv_comm_enter(comm, rdzv_patterns[RDZV_COLL_WINDOW_FREE].name);

    if (status != RDZV_OK)
        return status;
    status = find_by_base(comm, base, &window);
    if (!window)
        return rdzv_comm_leave(comm, rdzv_agree(comm, &signature, status));

    signature.subject = window->id;
    if (rdzv_p2p_uses(comm, window))
        status = rdzv_fail(RDZV_ERR_INVALID, "a pending request has a buffer in the window");
    status = rdzv_agree_everywhere(comm, &signature, NULL, status);
    return rdzv_comm_leave(comm, status == RDZV_OK ? retire(comm, window) : status);
}

enum rdzv_status rdzv_window_peer(struct rdzv_comm *comm, const void *base, int rank,
                                  void **peer_base, size_t *peer_size)
{
    struct rdzv_window *window;
    enum rdzv_status status = rdzv_comm_check_handle(comm);

    if (!peer_base)
        return rdzv_fail(RDZV_ERR_INVALID, "peer_base is NULL");
    *peer_base = NULL;
    if (status == RDZV_OK)
        status = rdzv_comm_check_rank(comm, "rank", rank);
    if (status == RDZV_OK)
        status = find_by_base(comm, base, &window);
    if (status != RDZV_OK)
        return status;

    int local = rdzv_local_rank_of(comm, rank);
    if (local < 0)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED, "rank %d is on another node", rank);

    const struct rdzv_view *view = &window->views[local];
    if (!view->base && view->size > 0)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED, "rank %d's part of the window is not mapped: %s",
                         rank, window->reason);
    *peer_base = view->base;
    if (peer_size)
        *peer_size = view->size;
    return RDZV_OK;
}

enum rdzv_status rdzv_window_ref(struct rdzv_comm *comm, const void *base, bool with_peers,
                                 struct rdzv_window_ref **out)
{
    struct rdzv_window *window;
    enum rdzv_status status = rdzv_comm_check_handle(comm);

    *out = NULL;
    if (status == RDZV_OK)
        status = find_by_base(comm, base, &window);
    if (status != RDZV_OK)
        return status;
    *out = rdzv_window_add_ref(window, comm->process);
    if (!*out)
        return rdzv_fail_nomem("a reference to a window");
    (*out)->with_peers |= with_peers;
    return RDZV_OK;
}

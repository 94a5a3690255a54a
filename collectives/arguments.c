/* SPDX-License-Identifier: MIT */
/* Checks a call on one rank: its root, sizes and pointers, and that buffers do not overlap. */
#include "collectives/arguments.h"

#include <inttypes.h>
#include <stdlib.h>

#include "collectives/core/backend.h"
#include "common/error.h"

/** Work out call->share and call->limit, and check that neither overflows. */
static enum rdzv_status measure_shares(const struct rdzv_comm *comm, struct rdzv_coll *call)
{
    const struct rdzv_pattern *pattern = call->pattern;
    size_t element = pattern->reduces ? rdzv_type_size(call->signature.type) : 1;
    size_t shares = pattern->send_shares || pattern->recv_shares ? (size_t)comm->size : 1;

    if (__builtin_mul_overflow(call->signature.count, element, &call->share) ||
        __builtin_mul_overflow(call->share, shares, &call->limit) || call->limit > PTRDIFF_MAX)
        return rdzv_fail(RDZV_ERR_INVALID, "the %s overflows: %" PRIu64 " x %zu bytes",
                         pattern->reduces ? "count" : "size", call->signature.count,
                         element * shares);
    return RDZV_OK;
}

/** The smallest range that holds all of @p parts. */
static struct rdzv_part extent_of(const struct rdzv_part *parts, int count)
{
    size_t start = SIZE_MAX, end = 0;

    for (int i = 0; i < count; i++) {
        if (parts[i].size > 0) {
            start = MIN(start, parts[i].offset);
            end = MAX(end, parts[i].offset + parts[i].size);
        }
    }
    return end > 0 ? (struct rdzv_part){start, end - start} : (struct rdzv_part){0, 0};
}

/** Find the ranges of the send and receive buffers that this rank uses. */
static void find_extents(const struct rdzv_comm *comm, const struct rdzv_coll *call,
                         struct rdzv_part *sent, struct rdzv_part *received)
{
    const struct rdzv_pattern *pattern = call->pattern;
    bool is_root = comm->rank == call->signature.root;

    *sent = *received = (struct rdzv_part){0, 0};
    if (pattern->variable_size) {
        *sent = extent_of(call->sends, comm->size);
        *received = extent_of(call->recvs, comm->size);
        return;
    }
    if (is_root || !pattern->from_root)
        sent->size = pattern->send_shares ? call->limit : call->share;
    if (is_root || !pattern->to_root)
        received->size = pattern->recv_shares ? call->limit : call->share;
}

/** Check the @p used range of a buffer, and set @p window to the window that holds it, if any. */
static enum rdzv_status check_buffer(struct rdzv_comm *comm, const struct rdzv_coll *call,
                                     const char *name, const char *buffer, struct rdzv_part used,
                                     const struct rdzv_window **window)
{
    if (used.size == 0)
        return RDZV_OK;
    if (!buffer)
        return rdzv_fail(RDZV_ERR_INVALID, "the %s is NULL", name);
    if (used.offset + used.size > MIN(PTRDIFF_MAX, UINTPTR_MAX - (uintptr_t)buffer))
        return rdzv_fail(RDZV_ERR_INVALID, "the %s overflows: %zu bytes at offset %zu", name,
                         used.size, used.offset);
    if (call->pattern->reduces && (uintptr_t)buffer & (rdzv_type_size(call->signature.type) - 1))
        return rdzv_fail(RDZV_ERR_INVALID, "the %s at %p is not aligned for %s", name,
                         (const void *)buffer, rdzv_type_name(call->signature.type));

    const char *start = buffer + used.offset;
    *window = rdzv_window_holding(&comm->windows, start, used.size);

    if (*window && (*window)->registered && comm->backend->check_window)
        return comm->backend->check_window(comm, name, *window);

    /* Memory that a CUDA graph allocates does not exist yet during the capture. */
    if (*window || call->capturing)
        return RDZV_OK;

    /* A buffer may extend past a registered window, but not past one that rdzv allocated. */
    const struct rdzv_window *overrun = rdzv_window_holding(&comm->windows, start, 1);
    if (overrun && !overrun->registered)
        return rdzv_fail(RDZV_ERR_INVALID, "the %s of %zu bytes runs past the end of its window",
                         name, used.size);
    return comm->backend->check_buffer(comm, name, start, used.size);
}

/** A part, with its address in place of its offset. */
static struct rdzv_part located(const char *buffer, struct rdzv_part part)
{
    return (struct rdzv_part){(uintptr_t)buffer + part.offset, part.size};
}

static bool intersect(struct rdzv_part a, struct rdzv_part b)
{
    return a.size > 0 && b.size > 0 && a.offset < b.offset + b.size && b.offset < a.offset + a.size;
}

static bool own_part_is_in_place(const struct rdzv_comm *comm, const struct rdzv_coll *call)
{
    struct rdzv_part from = located(call->send, rdzv_coll_sent(call, comm->rank, comm->rank));
    struct rdzv_part to = located(call->recv, rdzv_coll_received(call, comm->rank, comm->rank));

    return from.offset == to.offset && from.size == to.size;
}

static int by_offset(const void *a, const void *b)
{
    size_t x = ((const struct rdzv_part *)a)->offset, y = ((const struct rdzv_part *)b)->offset;

    return (x > y) - (x < y);
}

/** Sort the non-empty parts, other than part @p except, by address. Returns their number. */
static int sort_parts(struct rdzv_part *sorted, const char *buffer, const struct rdzv_part *parts,
                      int count, int except)
{
    bool ascending = true;
    int used = 0;

    for (int i = 0; i < count; i++) {
        if (parts[i].size == 0 || i == except)
            continue;
        sorted[used] = located(buffer, parts[i]);
        ascending &= used == 0 || sorted[used - 1].offset <= sorted[used].offset;
        used++;
    }
    if (!ascending)
        qsort(sorted, (size_t)used, sizeof(*sorted), by_offset);
    return used;
}

static enum rdzv_status overlapping(void)
{
    return rdzv_fail(RDZV_ERR_INVALID,
                     "the send and receive buffers overlap, and not in the call's in-place form");
}

/* Variable-size parts may interleave, and one range may be sent to several ranks. */
static enum rdzv_status check_variable_overlap(struct rdzv_comm *comm, const struct rdzv_coll *call)
{
    struct rdzv_part *sends = comm->parts + 2 * (size_t)comm->size, *recvs = sends + comm->size;
    int own = own_part_is_in_place(comm, call) ? comm->rank : -1;
    int send_count = sort_parts(sends, call->send, call->sends, comm->size, own);
    int recv_count = sort_parts(recvs, call->recv, call->recvs, comm->size, -1);

    for (int i = 1; i < recv_count; i++) {
        if (intersect(recvs[i - 1], recvs[i]))
            return rdzv_fail(RDZV_ERR_INVALID, "two parts of the receive buffer overlap");
    }
    for (int s = 0, r = 0; s < send_count && r < recv_count;) {
        if (intersect(sends[s], recvs[r]))
            return overlapping();
        if (sends[s].offset < recvs[r].offset)
            s++;
        else
            r++;
    }
    return RDZV_OK;
}

static enum rdzv_status check_overlap(struct rdzv_comm *comm, const struct rdzv_coll *call,
                                      struct rdzv_part sent, struct rdzv_part received)
{
    const struct rdzv_pattern *pattern = call->pattern;
    bool has_in_place_form = !pattern->send_shares || !pattern->recv_shares || comm->size == 1;

    if (pattern->variable_size)
        return check_variable_overlap(comm, call);
    if (intersect(located(call->send, sent), located(call->recv, received)) &&
        !(has_in_place_form && own_part_is_in_place(comm, call)))
        return overlapping();
    return RDZV_OK;
}

enum rdzv_status rdzv_coll_check(struct rdzv_comm *comm, struct rdzv_coll *call)
{
    const struct rdzv_window *recv_window;
    struct rdzv_part sent, received;
    enum rdzv_status status = rdzv_comm_check_rank(comm, "the root", call->signature.root);

    if (status == RDZV_OK && !call->pattern->variable_size)
        status = measure_shares(comm, call);
    if (status == RDZV_OK)
        status = comm->backend->check_stream(comm, call->stream, &call->capturing);
    if (status != RDZV_OK)
        return status;

    find_extents(comm, call, &sent, &received);
    status = check_buffer(comm, call, "send buffer", call->send, sent, &call->window);
    if (status == RDZV_OK)
        status = check_buffer(comm, call, "receive buffer", call->recv, received, &recv_window);
    return status == RDZV_OK ? check_overlap(comm, call, sent, received) : status;
}

/* SPDX-License-Identifier: MIT */
/* Stages, meets and pulls, round by round. */
#include "collectives/schedule.h"

#include "collectives/agree.h"
#include "collectives/backend.h"
#include "collectives/failure.h"
#include "collectives/staging.h"

enum {
    /* Where ranks share processors, a meeting is a round of context switches, and worth more. */
    CROWDED_EAGER_FACTOR = 32,
};

/** The piece of a part that one round moves. */
struct slice {
    size_t start, size;
};

static size_t clip(size_t part_size, struct slice slice)
{
    return part_size > slice.start ? MIN(part_size - slice.start, slice.size) : 0;
}

static struct rdzv_part sent_to(const struct rdzv_comm *comm, const struct rdzv_call *call,
                                int peer)
{
    return rdzv_call_sent(call, comm->rank, comm->peers[peer].rank);
}

/** Fill this rank's lanes for the next meeting. */
static void stage(struct rdzv_comm *comm, const struct rdzv_call *call, struct slice slice)
{
    for (int peer = 0; peer < comm->peer_count; peer++) {
        struct rdzv_part part = sent_to(comm, call, peer);
        size_t size = clip(part.size, slice);

        if (peer == comm->me || size == 0)
            continue;
        comm->backend->copy(comm, rdzv_lane(comm, call, comm->me, peer, comm->step + 1),
                            call->send + part.offset + slice.start, size);
        if (!call->pattern->send_shares)
            return;
    }
}

static bool can_lend(const struct rdzv_call *call)
{
    /* Here the result would overwrite an input that the peers are still reading. */
    if (call->pattern == &rdzv_patterns[RDZV_OP_ALL_REDUCE] && call->send == call->recv)
        return false;
    return call->window && call->window->shared;
}

/** Whether staging is one round, whose copies cost less than the meeting that ends a loan. */
static bool is_eager(const struct rdzv_comm *comm, const struct rdzv_call *call, size_t largest,
                     size_t total)
{
    return total <= comm->backend->eager_size * (comm->crowded ? CROWDED_EAGER_FACTOR : 1) &&
           largest <= rdzv_lane_size(comm, call);
}

static void write_note(struct rdzv_comm *comm, const struct rdzv_call *call)
{
    struct rdzv_note *note = rdzv_next_note(comm);
    struct rdzv_listing *listings = (void *)note->body;
    size_t largest = 0, total = 0;

    for (int peer = 0; peer < comm->peer_count; peer++) {
        struct rdzv_part part = sent_to(comm, call, peer);

        if (call->pattern->listed)
            listings[peer] = (struct rdzv_listing){part, call->recvs[comm->peers[peer].rank].size};
        if (peer != comm->me) {
            largest = MAX(largest, part.size);
            total = call->pattern->send_shares ? total + part.size : largest;
        }
    }

    /* Where work is done at once, the first round rides on the first meeting. */
    bool lends = can_lend(call) && !is_eager(comm, call, largest, total);
    if (!lends && !comm->backend->queue)
        stage(comm, call, (struct slice){0, rdzv_lane_size(comm, call)});

    /* Last, and together: the peers are spinning on this line, and would take it back each time. */
    note->size = largest;
    note->capturing = call->capturing;
    note->window = lends ? call->window->id : 0;
    note->offset =
        lends ? (uintptr_t)call->send - (uintptr_t)call->window->views[comm->me].base : 0;
}

/** Keep what this rank needs of a peer's note, which lasts only until the next meeting. */
static void read_note(struct rdzv_comm *comm, const struct rdzv_call *call, int peer,
                      struct rdzv_survey *survey)
{
    const struct rdzv_note *note = rdzv_note_of(comm, peer);
    struct rdzv_part part = call->pattern->listed
                                ? ((const struct rdzv_listing *)note->body)[comm->me].sent
                                : rdzv_call_sent(call, comm->peers[peer].rank, comm->rank);

    comm->peers[peer].lent = NULL;
    if (note->window != 0 && part.size > 0)
        comm->peers[peer].lent = rdzv_window_numbered(comm, note->window)->views[peer].base +
                                 (note->offset + part.offset);

    survey->largest = MAX(survey->largest, note->size);
    if (note->window == 0)
        survey->largest_staged = MAX(survey->largest_staged, note->size);
    survey->any_lent |= note->window != 0;
    survey->any_capturing |= note->capturing;
}

enum rdzv_status rdzv_schedule_propose(struct rdzv_comm *comm, const struct rdzv_call *call,
                                       enum rdzv_status status, struct rdzv_survey *survey)
{
    *survey = (struct rdzv_survey){0};
    if (status == RDZV_OK)
        write_note(comm, call);
    status = rdzv_agree(comm, &call->signature, status);
    if (status == RDZV_OK && call->pattern->listed)
        status = rdzv_check_listings(comm);
    if (status != RDZV_OK)
        return status;

    for (int peer = 0; peer < comm->peer_count; peer++)
        read_note(comm, call, peer, survey);
    survey->lends = rdzv_note_of(comm, comm->me)->window != 0;
    return RDZV_OK;
}

/** Where this rank reads a slice of what @p peer sends it. */
static const char *source(const struct rdzv_comm *comm, const struct rdzv_call *call, int peer,
                          struct slice slice)
{
    if (peer == comm->me)
        return call->send + sent_to(comm, call, peer).offset + slice.start;
    if (comm->peers[peer].lent)
        return comm->peers[peer].lent + slice.start;
    return rdzv_lane(comm, call, peer, comm->me, comm->step);
}

static void pull_from(struct rdzv_comm *comm, const struct rdzv_call *call, int peer,
                      struct slice slice)
{
    struct rdzv_part part = rdzv_call_received(call, comm->peers[peer].rank, comm->rank);

    /* What is not staged needs no rounds, and goes in one copy. */
    if (peer == comm->me || comm->peers[peer].lent)
        slice.size = slice.start == 0 ? SIZE_MAX : 0;

    size_t size = clip(part.size, slice);
    if (size == 0)
        return;

    char *to = call->recv + part.offset + slice.start;
    const char *from = source(comm, call, peer, slice);
    if (to != from)
        comm->backend->copy(comm, to, from, size);
}

/* Each rank starts at a different peer, so that no one peer's link carries everybody's copies. */
static void pull(struct rdzv_comm *comm, const struct rdzv_call *call, struct slice slice)
{
    const struct rdzv_queue *queue = comm->backend->queue;

    for (int turn = 1; turn <= comm->peer_count; turn++) {
        int peer = comm->me + turn - (comm->me + turn < comm->peer_count ? 0 : comm->peer_count);

        /* Even with nothing to copy: this is also how a rank learns that its other area is free. */
        if (queue && peer != comm->me)
            queue->await(comm, peer, comm->step);
        pull_from(comm, call, peer, slice);
    }
}

static void reduce(struct rdzv_comm *comm, const struct rdzv_call *call, struct slice slice)
{
    size_t size = clip(rdzv_call_received(call, comm->rank, comm->rank).size, slice);

    if (size == 0)
        return;
    for (int peer = 0; peer < comm->peer_count; peer++)
        comm->inputs[peer] = source(comm, call, peer, slice);
    comm->backend->reduce(comm, &call->signature, call->recv + slice.start, comm->inputs,
                          comm->peer_count, size);
}

static enum rdzv_status signal_and_meet(struct rdzv_comm *comm)
{
    if (comm->backend->queue)
        comm->backend->queue->signal(comm, comm->step + 1);
    return rdzv_meet(comm);
}

/** See that all peers have finished reading, so that this rank's buffers are its own again. */
static enum rdzv_status conclude(struct rdzv_comm *comm)
{
    const struct rdzv_queue *queue = comm->backend->queue;
    enum rdzv_status status = signal_and_meet(comm);

    for (int peer = 0; queue && status == RDZV_OK && peer < comm->peer_count; peer++) {
        if (peer != comm->me)
            queue->await(comm, peer, comm->step);
    }
    return status;
}

enum rdzv_status rdzv_schedule_run(struct rdzv_comm *comm, const struct rdzv_call *call,
                                   const struct rdzv_survey *survey)
{
    bool queued = comm->backend->queue != NULL;
    struct slice slice = {0, survey->largest_staged > 0 ? rdzv_lane_size(comm, call) : SIZE_MAX};

    do {
        if (queued || slice.start > 0) {
            if (!survey->lends)
                stage(comm, call, slice);

            enum rdzv_status status = signal_and_meet(comm);
            if (status != RDZV_OK)
                return status;
        }
        if (call->pattern->reduces)
            reduce(comm, call, slice);
        else
            pull(comm, call, slice);
        if (survey->largest_staged > 0)
            rdzv_swap_lanes(comm, call);
        slice.start += slice.size;
    } while (slice.start < (call->pattern->reduces ? call->share : survey->largest_staged));

    return queued || survey->any_lent ? conclude(comm) : RDZV_OK;
}

/* SPDX-License-Identifier: MIT */
/* Stages, meets and pulls, round by round. */
#include "collectives/node/schedule.h"

#include "collectives/core/backend.h"
#include "collectives/core/failure.h"
#include "collectives/node/agree.h"
#include "collectives/node/barrier.h"
#include "collectives/node/staging.h"

enum {
    /* Where ranks share processors, a meeting is a round of context switches, and worth more. */
    CROWDED_EAGER_FACTOR = 32,

    /* With its source, such a result is more than a core's last-level cache will keep. */
    UNCACHED_MIN = 16 << 20,
};

static struct rdzv_part sent_to(const struct rdzv_comm *comm, const struct rdzv_call *call,
                                int peer)
{
    return rdzv_call_sent(call, comm->rank, comm->peers[peer].rank);
}

/** Fill this rank's lanes for the next meeting. */
static void stage(struct rdzv_comm *comm, const struct rdzv_call *call, size_t round)
{
    for (int peer = 0; peer < comm->peer_count; peer++) {
        struct rdzv_part part = sent_to(comm, call, peer);

        if (peer == comm->me || part.size == 0)
            continue;

        struct rdzv_lane lane = rdzv_lane(comm, call, comm->me, peer, comm->step + 1);
        struct rdzv_part piece = rdzv_slice(part, round * lane.size, lane.size);
        if (piece.size > 0)
            comm->backend->copy(comm, lane.base, call->send + piece.offset, piece.size);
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
static bool is_eager(const struct rdzv_comm *comm, size_t total, size_t rounds)
{
    return total <= comm->backend->eager_size * (comm->crowded ? CROWDED_EAGER_FACTOR : 1) &&
           rounds <= 1;
}

static void write_note(struct rdzv_comm *comm, const struct rdzv_call *call)
{
    struct rdzv_note *note = rdzv_next_note(comm);
    struct rdzv_listing *listings = (void *)note->body;
    size_t largest = 0, total = 0, rounds = 0;

    for (int peer = 0; peer < comm->peer_count; peer++) {
        size_t size = peer == comm->me ? 0 : sent_to(comm, call, peer).size;

        largest = MAX(largest, size);
        total = call->pattern->send_shares ? total + size : largest;
    }
    if (total > 0)
        rounds = rdzv_lanes_are_fitted(comm, call) ? rdzv_fit_lanes(comm, call, total)
                                                   : howmany(largest, rdzv_lane_size(comm, call));
    for (int peer = 0; call->pattern->listed && peer < comm->peer_count; peer++)
        listings[peer] = (struct rdzv_listing){sent_to(comm, call, peer), comm->peers[peer].lane_to,
                                               call->recvs[comm->peers[peer].rank].size};

    /* Where work is done at once, the first round rides on the first meeting. */
    bool lends = can_lend(call) && !is_eager(comm, total, rounds);
    if (!lends && !comm->backend->queue)
        stage(comm, call, 0);

    /* Last, and together: the peers are spinning on this line, and would take it back each time. */
    note->size = largest;
    note->capturing = call->capturing;
    note->window = lends ? call->window->id : 0;
    if (lends)
        note->offset = (uintptr_t)call->send - (uintptr_t)call->window->views[comm->me].base;
    else
        note->rounds = rounds;
}

/** Keep what this rank needs of a peer's note, which lasts only until the next meeting. */
static void read_note(struct rdzv_comm *comm, const struct rdzv_call *call, int peer,
                      struct rdzv_survey *survey)
{
    const struct rdzv_note *note = rdzv_note_of(comm, peer);
    struct rdzv_part part;

    if (call->pattern->listed) {
        const struct rdzv_listing *listing = (const struct rdzv_listing *)note->body + comm->me;

        part = listing->sent;
        comm->peers[peer].lane_from = listing->lane;
    } else {
        part = rdzv_call_sent(call, comm->peers[peer].rank, comm->rank);
    }

    comm->peers[peer].lent = NULL;
    if (note->window != 0 && part.size > 0)
        comm->peers[peer].lent =
            rdzv_window_numbered(&comm->windows, note->window)->views[peer].base +
            (note->offset + part.offset);

    survey->received += part.size;
    survey->largest = MAX(survey->largest, note->size);
    if (note->window == 0)
        survey->rounds = MAX(survey->rounds, note->rounds);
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

/** Where this rank reads the whole of what @p peer sends it, or NULL if that is staged. */
static const char *unstaged(const struct rdzv_comm *comm, const struct rdzv_call *call, int peer)
{
    return peer == comm->me ? call->send + sent_to(comm, call, peer).offset
                            : comm->peers[peer].lent;
}

static void pull_from(struct rdzv_comm *comm, const struct rdzv_call *call, int peer, size_t round,
                      bool uncached)
{
    struct rdzv_part part = rdzv_call_received(call, comm->peers[peer].rank, comm->rank);

    if (part.size == 0)
        return;

    const char *from = unstaged(comm, call, peer);
    if (!from) {
        struct rdzv_lane lane = rdzv_lane(comm, call, peer, comm->me, comm->step);

        from = lane.base;
        part = rdzv_slice(part, round * lane.size, lane.size);
    } else if (round > 0) {
        return; /* What is not staged needs no rounds, and goes in one copy. */
    }
    if (part.size == 0 || call->recv + part.offset == from)
        return;
    if (uncached)
        comm->backend->copy_uncached(call->recv + part.offset, from, part.size);
    else
        comm->backend->copy(comm, call->recv + part.offset, from, part.size);
}

/* Each rank starts at a different peer, so that no one peer's link carries everybody's copies. */
static void pull(struct rdzv_comm *comm, const struct rdzv_call *call,
                 const struct rdzv_survey *survey, size_t round)
{
    const struct rdzv_queue *queue = comm->backend->queue;
    bool uncached = comm->backend->copy_uncached && survey->received >= UNCACHED_MIN;

    for (int turn = 1; turn <= comm->peer_count; turn++) {
        int peer = comm->me + turn - (comm->me + turn < comm->peer_count ? 0 : comm->peer_count);

        /* Even with nothing to copy: this is also how a rank learns that its other area is free. */
        if (queue && peer != comm->me)
            queue->await(comm, peer, comm->step);
        pull_from(comm, call, peer, round, uncached);
    }
}

/** @param step The bytes of each input that a round combines. */
static void reduce(struct rdzv_comm *comm, const struct rdzv_call *call, size_t round, size_t step)
{
    struct rdzv_part whole = {0, rdzv_call_received(call, comm->rank, comm->rank).size};
    struct rdzv_part piece = rdzv_slice(whole, round * step, step);

    if (piece.size == 0)
        return;
    for (int peer = 0; peer < comm->peer_count; peer++) {
        const char *input = unstaged(comm, call, peer);

        comm->inputs[peer] =
            input ? input + piece.offset : rdzv_lane(comm, call, peer, comm->me, comm->step).base;
    }
    comm->backend->reduce(comm, &call->signature, call->recv + piece.offset, comm->inputs,
                          comm->peer_count, piece.size);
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
    bool queued = comm->backend->queue != NULL, staged = survey->rounds > 0;
    size_t step = staged ? rdzv_lane_size(comm, call) : SIZE_MAX, rounds = MAX(survey->rounds, 1);

    /* A rank's own input is not staged, and may be longer than any that is. */
    if (staged && call->pattern->reduces)
        rounds = howmany(call->share, step);

    for (size_t round = 0; round < rounds; round++) {
        if (queued || round > 0) {
            if (!survey->lends)
                stage(comm, call, round);

            enum rdzv_status status = signal_and_meet(comm);
            if (status != RDZV_OK)
                return status;
        }
        if (call->pattern->reduces)
            reduce(comm, call, round, step);
        else
            pull(comm, call, survey, round);
        if (staged)
            rdzv_swap_lanes(comm, call);
    }
    return queued || survey->any_lent ? conclude(comm) : RDZV_OK;
}

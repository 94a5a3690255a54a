/* SPDX-License-Identifier: MIT */
/* Runs the memcpy schedule. In each round, ranks stage, pass a barrier, and pull or reduce. */
#include "collectives/node/schedule.h"

#include "collectives/core/backend.h"
#include "collectives/core/failure.h"
#include "collectives/node/agree.h"
#include "collectives/node/barrier.h"
#include "collectives/node/staging.h"

enum {
    /* On an oversubscribed node a barrier costs context switches, so the eager limit is higher. */
    OVERSUBSCRIBED_EAGER_FACTOR = 32,

    /* A result of this size and its source overflow a core's last-level cache. */
    UNCACHED_MIN = 16 << 20,
};

static struct rdzv_part sent_to(const struct rdzv_comm *comm, const struct rdzv_coll *call,
                                int local)
{
    return rdzv_coll_sent(call, comm->rank, comm->locals[local].rank);
}

/** Fill this rank's staging slots for the next barrier. */
static void stage(struct rdzv_comm *comm, const struct rdzv_coll *call, size_t round)
{
    for (int local = 0; local < comm->local_size; local++) {
        struct rdzv_part part = sent_to(comm, call, local);

        if (local == comm->local_rank || part.size == 0)
            continue;

        struct rdzv_staging_slot slot =
            rdzv_staging_slot(comm, call, comm->local_rank, local, comm->step + 1);
        struct rdzv_part piece = rdzv_slice(part, round * slot.size, slot.size);
        if (piece.size > 0)
            comm->backend->copy(comm, slot.base, call->send + piece.offset, piece.size);
        if (!call->pattern->send_shares)
            return;
    }
}

static bool allows_zero_copy(const struct rdzv_coll *call)
{
    /* An in-place all-reduce would overwrite an input that the peers are still reading. */
    if (call->pattern == &rdzv_patterns[RDZV_COLL_ALL_REDUCE] && call->send == call->recv)
        return false;
    return call->window && call->window->shared;
}

/** Whether staging takes one round, whose copies cost less than zero-copy's closing barrier. */
static bool is_eager(const struct rdzv_comm *comm, size_t total, size_t rounds)
{
    return total <= comm->backend->eager_size *
                        (comm->oversubscribed ? OVERSUBSCRIBED_EAGER_FACTOR : 1) &&
           rounds <= 1;
}

static void write_desc(struct rdzv_comm *comm, const struct rdzv_coll *call)
{
    struct rdzv_call_desc *desc = rdzv_next_desc(comm);
    struct rdzv_part_entry *entries = (void *)desc->body;
    size_t largest = 0, total = 0, rounds = 0;

    for (int local = 0; local < comm->local_size; local++) {
        size_t size = local == comm->local_rank ? 0 : sent_to(comm, call, local).size;

        largest = MAX(largest, size);
        total = call->pattern->send_shares ? total + size : largest;
    }
    if (total > 0)
        rounds = rdzv_slots_are_fitted(comm, call) ? rdzv_fit_slots(comm, call, total)
                                                   : howmany(largest, rdzv_slot_size(comm, call));
    for (int local = 0; call->pattern->variable_size && local < comm->local_size; local++)
        entries[local] =
            (struct rdzv_part_entry){sent_to(comm, call, local), comm->locals[local].staging_to,
                                     call->recvs[comm->locals[local].rank].size};

    /* On the host, stage round 0 now, so that the call's first barrier also starts that round. */
    bool zero_copy = allows_zero_copy(call) && !is_eager(comm, total, rounds);
    if (!zero_copy && !comm->backend->streams)
        stage(comm, call, 0);

    /* Write these last and together: peers spin on this cache line, and steal it at each gap. */
    desc->size = largest;
    desc->capturing = call->capturing;
    desc->window = zero_copy ? call->window->id : 0;
    if (zero_copy)
        desc->offset =
            (uintptr_t)call->send - (uintptr_t)call->window->views[comm->local_rank].base;
    else
        desc->rounds = rounds;
}

/** Save what this rank needs from a peer's call descriptor, which expires at the next barrier. */
static void read_desc(struct rdzv_comm *comm, const struct rdzv_coll *call, int local,
                      struct rdzv_call_summary *summary)
{
    const struct rdzv_call_desc *desc = rdzv_desc_of(comm, local);
    struct rdzv_part part;

    if (call->pattern->variable_size) {
        const struct rdzv_part_entry *entry =
            (const struct rdzv_part_entry *)desc->body + comm->local_rank;

        part = entry->sent;
        comm->locals[local].staging_from = entry->staging;
    } else {
        part = rdzv_coll_sent(call, comm->locals[local].rank, comm->rank);
    }

    comm->locals[local].direct_source = NULL;
    if (desc->window != 0 && part.size > 0)
        comm->locals[local].direct_source =
            rdzv_window_numbered(&comm->windows, desc->window)->views[local].base +
            (desc->offset + part.offset);

    summary->received += part.size;
    summary->largest = MAX(summary->largest, desc->size);
    if (desc->window == 0)
        summary->rounds = MAX(summary->rounds, desc->rounds);
    summary->any_zero_copy |= desc->window != 0;
    summary->any_capturing |= desc->capturing;
}

enum rdzv_status rdzv_schedule_propose(struct rdzv_comm *comm, const struct rdzv_coll *call,
                                       enum rdzv_status status, struct rdzv_call_summary *summary)
{
    *summary = (struct rdzv_call_summary){0};
    if (status == RDZV_OK)
        write_desc(comm, call);
    status = rdzv_agree(comm, &call->signature, status);
    if (status == RDZV_OK && call->pattern->variable_size)
        status = rdzv_check_part_sizes(comm);
    if (status != RDZV_OK)
        return status;

    for (int local = 0; local < comm->local_size; local++)
        read_desc(comm, call, local, summary);
    summary->zero_copy = rdzv_desc_of(comm, comm->local_rank)->window != 0;
    return RDZV_OK;
}

/** The address of the whole part that @p local sends to this rank, or NULL if it is staged. */
static const char *unstaged(const struct rdzv_comm *comm, const struct rdzv_coll *call, int local)
{
    return local == comm->local_rank ? call->send + sent_to(comm, call, local).offset
                                     : comm->locals[local].direct_source;
}

static void pull_from(struct rdzv_comm *comm, const struct rdzv_coll *call, int local, size_t round,
                      bool uncached)
{
    struct rdzv_part part = rdzv_coll_received(call, comm->locals[local].rank, comm->rank);

    if (part.size == 0)
        return;

    const char *from = unstaged(comm, call, local);
    if (!from) {
        struct rdzv_staging_slot slot =
            rdzv_staging_slot(comm, call, local, comm->local_rank, comm->step);

        from = slot.base;
        part = rdzv_slice(part, round * slot.size, slot.size);
    } else if (round > 0) {
        return; /* A part that is not staged was copied whole in round 0. */
    }
    if (part.size == 0 || call->recv + part.offset == from)
        return;
    if (uncached)
        comm->backend->copy_uncached(call->recv + part.offset, from, part.size);
    else
        comm->backend->copy(comm, call->recv + part.offset, from, part.size);
}

/* Each rank starts at a different peer, so that no one peer's link carries everybody's copies. */
static void pull(struct rdzv_comm *comm, const struct rdzv_coll *call,
                 const struct rdzv_call_summary *summary, size_t round)
{
    const struct rdzv_stream_ops *streams = comm->backend->streams;
    bool uncached = comm->backend->copy_uncached && summary->received >= UNCACHED_MIN;

    for (int turn = 1; turn <= comm->local_size; turn++) {
        int local = comm->local_rank + turn -
                    (comm->local_rank + turn < comm->local_size ? 0 : comm->local_size);

        /* Wait even with nothing to copy: the signal also frees this rank's other staging area. */
        if (streams && local != comm->local_rank)
            streams->await(comm, local, comm->step);
        pull_from(comm, call, local, round, uncached);
    }
}

/** Reduce one round, which covers @p chunk bytes of each input. */
static void reduce(struct rdzv_comm *comm, const struct rdzv_coll *call, size_t round, size_t chunk)
{
    struct rdzv_part whole = {0, rdzv_coll_received(call, comm->rank, comm->rank).size};
    struct rdzv_part piece = rdzv_slice(whole, round * chunk, chunk);

    if (piece.size == 0)
        return;
    for (int local = 0; local < comm->local_size; local++) {
        const char *input = unstaged(comm, call, local);

        comm->inputs[local] =
            input ? input + piece.offset
                  : rdzv_staging_slot(comm, call, local, comm->local_rank, comm->step).base;
    }
    comm->backend->reduce(comm, &call->signature, call->recv + piece.offset, comm->inputs,
                          comm->local_size, piece.size);
}

static enum rdzv_status signal_and_barrier(struct rdzv_comm *comm)
{
    if (comm->backend->streams)
        comm->backend->streams->signal(comm, comm->step + 1);
    return rdzv_node_barrier(comm);
}

/** Wait until all peers have finished reading, so that this rank's buffers may be reused. */
static enum rdzv_status closing_barrier(struct rdzv_comm *comm)
{
    const struct rdzv_stream_ops *streams = comm->backend->streams;
    enum rdzv_status status = signal_and_barrier(comm);

    for (int local = 0; streams && status == RDZV_OK && local < comm->local_size; local++) {
        if (local != comm->local_rank)
            streams->await(comm, local, comm->step);
    }
    return status;
}

enum rdzv_status rdzv_schedule_run(struct rdzv_comm *comm, const struct rdzv_coll *call,
                                   const struct rdzv_call_summary *summary)
{
    bool queued = comm->backend->streams != NULL, staged = summary->rounds > 0;
    size_t chunk = staged ? rdzv_slot_size(comm, call) : SIZE_MAX, rounds = MAX(summary->rounds, 1);

    /* Count rounds from the share: a rank's own input is not staged, and may be the longest. */
    if (staged && call->pattern->reduces)
        rounds = howmany(call->share, chunk);

    for (size_t round = 0; round < rounds; round++) {
        if (queued || round > 0) {
            if (!summary->zero_copy)
                stage(comm, call, round);

            enum rdzv_status status = signal_and_barrier(comm);
            if (status != RDZV_OK)
                return status;
        }
        if (call->pattern->reduces)
            reduce(comm, call, round, chunk);
        else
            pull(comm, call, summary, round);
        if (staged)
            rdzv_swap_slots(comm, call);
    }
    return queued || summary->any_zero_copy ? closing_barrier(comm) : RDZV_OK;
}

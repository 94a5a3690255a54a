/* SPDX-License-Identifier: MIT */
/* The kernel: moves a batch's bytes through the FIFOs, asleep whenever it can do nothing. */
#include "tests/gpu/double/nccl/comm.h"

#include "common/clock.h"

#include <stdlib.h>
#include <string.h>

/** One message. Even an empty one takes a chunk, which carries the label. */
struct transfer {
    struct label label;
    char *bytes;
    size_t left;
    int peer;
    bool sends;
    bool started;
    bool finished;
};

void ring_doorbell(ncclComm_t comm, int rank)
{
    atomic_uint *doorbell = &comm->segment->members[rank].doorbell;

    ++*doorbell;
    double_wake(doorbell);
}

static void check_agreement(ncclComm_t comm, const struct transfer *transfer,
                            const struct label *theirs)
{
    const struct label *ours = &transfer->label;

    if (ours->operation == theirs->operation && ours->count == theirs->count &&
        ours->type == theirs->type && ours->reduction == theirs->reduction &&
        ours->root == theirs->root)
        return;
    double_fatal(shapes[ours->operation].name,
                 "ranks disagree: rank %d expects count %zu, type %d, reduction %d, root %d, "
                 "but rank %d called %s with count %zu, type %d, reduction %d, root %d",
                 comm->rank, ours->count, ours->type, ours->reduction, ours->root, transfer->peer,
                 shapes[theirs->operation].name, theirs->count, theirs->type, theirs->reduction,
                 theirs->root);
}

static void move_chunk(struct transfer *transfer, struct fifo *fifo)
{
    size_t size = MIN(transfer->left, CHUNK_SIZE);

    transfer->started = true;
    if (size == 0)
        return;
    if (transfer->sends)
        memcpy(fifo->chunk, transfer->bytes, size);
    else
        memcpy(transfer->bytes, fifo->chunk, size);
    transfer->bytes += size;
    transfer->left -= size;
}

/** A send is finished only when its last chunk has been taken. */
static void advance_send(ncclComm_t comm, struct transfer *transfer)
{
    struct fifo *fifo = &comm->segment->fifos[comm->rank * comm->size + transfer->peer];

    if (fifo->full)
        return;
    transfer->finished = transfer->started && transfer->left == 0;
    if (transfer->finished)
        return;
    fifo->label = transfer->label;
    move_chunk(transfer, fifo);
    fifo->full = true;
    ring_doorbell(comm, transfer->peer);
}

static void advance_receive(ncclComm_t comm, struct transfer *transfer)
{
    struct fifo *fifo = &comm->segment->fifos[transfer->peer * comm->size + comm->rank];

    if (!fifo->full)
        return;
    check_agreement(comm, transfer, &fifo->label);
    move_chunk(transfer, fifo);
    transfer->finished = transfer->left == 0;
    fifo->full = false;
    ring_doorbell(comm, transfer->peer);
}

/** Advance the oldest unfinished transfer of each FIFO. True once all are finished. */
static bool advance_all(ncclComm_t comm, struct transfer *transfers, size_t count)
{
    bool taken[2][MAX_RANKS] = {0};
    bool all_finished = true;

    for (struct transfer *transfer = transfers; transfer < transfers + count; transfer++) {
        if (transfer->finished || taken[transfer->sends][transfer->peer])
            continue;
        /* An aborted kernel stops waiting, and may hand its peers whatever it has. */
        if (comm->segment->members[transfer->peer].aborted)
            transfer->finished = true;
        else if (transfer->sends)
            advance_send(comm, transfer);
        else
            advance_receive(comm, transfer);
        taken[transfer->sends][transfer->peer] = !transfer->finished;
        all_finished &= transfer->finished;
    }
    return all_finished;
}

static void exchange(ncclComm_t comm, struct transfer *transfers, size_t count)
{
    uint64_t stall_ms = double_setting("GPU_DOUBLE_NCCL_STALL_MS", 0, INT_MAX);
    uint64_t started_ms = rdzv_now_ms();

    while (!comm->closing) {
        atomic_uint *doorbell = &comm->segment->members[comm->rank].doorbell;
        unsigned seen = *doorbell;

        if (advance_all(comm, transfers, count))
            return;
        if (stall_ms > 0 && rdzv_now_ms() - started_ms > stall_ms)
            comm->stalled = true;
        double_sleep_on(doorbell, seen);
    }
}

static bool data_flows(const struct label *label, int from, int to)
{
    enum flow flow = shapes[label->operation].flow;

    return flow == EVERY_PAIR || label->root == (flow == TO_ROOT ? to : from);
}

/** Every pair exchanges a message, with data or not, so that any disagreement is seen. */
static void run_collective(ncclComm_t comm, const struct call *call)
{
    const struct label *label = &call->label;
    const struct shape *shape = &shapes[label->operation];
    size_t share = label->count * type_size(label->type);
    char *inputs = shape->reduces && call->recv.bytes ? double_allocate(share * comm->size) : NULL;
    struct transfer transfers[2 * MAX_RANKS];
    size_t count = 0;

    for (int peer = 0; peer < comm->size; peer++) {
        struct transfer send = {.sends = true, .peer = peer, .label = *label};
        struct transfer receive = {.peer = peer, .label = *label};

        if (data_flows(label, comm->rank, peer)) {
            send.bytes = call->send.bytes + (shape->send_has_shares ? peer * share : 0);
            send.left = share;
        }
        if (data_flows(label, peer, comm->rank)) {
            receive.bytes = inputs ? inputs + peer * share
                                   : call->recv.bytes + (shape->recv_has_shares ? peer * share : 0);
            receive.left = share;
        }
        transfers[count++] = send;
        transfers[count++] = receive;
    }
    exchange(comm, transfers, count);
    if (inputs && !comm->closing)
        reduce(call->recv.bytes, inputs, comm->size, label);
    free(inputs);
}

static struct transfer point_to_point(const struct call *call)
{
    bool sends = call->label.operation == SEND;
    const struct span *span = sends ? &call->send : &call->recv;

    return (struct transfer){
        .sends = sends,
        .peer = call->label.root,
        .label = {.operation = SEND, .type = call->label.type, .count = call->label.count},
        .bytes = span->bytes,
        .left = span->size,
    };
}

void batch_run(void *data)
{
    const struct batch *batch = data;
    ncclComm_t comm = batch->comm;
    struct transfer *transfers = double_allocate(batch->count * sizeof(*transfers));
    size_t count = 0;

    pthread_mutex_lock(&comm->running);
    for (size_t i = 0; i < batch->count; i++) {
        if (batch->calls[i].label.operation >= SEND)
            transfers[count++] = point_to_point(&batch->calls[i]);
        else
            run_collective(comm, &batch->calls[i]);
    }
    exchange(comm, transfers, count);
    pthread_mutex_unlock(&comm->running);
    free(transfers);
}

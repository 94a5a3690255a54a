/* SPDX-License-Identifier: MIT */
/* Posts transfers, retries those that get FI_EAGAIN, and polls the completion queue. */
#include "collectives/fabric/transfer.h"

#include <rdma/fi_tagged.h>
#include <stdlib.h>

#include "collectives/fabric/link.h"

enum {
    /* The sender's rank is in the tag, since not every provider can match on a source address. */
    CLASS_BITS = 2,
    RANK_BITS = 20,

    COMPLETIONS_MAX = 32,
};

static bool is_ring_receive(const struct rdzv_transfer *transfer)
{
    return transfer->tag_class == RDZV_TAG_CONTROL && !transfer->sends;
}

/* A control tag omits the ID, so that another communicator's message is received and dropped. */
static uint64_t tag_of(const struct rdzv_comm *comm, const struct rdzv_transfer *transfer)
{
    if (transfer->tag_class == RDZV_TAG_CONTROL)
        return RDZV_TAG_CONTROL;

    uint64_t sender = (uint64_t)(transfer->sends ? comm->rank : transfer->rank);
    uint64_t name = (transfer->number << RANK_BITS | sender) ^ rdzv_fabric_of(comm)->id;
    return (name << CLASS_BITS | transfer->tag_class) % (UINT64_C(1) << RDZV_TAG_BITS);
}

static size_t next_piece(const struct rdzv_fabric *fabric, const struct rdzv_transfer *transfer)
{
    return MIN(transfer->size - transfer->moved, fabric->piece_max);
}

static void release(struct rdzv_fabric *fabric, struct rdzv_transfer *transfer)
{
    if (transfer->region)
        fi_close(&transfer->region->fid);
    if (!is_ring_receive(transfer))
        fabric->in_flight--;
    LIST_REMOVE(transfer, link);
    free(transfer);
}

static void finish(struct rdzv_comm *comm, struct rdzv_transfer *transfer)
{
    if (transfer->done)
        transfer->done(comm, transfer);
    release(rdzv_fabric_of(comm), transfer);
}

static void mark_stalled(struct rdzv_link *link)
{
    link->stalled = MAX(link->stalled, 1);
}

/** Handle a failed transfer by marking its link. diagnosis.c decides whether that is fatal. */
static void give_up(struct rdzv_comm *comm, struct rdzv_transfer *transfer, int error)
{
    struct rdzv_link *link = &rdzv_fabric_of(comm)->remotes[transfer->rank].link;

    if (transfer->is_ping)
        mark_stalled(link);
    else if (!is_ring_receive(transfer) && link->error == 0)
        link->error = error;
    if (transfer->tag_class == RDZV_TAG_CONTROL)
        finish(comm, transfer);
    else
        release(rdzv_fabric_of(comm), transfer);
}

static ssize_t post_send(struct rdzv_comm *comm, struct rdzv_transfer *transfer, void *descriptor)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    struct rdzv_remote *remote = &fabric->remotes[transfer->rank];

    /* Refuse the send, or the provider would try to reconnect for ever. */
    if (remote->link.error != 0 || (remote->link.gone_ms != 0 && remote->link.stalled > 1))
        return -FI_ENOTCONN;
    if (!remote->resolved) {
        int result = rdzv_endpoint_resolve(&fabric->endpoint, remote->name, &remote->address);

        if (result != 0)
            return result;
        remote->resolved = true;
    }

    ssize_t result = fi_tsend(fabric->endpoint.ep, transfer->data + transfer->moved,
                              next_piece(fabric, transfer), descriptor, remote->address,
                              tag_of(comm, transfer), &transfer->context);
    if (result == 0) {
        remote->sends_posted++;
        fabric->sends_posted++;
        fabric->has_new_sockets |= remote->link.stalled > 0;
        if (!transfer->is_ping)
            remote->link.stalled = 0;
    } else if (remote->sends_posted == 0 &&
               fabric->sends_posted < fabric->endpoint.info->tx_attr->size) {
        /* No queue is full, so the refusal means that the provider is connecting. */
        fabric->has_new_sockets |= remote->link.stalled == 0;
        mark_stalled(&remote->link);
    }
    return result;
}

static ssize_t post(struct rdzv_comm *comm, struct rdzv_transfer *transfer)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    void *descriptor = transfer->region ? fi_mr_desc(transfer->region) : NULL;

    if (transfer->sends)
        return post_send(comm, transfer, descriptor);
    return fi_trecv(fabric->endpoint.ep, transfer->data + transfer->moved,
                    next_piece(fabric, transfer), descriptor, FI_ADDR_UNSPEC,
                    tag_of(comm, transfer), 0, &transfer->context);
}

static void post_failed(struct rdzv_comm *comm, struct rdzv_transfer *transfer, ssize_t result)
{
    if (transfer->sends)
        give_up(comm, transfer, (int)-result);
    else
        rdzv_comm_fail(comm, rdzv_fi_check(result, "fi_trecv"));
}

/** Post the next piece. It joins the backlog if that is not empty, so that order is kept. */
static void submit(struct rdzv_comm *comm, struct rdzv_transfer *transfer)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    struct rdzv_backlog *backlog =
        transfer->sends ? &fabric->remotes[transfer->rank].sends : &fabric->receives;

    if (STAILQ_EMPTY(&backlog->waiting)) {
        ssize_t result = post(comm, transfer);

        if (result != -FI_EAGAIN) {
            if (result != 0)
                post_failed(comm, transfer, result);
            return;
        }
        STAILQ_INIT(&backlog->waiting);
        TAILQ_INSERT_TAIL(&fabric->backlogs, backlog, link);
    }
    STAILQ_INSERT_TAIL(&backlog->waiting, transfer, backlog_link);
}

static void drain_backlog(struct rdzv_comm *comm, struct rdzv_backlog *backlog, bool *moved)
{
    for (bool empty = false; !empty;) {
        struct rdzv_transfer *transfer = STAILQ_FIRST(&backlog->waiting);
        ssize_t result = post(comm, transfer);

        if (result == -FI_EAGAIN)
            return;
        STAILQ_REMOVE_HEAD(&backlog->waiting, backlog_link);
        empty = STAILQ_EMPTY(&backlog->waiting);
        if (empty)
            TAILQ_REMOVE(&rdzv_fabric_of(comm)->backlogs, backlog, link);
        if (result != 0)
            post_failed(comm, transfer, result);
        *moved = true;
    }
}

struct rdzv_transfer *rdzv_transfer_new(struct rdzv_comm *comm, const struct rdzv_transfer *model,
                                        size_t copy_size)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);

    if (rdzv_comm_has_failed(comm))
        return NULL;

    struct rdzv_transfer *transfer = malloc(sizeof(*transfer) + copy_size);
    if (!transfer) {
        rdzv_comm_fail(comm, rdzv_fail_nomem("a message to or from another node"));
        return NULL;
    }
    *transfer = *model;
    LIST_INSERT_HEAD(&fabric->transfers, transfer, link);
    if (!is_ring_receive(transfer))
        fabric->in_flight++;
    return transfer;
}

void rdzv_transfer_start(struct rdzv_comm *comm, struct rdzv_transfer *transfer)
{
    if (!transfer)
        return;

    enum rdzv_status status =
        rdzv_endpoint_register(&rdzv_fabric_of(comm)->endpoint, transfer->data, transfer->size,
                               transfer->sends, &transfer->region);
    if (status == RDZV_OK)
        submit(comm, transfer);
    else
        rdzv_comm_fail(comm, status);
}

/** Account for a transfer that the provider has completed, with or without an error. */
static struct rdzv_transfer *retire(struct rdzv_fabric *fabric, void *context)
{
    struct rdzv_transfer *transfer = context;

    fabric->remotes[transfer->rank].sends_posted -= transfer->sends;
    fabric->sends_posted -= transfer->sends;
    return transfer;
}

/** Count a completed piece, and then finish the transfer or post its next piece. */
static void complete(struct rdzv_comm *comm, const struct fi_cq_msg_entry *completion)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    struct rdzv_transfer *transfer = retire(fabric, completion->op_context);
    struct rdzv_link *link = &fabric->remotes[transfer->rank].link;
    size_t expected = next_piece(fabric, transfer);
    size_t size = transfer->sends ? expected : completion->len;

    if (transfer->sends) {
        link->connected = true;
        link->stalled = 0;
    }
    if (transfer->tag_class != RDZV_TAG_CONTROL) {
        (transfer->sends ? &link->sent : &link->received)->pieces++;
        link->unanswered = 0;
        if (!transfer->sends)
            link->overdue = 0;
    }
    transfer->moved += size;
    if (is_ring_receive(transfer) || transfer->moved == transfer->size)
        finish(comm, transfer);
    else if (size == expected)
        submit(comm, transfer);
    else
        rdzv_link_report_loss(comm, transfer->rank); /* A short piece came too early. */
}

static void read_error(struct rdzv_comm *comm)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    struct fi_cq_err_entry entry = {0};

    /* An error without a context concerns the provider's own buffers, when a connection ends. */
    if (fi_cq_readerr(fabric->endpoint.cq, &entry, 0) == 1 && entry.op_context)
        give_up(comm, retire(fabric, entry.op_context), entry.err ? abs(entry.err) : FI_EOTHER);
}

enum rdzv_status rdzv_transfers_progress(struct rdzv_comm *comm, bool *moved)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    struct fi_cq_msg_entry completions[COMPLETIONS_MAX];

    if (rdzv_comm_has_failed(comm))
        return rdzv_comm_failure(comm);

    ssize_t count = fi_cq_read(fabric->endpoint.cq, completions, COMPLETIONS_MAX);
    if (count == -FI_EAVAIL)
        read_error(comm);
    else if (count < 0 && count != -FI_EAGAIN)
        return rdzv_comm_fail(comm, rdzv_fi_check(count, "fi_cq_read"));
    for (ssize_t i = 0; i < count && !rdzv_comm_has_failed(comm); i++)
        complete(comm, &completions[i]);
    *moved |= count > 0 || count == -FI_EAVAIL;

    for (struct rdzv_backlog *next, *at = TAILQ_FIRST(&fabric->backlogs); at; at = next) {
        next = TAILQ_NEXT(at, link);
        drain_backlog(comm, at, moved);
    }
    return rdzv_comm_health(comm);
}

void rdzv_transfers_halt(struct rdzv_comm *comm)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);

    rdzv_endpoint_stop(&fabric->endpoint);
    TAILQ_INIT(&fabric->backlogs);
    for (struct rdzv_transfer *next, *at = LIST_FIRST(&fabric->transfers); at; at = next) {
        next = LIST_NEXT(at, link);
        release(fabric, at);
    }
}

/* SPDX-License-Identifier: MIT */
/* Sends control messages with sequence numbers, and moves the data of point-to-point messages. */
#include "collectives/fabric/control.h"

#include "collectives/fabric/link.h"
#include "collectives/node/wait.h"

void rdzv_control_send(struct rdzv_comm *comm, int rank, struct rdzv_control_header *header,
                       struct rdzv_bytes payload, rdzv_done_fn *done, void *done_arg)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    struct rdzv_link *link = &fabric->remotes[rank].link;
    struct rdzv_transfer send = {
        .sends = true,
        .is_ping = !rdzv_control_is_counted(header->kind),
        .tag_class = RDZV_TAG_CONTROL,
        .rank = rank,
        .size = sizeof(*header) + payload.size,
        .done = done,
        .done_arg = done_arg,
    };

    header->id = fabric->id;
    header->from = comm->rank;
    header->sent = link->sent;
    header->received = link->received;
    link->sent.messages += rdzv_control_is_counted(header->kind);
    link->idle = 0;

    struct rdzv_transfer *transfer = rdzv_transfer_new(comm, &send, send.size);
    if (!transfer)
        return;
    transfer->data = memcpy(transfer->copy, header, sizeof(*header));
    if (payload.data && payload.size > 0)
        memcpy(transfer->copy + sizeof(*header), payload.data, payload.size);
    rdzv_transfer_start(comm, transfer);
}

void rdzv_control_signal(struct rdzv_comm *comm, int rank, enum rdzv_control_kind kind,
                         rdzv_done_fn *done)
{
    rdzv_control_send(comm, rank, &(struct rdzv_control_header){.kind = kind}, rdzv_mem(NULL, 0),
                      done, NULL);
}

static void ping_sent(struct rdzv_comm *comm, const struct rdzv_transfer *transfer)
{
    rdzv_fabric_of(comm)->remotes[transfer->rank].link.pinging = false;
}

/* One at a time, so that pings do not pile up behind a long transfer or a broken connection. */
void rdzv_control_ping(struct rdzv_comm *comm, int rank, enum rdzv_control_kind kind)
{
    struct rdzv_link *link = &rdzv_fabric_of(comm)->remotes[rank].link;

    if (!link->pinging) {
        link->pinging = true;
        rdzv_control_signal(comm, rank, kind, ping_sent);
    }
}

static void finish_message(struct rdzv_comm *comm, const struct rdzv_transfer *transfer)
{
    (void)comm;
    rdzv_p2p_finish(transfer->done_arg);
}

void rdzv_fabric_send_header(struct rdzv_comm *comm, int rank, const struct rdzv_p2p_header *p2p,
                             const void *payload, struct rdzv_message *ends)
{
    struct rdzv_control_header header = {.kind = RDZV_CONTROL_P2P};

    header.p2p = *p2p;
    rdzv_control_send(comm, rank, &header, rdzv_mem(payload, rdzv_p2p_inline_size(p2p)),
                      ends ? finish_message : NULL, ends);
}

void rdzv_fabric_move_data(struct rdzv_comm *comm, struct rdzv_message *message)
{
    struct rdzv_transfer transfer = {
        .sends = message->request->sends,
        .tag_class = RDZV_TAG_P2P,
        .rank = message->request->rank,
        .number = message->id,
        .data = message->data,
        .size = message->size,
        .done = finish_message,
        .done_arg = message,
    };

    rdzv_transfer_start(comm, rdzv_transfer_new(comm, &transfer, 0));
}

/** @param context The first rank that may still owe an acknowledgement. The check advances it. */
static bool all_have_acknowledged(const struct rdzv_comm *comm, void *context)
{
    int *rank = context;

    for (; *rank < comm->size; ++*rank) {
        const struct rdzv_remote *remote = &rdzv_fabric_of(comm)->remotes[*rank];
        const struct rdzv_link *link = &remote->link;

        if (remote->sends_posted > 0 || (link->gone_ms == 0 && !rdzv_link_is_acknowledged(link)))
            return false;
    }
    return true;
}

/*
 * The daemon tracks collectives but not point-to-point messages, so it cannot tell who waits for
 * this rank. And a send completes once the kernel has the data, which the kernel discards if a ping
 * then reaches the closed socket. So a rank says goodbye, and waits for acknowledgements.
 */
enum rdzv_status rdzv_control_say_goodbye(struct rdzv_comm *comm)
{
    int first = 0;

    for (int rank = 0; rank < comm->size; rank++) {
        const struct rdzv_link *link = &rdzv_fabric_of(comm)->remotes[rank].link;

        if ((link->connected || link->received.messages > 0) && link->gone_ms == 0)
            rdzv_control_signal(comm, rank, RDZV_CONTROL_GOODBYE, NULL);
    }
    rdzv_fabric_of(comm)->leaving = true;

    enum rdzv_status status =
        rdzv_await(comm, &(struct rdzv_condition){all_have_acknowledged, NULL, &first});
    if (status != RDZV_ERR_TIMEOUT || rdzv_comm_has_failed(comm))
        return RDZV_OK;
    return rdzv_fail(status, "%s: rank %d has not acknowledged the last messages of rank %d",
                     rdzv_errmsg(), first, comm->rank);
}

/* SPDX-License-Identifier: MIT */
/* Numbers and sends control messages, and sends the data of tagged messages. */
#include "collectives/fabric/control.h"

#include "collectives/fabric/link.h"
#include "collectives/node/wait.h"

void rdzv_notices_send(struct rdzv_comm *comm, int rank, struct rdzv_envelope *envelope,
                       struct rdzv_bytes enclosure, rdzv_done_fn *done, void *subject)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    struct rdzv_link *link = &fabric->remotes[rank].link;
    struct rdzv_delivery send = {
        .sends = true,
        .dispensable = !rdzv_control_is_counted(envelope->content),
        .line = RDZV_LINE_NOTICE,
        .rank = rank,
        .size = sizeof(*envelope) + enclosure.size,
        .done = done,
        .subject = subject,
    };

    envelope->id = fabric->id;
    envelope->from = comm->rank;
    envelope->sent = link->sent;
    envelope->received = link->received;
    link->sent.messages += rdzv_control_is_counted(envelope->content);
    link->idle = 0;

    struct rdzv_delivery *delivery = rdzv_delivery_new(comm, &send, send.size);
    if (!delivery)
        return;
    delivery->data = memcpy(delivery->copy, envelope, sizeof(*envelope));
    if (enclosure.data && enclosure.size > 0)
        memcpy(delivery->copy + sizeof(*envelope), enclosure.data, enclosure.size);
    rdzv_delivery_start(comm, delivery);
}

void rdzv_notices_signal(struct rdzv_comm *comm, int rank, enum rdzv_content content,
                         rdzv_done_fn *done)
{
    rdzv_notices_send(comm, rank, &(struct rdzv_envelope){.content = content}, rdzv_mem(NULL, 0),
                      done, NULL);
}

static void ping_left(struct rdzv_comm *comm, const struct rdzv_delivery *delivery)
{
    rdzv_fabric_of(comm)->remotes[delivery->rank].link.pinging = false;
}

/* One at a time, so that they do not pile up behind a long transfer or a broken connection. */
void rdzv_notices_ping(struct rdzv_comm *comm, int rank, enum rdzv_content content)
{
    struct rdzv_link *link = &rdzv_fabric_of(comm)->remotes[rank].link;

    if (!link->pinging) {
        link->pinging = true;
        rdzv_notices_signal(comm, rank, content, ping_left);
    }
}

static void end_transfer(struct rdzv_comm *comm, const struct rdzv_delivery *delivery)
{
    (void)comm;
    rdzv_messages_finish(delivery->subject);
}

void rdzv_fabric_notify(struct rdzv_comm *comm, int rank, const struct rdzv_notice *notice,
                        const void *enclosure, struct rdzv_transfer *ends)
{
    struct rdzv_envelope envelope = {.content = RDZV_CONTENT_NOTICE};

    envelope.notice = *notice;
    rdzv_notices_send(comm, rank, &envelope,
                      rdzv_mem(enclosure, rdzv_notice_enclosure_size(notice)),
                      ends ? end_transfer : NULL, ends);
}

void rdzv_fabric_carry(struct rdzv_comm *comm, struct rdzv_transfer *transfer)
{
    struct rdzv_delivery delivery = {
        .sends = transfer->request->sends,
        .line = RDZV_LINE_MESSAGE,
        .rank = transfer->request->rank,
        .number = transfer->id,
        .data = transfer->data,
        .size = transfer->size,
        .done = end_transfer,
        .subject = transfer,
    };

    rdzv_delivery_start(comm, rdzv_delivery_new(comm, &delivery, 0));
}

/** @param context The first rank that may not be done with, which this moves on. */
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
 * The daemon learns of collectives but not of messages, so it cannot tell who waits for us. And a
 * send is complete once the kernel has it, which drops it if a ping reaches the closed socket.
 */
enum rdzv_status rdzv_notices_say_goodbye(struct rdzv_comm *comm)
{
    int first = 0;

    for (int rank = 0; rank < comm->size; rank++) {
        const struct rdzv_link *link = &rdzv_fabric_of(comm)->remotes[rank].link;

        if ((link->connected || link->received.messages > 0) && link->gone_ms == 0)
            rdzv_notices_signal(comm, rank, RDZV_CONTENT_GOODBYE, NULL);
    }
    rdzv_fabric_of(comm)->leaving = true;

    enum rdzv_status status =
        rdzv_await(comm, &(struct rdzv_condition){all_have_acknowledged, NULL, &first});
    if (status != RDZV_ERR_TIMEOUT || rdzv_comm_has_failed(comm))
        return RDZV_OK;
    return rdzv_fail(status, "%s: rank %d has not acknowledged the last messages of rank %d",
                     rdzv_errmsg(), first, comm->rank);
}

/* SPDX-License-Identifier: MIT */
/* Sends and reads control messages, which arrive in a ring of buffers that is always posted. */
#include <stdlib.h>

#include "collectives/core/failure.h"
#include "collectives/fabric/state.h"
#include "collectives/node/p2p.h"
#include "collectives/node/wait.h"

enum {
    SLOTS = 16
};

/** Its enclosure follows. */
struct envelope {
    union {
        struct rdzv_stance stance; /* The larger comes first, so that it is what zeroes fill. */
        struct rdzv_notice notice;
    };
    uint64_t id;                       /* The communicator's. */
    struct rdzv_counts sent, received; /* By the sender, before this message. */
    int32_t from;
    int32_t content;
};

enum {
    MESSAGE_MAX = sizeof(struct envelope) + RDZV_PACKET_DATA_MAX
};

struct slot {
    bool filled;
    size_t size;
    struct envelope envelope;
    char enclosure[RDZV_PACKET_DATA_MAX];
};

/* Receives are matched in order but may complete out of it, so the slots are read in turn. */
struct rdzv_mailbox {
    size_t next;
    struct slot slots[SLOTS];
};

static void slot_filled(struct rdzv_comm *comm, const struct rdzv_delivery *delivery);

static void offer_slot(struct rdzv_comm *comm, struct slot *slot)
{
    struct rdzv_delivery receive = {
        .line = RDZV_LINE_NOTICE,
        .data = (char *)slot + offsetof(struct slot, envelope),
        .size = MESSAGE_MAX,
        .done = slot_filled,
        .subject = slot,
    };

    slot->filled = false;
    rdzv_delivery_start(comm, rdzv_delivery_new(comm, &receive, 0));
}

static bool is_counted(enum rdzv_content content)
{
    return content != RDZV_CONTENT_PING && content != RDZV_CONTENT_PONG;
}

static bool is_well_formed(const struct rdzv_comm *comm, const struct slot *slot)
{
    const struct envelope *envelope = &slot->envelope;

    if (envelope->from < 0 || envelope->from >= comm->size || !rdzv_is_remote(comm, envelope->from))
        return false;
    if (envelope->content == RDZV_CONTENT_NOTICE)
        return slot->size - sizeof(*envelope) == rdzv_notice_enclosure_size(&envelope->notice);
    return envelope->content >= 0 && envelope->content < RDZV_CONTENT_COUNT;
}

static void ping_left(struct rdzv_comm *comm, const struct rdzv_delivery *delivery)
{
    rdzv_fabric_of(comm)->remotes[delivery->rank].link.pinging = false;
}

/* One at a time, so that they do not pile up behind a long transfer or a broken connection. */
static void send_ping(struct rdzv_comm *comm, int rank, enum rdzv_content content)
{
    struct rdzv_link *link = &rdzv_fabric_of(comm)->remotes[rank].link;

    if (!link->pinging) {
        link->pinging = true;
        rdzv_notices_send(comm, rank, content, rdzv_mem(NULL, 0), ping_left);
    }
}

void rdzv_notices_ping(struct rdzv_comm *comm, int rank)
{
    send_ping(comm, rank, RDZV_CONTENT_PING);
}

static void dispatch(struct rdzv_comm *comm, const struct slot *slot)
{
    const struct envelope *envelope = &slot->envelope;
    size_t size = slot->size - sizeof(*envelope);
    int rank = envelope->from;

    switch (envelope->content) {
    case RDZV_CONTENT_LETTER:
        rdzv_letter_keep(comm, rank, &envelope->stance, slot->enclosure, size);
        break;
    case RDZV_CONTENT_PART:
        rdzv_part_hear_data(comm, rank, slot->enclosure, size);
        break;
    case RDZV_CONTENT_CLEAR_TO_SEND:
        rdzv_part_hear_clear_to_send(comm, rank);
        break;
    case RDZV_CONTENT_NOTICE:
        rdzv_messages_hear(comm, rank, &envelope->notice, slot->enclosure);
        break;
    case RDZV_CONTENT_GOODBYE:
        send_ping(comm, rank, RDZV_CONTENT_PONG);
        rdzv_link_mark_gone(&rdzv_fabric_of(comm)->remotes[rank].link);
        break;
    case RDZV_CONTENT_PING:
        send_ping(comm, rank, RDZV_CONTENT_PONG);
        break;
    default: /* An answer has only its numbers. */
        break;
    }
}

static void read_slot(struct rdzv_comm *comm, const struct slot *slot)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    const struct envelope *envelope = &slot->envelope;

    /* A connection ended midway, or a rank of another job took this port for its old peer's. */
    if (slot->size < sizeof(*envelope) || envelope->id != fabric->id)
        return;
    if (!is_well_formed(comm, slot)) {
        rdzv_comm_fail(comm, rdzv_fail(RDZV_ERR_PROTOCOL, "a malformed message of %zu bytes came",
                                       slot->size));
        return;
    }
    fabric->has_new_sockets |=
        !fabric->remotes[envelope->from].link.connected && envelope->sent.messages == 0;
    if (rdzv_link_hear(comm, envelope->from, envelope->sent, envelope->received,
                       is_counted(envelope->content)) == RDZV_OK)
        dispatch(comm, slot);
}

static void slot_filled(struct rdzv_comm *comm, const struct rdzv_delivery *delivery)
{
    struct rdzv_mailbox *mailbox = rdzv_fabric_of(comm)->mailbox;
    struct slot *slot = delivery->subject;

    slot->filled = true;
    slot->size = delivery->moved;
    while ((slot = &mailbox->slots[mailbox->next])->filled && !rdzv_comm_has_failed(comm)) {
        mailbox->next = (mailbox->next + 1) % SLOTS;
        read_slot(comm, slot);
        offer_slot(comm, slot);
    }
}

enum rdzv_status rdzv_notices_open(struct rdzv_comm *comm)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);

    if (fabric->piece_max < MESSAGE_MAX)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED,
                         "libfabric's provider takes only messages of up to %zu bytes: choose "
                         "another with FI_PROVIDER",
                         fabric->piece_max);
    fabric->mailbox = calloc(1, sizeof(*fabric->mailbox));
    if (!fabric->mailbox)
        return rdzv_fail_nomem("a communicator");
    for (size_t i = 0; i < SLOTS; i++)
        offer_slot(comm, &fabric->mailbox->slots[i]);
    return rdzv_comm_health(comm);
}

/** @param send Has the rank, and what to do afterwards. */
static void send_envelope(struct rdzv_comm *comm, struct rdzv_delivery *send,
                          struct envelope *envelope, const void *enclosure, size_t enclosed)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    struct rdzv_link *link = &fabric->remotes[send->rank].link;

    envelope->id = fabric->id;
    envelope->from = comm->rank;
    envelope->sent = link->sent;
    envelope->received = link->received;
    link->sent.messages += is_counted(envelope->content);
    link->idle = 0;

    send->sends = true;
    send->dispensable = !is_counted(envelope->content);
    send->line = RDZV_LINE_NOTICE;
    send->size = sizeof(*envelope) + enclosed;

    struct rdzv_delivery *delivery = rdzv_delivery_new(comm, send, send->size);
    if (!delivery)
        return;
    delivery->data = memcpy(delivery->copy, envelope, sizeof(*envelope));
    if (enclosure && enclosed > 0)
        memcpy(delivery->copy + sizeof(*envelope), enclosure, enclosed);
    rdzv_delivery_start(comm, delivery);
}

void rdzv_notices_send(struct rdzv_comm *comm, int rank, enum rdzv_content content,
                       struct rdzv_bytes enclosure, rdzv_done_fn *done)
{
    send_envelope(comm, &(struct rdzv_delivery){.rank = rank, .done = done},
                  &(struct envelope){.content = content}, enclosure.data, enclosure.size);
}

static void end_transfer(struct rdzv_comm *comm, const struct rdzv_delivery *delivery)
{
    (void)comm;
    rdzv_messages_finish(delivery->subject);
}

void rdzv_fabric_notify(struct rdzv_comm *comm, int rank, const struct rdzv_notice *notice,
                        const void *enclosure, struct rdzv_transfer *ends)
{
    struct rdzv_delivery send = {.rank = rank, .done = ends ? end_transfer : NULL, .subject = ends};
    struct envelope envelope = {.content = RDZV_CONTENT_NOTICE};

    envelope.notice = *notice;
    send_envelope(comm, &send, &envelope, enclosure, rdzv_notice_enclosure_size(notice));
}

void rdzv_notices_send_letter(struct rdzv_comm *comm, int rank, const struct rdzv_stance *stance,
                              const void *part, size_t size)
{
    struct rdzv_delivery send = {.rank = rank, .done = rdzv_part_done};
    struct envelope envelope = {.stance = *stance, .content = RDZV_CONTENT_LETTER};

    rdzv_part_expect(comm, rank);
    send_envelope(comm, &send, &envelope, part, size);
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
            rdzv_notices_send(comm, rank, RDZV_CONTENT_GOODBYE, rdzv_mem(NULL, 0), NULL);
    }
    rdzv_fabric_of(comm)->leaving = true;

    enum rdzv_status status =
        rdzv_await(comm, &(struct rdzv_condition){all_have_acknowledged, NULL, &first});
    if (status != RDZV_ERR_TIMEOUT || rdzv_comm_has_failed(comm))
        return RDZV_OK;
    return rdzv_fail(status, "%s: rank %d has not acknowledged the last messages of rank %d",
                     rdzv_errmsg(), first, comm->rank);
}

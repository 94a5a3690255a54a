/* SPDX-License-Identifier: MIT */
/* Carries the notices and the data of tagged messages, letters, and a rank's goodbye. */
#include <stdlib.h>

#include "collectives/fabric/state.h"
#include "collectives/failure.h"
#include "collectives/host/messages.h"
#include "common/clock.h"

enum {
    SLOTS = 16,
    GOODBYE_MS = 1000, /* Only a rank that has stopped reading takes any time at all. */
};

enum content {
    NOTICE,
    LETTER,
    GOODBYE,
};

/** Its enclosure follows. */
struct envelope {
    union {
        struct rdzv_stance stance; /* The larger comes first, so that it is what zeroes fill. */
        struct rdzv_notice notice;
    };
    int32_t from;
    int32_t content;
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
    size_t goodbyes; /* That have yet to leave. */
    struct slot slots[SLOTS];
};

static void slot_filled(struct rdzv_comm *comm, const struct rdzv_delivery *delivery);

static void offer_slot(struct rdzv_comm *comm, struct slot *slot)
{
    struct rdzv_delivery receive = {
        .line = RDZV_LINE_NOTICE,
        .data = (char *)slot + offsetof(struct slot, envelope),
        .size = sizeof(slot->envelope) + sizeof(slot->enclosure),
        .done = slot_filled,
        .subject = slot,
    };

    slot->filled = false;
    rdzv_delivery_start(comm, rdzv_delivery_new(comm, &receive, 0));
}

static bool is_well_formed(const struct rdzv_comm *comm, const struct slot *slot)
{
    const struct envelope *envelope = &slot->envelope;

    if (slot->size < sizeof(*envelope) || envelope->from < 0 || envelope->from >= comm->size ||
        !rdzv_is_remote(comm, envelope->from))
        return false;
    if (envelope->content == NOTICE)
        return slot->size - sizeof(*envelope) == rdzv_notice_enclosure_size(&envelope->notice);
    return envelope->content == LETTER || envelope->content == GOODBYE;
}

static void read_slot(struct rdzv_comm *comm, const struct slot *slot)
{
    const struct envelope *envelope = &slot->envelope;

    /* Its sender died midway, which the daemon will say. */
    if (slot->size == 0)
        return;
    if (!is_well_formed(comm, slot))
        rdzv_comm_fail(comm, rdzv_fail(RDZV_ERR_PROTOCOL, "a malformed message of %zu bytes came",
                                       slot->size));
    else if (envelope->content == GOODBYE)
        rdzv_remote_mark_down(comm, envelope->from, 0);
    else if (envelope->content == LETTER)
        rdzv_letter_keep(comm, envelope->from, &envelope->stance, slot->enclosure,
                         slot->size - sizeof(*envelope));
    else
        rdzv_messages_hear(comm, envelope->from, &envelope->notice, slot->enclosure);
}

static void slot_filled(struct rdzv_comm *comm, const struct rdzv_delivery *delivery)
{
    struct rdzv_mailbox *mailbox = rdzv_fabric_of(comm)->mailbox;
    struct slot *slot = delivery->subject;

    slot->filled = true;
    slot->size = delivery->moved;
    while ((slot = &mailbox->slots[mailbox->next])->filled) {
        mailbox->next = (mailbox->next + 1) % SLOTS;
        read_slot(comm, slot);
        offer_slot(comm, slot);
    }
}

enum rdzv_status rdzv_notices_open(struct rdzv_comm *comm)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);

    if (fabric->piece_max < sizeof(struct slot))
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
                          const struct envelope *envelope, const void *enclosure, size_t enclosed)
{
    send->sends = true;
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

static void end_transfer(struct rdzv_comm *comm, const struct rdzv_delivery *delivery)
{
    (void)comm;
    rdzv_messages_finish(delivery->subject);
}

void rdzv_fabric_notify(struct rdzv_comm *comm, int rank, const struct rdzv_notice *notice,
                        const void *enclosure, struct rdzv_transfer *ends)
{
    struct rdzv_delivery send = {.rank = rank, .done = ends ? end_transfer : NULL, .subject = ends};
    struct envelope envelope = {.from = comm->rank, .content = NOTICE};

    envelope.notice = *notice;
    send_envelope(comm, &send, &envelope, enclosure, rdzv_notice_enclosure_size(notice));
}

/* One that failed stays awaited, so that the call fails too, and names the rank. */
static void letter_left(struct rdzv_comm *comm, const struct rdzv_delivery *delivery)
{
    if (delivery->moved == delivery->size)
        rdzv_part_settle(comm, delivery->rank);
}

void rdzv_notices_send_letter(struct rdzv_comm *comm, int rank, const struct rdzv_stance *stance,
                              const void *part, size_t size)
{
    struct rdzv_delivery send = {.rank = rank, .done = letter_left};
    struct envelope envelope = {.stance = *stance, .from = comm->rank, .content = LETTER};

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

static void goodbye_left(struct rdzv_comm *comm, const struct rdzv_delivery *delivery)
{
    (void)delivery;
    rdzv_fabric_of(comm)->mailbox->goodbyes--;
}

/* The daemon learns of collectives but not of messages, so it cannot tell who waits for us. */
void rdzv_notices_say_goodbye(struct rdzv_comm *comm)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    struct envelope goodbye = {.from = comm->rank, .content = GOODBYE};
    uint64_t until = rdzv_now_ms() + GOODBYE_MS;

    for (int rank = 0; rank < comm->size; rank++) {
        if (!rdzv_is_remote(comm, rank))
            continue;
        fabric->mailbox->goodbyes++;
        send_envelope(comm, &(struct rdzv_delivery){.rank = rank, .done = goodbye_left}, &goodbye,
                      NULL, 0);
    }
    while (fabric->mailbox->goodbyes > 0 && rdzv_now_ms() < until) {
        bool moved = false;

        if (rdzv_deliveries_progress(comm, &moved) != RDZV_OK)
            return;
        if (!moved)
            rdzv_endpoint_sleep(&fabric->endpoint, 1);
    }
}

/* SPDX-License-Identifier: MIT */
/* Reads control messages in order, and dispatches each by its kind. */
#include "collectives/fabric/receive_ring.h"

#include <stdlib.h>

#include "collectives/fabric/control.h"
#include "collectives/fabric/eager.h"
#include "collectives/fabric/link.h"
#include "collectives/fabric/parts.h"

enum {
    SLOTS = 16,
    MESSAGE_MAX = sizeof(struct rdzv_envelope) + RDZV_PACKET_DATA_MAX,
};

struct slot {
    bool filled;
    size_t size;
    struct rdzv_envelope envelope;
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

static bool is_well_formed(const struct rdzv_comm *comm, const struct slot *slot)
{
    const struct rdzv_envelope *envelope = &slot->envelope;

    if (envelope->from < 0 || envelope->from >= comm->size || !rdzv_is_remote(comm, envelope->from))
        return false;
    if (envelope->content == RDZV_CONTENT_NOTICE)
        return slot->size - sizeof(*envelope) == rdzv_notice_enclosure_size(&envelope->notice);
    return envelope->content >= 0 && envelope->content < RDZV_CONTENT_COUNT;
}

static void dispatch(struct rdzv_comm *comm, const struct slot *slot)
{
    const struct rdzv_envelope *envelope = &slot->envelope;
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
        rdzv_notices_ping(comm, rank, RDZV_CONTENT_PONG);
        rdzv_link_mark_gone(&rdzv_fabric_of(comm)->remotes[rank].link);
        break;
    case RDZV_CONTENT_PING:
        rdzv_notices_ping(comm, rank, RDZV_CONTENT_PONG);
        break;
    default: /* An answer has only its numbers. */
        break;
    }
}

static void read_slot(struct rdzv_comm *comm, const struct slot *slot)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    const struct rdzv_envelope *envelope = &slot->envelope;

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
                       rdzv_control_is_counted(envelope->content)) == RDZV_OK)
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

enum rdzv_status rdzv_mailbox_open(struct rdzv_comm *comm)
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

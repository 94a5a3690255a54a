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
    MESSAGE_MAX = sizeof(struct rdzv_control_header) + RDZV_PACKET_DATA_MAX,
};

struct slot {
    bool filled;
    size_t size;
    struct rdzv_control_header header;
    char payload[RDZV_PACKET_DATA_MAX];
};

/* Receives match in order but may complete out of order, so the slots are read in ring order. */
struct rdzv_receive_ring {
    size_t next;
    struct slot slots[SLOTS];
};

static void slot_filled(struct rdzv_comm *comm, const struct rdzv_transfer *transfer);

static void post_slot(struct rdzv_comm *comm, struct slot *slot)
{
    struct rdzv_transfer receive = {
        .tag_class = RDZV_TAG_CONTROL,
        .data = (char *)slot + offsetof(struct slot, header),
        .size = MESSAGE_MAX,
        .done = slot_filled,
        .done_arg = slot,
    };

    slot->filled = false;
    rdzv_transfer_start(comm, rdzv_transfer_new(comm, &receive, 0));
}

static bool is_well_formed(const struct rdzv_comm *comm, const struct slot *slot)
{
    const struct rdzv_control_header *header = &slot->header;

    if (header->from < 0 || header->from >= comm->size || !rdzv_is_remote(comm, header->from))
        return false;
    if (header->kind == RDZV_CONTROL_P2P)
        return slot->size - sizeof(*header) == rdzv_p2p_inline_size(&header->p2p);
    return header->kind >= 0 && header->kind < RDZV_CONTROL_COUNT;
}

static void dispatch(struct rdzv_comm *comm, const struct slot *slot)
{
    const struct rdzv_control_header *header = &slot->header;
    size_t size = slot->size - sizeof(*header);
    int rank = header->from;

    switch (header->kind) {
    case RDZV_CONTROL_CALL:
        rdzv_eager_store(comm, rank, &header->call, slot->payload, size);
        break;
    case RDZV_CONTROL_PART:
        rdzv_part_on_data(comm, rank, slot->payload, size);
        break;
    case RDZV_CONTROL_CTS:
        rdzv_part_on_cts(comm, rank);
        break;
    case RDZV_CONTROL_P2P:
        rdzv_p2p_on_header(comm, rank, &header->p2p, slot->payload);
        break;
    case RDZV_CONTROL_GOODBYE:
        rdzv_control_ping(comm, rank, RDZV_CONTROL_PONG);
        rdzv_link_mark_gone(&rdzv_fabric_of(comm)->remotes[rank].link);
        break;
    case RDZV_CONTROL_PING:
        rdzv_control_ping(comm, rank, RDZV_CONTROL_PONG);
        break;
    default: /* A pong carries only sequence numbers. */
        break;
    }
}

static void read_slot(struct rdzv_comm *comm, const struct slot *slot)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    const struct rdzv_control_header *header = &slot->header;

    /* Drop a message that was cut short, or that another job sent to this port's last owner. */
    if (slot->size < sizeof(*header) || header->id != fabric->id)
        return;
    if (!is_well_formed(comm, slot)) {
        rdzv_comm_fail(comm, rdzv_fail(RDZV_ERR_PROTOCOL, "a malformed message of %zu bytes came",
                                       slot->size));
        return;
    }
    fabric->has_new_sockets |=
        !fabric->remotes[header->from].link.connected && header->sent.messages == 0;
    if (rdzv_link_on_header(comm, header->from, header->sent, header->received,
                            rdzv_control_is_counted(header->kind)) == RDZV_OK)
        dispatch(comm, slot);
}

static void slot_filled(struct rdzv_comm *comm, const struct rdzv_transfer *transfer)
{
    struct rdzv_receive_ring *ring = rdzv_fabric_of(comm)->ring;
    struct slot *slot = transfer->done_arg;

    slot->filled = true;
    slot->size = transfer->moved;
    while ((slot = &ring->slots[ring->next])->filled && !rdzv_comm_has_failed(comm)) {
        ring->next = (ring->next + 1) % SLOTS;
        read_slot(comm, slot);
        post_slot(comm, slot);
    }
}

enum rdzv_status rdzv_receive_ring_open(struct rdzv_comm *comm)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);

    if (fabric->piece_max < MESSAGE_MAX)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED,
                         "libfabric's provider takes only messages of up to %zu bytes: choose "
                         "another with FI_PROVIDER",
                         fabric->piece_max);
    fabric->ring = calloc(1, sizeof(*fabric->ring));
    if (!fabric->ring)
        return rdzv_fail_nomem("a communicator");
    for (size_t i = 0; i < SLOTS; i++)
        post_slot(comm, &fabric->ring->slots[i]);
    return rdzv_comm_health(comm);
}

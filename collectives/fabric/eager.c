/* SPDX-License-Identifier: MIT */
/* Sends this node's letters, and keeps those of other nodes until their call. */
#include "collectives/fabric/eager.h"

#include <stdlib.h>

#include "collectives/fabric/control.h"
#include "collectives/fabric/parts.h"

struct rdzv_letter {
    struct rdzv_stance stance;
    size_t size;
    char part[];
};

/* The ranks of a node share the work of telling another node's. */
static bool tells(const struct rdzv_fabric *fabric, int from, int to)
{
    const struct rdzv_remote *speaker = &fabric->remotes[from], *listener = &fabric->remotes[to];

    return speaker->node != listener->node &&
           listener->local_rank % speaker->local_size == speaker->local_rank;
}

bool rdzv_letter_encloses(const struct rdzv_comm *comm, int from, int to, size_t size)
{
    const struct rdzv_fabric *fabric = rdzv_fabric_of(comm);

    return fabric->enclosing && size <= RDZV_PACKET_DATA_MAX && tells(fabric, from, to);
}

static void send_letter(struct rdzv_comm *comm, int rank, const struct rdzv_call *call)
{
    const struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    struct rdzv_envelope envelope = {.stance = fabric->stances[fabric->remotes[comm->rank].node],
                                     .content = RDZV_CONTENT_LETTER};
    struct rdzv_part part = call ? rdzv_call_sent(call, comm->rank, rank) : (struct rdzv_part){0};
    struct rdzv_bytes enclosure = {0};

    if (part.size > 0 && rdzv_letter_encloses(comm, comm->rank, rank, part.size))
        enclosure = rdzv_mem(call->send + part.offset, part.size);
    rdzv_part_expect(comm, rank);
    rdzv_notices_send(comm, rank, &envelope, enclosure, rdzv_part_done, NULL);
}

static const struct rdzv_letter *current_letter(const struct rdzv_fabric *fabric, int rank)
{
    return fabric->remotes[rank].letters[fabric->exchanges % 2];
}

enum rdzv_status rdzv_letters_exchange(struct rdzv_comm *comm, const struct rdzv_call *call,
                                       void (*describe)(const struct rdzv_comm *comm))
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);

    fabric->exchanges++;
    fabric->enclosing = call != NULL;
    for (int rank = 0; rank < comm->size; rank++) {
        if (tells(fabric, rank, comm->rank) && fabric->remotes[rank].heard < fabric->exchanges)
            rdzv_part_expect(comm, rank);
        if (tells(fabric, comm->rank, rank))
            send_letter(comm, rank, call);
    }

    enum rdzv_status status = rdzv_parts_await(comm, describe);
    for (int rank = 0; rank < comm->size && status == RDZV_OK; rank++) {
        if (tells(fabric, rank, comm->rank))
            fabric->stances[fabric->remotes[rank].node] = current_letter(fabric, rank)->stance;
    }
    return status;
}

/* A rank sends its next letter but one only after this node has come to the call in between. */
void rdzv_letter_keep(struct rdzv_comm *comm, int rank, const struct rdzv_stance *stance,
                      const char *part, size_t size)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    struct rdzv_remote *remote = &fabric->remotes[rank];

    if (!tells(fabric, rank, comm->rank) || stance->signature.op >= RDZV_OP_COUNT) {
        rdzv_comm_fail(comm, rdzv_fail(RDZV_ERR_PROTOCOL, "rank %d sent a malformed call", rank));
        return;
    }

    struct rdzv_letter **place = &remote->letters[(remote->heard + 1) % 2];
    struct rdzv_letter *letter = realloc(*place, sizeof(*letter) + size);
    if (!letter) {
        rdzv_comm_fail(comm, rdzv_fail_nomem("another node's call"));
        return;
    }
    *letter = (struct rdzv_letter){*stance, size};
    memcpy(letter->part, part, size);
    *place = letter;
    if (++remote->heard == fabric->exchanges)
        rdzv_part_settle(comm, rank);
}

void rdzv_letter_unpack(struct rdzv_comm *comm, int rank, void *data, size_t size)
{
    const struct rdzv_letter *letter = current_letter(rdzv_fabric_of(comm), rank);

    if (letter->size == size)
        memcpy(data, letter->part, size);
    else
        rdzv_comm_fail(comm, rdzv_fail(RDZV_ERR_PROTOCOL, "rank %d sent %zu bytes instead of %zu",
                                       rank, letter->size, size));
}

/* SPDX-License-Identifier: MIT */
/* Sends this node's call headers, and buffers those of other nodes until their call begins. */
#include "collectives/fabric/eager.h"

#include <stdlib.h>

#include "collectives/fabric/control.h"
#include "collectives/fabric/parts.h"

struct rdzv_eager_message {
    struct rdzv_call_header header;
    size_t size;
    char part[];
};

/* A rank gets one header from each other node, whose ranks share the receivers round-robin. */
static bool sends_header(const struct rdzv_fabric *fabric, int from, int to)
{
    const struct rdzv_remote *sender = &fabric->remotes[from], *receiver = &fabric->remotes[to];

    return sender->node != receiver->node &&
           receiver->local_rank % sender->local_size == sender->local_rank;
}

bool rdzv_eager_is_inline(const struct rdzv_comm *comm, int from, int to, size_t size)
{
    const struct rdzv_fabric *fabric = rdzv_fabric_of(comm);

    return fabric->inlining && size <= RDZV_PACKET_DATA_MAX && sends_header(fabric, from, to);
}

static void send_header(struct rdzv_comm *comm, int rank, const struct rdzv_coll *call)
{
    const struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    struct rdzv_control_header header = {
        .call = fabric->call_headers[fabric->remotes[comm->rank].node], .kind = RDZV_CONTROL_CALL};
    struct rdzv_part part = call ? rdzv_coll_sent(call, comm->rank, rank) : (struct rdzv_part){0};
    struct rdzv_bytes payload = {0};

    if (part.size > 0 && rdzv_eager_is_inline(comm, comm->rank, rank, part.size))
        payload = rdzv_mem(call->send + part.offset, part.size);
    rdzv_part_expect(comm, rank);
    rdzv_control_send(comm, rank, &header, payload, rdzv_part_done, NULL);
}

static const struct rdzv_eager_message *current_message(const struct rdzv_fabric *fabric, int rank)
{
    return fabric->remotes[rank].eager[fabric->exchanges % 2];
}

enum rdzv_status rdzv_eager_exchange(struct rdzv_comm *comm, const struct rdzv_coll *call,
                                     void (*describe)(const struct rdzv_comm *comm))
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);

    fabric->exchanges++;
    fabric->inlining = call != NULL;
    for (int rank = 0; rank < comm->size; rank++) {
        if (sends_header(fabric, rank, comm->rank) &&
            fabric->remotes[rank].eager_count < fabric->exchanges)
            rdzv_part_expect(comm, rank);
        if (sends_header(fabric, comm->rank, rank))
            send_header(comm, rank, call);
    }

    enum rdzv_status status = rdzv_parts_await(comm, describe);
    for (int rank = 0; rank < comm->size && status == RDZV_OK; rank++) {
        if (sends_header(fabric, rank, comm->rank))
            fabric->call_headers[fabric->remotes[rank].node] =
                current_message(fabric, rank)->header;
    }
    return status;
}

/* Two slots suffice: a rank sends header k+2 only after this node has entered call k+1. */
void rdzv_eager_store(struct rdzv_comm *comm, int rank, const struct rdzv_call_header *header,
                      const char *part, size_t size)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    struct rdzv_remote *remote = &fabric->remotes[rank];

    if (!sends_header(fabric, rank, comm->rank) || header->signature.op >= RDZV_COLL_COUNT) {
        rdzv_comm_fail(comm, rdzv_fail(RDZV_ERR_PROTOCOL, "rank %d sent a malformed call", rank));
        return;
    }

    struct rdzv_eager_message **slot = &remote->eager[(remote->eager_count + 1) % 2];
    struct rdzv_eager_message *message = realloc(*slot, sizeof(*message) + size);
    if (!message) {
        rdzv_comm_fail(comm, rdzv_fail_nomem("another node's call"));
        return;
    }
    *message = (struct rdzv_eager_message){*header, size};
    memcpy(message->part, part, size);
    *slot = message;
    if (++remote->eager_count == fabric->exchanges)
        rdzv_part_complete(comm, rank);
}

void rdzv_eager_unpack(struct rdzv_comm *comm, int rank, void *data, size_t size)
{
    const struct rdzv_eager_message *message = current_message(rdzv_fabric_of(comm), rank);

    if (message->size == size)
        memcpy(data, message->part, size);
    else
        rdzv_comm_fail(comm, rdzv_fail(RDZV_ERR_PROTOCOL, "rank %d sent %zu bytes instead of %zu",
                                       rank, message->size, size));
}

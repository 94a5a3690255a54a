/* SPDX-License-Identifier: MIT */
/* Sends and receives the parts of a collective, eagerly or after a CTS, and waits for them. */
#include "collectives/fabric/parts.h"

#include <stdlib.h>

#include "collectives/fabric/control.h"
#include "collectives/fabric/link.h"
#include "collectives/node/wait.h"

struct rdzv_unexpected_part {
    STAILQ_ENTRY(rdzv_unexpected_part) link;
    size_t size;
    char data[];
};

static struct rdzv_parts *parts_with(const struct rdzv_comm *comm, int rank)
{
    return &rdzv_fabric_of(comm)->remotes[rank].parts;
}

void rdzv_part_expect(struct rdzv_comm *comm, int rank)
{
    parts_with(comm, rank)->awaited++;
    rdzv_fabric_of(comm)->awaited++;
}

void rdzv_part_complete(struct rdzv_comm *comm, int rank)
{
    parts_with(comm, rank)->awaited--;
    rdzv_fabric_of(comm)->awaited--;
}

void rdzv_part_done(struct rdzv_comm *comm, const struct rdzv_transfer *transfer)
{
    if (transfer->moved == transfer->size)
        rdzv_part_complete(comm, transfer->rank);
}

static struct rdzv_transfer *new_long_part(struct rdzv_comm *comm, bool sends, int rank, void *data,
                                           size_t size)
{
    struct rdzv_parts *parts = parts_with(comm, rank);
    struct rdzv_transfer part = {
        .sends = sends,
        .tag_class = RDZV_TAG_COLLECTIVE,
        .rank = rank,
        .number = sends ? ++parts->long_sent : ++parts->long_received,
        .data = data,
        .size = size,
        .done = rdzv_part_done,
    };

    return rdzv_transfer_new(comm, &part, 0);
}

static void send_if_cleared(struct rdzv_comm *comm, struct rdzv_parts *parts)
{
    struct rdzv_transfer *part = parts->awaiting_cts;

    if (part && parts->cts_count >= part->number) {
        parts->awaiting_cts = NULL;
        rdzv_transfer_start(comm, part);
    }
}

void rdzv_part_send(struct rdzv_comm *comm, int rank, const void *data, size_t size)
{
    struct rdzv_parts *parts = parts_with(comm, rank);

    rdzv_part_expect(comm, rank);
    if (size <= RDZV_PACKET_DATA_MAX) {
        rdzv_control_send(comm, rank, &(struct rdzv_control_header){.kind = RDZV_CONTROL_PART},
                          rdzv_mem(data, size), rdzv_part_done, NULL);
    } else {
        parts->awaiting_cts = new_long_part(comm, true, rank, (void *)data, size);
        send_if_cleared(comm, parts);
    }
}

void rdzv_part_on_cts(struct rdzv_comm *comm, int rank)
{
    parts_with(comm, rank)->cts_count++;
    send_if_cleared(comm, parts_with(comm, rank));
}

static void fill_buffer(struct rdzv_comm *comm, int rank, const char *data, size_t size)
{
    struct rdzv_parts *parts = parts_with(comm, rank);

    if (size != parts->buffer_size) {
        rdzv_comm_fail(comm, rdzv_fail(RDZV_ERR_PROTOCOL, "rank %d sent %zu bytes instead of %zu",
                                       rank, size, parts->buffer_size));
        return;
    }
    memcpy(parts->buffer, data, size);
    parts->buffer = NULL;
    rdzv_part_complete(comm, rank);
}

void rdzv_part_receive(struct rdzv_comm *comm, int rank, void *data, size_t size)
{
    struct rdzv_parts *parts = parts_with(comm, rank);
    struct rdzv_unexpected_part *unexpected = STAILQ_FIRST(&parts->unexpected);

    rdzv_part_expect(comm, rank);
    if (size > RDZV_PACKET_DATA_MAX) {
        rdzv_transfer_start(comm, new_long_part(comm, false, rank, data, size));
        rdzv_control_signal(comm, rank, RDZV_CONTROL_CTS, NULL);
        return;
    }
    parts->buffer = data;
    parts->buffer_size = size;
    if (unexpected) {
        STAILQ_REMOVE_HEAD(&parts->unexpected, link);
        fill_buffer(comm, rank, unexpected->data, unexpected->size);
        free(unexpected);
    }
}

void rdzv_part_on_data(struct rdzv_comm *comm, int rank, const char *data, size_t size)
{
    struct rdzv_parts *parts = parts_with(comm, rank);

    if (parts->buffer) {
        fill_buffer(comm, rank, data, size);
        return;
    }

    struct rdzv_unexpected_part *unexpected = malloc(sizeof(*unexpected) + size);
    if (!unexpected) {
        rdzv_comm_fail(comm, rdzv_fail_nomem("a part that came before its buffer"));
        return;
    }
    unexpected->size = size;
    memcpy(unexpected->data, data, size);
    if (STAILQ_EMPTY(&parts->unexpected))
        STAILQ_INIT(&parts->unexpected);
    STAILQ_INSERT_TAIL(&parts->unexpected, unexpected, link);
}

void rdzv_parts_release(struct rdzv_parts *parts)
{
    for (struct rdzv_unexpected_part *next, *at = STAILQ_FIRST(&parts->unexpected); at; at = next) {
        next = STAILQ_NEXT(at, link);
        free(at);
    }
}

static bool all_parts_done(const struct rdzv_comm *comm, void *context)
{
    (void)context;
    return rdzv_fabric_of(comm)->awaited == 0;
}

static enum rdzv_status check_awaited(struct rdzv_comm *comm, void *context)
{
    enum rdzv_status status = RDZV_OK;

    (void)context;
    for (int rank = 0; rank < comm->size && status == RDZV_OK; rank++) {
        if (parts_with(comm, rank)->awaited > 0)
            status = rdzv_link_check(comm, rank);
    }
    return status;
}

enum rdzv_status rdzv_parts_await(struct rdzv_comm *comm,
                                  void (*describe)(const struct rdzv_comm *comm))
{
    struct rdzv_condition done = {all_parts_done, check_awaited, NULL};
    enum rdzv_status status = all_parts_done(comm, NULL) ? RDZV_OK : rdzv_await(comm, &done);

    if (rdzv_comm_has_failed(comm))
        return rdzv_comm_failure(comm);
    if (status == RDZV_ERR_TIMEOUT)
        describe(comm);
    return status;
}

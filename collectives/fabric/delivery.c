/* SPDX-License-Identifier: MIT */
/* Posts deliveries as the provider has room for them, and reads their completions. */
#include "collectives/fabric/delivery.h"

#include <rdma/fi_tagged.h>
#include <stdlib.h>

#include "collectives/fabric/state.h"
#include "collectives/failure.h"
#include "collectives/wait.h"
#include "common/clock.h"

enum {
    /* A tag holds the sender, since not every provider can match on addresses. */
    LINE_BITS = 2,
    RANK_BITS = 20,
    NUMBER_BITS = RDZV_TAG_BITS - LINE_BITS - RANK_BITS,

    COMPLETIONS_MAX = 32,
};

static bool is_standing(const struct rdzv_delivery *delivery)
{
    return delivery->line == RDZV_LINE_NOTICE && !delivery->sends;
}

static uint64_t tag_of(const struct rdzv_comm *comm, const struct rdzv_delivery *delivery)
{
    if (delivery->line == RDZV_LINE_NOTICE)
        return RDZV_LINE_NOTICE;

    uint64_t sender = (uint64_t)(delivery->sends ? comm->rank : delivery->rank);
    uint64_t number = delivery->number % (UINT64_C(1) << NUMBER_BITS);
    return (number << RANK_BITS | sender) << LINE_BITS | delivery->line;
}

static size_t next_piece(const struct rdzv_fabric *fabric, const struct rdzv_delivery *delivery)
{
    return MIN(delivery->size - delivery->moved, fabric->piece_max);
}

static void release(struct rdzv_fabric *fabric, struct rdzv_delivery *delivery)
{
    if (delivery->region)
        fi_close(&delivery->region->fid);
    if (!is_standing(delivery))
        fabric->under_way--;
    LIST_REMOVE(delivery, link);
    free(delivery);
}

static void finish(struct rdzv_comm *comm, struct rdzv_delivery *delivery)
{
    if (delivery->done)
        delivery->done(comm, delivery);
    release(rdzv_fabric_of(comm), delivery);
}

void rdzv_remote_mark_down(struct rdzv_comm *comm, int rank, int error)
{
    struct rdzv_remote *remote = &rdzv_fabric_of(comm)->remotes[rank];

    /* A goodbye explains any error, whichever is seen first. */
    if (remote->down_since_ms == 0 || error == 0)
        remote->error = error;
    if (remote->down_since_ms == 0)
        remote->down_since_ms = rdzv_now_ms();
}

/* The delay also lets a rank's last data catch up with its goodbye. */
enum rdzv_status rdzv_remote_check(struct rdzv_comm *comm, int rank)
{
    const struct rdzv_remote *remote = &rdzv_fabric_of(comm)->remotes[rank];

    if (remote->down_since_ms == 0 || rdzv_now_ms() < remote->down_since_ms + RDZV_LOSS_NOTICE_MS)
        return RDZV_OK;
    if (remote->error == 0)
        return rdzv_fail(RDZV_ERR_PEER_LOST, "rank %d has freed the communicator", rank);
    return rdzv_fail(RDZV_ERR_PEER_LOST, "rank %d lost its connection to rank %d (%s)", comm->rank,
                     rank, rdzv_fi.fi_strerror(remote->error));
}

static void give_up(struct rdzv_comm *comm, struct rdzv_delivery *delivery, int error)
{
    if (!is_standing(delivery))
        rdzv_remote_mark_down(comm, delivery->rank, error);
    if (delivery->line == RDZV_LINE_NOTICE)
        finish(comm, delivery);
    else
        release(rdzv_fabric_of(comm), delivery);
}

static ssize_t post(struct rdzv_comm *comm, struct rdzv_delivery *delivery)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    void *descriptor = delivery->region ? fi_mr_desc(delivery->region) : NULL;
    char *data = delivery->data + delivery->moved;
    size_t size = next_piece(fabric, delivery);

    if (!delivery->sends)
        return fi_trecv(fabric->endpoint.ep, data, size, descriptor, FI_ADDR_UNSPEC,
                        tag_of(comm, delivery), 0, &delivery->context);

    /* The provider would try for ever to connect again. */
    const struct rdzv_remote *remote = &fabric->remotes[delivery->rank];
    if (remote->down_since_ms != 0)
        return -FI_ENOTCONN;
    return fi_tsend(fabric->endpoint.ep, data, size, descriptor, remote->address,
                    tag_of(comm, delivery), &delivery->context);
}

static void refused(struct rdzv_comm *comm, struct rdzv_delivery *delivery, ssize_t result)
{
    if (delivery->sends)
        give_up(comm, delivery, (int)-result);
    else
        rdzv_comm_fail(comm, rdzv_fi_check(result, "fi_trecv"));
}

static void submit(struct rdzv_comm *comm, struct rdzv_delivery *delivery)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    struct rdzv_backlog *backlog =
        delivery->sends ? &fabric->remotes[delivery->rank].sends : &fabric->receives;

    if (STAILQ_EMPTY(&backlog->waiting)) {
        ssize_t result = post(comm, delivery);

        if (result != -FI_EAGAIN) {
            if (result != 0)
                refused(comm, delivery, result);
            return;
        }
        STAILQ_INIT(&backlog->waiting);
        TAILQ_INSERT_TAIL(&fabric->backlogs, backlog, link);
    }
    STAILQ_INSERT_TAIL(&backlog->waiting, delivery, backlog_link);
}

static void work_off(struct rdzv_comm *comm, struct rdzv_backlog *backlog, bool *moved)
{
    for (bool empty = false; !empty;) {
        struct rdzv_delivery *delivery = STAILQ_FIRST(&backlog->waiting);
        ssize_t result = post(comm, delivery);

        if (result == -FI_EAGAIN)
            return;
        STAILQ_REMOVE_HEAD(&backlog->waiting, backlog_link);
        empty = STAILQ_EMPTY(&backlog->waiting);
        if (empty)
            TAILQ_REMOVE(&rdzv_fabric_of(comm)->backlogs, backlog, link);
        if (result != 0)
            refused(comm, delivery, result);
        *moved = true;
    }
}

struct rdzv_delivery *rdzv_delivery_new(struct rdzv_comm *comm, const struct rdzv_delivery *model,
                                        size_t copy_size)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);

    if (rdzv_comm_has_failed(comm))
        return NULL;

    struct rdzv_delivery *delivery = malloc(sizeof(*delivery) + copy_size);
    if (!delivery) {
        rdzv_comm_fail(comm, rdzv_fail_nomem("a message to or from another node"));
        return NULL;
    }
    *delivery = *model;
    LIST_INSERT_HEAD(&fabric->deliveries, delivery, link);
    if (!is_standing(delivery))
        fabric->under_way++;
    return delivery;
}

void rdzv_delivery_start(struct rdzv_comm *comm, struct rdzv_delivery *delivery)
{
    if (!delivery)
        return;

    enum rdzv_status status =
        rdzv_endpoint_register(&rdzv_fabric_of(comm)->endpoint, delivery->data, delivery->size,
                               delivery->sends, &delivery->region);
    if (status == RDZV_OK)
        submit(comm, delivery);
    else
        rdzv_comm_fail(comm, status);
}

static void complete(struct rdzv_comm *comm, const struct fi_cq_msg_entry *completion)
{
    struct rdzv_delivery *delivery = completion->op_context;
    size_t expected = next_piece(rdzv_fabric_of(comm), delivery);
    size_t size = delivery->sends ? expected : completion->len;

    delivery->moved += size;
    if (is_standing(delivery) || delivery->moved == delivery->size)
        finish(comm, delivery);
    else if (size == expected)
        submit(comm, delivery);
    else
        rdzv_comm_fail(comm, rdzv_fail(RDZV_ERR_PROTOCOL, "rank %d sent %zu bytes instead of %zu",
                                       delivery->rank, size, expected));
}

static void read_error(struct rdzv_comm *comm)
{
    struct fi_cq_err_entry entry = {0};

    /* An error without a context is about the provider's own buffers, as a connection ends. */
    if (fi_cq_readerr(rdzv_fabric_of(comm)->endpoint.cq, &entry, 0) == 1 && entry.op_context)
        give_up(comm, entry.op_context, entry.err ? abs(entry.err) : FI_EOTHER);
}

enum rdzv_status rdzv_deliveries_progress(struct rdzv_comm *comm, bool *moved)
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
    for (ssize_t i = 0; i < count; i++)
        complete(comm, &completions[i]);
    *moved |= count > 0;

    for (struct rdzv_backlog *next, *at = TAILQ_FIRST(&fabric->backlogs); at; at = next) {
        next = TAILQ_NEXT(at, link);
        work_off(comm, at, moved);
    }
    return rdzv_comm_health(comm);
}

void rdzv_deliveries_halt(struct rdzv_comm *comm)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);

    rdzv_endpoint_stop(&fabric->endpoint);
    TAILQ_INIT(&fabric->backlogs);
    for (struct rdzv_delivery *next, *at = LIST_FIRST(&fabric->deliveries); at; at = next) {
        next = LIST_NEXT(at, link);
        release(fabric, at);
    }
}

void rdzv_part_expect(struct rdzv_comm *comm, int rank)
{
    rdzv_fabric_of(comm)->remotes[rank].awaited++;
    rdzv_fabric_of(comm)->awaited++;
}

void rdzv_part_settle(struct rdzv_comm *comm, int rank)
{
    rdzv_fabric_of(comm)->remotes[rank].awaited--;
    rdzv_fabric_of(comm)->awaited--;
}

static void part_done(struct rdzv_comm *comm, const struct rdzv_delivery *delivery)
{
    rdzv_part_settle(comm, delivery->rank);
}

static void start_part(struct rdzv_comm *comm, bool sends, int rank, void *data, size_t size)
{
    struct rdzv_delivery part = {
        .sends = sends,
        .line = RDZV_LINE_COLLECTIVE,
        .rank = rank,
        .data = data,
        .size = size,
        .done = part_done,
    };

    rdzv_part_expect(comm, rank);
    rdzv_delivery_start(comm, rdzv_delivery_new(comm, &part, 0));
}

void rdzv_part_send(struct rdzv_comm *comm, int rank, const void *data, size_t size)
{
    start_part(comm, true, rank, (void *)data, size);
}

void rdzv_part_receive(struct rdzv_comm *comm, int rank, void *data, size_t size)
{
    start_part(comm, false, rank, data, size);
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
        if (rdzv_fabric_of(comm)->remotes[rank].awaited > 0)
            status = rdzv_remote_check(comm, rank);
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

const char *rdzv_parts_awaited(const struct rdzv_comm *comm, struct rdzv_ranges *ranges)
{
    for (int rank = 0; rank < comm->size; rank++) {
        if (rdzv_fabric_of(comm)->remotes[rank].awaited > 0)
            rdzv_ranges_add(ranges, (uint32_t)rank);
    }
    return rdzv_ranges_finish(ranges);
}

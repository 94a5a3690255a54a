/* SPDX-License-Identifier: MIT */
/* Posts deliveries as the provider has room for them, and reads their completions. */
#include "collectives/fabric/transfer.h"

#include <rdma/fi_tagged.h>
#include <stdlib.h>

#include "collectives/fabric/link.h"

enum {
    /* A tag holds the sender, since not every provider can match on addresses. */
    LINE_BITS = 2,
    RANK_BITS = 20,

    COMPLETIONS_MAX = 32,
};

static bool is_standing(const struct rdzv_delivery *delivery)
{
    return delivery->line == RDZV_LINE_NOTICE && !delivery->sends;
}

/* A control message has the ID in its header, so that a stranger's can be read and dropped. */
static uint64_t tag_of(const struct rdzv_comm *comm, const struct rdzv_delivery *delivery)
{
    if (delivery->line == RDZV_LINE_NOTICE)
        return RDZV_LINE_NOTICE;

    uint64_t sender = (uint64_t)(delivery->sends ? comm->rank : delivery->rank);
    uint64_t name = (delivery->number << RANK_BITS | sender) ^ rdzv_fabric_of(comm)->id;
    return (name << LINE_BITS | delivery->line) % (UINT64_C(1) << RDZV_TAG_BITS);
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

static void mark_stalled(struct rdzv_link *link)
{
    link->stalled = MAX(link->stalled, 1);
}

static void give_up(struct rdzv_comm *comm, struct rdzv_delivery *delivery, int error)
{
    struct rdzv_link *link = &rdzv_fabric_of(comm)->remotes[delivery->rank].link;

    if (delivery->dispensable)
        mark_stalled(link);
    else if (!is_standing(delivery) && link->error == 0)
        link->error = error;
    if (delivery->line == RDZV_LINE_NOTICE)
        finish(comm, delivery);
    else
        release(rdzv_fabric_of(comm), delivery);
}

static ssize_t post_send(struct rdzv_comm *comm, struct rdzv_delivery *delivery, void *descriptor)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    struct rdzv_remote *remote = &fabric->remotes[delivery->rank];

    /* The provider would try for ever to connect again. */
    if (remote->link.error != 0 || (remote->link.gone_ms != 0 && remote->link.stalled > 1))
        return -FI_ENOTCONN;
    if (!remote->resolved) {
        int result = rdzv_endpoint_resolve(&fabric->endpoint, remote->name, &remote->address);

        if (result != 0)
            return result;
        remote->resolved = true;
    }

    ssize_t result = fi_tsend(fabric->endpoint.ep, delivery->data + delivery->moved,
                              next_piece(fabric, delivery), descriptor, remote->address,
                              tag_of(comm, delivery), &delivery->context);
    if (result == 0) {
        remote->sends_posted++;
        fabric->sends_posted++;
        fabric->has_new_sockets |= remote->link.stalled > 0;
        if (!delivery->dispensable)
            remote->link.stalled = 0;
    } else if (remote->sends_posted == 0 &&
               fabric->sends_posted < fabric->endpoint.info->tx_attr->size) {
        /* No queue is full, so the provider is connecting. */
        fabric->has_new_sockets |= remote->link.stalled == 0;
        mark_stalled(&remote->link);
    }
    return result;
}

static ssize_t post(struct rdzv_comm *comm, struct rdzv_delivery *delivery)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    void *descriptor = delivery->region ? fi_mr_desc(delivery->region) : NULL;

    if (delivery->sends)
        return post_send(comm, delivery, descriptor);
    return fi_trecv(fabric->endpoint.ep, delivery->data + delivery->moved,
                    next_piece(fabric, delivery), descriptor, FI_ADDR_UNSPEC,
                    tag_of(comm, delivery), 0, &delivery->context);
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

/** The provider has let go of a delivery, well or badly. */
static struct rdzv_delivery *take_back(struct rdzv_fabric *fabric, void *context)
{
    struct rdzv_delivery *delivery = context;

    fabric->remotes[delivery->rank].sends_posted -= delivery->sends;
    fabric->sends_posted -= delivery->sends;
    return delivery;
}

static void complete(struct rdzv_comm *comm, const struct fi_cq_msg_entry *completion)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    struct rdzv_delivery *delivery = take_back(fabric, completion->op_context);
    struct rdzv_link *link = &fabric->remotes[delivery->rank].link;
    size_t expected = next_piece(fabric, delivery);
    size_t size = delivery->sends ? expected : completion->len;

    if (delivery->sends) {
        link->connected = true;
        link->stalled = 0;
    }
    if (delivery->line != RDZV_LINE_NOTICE)
        rdzv_link_count_piece(link, delivery->sends);
    delivery->moved += size;
    if (is_standing(delivery) || delivery->moved == delivery->size)
        finish(comm, delivery);
    else if (size == expected)
        submit(comm, delivery);
    else
        rdzv_link_report_loss(comm, delivery->rank); /* The last piece came in another's place. */
}

static void read_error(struct rdzv_comm *comm)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    struct fi_cq_err_entry entry = {0};

    /* An error without a context is about the provider's own buffers, as a connection ends. */
    if (fi_cq_readerr(fabric->endpoint.cq, &entry, 0) == 1 && entry.op_context)
        give_up(comm, take_back(fabric, entry.op_context), entry.err ? abs(entry.err) : FI_EOTHER);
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
    for (ssize_t i = 0; i < count && !rdzv_comm_has_failed(comm); i++)
        complete(comm, &completions[i]);
    *moved |= count > 0 || count == -FI_EAVAIL;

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

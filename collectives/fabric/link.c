/* SPDX-License-Identifier: MIT */
/* Keeps the sequence numbers and the timers of each link. */
#include "collectives/fabric/link.h"

#include "collectives/core/failure.h"
#include "collectives/fabric/state.h"
#include "common/clock.h"

enum {
    PING_TICKS = 2,

    /* On hardware a control message may overtake the completion of earlier data. */
    OVERDUE_TICKS_MAX = 5,
};

static struct rdzv_link *link_with(const struct rdzv_comm *comm, int rank)
{
    return &rdzv_fabric_of(comm)->remotes[rank].link;
}

enum rdzv_status rdzv_link_report_loss(struct rdzv_comm *comm, int rank)
{
    rdzv_set_errmsg("rank %d lost a message from rank %d: " RDZV_RESET_ADVICE, comm->rank, rank);
    return rdzv_comm_fail(comm, rdzv_comm_blame(comm, RDZV_ERR_NETWORK, rank));
}

enum rdzv_status rdzv_link_hear(struct rdzv_comm *comm, int rank, struct rdzv_counts sent,
                                struct rdzv_counts received, bool counted)
{
    struct rdzv_link *link = link_with(comm, rank);

    if (sent.messages != link->received.messages)
        return rdzv_link_report_loss(comm, rank);
    link->received.messages += counted;
    link->pieces_announced = sent.pieces;
    link->acknowledged = received;
    link->unanswered = 0;
    return RDZV_OK;
}

void rdzv_link_count_piece(struct rdzv_link *link, bool sent)
{
    if (sent) {
        link->sent.pieces++;
    } else {
        link->received.pieces++;
        link->overdue = 0;
    }
    link->unanswered = 0;
}

void rdzv_link_mark_gone(struct rdzv_link *link)
{
    if (link->gone_ms == 0)
        link->gone_ms = rdzv_now_ms();
}

/* The delay lets the daemon name a failure that made the rank leave. */
enum rdzv_status rdzv_link_check(struct rdzv_comm *comm, int rank)
{
    struct rdzv_link *link = link_with(comm, rank);

    link->waited_for = true;
    if (link->gone_ms == 0 || rdzv_now_ms() < link->gone_ms + RDZV_LOSS_NOTICE_MS)
        return RDZV_OK;
    return rdzv_fail_for_leaver(comm, rank);
}

/** @param keepalive_ticks An idle connection is pinged too, or a firewall would forget it. */
static bool is_ping_due(const struct rdzv_link *link, uint64_t keepalive_ticks)
{
    if (link->gone_ms != 0 || link->error != 0 || link->idle < PING_TICKS)
        return false;
    return link->waited_for || link->stalled > 0 || !rdzv_link_is_acknowledged(link) ||
           (link->connected && link->idle >= keepalive_ticks);
}

/** @param has_room Whether the provider has taken every receive. If not, data may wait for one. */
static void age(struct rdzv_link *link, bool has_room)
{
    bool owed = has_room && (int32_t)(link->pieces_announced - link->received.pieces) > 0;

    link->idle++;
    link->stalled += link->stalled > 0;
    link->unanswered += link->unanswered > 0;
    link->overdue = owed ? link->overdue + 1 : 0;
}

void rdzv_links_tick(struct rdzv_comm *comm)
{
    uint64_t keepalive_ticks = rdzv_client_heartbeat_ms(comm->client) / RDZV_TICK_MS;

    for (int rank = 0; rank < comm->size && !rdzv_comm_has_failed(comm); rank++) {
        struct rdzv_link *link = link_with(comm, rank);

        age(link, STAILQ_EMPTY(&rdzv_fabric_of(comm)->receives.waiting));
        if (link->overdue > OVERDUE_TICKS_MAX) {
            rdzv_link_report_loss(comm, rank);
        } else if (is_ping_due(link, keepalive_ticks)) {
            link->waited_for = false;
            link->unanswered = MAX(link->unanswered, 1);
            rdzv_notices_ping(comm, rank);
        }
    }
}

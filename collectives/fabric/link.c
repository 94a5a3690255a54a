/* SPDX-License-Identifier: MIT */
/* Keeps the sequence numbers and the timers of each link. */
#include "collectives/fabric/link.h"

#include "common/clock.h"

enum {
    PING_TICKS = 2, /* How long a link is idle before it is pinged. */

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

enum rdzv_status rdzv_link_on_header(struct rdzv_comm *comm, int rank, struct rdzv_counts sent,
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

void rdzv_link_mark_gone(struct rdzv_link *link)
{
    if (link->gone_ms == 0)
        link->gone_ms = rdzv_now_ms();
}

/* The error is delayed, so that the daemon can first report a failure that made the rank leave. */
enum rdzv_status rdzv_link_check(struct rdzv_comm *comm, int rank)
{
    struct rdzv_link *link = link_with(comm, rank);

    link->waited_for = true;
    if (link->gone_ms == 0 || rdzv_now_ms() < link->gone_ms + RDZV_LOSS_DETECTION_MS)
        return RDZV_OK;
    return rdzv_fail_for_leaver(comm, rank);
}

/** @param keepalive_ticks How often to ping an idle connection, so that firewalls keep it open. */
static bool is_ping_due(const struct rdzv_link *link, uint64_t keepalive_ticks)
{
    if (link->gone_ms != 0 || link->error != 0 || link->idle < PING_TICKS)
        return false;
    return link->waited_for || link->stalled > 0 || !rdzv_link_is_acknowledged(link) ||
           (link->connected && link->idle >= keepalive_ticks);
}

bool rdzv_link_tick(struct rdzv_comm *comm, int rank, uint64_t keepalive_ticks)
{
    struct rdzv_link *link = link_with(comm, rank);

    /* While receives are in the backlog, missing data may only be waiting for its receive. */
    bool owed = STAILQ_EMPTY(&rdzv_fabric_of(comm)->receives.waiting) &&
                (int32_t)(link->pieces_announced - link->received.pieces) > 0;

    link->idle++;
    link->stalled += link->stalled > 0;
    link->unanswered += link->unanswered > 0;
    link->overdue = owed ? link->overdue + 1 : 0;
    if (link->overdue > OVERDUE_TICKS_MAX) {
        rdzv_link_report_loss(comm, rank);
        return false;
    }
    if (!is_ping_due(link, keepalive_ticks))
        return false;
    link->waited_for = false;
    link->unanswered = MAX(link->unanswered, 1);
    return true;
}

/* SPDX-License-Identifier: MIT */
/* A clock that leaves out stalls, and the rules for postponing a deadline. */
#include "daemon/net/own_delay.h"

#include "common/clock.h"
#include "common/units.h"
#include "daemon/commands/attach.h"
#include "daemon/core/client.h"
#include "daemon/core/job.h"
#include "daemon/net/listener.h"

enum {
    /* A longer gap between two clock readings means that the daemon was stopped or starved. */
    LONGEST_STEP_MS = 2 * LOOP_TICK_MS,
    /* A client that could not connect tries again within this time. */
    REDIAL_MS = 5000,
    /* Anybody can cause congestion, so it must not hide a dead host for ever. */
    LONGEST_POSTPONEMENT_MS = 120000,
    TIMEOUT_RECHECK_MS = 10,
    LONG_LAPSE_MS = 1000,
};

void loop_read_clock(struct loop *loop)
{
    uint64_t elapsed_ms = rdzv_now_ms() - loop->clock_ms;

    loop->clock_ms += elapsed_ms;
    loop->core->now_ms += MIN(elapsed_ms, LONGEST_STEP_MS);
    if (elapsed_ms > LONGEST_STEP_MS)
        loop->own_delay.congested_ms = loop->core->now_ms;
}

uint64_t own_delay_flow_of(const struct job *job)
{
    return job ? job_head(job)->number : 0;
}

/* When the job's oldest unread connection was queued. NULL selects connections with no job. */
static uint64_t queued_since(const struct loop *loop, const struct job *job)
{
    const struct fair_queue_entry *oldest = fair_queue_first(&loop->to_run, own_delay_flow_of(job));

    return oldest ? oldest->queued_ms : RDZV_NEVER;
}

static bool has_paused_accepting(const struct loop *loop)
{
    const struct listener *listener;

    TAILQ_FOREACH (listener, &loop->listeners, in_loop) {
        if (timer_deadline(&loop->timers, &listener->resume_timer) != RDZV_NEVER)
            return true;
    }
    return false;
}

/* A lapse may mean that this machine is cut off, so the silence during it is nobody's fault. */
static void excuse_lapse(struct core *core, uint64_t lapse_ms)
{
    struct table_link *link;

    TABLE_FOREACH (link, &core->clients) {
        struct client *client = container_of(link, struct client, by_id);

        client->last_heard_ms = MIN(client->last_heard_ms + lapse_ms, core->now_ms);
    }
}

static void follow_lease(struct loop *loop)
{
    struct own_delay *delay = &loop->own_delay;
    uint64_t now_ms = loop->core->now_ms;
    uint64_t lapse_ms = now_ms - MIN(delay->lapsed_ms, now_ms);

    if (lease_has_lapsed(loop->core->recorder)) {
        delay->lapsed_ms = now_ms - lapse_ms;
        if (lapse_ms >= LONG_LAPSE_MS && !delay->has_long_lapse)
            log_line(loop->logger, RDZV_LOG_WARNING,
                     "the state folder's storage has stalled: clients wait until it answers");
        delay->has_long_lapse = lapse_ms >= LONG_LAPSE_MS;
    } else if (delay->lapsed_ms != RDZV_NEVER) {
        if (delay->has_long_lapse)
            log_line(loop->logger, RDZV_LOG_INFO, "the storage answers again, after %s",
                     RDZV_DURATION(lapse_ms));
        excuse_lapse(loop->core, lapse_ms);
        delay->lapsed_ms = RDZV_NEVER;
        delay->has_long_lapse = false;
    }
}

void own_delay_observe(struct loop *loop, bool has_tls_backlog)
{
    struct own_delay *delay = &loop->own_delay;
    uint64_t accepted = loop->core->counters.connections_accepted;

    /*
     * Before the first turn, no client of a restored state could connect. A turn that used up its
     * accepts may have left connections in the kernel's backlog, or overflowed that backlog.
     */
    if (delay->congested_ms == RDZV_NEVER || accepted - delay->accepted >= ACCEPTS_PER_TURN ||
        has_paused_accepting(loop) || has_tls_backlog || queued_since(loop, NULL) != RDZV_NEVER)
        delay->congested_ms = loop->core->now_ms;
    delay->accepted = accepted;
    follow_lease(loop);
}

void own_delay_excuse_silence(struct link *link)
{
    core_heard(link);
}

void own_delay_excuse_sync_wait(struct loop *loop, struct link *link)
{
    core_heard(link);
    /* A rank that waits too long for its welcome hangs up, and needs time to reconnect. */
    if (link->client && link->client->is_unconfirmed)
        loop->own_delay.congested_ms = loop->core->now_ms;
}

uint64_t own_delay_postpone_timeout(struct core_host *host, const struct job *job, uint64_t due_ms)
{
    const struct loop *loop = loop_of(host);

    return queued_since(loop, job) <= due_ms ? loop->core->now_ms + TIMEOUT_RECHECK_MS : 0;
}

/* A connection is anonymous until its hello, so any delayed connection may be this client's. */
static bool may_be_unable_to_connect(const struct loop *loop, const struct client *client,
                                     uint64_t due_ms)
{
    uint64_t now_ms = loop->core->now_ms;
    uint64_t uncongested_ms = now_ms - loop->own_delay.congested_ms;

    /* A client that closed its connection is probably dead, so its groups should hear soon. */
    if (client->closed_by_peer)
        return uncongested_ms < LOOP_TICK_MS && now_ms - due_ms < REDIAL_MS;
    return uncongested_ms < (client->link ? LOOP_TICK_MS : REDIAL_MS) &&
           now_ms - due_ms < LONGEST_POSTPONEMENT_MS;
}

uint64_t own_delay_postpone_loss(const struct loop *loop, const struct client *client,
                                 uint64_t due_ms, bool is_unread)
{
    return is_unread || loop->own_delay.lapsed_ms != RDZV_NEVER ||
                   may_be_unable_to_connect(loop, client, due_ms)
               ? loop->core->now_ms + LOOP_TICK_MS
               : 0;
}

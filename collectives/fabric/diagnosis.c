/* SPDX-License-Identifier: MIT */
/* Picks the worst link, probes it, asks the daemon about its rank, and names the cause. */
#include "collectives/fabric/diagnosis.h"

#include <errno.h>

#include "collectives/fabric/link.h"
#include "collectives/fabric/probe.h"
#include "common/units.h"

enum {
    STALLED_TICKS_MIN = 3, /* A shorter stall or silence is not a symptom. */
    LAST_MOMENT_MS = 1200, /* How long a diagnosis takes, with a margin. */

    IN_FLIGHT_MS = 50, /* A heartbeat may arrive this long after its sender's death. */
    RECOVERY_MS = 400, /* Time for a live rank to reconnect, or to report its own failure. */
    ASK_INTERVAL_MAX_MS = 2000,
    NO_DAEMON_MS = 1000, /* If the daemon is unreachable, blame the network after this long. */
};

/*
 * Congestion also delays pongs, so silence counts only near the deadline, and only if it has lasted
 * for half the wait. At the deadline itself, a diagnosis would race with other ranks' timeouts.
 */
static bool is_silent(struct rdzv_comm *comm, const struct rdzv_remote *remote, uint64_t now)
{
    if (remote->parts.awaited == 0 || remote->link.unanswered <= STALLED_TICKS_MIN)
        return false;

    uint64_t deadline = rdzv_comm_deadline(comm);
    return now + LAST_MOMENT_MS >= deadline &&
           (uint64_t)remote->link.unanswered * RDZV_TICK_MS >= (now - comm->waiting_since_ms) / 2;
}

static enum rdzv_symptom symptom_of(struct rdzv_comm *comm, int rank, uint64_t now)
{
    const struct rdzv_remote *remote = &rdzv_fabric_of(comm)->remotes[rank];
    const struct rdzv_link *link = &remote->link;

    if (link->gone_ms != 0)
        return RDZV_SYMPTOM_NONE;
    if (link->error != 0)
        return RDZV_SYMPTOM_BROKEN;
    if (link->stalled >= STALLED_TICKS_MIN)
        return link->connected ? RDZV_SYMPTOM_BROKEN : RDZV_SYMPTOM_CONNECTING;
    return is_silent(comm, remote, now) ? RDZV_SYMPTOM_SILENT : RDZV_SYMPTOM_NONE;
}

static bool locate(const struct rdzv_fabric *fabric, int rank, struct rdzv_sockaddr *out)
{
    return rdzv_endpoint_locate(&fabric->endpoint, fabric->remotes[rank].name, out);
}

/** Keep examining the current link, unless its symptom has changed or another link's is worse. */
static void choose_link(struct rdzv_comm *comm, uint64_t now)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    struct rdzv_diagnosis *diagnosis = &fabric->diagnosis;
    int rank = diagnosis->rank;
    enum rdzv_symptom worst = symptom_of(comm, rank, now);
    struct rdzv_sockaddr destination;

    for (int other = 0; other < comm->size; other++) {
        enum rdzv_symptom symptom = symptom_of(comm, other, now);

        if (symptom > worst) {
            worst = symptom;
            rank = other;
        }
    }
    if (rank == diagnosis->rank && worst == diagnosis->symptom)
        return;

    rdzv_descriptor_close(&diagnosis->probe);
    *diagnosis = (struct rdzv_diagnosis){worst, rank, .since_ms = now, .probe.fd = -1};
    if (worst != RDZV_SYMPTOM_NONE && !fabric->remotes[rank].link.connected &&
        locate(fabric, rank, &destination))
        diagnosis->probe_result =
            rdzv_probe_start(&diagnosis->probe, &fabric->endpoint.listener, &destination);
}

static void continue_probe(struct rdzv_comm *comm, struct rdzv_diagnosis *diagnosis, uint64_t now)
{
    uint64_t timeout_ms = rdzv_client_timeout(comm->client, comm->options.timeout_ms);

    if (diagnosis->probe_result != EINPROGRESS)
        return;
    diagnosis->probe_result = rdzv_probe_wait(&diagnosis->probe, 0);
    if (diagnosis->probe_result == EINPROGRESS &&
        now - diagnosis->since_ms >= MIN(timeout_ms / 2, RDZV_CONNECT_TIMEOUT_MS))
        diagnosis->probe_result = ETIMEDOUT;
    if (diagnosis->probe_result == EINPROGRESS)
        return;

    /* Start again: the daemon's earlier answers do not show that the rank was alive just now. */
    rdzv_descriptor_close(&diagnosis->probe);
    diagnosis->since_ms = now;
    diagnosis->ask_at_ms = diagnosis->alive_at_ms = 0;
}

/** Each query makes the remote rank send a heartbeat, which shows in the answer to the next. */
static enum rdzv_status ask_daemon(struct rdzv_comm *comm, struct rdzv_diagnosis *diagnosis,
                                   uint64_t now)
{
    uint64_t elapsed = now - diagnosis->since_ms;
    int64_t heard_ms_ago;
    bool has_left;
    enum rdzv_status status =
        rdzv_group_probe(comm->group, diagnosis->rank, &heard_ms_ago, &has_left);

    diagnosis->ask_at_ms = now + MIN(elapsed / 4, ASK_INTERVAL_MAX_MS);
    if (status != RDZV_OK)
        return status;
    if (has_left)
        rdzv_link_mark_gone(&rdzv_fabric_of(comm)->remotes[diagnosis->rank].link);
    else if (heard_ms_ago >= 0 && (uint64_t)heard_ms_ago + IN_FLIGHT_MS < elapsed &&
             diagnosis->alive_at_ms == 0)
        diagnosis->alive_at_ms = now;
    return RDZV_OK;
}

static bool has_probe_failed(const struct rdzv_diagnosis *diagnosis)
{
    return diagnosis->probe_result != 0 && diagnosis->probe_result != EINPROGRESS;
}

static enum rdzv_status explain(struct rdzv_comm *comm, const struct rdzv_diagnosis *diagnosis)
{
    const struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    const struct rdzv_link *link = &fabric->remotes[diagnosis->rank].link;
    struct rdzv_sockaddr destination;

    if (rdzv_check_descriptors(comm->rank) != RDZV_OK)
        return RDZV_ERR_SYSTEM;
    if (has_probe_failed(diagnosis) && locate(fabric, diagnosis->rank, &destination))
        return rdzv_probe_explain(diagnosis->probe_result, comm->rank, &fabric->endpoint.listener,
                                  diagnosis->rank, &destination);
    if (diagnosis->symptom == RDZV_SYMPTOM_SILENT)
        return rdzv_fail(RDZV_ERR_NETWORK,
                         "rank %d has had no answer for %s from rank %d, which is running: check "
                         "the network between their nodes, which must not translate addresses",
                         comm->rank, RDZV_DURATION((uint64_t)link->unanswered * RDZV_TICK_MS),
                         diagnosis->rank);
    return rdzv_fail(RDZV_ERR_NETWORK,
                     "rank %d lost its connection to rank %d (%s): " RDZV_RESET_ADVICE, comm->rank,
                     diagnosis->rank,
                     link->error != 0 ? rdzv_fi.fi_strerror(link->error) : "it cannot reconnect");
}

void rdzv_diagnose(struct rdzv_comm *comm)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    struct rdzv_diagnosis *diagnosis = &fabric->diagnosis;
    uint64_t now = rdzv_client_now(comm->client);
    bool without_daemon = false;

    choose_link(comm, now);
    if (diagnosis->symptom == RDZV_SYMPTOM_NONE)
        return;
    continue_probe(comm, diagnosis, now);
    if (now >= diagnosis->ask_at_ms && ask_daemon(comm, diagnosis, now) != RDZV_OK)
        without_daemon =
            diagnosis->symptom != RDZV_SYMPTOM_SILENT && now - diagnosis->since_ms >= NO_DAEMON_MS;

    /* A slow first connection is no fault until the probe fails too. */
    bool certain = diagnosis->symptom != RDZV_SYMPTOM_CONNECTING || has_probe_failed(diagnosis);
    bool alive = diagnosis->alive_at_ms != 0 && now - diagnosis->alive_at_ms >= RECOVERY_MS;
    if (certain && (alive || without_daemon) &&
        fabric->remotes[diagnosis->rank].link.gone_ms == 0) {
        enum rdzv_status status = explain(comm, diagnosis);

        if (status == RDZV_ERR_NETWORK)
            rdzv_comm_blame(comm, status, diagnosis->rank);
        rdzv_comm_fail(comm, status);
    }
}

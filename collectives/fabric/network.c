/* SPDX-License-Identifier: MIT */
/* Opens and closes the libfabric network, makes progress on it, and holds its tables of calls. */
#include <stdlib.h>

#include "collectives/core/futex.h"
#include "collectives/fabric/agree.h"
#include "collectives/fabric/algorithms.h"
#include "collectives/fabric/cloexec.h"
#include "collectives/fabric/connect.h"
#include "collectives/fabric/control.h"
#include "collectives/fabric/diagnosis.h"
#include "collectives/fabric/link.h"
#include "collectives/fabric/parts.h"
#include "common/clock.h"
#include "common/thread.h"

enum {
    WAIT_MS = 1, /* Short, since a sleep in poll() misses the futex wake-ups of local ranks. */
    POLLS_PER_TICK = 1000, /* Bounds how long the progress thread holds comm->lock. */
    SWEEP_TICKS = 50,      /* Providers accept reconnections silently, so look for new sockets. */
};

/** Whether @p end is where this rank listens, or a rank that it has sent to. */
static bool is_listener(const struct rdzv_sockaddr *end, const void *context)
{
    const struct rdzv_comm *comm = context;
    const struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    struct rdzv_sockaddr theirs;

    if (rdzv_sockaddr_equal(end, &fabric->endpoint.listener))
        return true;
    for (int rank = 0; rank < comm->size; rank++) {
        if (fabric->remotes[rank].resolved &&
            rdzv_endpoint_locate(&fabric->endpoint, fabric->remotes[rank].name, &theirs) &&
            rdzv_sockaddr_equal(end, &theirs))
            return true;
    }
    return false;
}

/** Make the provider's new connections close-on-exec. */
static void mark_new_sockets(struct rdzv_comm *comm)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);

    if (fabric->has_new_sockets && fabric->endpoint.listener.size > 0)
        rdzv_cloexec_connections(is_listener, comm);
    fabric->has_new_sockets = false;
}

/** Drain the completion queue first, so that the timers count nothing that arrived as missing. */
static enum rdzv_status tick(struct rdzv_comm *comm, bool *moved)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    bool more = true;

    atomic_store(&fabric->tick_due, false);
    for (int i = 0; i < POLLS_PER_TICK && more; i++) {
        more = false;
        rdzv_transfers_progress(comm, &more);
        *moved |= more;
    }

    uint64_t keepalive_ticks = rdzv_client_heartbeat_ms(comm->client) / RDZV_TICK_MS;
    for (int rank = 0; rank < comm->size && !rdzv_comm_has_failed(comm); rank++) {
        if (rdzv_link_tick(comm, rank, keepalive_ticks))
            rdzv_control_ping(comm, rank, RDZV_CONTROL_PING);
    }
    if (!rdzv_comm_has_failed(comm))
        rdzv_diagnose(comm);
    fabric->has_new_sockets |= ++fabric->ticks % SWEEP_TICKS == 0;
    mark_new_sockets(comm);
    return rdzv_comm_health(comm);
}

/*
 * The progress thread. Providers accept connections and read messages only while polled, so this
 * thread polls between the rank's calls. During a call, the calling thread runs the tick instead.
 */
static void *run_progress_thread(void *argument)
{
    struct rdzv_comm *comm = argument;
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    uint64_t next_ms = rdzv_now_ms() + RDZV_TICK_MS;

    for (;;) {
        uint32_t seen = atomic_load(&comm->control->abort_futex);
        bool moved = false;

        if (atomic_load(&fabric->stopping) || rdzv_comm_has_failed(comm))
            return NULL;
        rdzv_abort_futex_wait(comm, seen, rdzv_remaining_ms(next_ms));
        if (rdzv_now_ms() < next_ms)
            continue;

        atomic_store(&fabric->tick_due, true);
        if (pthread_mutex_trylock(&comm->lock) == 0) {
            if (atomic_load(&fabric->tick_due))
                tick(comm, &moved);
            pthread_mutex_unlock(&comm->lock);
        }
        next_ms = rdzv_now_ms() + RDZV_TICK_MS;
    }
}

static enum rdzv_status connect_ranks(struct rdzv_comm *comm)
{
    size_t ranks = (size_t)comm->size, nodes = (size_t)rdzv_group_node_count(comm->group);
    struct rdzv_fabric *fabric = calloc(1, sizeof(*fabric) + ranks * sizeof(*fabric->remotes));

    if (!fabric)
        return rdzv_fail_nomem("a communicator");
    comm->network_state = fabric;
    TAILQ_INIT(&fabric->backlogs);
    fabric->diagnosis.probe.fd = -1;
    fabric->call_headers = calloc(nodes, sizeof(*fabric->call_headers));
    if (!fabric->call_headers)
        return rdzv_fail_nomem("the other nodes' calls");

    enum rdzv_status status = rdzv_fabric_connect(comm);
    if (status == RDZV_OK)
        status = rdzv_thread_start(&fabric->thread, "rdzv-progress", run_progress_thread, comm);
    comm->has_progress_thread = status == RDZV_OK;
    return status;
}

static bool is_busy(const struct rdzv_comm *comm)
{
    const struct rdzv_fabric *fabric = rdzv_fabric_of(comm);

    return fabric && (fabric->in_flight > 0 || fabric->awaited > 0 || fabric->leaving ||
                      rdzv_p2p_pending(comm));
}

static enum rdzv_status progress(struct rdzv_comm *comm, bool *moved)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);

    if (fabric && atomic_load_explicit(&fabric->tick_due, memory_order_relaxed))
        return tick(comm, moved);
    if (!is_busy(comm))
        return RDZV_OK;

    /* Look for new sockets only once the call's parts are done, but before the call returns. */
    enum rdzv_status status = rdzv_transfers_progress(comm, moved);
    if (fabric->awaited == 0)
        mark_new_sockets(comm);
    return status;
}

static bool wait_for_traffic(struct rdzv_comm *comm)
{
    bool busy = is_busy(comm);

    if (busy)
        rdzv_endpoint_sleep(&rdzv_fabric_of(comm)->endpoint, WAIT_MS);
    return busy;
}

static enum rdzv_status close_network(struct rdzv_comm *comm)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    enum rdzv_status status = RDZV_OK;

    if (!fabric)
        return RDZV_OK;
    if (comm->has_progress_thread) {
        rdzv_comm_lock(comm);
        if (!rdzv_comm_has_failed(comm))
            status = rdzv_control_say_goodbye(comm);
        atomic_store(&fabric->stopping, true);
        rdzv_abort_futex_wake(comm);
        pthread_join(fabric->thread, NULL);
        rdzv_comm_unlock(comm);
    }
    rdzv_descriptor_close(&fabric->diagnosis.probe);
    rdzv_transfers_halt(comm);
    rdzv_endpoint_close(&fabric->endpoint);
    for (int rank = 0; rank < comm->size; rank++) {
        free(fabric->remotes[rank].eager[0]);
        free(fabric->remotes[rank].eager[1]);
        rdzv_parts_release(&fabric->remotes[rank].parts);
    }
    rdzv_values_free(fabric->addresses);
    free(fabric->ring);
    free(fabric->call_headers);
    free(fabric->scratch);
    free(fabric);
    comm->network_state = NULL;
    return status;
}

const struct rdzv_host_net_ops rdzv_fabric_host_net = {
    .agree = rdzv_fabric_agree,
    .send_header = rdzv_fabric_send_header,
    .move_data = rdzv_fabric_move_data,
    .check = rdzv_link_check,
    .progress = progress,
    .wait = wait_for_traffic,
    .halt = rdzv_transfers_halt,
    .close = close_network,
};

const struct rdzv_net_ops rdzv_fabric_network = {
    .transport = RDZV_TRANSPORT_MEMCPY, /* A transport is what the ranks of one node use. */
    .connect = connect_ranks,
    .run = rdzv_fabric_run,
};

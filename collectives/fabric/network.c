/* SPDX-License-Identifier: MIT */
/* Opens, drives and closes a communicator's network for host memory. */
#include <stdlib.h>

#include "collectives/fabric/state.h"
#include "collectives/failure.h"
#include "collectives/host/messages.h"

/* The node's other ranks ring a futex, which no sleep on the provider can hear. */
enum {
    DOZE_MS = 1
};

static enum rdzv_status connect_ranks(struct rdzv_comm *comm)
{
    size_t ranks = (size_t)comm->size;
    struct rdzv_fabric *fabric = calloc(1, sizeof(*fabric) + ranks * sizeof(*fabric->remotes));

    if (!fabric)
        return rdzv_fail_nomem("a communicator");
    comm->network_state = fabric;
    TAILQ_INIT(&fabric->backlogs);
    fabric->inputs = calloc(ranks, sizeof(*fabric->inputs));
    if (!fabric->inputs)
        return rdzv_fail_nomem("a communicator");

    enum rdzv_status status = rdzv_roster_gather(comm);
    if (status == RDZV_OK)
        status = rdzv_notices_open(comm);
    if (status != RDZV_OK)
        return status;

    /* So that all ranks get a communicator or none does, whatever the quickest does with it. */
    return rdzv_group_barrier(comm->group, rdzv_timeout_until(rdzv_comm_deadline(comm)));
}

static bool is_busy(const struct rdzv_comm *comm)
{
    const struct rdzv_fabric *fabric = rdzv_fabric_of(comm);

    return fabric && (fabric->under_way > 0 || fabric->awaited > 0 || rdzv_messages_pending(comm));
}

static enum rdzv_status progress(struct rdzv_comm *comm, bool *moved)
{
    return is_busy(comm) ? rdzv_deliveries_progress(comm, moved) : RDZV_OK;
}

static bool doze(struct rdzv_comm *comm)
{
    bool busy = is_busy(comm);

    if (busy)
        rdzv_endpoint_sleep(&rdzv_fabric_of(comm)->endpoint, DOZE_MS);
    return busy;
}

static void close_network(struct rdzv_comm *comm)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);

    if (!fabric)
        return;
    if (!rdzv_comm_has_failed(comm))
        rdzv_notices_say_goodbye(comm);
    rdzv_deliveries_halt(comm);
    rdzv_endpoint_close(&fabric->endpoint);
    rdzv_letters_release(comm);
    free(fabric->mailbox);
    free(fabric->stances);
    free(fabric->inputs);
    free(fabric->scratch);
    free(fabric);
    comm->network_state = NULL;
}

static const struct rdzv_carrier carrier = {
    .agree = rdzv_fabric_agree,
    .notify = rdzv_fabric_notify,
    .carry = rdzv_fabric_carry,
    .check = rdzv_remote_check,
    .progress = progress,
    .doze = doze,
    .halt = rdzv_deliveries_halt,
    .close = close_network,
};

const struct rdzv_network rdzv_fabric_network = {
    .transport = RDZV_TRANSPORT_MEMCPY, /* A transport is what the ranks of one node use. */
    .connect = connect_ranks,
    .run = rdzv_fabric_run,
    .carrier = &carrier,
};

/* SPDX-License-Identifier: MIT */
/*
 * Finds out why a link does not work. A rank that is dead, stopped or gone looks like a broken
 * network, so the network is blamed only once the daemon has heard from that rank since the
 * trouble began. One link is examined at a time, which bounds the load on the daemon.
 */
#pragma once

#include "collectives/core/comm.h"
#include "common/descriptor.h"

/** From the mildest to the worst. */
enum rdzv_symptom {
    RDZV_SYMPTOM_NONE,
    RDZV_SYMPTOM_CONNECTING, /* The first connection is slow. */
    RDZV_SYMPTOM_SILENT,     /* A collective is about to time out on unanswered pings. */
    RDZV_SYMPTOM_BROKEN,     /* A message failed, or the connection ended and is not back. */
};

struct rdzv_diagnosis {
    enum rdzv_symptom symptom;
    int rank;
    uint64_t since_ms; /* Times are on the clock of rdzv_client_now(). */
    uint64_t ask_at_ms;
    uint64_t alive_at_ms; /* When the daemon first showed that the rank runs, or 0. */

    struct rdzv_descriptor probe; /* A plain connection, while the first one is slow. */
    int probe_result;
};

/** Take the next step, at each tick. A verdict ends the communicator. */
void rdzv_diagnose(struct rdzv_comm *comm);

/* SPDX-License-Identifier: MIT */
/* One rank's communicator and buffers, and a measurement made with them. */
#pragma once

#include "tools/rdzv-perf/device.h"
#include "tools/rdzv-perf/operations.h"

struct rig {
    struct rdzv_group *group; /* Borrowed. */
    struct rdzv_comm *comm;
    struct device device;
    struct plan plan;
    void *send;
    void *recv;
    void *scratch; /* Host memory, for making and checking data. */
    void *gathered;
};

/** The result of one size, over all ranks. */
struct measurement {
    double time_us; /* Of one call, averaged over the ranks. */
    uint64_t wrong; /* The number of wrong elements. */
    enum rdzv_transport transport;
};

/** Release the rig with rig_close(), after a failure too. */
enum rdzv_status rig_open(struct rig *rig, struct rdzv_group *group, const struct options *options);
enum rdzv_status rig_close(struct rig *rig);

/** Time and check the plan at its current size. This is collective: all ranks call it. */
enum rdzv_status measure(struct rig *rig, bool in_place, struct measurement *out);

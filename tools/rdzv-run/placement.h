/* SPDX-License-Identifier: MIT */
/* Decides which processors each rank gets. It reads nothing from the system, and binds nothing. */
#pragma once

#include <hwloc.h>

#include "tools/rdzv-run/options.h"

struct machine {
    hwloc_topology_t topology;
    hwloc_const_cpuset_t allowed; /* Some of the topology's processors, and at least one. */
    /* For each visible GPU, its nearest ancestor with processors: at worst the root. */
    const hwloc_obj_t *gpus;
    int gpu_count;
};

/**
 * Local rank i uses GPU i, if there is one.
 * @param binding Not BIND_NONE.
 * @param out     For each rank, some of the allowed processors, and at least one. Release it with
 *                placement_free().
 */
enum rdzv_status placement_new(const struct machine *machine, enum binding binding, int ranks,
                               hwloc_cpuset_t **out);

void placement_free(hwloc_cpuset_t *sets, int ranks);

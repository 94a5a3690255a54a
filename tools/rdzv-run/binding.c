/* SPDX-License-Identifier: MIT */
/* Describes this machine to placement.c, and applies its choice. */
#include "tools/rdzv-run/binding.h"

#include <stdlib.h>

#include "common/error.h"
#include "tools/rdzv-run/devices.h"
#include "tools/rdzv-run/gpus.h"
#include "tools/rdzv-run/placement.h"

struct binding_plan {
    int ranks;
    hwloc_cpuset_t *by_rank;
};

static enum rdzv_status load_topology(bool with_pci, hwloc_topology_t *out)
{
    if (hwloc_topology_init(out) != 0)
        return rdzv_fail_errno("start hwloc");

    /* It would run on every processor in turn, and hang on one that a real-time process holds. */
    hwloc_topology_set_components(*out, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    /* A GPU keeps its place in the tree, even if our cgroup has none of the processors there. */
    if (hwloc_topology_set_flags(*out, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED) == 0 &&
        hwloc_topology_set_type_filter(*out, HWLOC_OBJ_PCI_DEVICE,
                                       with_pci ? HWLOC_TYPE_FILTER_KEEP_ALL
                                                : HWLOC_TYPE_FILTER_KEEP_NONE) == 0 &&
        hwloc_topology_load(*out) == 0)
        return RDZV_OK;

    enum rdzv_status status = rdzv_fail_errno("read this machine's topology with hwloc");
    hwloc_topology_destroy(*out);
    return status;
}

/* Not through hwloc, whose binding calls do nothing on a topology that was read from a file. */
static enum rdzv_status find_allowed(hwloc_topology_t topology, hwloc_cpuset_t allowed)
{
    struct affinity affinity;
    enum rdzv_status status = devices_get_affinity(&affinity);
    hwloc_obj_t pu = NULL;

    if (status != RDZV_OK)
        return status;
    while ((pu = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_PU, pu))) {
        if (CPU_ISSET_S(pu->os_index, sizeof(affinity), affinity.sets) &&
            hwloc_bitmap_set(allowed, pu->os_index) != 0)
            return rdzv_fail_nomem("a set of processors");
    }
    if (hwloc_bitmap_iszero(allowed))
        return rdzv_fail(RDZV_ERR_INVALID, "hwloc knows none of the processors that may be used: "
                                           "check HWLOC_XMLFILE and HWLOC_SYNTHETIC");
    return RDZV_OK;
}

static enum rdzv_status place(hwloc_topology_t topology, const struct gpus *gpus,
                              enum binding binding, struct binding_plan *plan)
{
    hwloc_obj_t attached_to[GPUS_MAX];
    hwloc_cpuset_t allowed = hwloc_bitmap_alloc();

    if (!allowed)
        return rdzv_fail_nomem("a set of processors");
    for (int i = 0; i < gpus->count; i++) {
        hwloc_obj_t device = hwloc_get_pcidev_by_busidstring(topology, gpus->bus_ids[i]);

        attached_to[i] =
            device ? hwloc_get_non_io_ancestor_obj(topology, device) : hwloc_get_root_obj(topology);
    }

    const struct machine machine = {topology, allowed, attached_to, gpus->count};
    enum rdzv_status status = find_allowed(topology, allowed);
    if (status == RDZV_OK)
        status = placement_new(&machine, binding, plan->ranks, &plan->by_rank);
    hwloc_bitmap_free(allowed);
    return status;
}

static enum rdzv_status fill_plan(const struct options *options, struct binding_plan *plan)
{
    const struct gpus *gpus;
    hwloc_topology_t topology;
    enum rdzv_status status = gpus_find(options->timeout_ms, &gpus);

    if (status == RDZV_OK)
        status = load_topology(gpus->count > 0, &topology);
    if (status != RDZV_OK)
        return status;
    plan->ranks = options->ranks;
    status = place(topology, gpus, options->binding, plan);
    hwloc_topology_destroy(topology);
    return status;
}

enum rdzv_status binding_new(const struct options *options, struct binding_plan **out)
{
    *out = NULL;
    if (options->binding == BIND_NONE)
        return RDZV_OK;

    struct binding_plan *plan = calloc(1, sizeof(*plan));
    enum rdzv_status status = plan ? fill_plan(options, plan) : rdzv_fail_nomem("their processors");
    if (status != RDZV_OK) {
        free(plan);
        return rdzv_fail(status, "cannot bind the ranks: %s", rdzv_errmsg());
    }
    *out = plan;
    return RDZV_OK;
}

bool binding_apply(const struct binding_plan *plan, int local_rank)
{
    if (!plan)
        return true;

    hwloc_const_cpuset_t set = plan->by_rank[local_rank];
    struct affinity affinity = {0};
    for (int cpu = hwloc_bitmap_first(set); cpu >= 0; cpu = hwloc_bitmap_next(set, cpu))
        CPU_SET_S((size_t)cpu, sizeof(affinity), affinity.sets);
    return sched_setaffinity(0, sizeof(affinity), affinity.sets) == 0;
}

void binding_free(struct binding_plan *plan)
{
    if (plan)
        placement_free(plan->by_rank, plan->ranks);
    free(plan);
}

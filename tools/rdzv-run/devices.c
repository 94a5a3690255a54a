/* SPDX-License-Identifier: MIT */
/* Turns -n gpu, cpu and auto into a number. */
#include "tools/rdzv-run/devices.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/cgroup.h"
#include "common/error.h"
#include "tools/rdzv-run/gpus.h"

enum rdzv_status devices_get_affinity(struct affinity *out)
{
    if (sched_getaffinity(0, sizeof(*out), out->sets) != 0)
        return rdzv_fail_errno("read which processors may be used");
    return RDZV_OK;
}

/** The number that is word @p index of a file, or 0: "max" is no number. */
static long long read_word(const char *folder, const char *name, int index)
{
    char path[PATH_MAX], line[64], *rest = line;
    bool fits = (size_t)snprintf(path, sizeof(path), "%s/%s", folder, name) < sizeof(path);
    FILE *file = fits ? fopen(path, "re") : NULL;

    if (!file)
        return 0;
    if (!fgets(line, sizeof(line), file))
        rest = NULL;
    fclose(file);
    for (int i = 0; i < index; i++)
        strsep(&rest, " ");
    return rest ? strtoll(rest, NULL, 10) : 0;
}

static void narrow_to_quota(void *context, enum rdzv_cgroup_version version, const char *folder)
{
    int *processors = context;
    bool is_v2 = version == RDZV_CGROUP_V2;
    long long quota = read_word(folder, is_v2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
    long long period = read_word(folder, is_v2 ? "cpu.max" : "cpu.cfs_period_us", is_v2 ? 1 : 0);

    /* Rounded down, since ranks wait for each other, and so for any that is throttled. */
    if (quota > 0 && period > 0)
        *processors = (int)MIN(*processors, MAX(quota / period, 1));
}

static enum rdzv_status count_processors(struct options *options)
{
    struct affinity affinity;
    enum rdzv_status status = devices_get_affinity(&affinity);

    if (status != RDZV_OK)
        return status;
    options->ranks = CPU_COUNT_S(sizeof(affinity), affinity.sets);
    /* torchrun ignores quotas, and its command line must give the same world size here. */
    if (!options->is_torchrun)
        rdzv_visit_cgroups("cpu", narrow_to_quota, &options->ranks);
    return RDZV_OK;
}

enum rdzv_status devices_count_ranks(struct options *options)
{
    const struct gpus *gpus;

    if (options->rank_unit == RANKS_GIVEN)
        return RDZV_OK;
    if (options->rank_unit == RANKS_PER_CPU)
        return count_processors(options);

    enum rdzv_status status = gpus_find(options->timeout_ms, &gpus);
    if (status != RDZV_OK)
        return rdzv_fail(status, "cannot count the GPUs: %s", rdzv_errmsg());
    if (gpus->count == 0 && options->rank_unit == RANKS_AUTO)
        return count_processors(options);
    if (gpus->count == 0)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "-n gpu: %s. Make a GPU visible, or give -n a number, cpu or auto",
                         gpus->why_none);
    options->ranks = gpus->count;
    return RDZV_OK;
}

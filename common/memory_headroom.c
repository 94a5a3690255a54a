/* SPDX-License-Identifier: MIT */
/* Reads /proc/meminfo, and the limits of the process's memory cgroup and of those above it. */
#include "common/memory_headroom.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#include "common/cgroup.h"
#include "common/util.h"

/** The file names of one cgroup version. */
struct hierarchy {
    const char *limit, *usage;
    const char *throttle; /* A lower limit, past which the kernel throttles. May be NULL. */
    const char *active_cache, *inactive_cache; /* In memory.stat. */
    const char *events;
};

static const struct hierarchy hierarchies[] = {
    [RDZV_CGROUP_V2] = {"memory.max", "memory.current", "memory.high", "active_file ",
                        "inactive_file ", "memory.events"},
    [RDZV_CGROUP_V1] = {"memory.limit_in_bytes", "memory.usage_in_bytes", NULL,
                        "total_active_file ", "total_inactive_file ", "memory.oom_control"},
};

/** The number after @p label at the start of a line, or @p otherwise: "max" is no number. */
static uint64_t read_number(const char *folder, const char *name, const char *label,
                            uint64_t otherwise)
{
    char path[PATH_MAX], line[256];
    bool fits = (size_t)snprintf(path, sizeof(path), "%s/%s", folder, name) < sizeof(path);
    FILE *file = fits ? fopen(path, "re") : NULL;
    uint64_t result = otherwise;

    if (!file)
        return otherwise;
    while (fgets(line, sizeof(line), file)) {
        if (strncmp(line, label, strlen(label)) == 0) {
            char *digits = line + strlen(label), *end;
            uint64_t number = strtoull(digits, &end, 10);

            result = end > digits ? number : otherwise;
            break;
        }
    }
    fclose(file);
    return result;
}

static uint64_t room_on_machine(void)
{
    uint64_t available_kib = read_number("/proc", "meminfo", "MemAvailable:", UINT64_MAX);

    if (available_kib == UINT64_MAX)
        return UINT64_MAX;
    return (available_kib + read_number("/proc", "meminfo", "SwapFree:", 0)) * 1024;
}

static void narrow_to_limit(void *context, enum rdzv_cgroup_version version, const char *folder)
{
    struct rdzv_memory_headroom *headroom = context;
    const struct hierarchy *names = &hierarchies[version];

    headroom->bytes = MIN(headroom->bytes, read_number(folder, names->limit, "", UINT64_MAX));
    if (names->throttle)
        headroom->bytes =
            MIN(headroom->bytes, read_number(folder, names->throttle, "", UINT64_MAX));
}

static void narrow_to_unused(void *context, enum rdzv_cgroup_version version, const char *folder)
{
    struct rdzv_memory_headroom *headroom = context;
    const struct hierarchy *names = &hierarchies[version];
    uint64_t limit = read_number(folder, names->limit, "", UINT64_MAX);
    uint64_t used = read_number(folder, names->usage, "", 0);

    if (limit - MIN(limit, used) >= headroom->bytes)
        return;
    used -= MIN(used, read_number(folder, "memory.stat", names->active_cache, 0) +
                          read_number(folder, "memory.stat", names->inactive_cache, 0));
    if (limit - MIN(limit, used) < headroom->bytes)
        *headroom = (struct rdzv_memory_headroom){limit - MIN(limit, used), true};
}

static struct rdzv_memory_headroom narrow_to_cgroups(uint64_t on_machine, rdzv_cgroup_fn *narrow)
{
    struct rdzv_memory_headroom headroom = {on_machine, false};

    rdzv_visit_cgroups("memory", narrow, &headroom);
    return headroom;
}

struct rdzv_memory_headroom rdzv_memory_headroom(void)
{
    return narrow_to_cgroups(room_on_machine(), narrow_to_unused);
}

static uint64_t soft_limit(int resource)
{
    struct rlimit limit;

    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY ? limit.rlim_cur
                                                                               : UINT64_MAX;
}

uint64_t rdzv_memory_limit(void)
{
    struct sysinfo machine; /* Not from /proc/meminfo, which a sandbox may hide. */
    uint64_t limit = MIN(soft_limit(RLIMIT_AS), soft_limit(RLIMIT_DATA));

    if (sysinfo(&machine) == 0)
        limit = MIN(limit, (uint64_t)machine.totalram * machine.mem_unit);
    return narrow_to_cgroups(limit, narrow_to_limit).bytes;
}

static void read_innermost_kills(void *context, enum rdzv_cgroup_version version,
                                 const char *folder)
{
    uint64_t *kills = context;

    if (*kills == UINT64_MAX)
        *kills = read_number(folder, hierarchies[version].events, "oom_kill ", UINT64_MAX);
}

uint64_t rdzv_oom_kills(void)
{
    uint64_t kills = UINT64_MAX;

    rdzv_visit_cgroups("memory", read_innermost_kills, &kills);
    return kills == UINT64_MAX ? 0 : kills;
}

uint64_t rdzv_address_space_room(void)
{
    uint64_t limit = soft_limit(RLIMIT_AS);
    uint64_t used = read_number("/proc/self", "status", "VmSize:", 0) * 1024;

    return limit == UINT64_MAX ? limit : limit - MIN(limit, used);
}

bool rdzv_limit_growth(uint64_t bytes)
{
    uint64_t used = read_number("/proc/self", "status", "VmData:", UINT64_MAX);
    struct rlimit limit;

    if (used == UINT64_MAX || getrlimit(RLIMIT_DATA, &limit) != 0)
        return false;
    used *= 1024;
    limit.rlim_cur = MIN(limit.rlim_cur, used + MIN(bytes, UINT64_MAX - used));
    return setrlimit(RLIMIT_DATA, &limit) == 0;
}

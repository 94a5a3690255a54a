/* SPDX-License-Identifier: MIT */
/* The memory headroom of this process: what it can still take before the OOM killer acts. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct rdzv_memory_headroom {
    uint64_t bytes; /* UINT64_MAX if the system does not say. */
    bool is_cgroup; /* The bound is a cgroup's limit, and not the machine's memory. */
};

/** Free swap counts as headroom, and so does page cache, which the kernel reclaims on demand. */
struct rdzv_memory_headroom rdzv_memory_headroom(void);

/** The least of the machine's memory and the limits of the process and of its cgroups. */
uint64_t rdzv_memory_limit(void);

/** How many processes of our cgroup the OOM killer has ended, or 0 if the system does not say. */
uint64_t rdzv_oom_kills(void);

/** The address space that is left under RLIMIT_AS, or UINT64_MAX without that limit. */
uint64_t rdzv_address_space_room(void);

/** Lower RLIMIT_DATA, so that the process can grow by at most @p bytes. False on failure. */
bool rdzv_limit_growth(uint64_t bytes);

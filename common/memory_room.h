/* SPDX-License-Identifier: MIT */
/* How much more memory this process can take before the out-of-memory killer comes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct rdzv_memory_room {
    uint64_t bytes; /* UINT64_MAX if the system does not say. */
    bool is_cgroup; /* A cgroup's limit is what bounds it, and not the machine's memory. */
};

/** File cache counts as room, since the kernel drops it on demand. So does the machine's swap. */
struct rdzv_memory_room rdzv_memory_room(void);

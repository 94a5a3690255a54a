/* SPDX-License-Identifier: MIT */
/* Counts the GPUs or processors that -n stands for. */
#pragma once

#include <sched.h>

#include "tools/rdzv-run/options.h"

/** Room for the most processors that Linux supports, of which one cpu_set_t holds an eighth. */
struct affinity {
    cpu_set_t sets[8192 / CPU_SETSIZE];
};

enum rdzv_status devices_get_affinity(struct affinity *out);

/** Set options->ranks, unless it was given. It may call gpus_find(). */
enum rdzv_status devices_count_ranks(struct options *options);

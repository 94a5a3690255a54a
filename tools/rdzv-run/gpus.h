/* SPDX-License-Identifier: MIT */
/* The GPUs that the ranks will see, in CUDA's order. */
#pragma once

#include <rdzv/rdzv.h>

enum {
    GPUS_MAX = 256,
    BUS_ID_SIZE = 32,
};

struct gpus {
    int count;
    char bus_ids[GPUS_MAX][BUS_ID_SIZE]; /* Such as "0000:3B:00.0". Empty if it is unknown. */
    char why_none[256];
};

/**
 * A machine with no driver has no GPUs, but a driver that fails or does not answer is an error.
 * The first success is remembered. It forks a child that loads the driver, so any other thread must
 * be idle.
 * @param out Valid until the process ends.
 */
enum rdzv_status gpus_find(uint64_t timeout_ms, const struct gpus **out);

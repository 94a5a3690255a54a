/* SPDX-License-Identifier: MIT */
/* Decides which launcher runs the daemon at the endpoint, and at which addresses it listens. */
#pragma once

#include "common/address.h"
#include "tools/rdzv-run/options.h"

struct serving_plan {
    char listen[2][RDZV_ADDRESS_TEXT_MAX];
    size_t count; /* 0 if this launcher does not serve. */
};

/** Whether the endpoint is meant for other hosts. All nodes agree, as no name is looked up. */
bool serving_is_beyond_loopback(const struct options *options);

/** Waits for the endpoint's name to resolve, as a new pod's may not yet. */
enum rdzv_status serving_plan(const struct options *options, struct serving_plan *out);

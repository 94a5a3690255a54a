/* SPDX-License-Identifier: MIT */
/* Decides which launcher runs the daemon at the endpoint, and at which addresses it listens. */
#pragma once

#include "common/address.h"
#include "tools/rdzv-run/options.h"

struct serving_plan {
    char listen[2][RDZV_ADDRESS_TEXT_MAX];
    size_t count; /* 0 if this launcher does not serve. */
};

enum key_need {
    KEY_UNUSED,
    KEY_USEFUL, /* torchrun's line names loopback, and other nodes may name this host. */
    KEY_REQUIRED,
};

/** Nodes with the same endpoint agree, as no name is looked up. */
enum key_need serving_key_need(const struct options *options);

/** Waits for the endpoint's name to resolve, as a new pod's may not yet. */
enum rdzv_status serving_plan(const struct options *options, bool has_key,
                              struct serving_plan *out);

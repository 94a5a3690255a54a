/* SPDX-License-Identifier: MIT */
/* rdzv-perf's command line. */
#pragma once

#include <rdzv/coll.h>

enum {
    EXIT_WRONG = 1,
    EXIT_USAGE = 2,
    EXIT_FAILED = 3,
};

struct options {
    const struct operation *operation;
    uint64_t min_bytes;
    uint64_t max_bytes;
    uint64_t step_bytes;
    int factor; /* 0 to add step_bytes instead. */
    int iterations;
    int warmup;
    enum rdzv_type type;
    enum rdzv_reduction reduction;
    int root;
    enum rdzv_memory memory;
    enum rdzv_transport transport;
    bool plain_buffers;
    bool json;
};

/** Exits after --help, --version and bad usage. */
struct options options_parse(int argc, char **argv);

/** The size that follows @p bytes. After the last size, the result is above max_bytes. */
uint64_t options_next_size(const struct options *options, uint64_t bytes);

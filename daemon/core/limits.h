/* SPDX-License-Identifier: MIT */
/* The settings that the core reads, most of which are limits. */
#pragma once

#include "common/limit.h"
#include "common/torch_wire.h"
#include "common/util.h"

struct core_settings {
    uint64_t max_key;
    uint64_t max_value;
    uint64_t max_torch_value;
    uint64_t max_message;
    uint64_t max_request_keys;
    uint64_t max_ranks;
    uint64_t max_job_memory;
    uint64_t max_job_clients;
    uint64_t max_job_children;
    uint64_t max_owner_memory;
    uint64_t max_owner_clients;
    uint64_t max_owner_jobs;
    uint64_t max_owner_ports;
    uint64_t max_memory;
    uint64_t max_history;
    uint64_t job_ttl_ms; /* 0 if none was given. */
    uint64_t peer_timeout_ms;
    uint64_t resume_grace_ms;
    bool omits_job_failures; /* Do not log them, since the host program reports them. */
};

/** The history is outside max-memory, and must not fill what a small daemon has beside that. */
static inline uint64_t history_limit_of(const struct core_settings *settings)
{
    return MIN(settings->max_history, settings->max_memory / 4);
}

static inline struct torch_limits torch_limits_of(const struct core_settings *settings)
{
    return (struct torch_limits){settings->max_key, settings->max_torch_value,
                                 settings->max_request_keys, settings->max_message};
}

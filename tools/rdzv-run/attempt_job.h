/* SPDX-License-Identifier: MIT */
/* Where one attempt's ranks meet: the job that was named, or a fresh one that ends with them. */
#pragma once

#include "common/text.h"
#include "tools/rdzv-run/route.h"

/** All the launchers of a job work out the same names. */
struct attempt_job {
    const struct daemon *daemon;
    int restarts;                  /* Before this attempt. */
    char tag[LAUNCH_ID_SIZE + 12]; /* Of this attempt alone. */
    char name[RDZV_NAME_MAX + 1];
    bool is_temporary;
    struct rdzv_client *keepalive; /* Ours in a fresh job, so that its ttl does not run. Or NULL. */
    char torch_host[RDZV_HOST_MAX];
    int torch_port; /* 0 without --torch. */
    uint64_t since_ms;
};

/** Choose the names. Nothing is created yet. */
struct attempt_job attempt_job_plan(const struct daemon *daemon, const struct options *options,
                                    const struct route *route, int restarts);

/** On one node only: create the job if it is a fresh one, with a port for @p sources if asked. */
enum rdzv_status attempt_job_create(struct attempt_job *job, bool torch, const json_t *sources);

/** On one node only: destroy the job if it is a fresh one. */
void attempt_job_destroy(const struct attempt_job *job);

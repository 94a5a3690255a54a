/* SPDX-License-Identifier: MIT */
/* The job of one attempt's ranks: the named job, or a temporary one that ends with the attempt. */
#pragma once

#include "common/text.h"
#include "tools/rdzv-run/route.h"

/** The launcher that creates the job tells the others its name. */
struct attempt_job {
    struct daemon *daemon;
    int number;                    /* How many attempts came before. */
    int restarts;                  /* How many of them spent a restart. */
    char tag[LAUNCH_ID_SIZE + 12]; /* The attempt tag, which no other attempt has. */
    char name[RDZV_NAME_MAX + 1];
    bool is_temporary;
    bool exists;
    struct rdzv_address master; /* With --torch: MASTER_ADDR and MASTER_PORT. */
    bool first_node_has_port;   /* Node 0 has opened that port on its relay. */
    uint64_t since_ms;
};

/** Nothing is created yet. */
struct attempt_job attempt_job_plan(struct daemon *daemon, const struct options *options,
                                    const struct route *route, int number, int restarts);

/**
 * On one node only: create the job if it is temporary, as a child of the named job if there is one.
 * A PyTorch port on the daemon admits @p sources.
 */
enum rdzv_status attempt_job_create(struct attempt_job *job, const struct options *options,
                                    const json_t *sources);

/** On one node only: destroy the job if it is temporary. */
void attempt_job_destroy(const struct attempt_job *job);

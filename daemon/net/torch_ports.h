/* SPDX-License-Identifier: MIT */
/*
 * Each job has its own PyTorch port, since PyTorch's clients cannot name a job or authenticate. A
 * freed port rests (is quarantined) for torch-port-rest, so late clients reach no other job.
 */
#pragma once

#include <jansson.h>

#include "daemon/core/job.h"
#include "daemon/net/listener.h"

/** Implements core_host.open_port: choose a number from torch-ports, and listen on it. */
enum rdzv_status port_open(struct core_host *host, struct job *job, uint16_t *number);

/** Listen on the number that a restored job had. */
enum rdzv_status port_reopen(struct loop *loop, struct job *job);

/** Make a port that has no listeners yet. NULL if out of memory. */
struct port *port_new(struct job *job, uint16_t number);

/** Closes its listeners. Accepts NULL. */
void port_free(struct port *port);

/** Close the job's port, and start its rest. */
void port_close(struct core_host *host, struct job *job);

/** Count the resting ports whose last job had this job_port_holder(). */
size_t ports_count_resting(struct core_host *host, uint32_t holder);

/** Open the fixed listeners that torch-listen asks for. */
enum rdzv_status ports_open_fixed(struct loop *loop);

/** Add MASTER_ADDR and the like, if the job has a port. False if out of memory. */
bool port_describe(const struct loop *loop, const struct job *job, json_t *variables);

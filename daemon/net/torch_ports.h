/* SPDX-License-Identifier: MIT */
/* PyTorch's clients cannot name a job or prove who they are, so each job has a port of its own. */
#pragma once

#include <jansson.h>

#include "daemon/core/job.h"
#include "daemon/net/listener.h"

/** The core's open_port(): choose a number from the range, and listen on it. */
enum rdzv_status port_open(struct core_host *host, struct job *job, uint16_t *number);

/** Listen on the number that a restored job had. */
enum rdzv_status port_reopen(struct loop *loop, struct job *job);

/** Make a port that has no listeners yet. NULL if out of memory. */
struct port *port_new(struct job *job, uint16_t number);

/** Closes its listeners. Accepts NULL. */
void port_free(struct port *port);

/** Close the job's port, and let its number rest. */
void port_close(struct core_host *host, struct job *job);

/** The resting ports that were last those of @p user's jobs. */
size_t ports_count_resting(struct core_host *host, uint32_t user);

/** Open the fixed listeners that torch-listen asks for. */
enum rdzv_status ports_open_fixed(struct loop *loop);

/** Add the variables that lead PyTorch to the job's port, if any. False if out of memory. */
bool port_describe(const struct loop *loop, const struct job *job, json_t *variables);

/* SPDX-License-Identifier: MIT */
/* Describes a job in the JSON of docs/protocol.md. Each function returns NULL if out of memory. */
#pragma once

#include "daemon/core/state.h"
#include "daemon/report/json.h"

/** Its clients, its oldest wait and its state cover the job's children too. */
json_t *report_summary(const struct job *job);

/** The summary, plus the groups, the waits, the diagnosis and the children. Lists are capped. */
json_t *report_job(const struct job *job);

/** Store the report_at_abort of the job and of its children, unless they are aborted already. */
void report_keep_for_abort(struct job *job);

/** The environment variables with which ranks find the job. */
json_t *report_environment(const struct job *job);

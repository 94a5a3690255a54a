/* SPDX-License-Identifier: MIT */
/* Describes a job in the JSON of docs/protocol.md. Each function returns NULL if out of memory. */
#pragma once

#include "daemon/core/state.h"
#include "daemon/report/json.h"

json_t *report_summary(const struct job *job);

/** The summary, plus the groups, the waits and the diagnosis. Long lists are truncated. */
json_t *report_job(const struct job *job);

/** The environment variables with which ranks find the job. */
json_t *report_environment(const struct job *job);

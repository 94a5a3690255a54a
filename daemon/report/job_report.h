/* SPDX-License-Identifier: MIT */
/* Describes a job in the JSON of docs/protocol.md. Out of memory, these give NULL. */
#pragma once

#include "daemon/core/state.h"
#include "daemon/report/json.h"

json_t *report_summary(const struct job *job);

/** The summary, and all else that helps with a stuck job. Long lists are cut short. */
json_t *report_job(const struct job *job);

/** The variables that lead ranks to the job. */
json_t *report_environment(const struct job *job);

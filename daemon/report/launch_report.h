/* SPDX-License-Identifier: MIT */
/* The fields of a job's JSON that are about its launchers. Each function returns an object. */
#pragma once

#include "daemon/core/state.h"
#include "daemon/report/json.h"

/** launcher_count, host and command, of the job and its children. */
json_t *report_launch_summary(const struct job *job);

/** launchers, candidates and last_outcome. The lists get one of @p shares parts of their caps. */
json_t *report_launch_detail(const struct job *job, size_t shares);

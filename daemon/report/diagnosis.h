/* SPDX-License-Identifier: MIT */
/* Says why a job is stuck. */
#pragma once

#include "daemon/core/group.h"
#include "daemon/report/json.h"

/** The lines that say why the job is stuck. */
json_t *report_diagnosis(const struct job *job);

/** Whether the member is disconnected, or has yet to answer the last probe. */
bool member_is_unresponsive(const struct member *member);

/** The collective that some of a group's ranks were last known to be stuck in, or NULL. */
const struct progress *find_stuck_call(const struct group *group);

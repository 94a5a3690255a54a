/* SPDX-License-Identifier: MIT */
/* Explains why a job is stuck: the "verdict" of `store-cli job show`. */
#pragma once

#include "daemon/core/group.h"
#include "daemon/report/json.h"

/** A JSON array of sentences about the job and its children, or NULL if out of memory. */
json_t *report_diagnosis(const struct job *job);

/** Whether the member is disconnected, or has yet to answer the last probe. */
bool member_is_unresponsive(const struct member *member);

/** The collective that some of a group's ranks were last known to be stuck in, or NULL. */
const struct progress *find_stuck_call(const struct group *group);

/** Whether the group has failed, and is neither forming again nor what a lost rank holds of a past
 * one. */
bool group_failure_matters(const struct group *group);

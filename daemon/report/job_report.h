/* SPDX-License-Identifier: MIT */
/* Describes a job in the JSON of docs/protocol.md. Out of memory, these give NULL. */
#pragma once

#include <jansson.h>

#include "daemon/commands/command.h"
#include "daemon/core/group.h"

json_t *report_summary(const struct job *job);

/** The summary, and all else that helps with a stuck job. Long lists are cut short. */
json_t *report_job(const struct job *job);

/** The lines that say why the job is stuck. */
json_t *report_diagnosis(const struct job *job);

/** Whether the member is disconnected, or has yet to answer the last probe. */
bool is_out_of_touch(const struct member *member);

/** The collective that some of a group's ranks were last known to be stuck in, or NULL. */
const struct progress *find_stuck_call(const struct group *group);

/** Take over @p item and append it. On failure, the array becomes NULL. */
void report_append(json_t **array, json_t *item);

/** The variables that lead ranks to the job. */
json_t *report_environment(const struct job *job);

/** Take over @p json, which may be NULL, and return its text. */
struct blob *report_to_blob(struct account *account, json_t *json);

/** Take over @p json, which may be NULL, and make it the body of the call's answer. */
enum rdzv_status report_answer(struct call *call, json_t *json);

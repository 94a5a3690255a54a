/* SPDX-License-Identifier: MIT */
/*
 * Gathers the summaries of jobs, sorted, into a JSON array. Those of a launch are named PID/JOB,
 * and have the field "launch".
 */
#pragma once

#include "tools/store-cli/cli.h"
#include "tools/store-cli/launches.h"

/** The launches that @p cli should look at: none if it names a daemon. As launches_find(). */
enum rdzv_status listing_find_launches(const struct cli *cli, struct launches *out);

/**
 * Append the daemon's jobs and then those of @p launches. If there are launches, the daemon may be
 * absent. A launch that cannot answer has one summary, named PID/, whose state says why.
 */
enum rdzv_status listing_add_all(struct cli *cli, const struct launches *launches, json_t *jobs);

enum rdzv_status listing_add_launch(const struct cli *cli, const struct launch *launch,
                                    json_t *jobs);

/** The value of the field "launch", or NULL if out of memory. Release it with json_decref(). */
json_t *listing_describe(const struct launch *launch);

/** Whether this is the job that every daemon has, and nobody is using it. */
bool summary_is_idle_default(const json_t *job);

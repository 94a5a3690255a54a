/* SPDX-License-Identifier: MIT */
/* Reads the daemon's history. */
#pragma once

#include "tools/store-cli/cli.h"

/** Append a summary of each job that has ended since cli->since_ms, oldest first. */
enum rdzv_status history_add_ended_jobs(struct cli *cli, json_t *jobs);

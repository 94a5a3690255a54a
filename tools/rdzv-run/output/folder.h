/* SPDX-License-Identifier: MIT */
/*
 * An attempt's log folder, laid out as torchrun's: LAUNCH/attempt_N/RANK/FILE. Under torchrun's
 * command line each launcher has a LAUNCH of its own, and RANK is the local rank. Otherwise the
 * nodes share DIR/LAUNCH_ID, and RANK is the rank in the job.
 */
#pragma once

#include <limits.h>

#include "tools/rdzv-run/output.h"

/** All zeroes is no folder. */
struct folder {
    char path[PATH_MAX];    /* LAUNCH/attempt_N. It is absolute, since ranks may change folder. */
    char scratch[PATH_MAX]; /* LAUNCH, if it ends with the attempt; else empty. */
    int first_number;       /* RANK for local rank 0. */
};

/** Create @p log_dir and its parents, and check that it can be written. */
enum rdzv_status folder_check(const char *log_dir);

/**
 * Create the folder, with one inside it for each rank of this node. Without --log-dir it is among
 * the temporary files. Call folder_close() whatever the result.
 * @param has_logs If not, a temporary folder has only error files, and folder_close() removes it.
 */
enum rdzv_status folder_create(struct folder *folder, const struct options *options,
                               const struct output_attempt *attempt, bool has_logs);

/** The path of a rank's file, to be released with free(); or NULL if out of memory. */
char *folder_rank_file(const struct folder *folder, int local_rank, const char *name);

void folder_close(struct folder *folder);

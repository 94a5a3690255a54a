/* SPDX-License-Identifier: MIT */
/* Where the options send each stream of each rank. */
#pragma once

#include "tools/rdzv-run/output.h"

struct stream_plan {
    bool is_shown; /* On our own stream of the same name. */
    bool is_logged;
    bool is_teed; /* Shown and logged because of --tee. */
};

/** Whether --log-dir is /dev/null, under which nothing is kept, in files or in memory. */
bool plan_keeps_nothing(const struct options *options);

/** @param stream STREAM_OUT or STREAM_ERR. */
struct stream_plan plan_stream(const struct options *options, int local_rank, int stream);

/** Whether any file is wanted but the error files. */
bool plan_has_logs(const struct options *options);

/** What begins each shown line, to be released with free(); or NULL if out of memory. */
char *plan_prefix(const struct options *options, const struct output_attempt *attempt,
                  int local_rank, bool is_teed);

/* SPDX-License-Identifier: MIT */
/* --watch and --follow, which run a command again and again. */
#pragma once

#include "tools/store-cli/cli.h"

/**
 * Write the result of @p run_once every second or so. It is called with no result in @p cli, and
 * leaves no client. A signal's default action ends this, since it sets no mode of the terminal.
 * @return A failure of the first run, or a later one that is no outage of the daemon. RDZV_OK once
 *     the output has no reader.
 */
enum rdzv_status watch_run(struct cli *cli, enum rdzv_status (*run_once)(struct cli *cli));

/* SPDX-License-Identifier: MIT */
/* store-cli's command line. */
#pragma once

#include "tools/store-cli/cli.h"

/** Fill in @p cli. After --help or --version it holds the text to print, and no command. */
enum rdzv_status cli_parse(struct cli *cli, int argc, char **argv);

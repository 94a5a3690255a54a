/* SPDX-License-Identifier: MIT */
/* The steps of options_parse() that have files of their own. Each exits after a mistake. */
#pragma once

#include "tools/rdzv-run/flags.h"

/** torchrun's --rdzv-backend. */
enum backend {
    BACKEND_STATIC,
    BACKEND_C10D,
};

/* options_nodes.c */

/** How many nodes there are, and which of them this is. */
void options_read_nodes(struct options *options, const struct command_line *line,
                        enum backend backend);

/* options_output.c */

void options_read_output(struct output_options *output, const struct command_line *line);

/* options_program.c */

/** The ranks' command, with Python before a script. The array is allocated, and its words are not.
 */
char **options_read_program(const struct command_line *line, bool torch);

/* options_torchrun.c */

enum backend options_read_backend(const struct command_line *line);

/** The flags that only torchrun has. The nodes, the endpoint and the job must have been read. */
void options_read_torchrun(struct options *options, const struct command_line *line,
                           enum backend backend);

/* SPDX-License-Identifier: MIT */
/* A launcher's commands to its relay, and their answers: one JSON object on each line. */
#pragma once

#include <jansson.h>

#include "relay/torch_port.h"

/** Print @p answer, which may be NULL for lack of memory, and release it. */
enum rdzv_status control_print(json_t *answer);

/**
 * Read from standard input, which must be readable, and run the commands.
 * @param input Holds the start of a line between calls.
 * @return False at the end of the input, and if the launcher cannot be answered.
 */
bool control_read(struct torch_port *port, struct evbuffer *input);

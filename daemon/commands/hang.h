/* SPDX-License-Identifier: MIT */
/* Records a hang, which is found outside any command. */
#pragma once

#include "daemon/core/state.h"

/**
 * Add a "stuck" event to the job's history, through a journalled command. Do not call it from a
 * command. The texts must already be escaped.
 * @param host Where the rank is that the others wait for. May be NULL.
 */
void core_note_hang(struct job *job, const char *host, const char *message);

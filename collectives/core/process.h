/* SPDX-License-Identifier: MIT */
/* Identifies a process by a random token, since pids repeat between containers. */
#pragma once

#include <rdzv/rdzv.h>

/** Get this process's random token, which is never 0. A forked child gets a new one. */
enum rdzv_status rdzv_process_token(uint64_t *token);

/** Whether @p token is this process's. Cheap enough for every call. */
bool rdzv_process_is(uint64_t token);

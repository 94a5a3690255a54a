/* SPDX-License-Identifier: MIT */
/*
 * Reads the stack of a CPython process out of its memory, as a debugger would, but without stopping
 * it. So it works while the process holds the GIL or is stopped, and cannot harm it.
 */
#pragma once

#include <sys/types.h>

#include "common/report.h"

/**
 * Append the frames of the main thread of @p pid, which may be this process, with
 * rdzv_frame_encode(). They keep to a report's limits. Any thread may call, and needs no GIL.
 * @return RDZV_ERR_UNSUPPORTED if it is no CPython that we know, or RDZV_ERR_DENIED if we may not
 *     read it. On any failure, nothing is appended.
 */
enum rdzv_status rdzv_inspect_python_stack(pid_t pid, struct rdzv_buffer *out, uint32_t *count);

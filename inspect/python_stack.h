/* SPDX-License-Identifier: MIT */
/*
 * Reads the stack of a CPython process out of its memory, as a debugger would, but without stopping
 * it. So it works while the process holds the GIL or is stopped, and cannot harm it.
 */
#pragma once

#include <sys/types.h>

#include "common/report.h"

/** How long a call waits for a process that is stuck in the kernel. */
enum {
    RDZV_STACK_TIMEOUT_MS = 1000
};

/**
 * Append the frames of the main thread of @p pid, which may be this process, with
 * rdzv_frame_encode(). They keep to a report's limits. If it waits in PyTorch's DataLoader, those
 * of the worker that is stuck come first. Any thread may call, and needs no GIL.
 * @param count Receives the number of frames.
 * @return RDZV_ERR_UNSUPPORTED if it is no CPython that we know, RDZV_ERR_DENIED if we may not read
 *     it, RDZV_ERR_NOT_FOUND if it is gone or runs no Python code, or RDZV_ERR_TIMEOUT. On any
 *     failure, nothing is appended, and there is no message.
 */
enum rdzv_status rdzv_inspect_python_stack(pid_t pid, struct rdzv_buffer *out, uint32_t *count);

/* SPDX-License-Identifier: MIT */
/* Follows the chain of frames of a CPython process's main thread, while that may be running. */
#pragma once

#include "common/report.h"
#include "inspect/cpython.h"

/**
 * Append the frames with rdzv_frame_encode(), up to many thousands. It may block as a read may.
 * Of a stack that keeps changing, it gives the outer part that does not.
 * @return Those of rdzv_cpython_find(); RDZV_ERR_NOT_FOUND also if no Python code runs.
 */
enum rdzv_status rdzv_python_frames_read(pid_t pid, struct rdzv_buffer *out);

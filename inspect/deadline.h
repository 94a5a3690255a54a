/* SPDX-License-Identifier: MIT */
/*
 * Puts a deadline on reading a process. The kernel has none: a read waits for the process's memory
 * lock, and for pages from storage that may be the very cause of the hang.
 */
#pragma once

#include <rdzv/rdzv.h>
#include <sys/types.h>

#include "common/buffer.h"

typedef enum rdzv_status rdzv_process_reader(pid_t pid, struct rdzv_buffer *out);

/**
 * Run @p reader on a thread, which is left behind if it misses the deadline. Until it ends, further
 * reads of @p pid fail at once, so such threads do not pile up.
 * @param out Must be empty. The caller frees it, whatever the result.
 * @return The reader's status, or RDZV_ERR_TIMEOUT.
 */
enum rdzv_status rdzv_read_by_deadline(rdzv_process_reader *reader, pid_t pid, uint64_t deadline_ms,
                                       struct rdzv_buffer *out);

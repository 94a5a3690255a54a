/* SPDX-License-Identifier: MIT */
/* System calls that are retried after short counts and EINTR. All set errno on failure. */
#pragma once

#include <errno.h>

#include "common/buffer.h"

/** After a failed call on a non-blocking descriptor: whether it may succeed later. */
static inline bool rdzv_should_retry(void)
{
    return errno == EAGAIN || errno == EINTR;
}

/** Write everything to a blocking descriptor. */
bool rdzv_write_all(int fd, const void *bytes, size_t size);

/** Append everything up to the end of the file. More than @p limit bytes fail with EFBIG. */
bool rdzv_read_to_end(int fd, size_t limit, struct rdzv_buffer *out);

/** Fill @p bytes from the kernel's random source. */
bool rdzv_random_bytes(void *bytes, size_t size);

/* SPDX-License-Identifier: MIT */
/* Finds out why a TCP provider cannot connect. */
#pragma once

#include <stdbool.h>

#include "common/address.h"
#include "common/descriptor.h"

enum {
    /* Time for four SYNs. A port that answers none of them is taken to be behind a firewall. */
    RDZV_CONNECT_TIMEOUT_MS = 10000
};

/**
 * Start a non-blocking TCP connect, only to learn its result: a provider would retry for ever, and
 * never report the error. Close @p probe whatever the result.
 * @return EINPROGRESS, 0 or another errno.
 */
int rdzv_probe_start(struct rdzv_descriptor *probe, const struct rdzv_sockaddr *from,
                     const struct rdzv_sockaddr *to);

/** Wait up to @p timeout_ms for a probe in progress. Returns the same as rdzv_probe_start(). */
int rdzv_probe_wait(const struct rdzv_descriptor *probe, int timeout_ms);

/** Fail with a message that says why rank @p from cannot reach rank @p to, and what to do. */
enum rdzv_status rdzv_probe_explain(int error, int from, const struct rdzv_sockaddr *source, int to,
                                    const struct rdzv_sockaddr *destination);

/** Fail if the process cannot open a few more descriptors, which would explain any other error. */
enum rdzv_status rdzv_check_descriptors(int rank);

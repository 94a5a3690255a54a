/* SPDX-License-Identifier: MIT */
/* Finds the true cause when a TCP provider cannot connect. */
#pragma once

#include <stdbool.h>

#include "common/address.h"
#include "common/descriptor.h"

enum {
    /* Time for four SYNs. A port that answers none of them is taken to be behind a firewall. */
    RDZV_CONNECT_TIMEOUT_MS = 10000
};

/**
 * Start a plain connection, only to learn whether it can be made: a provider would try for ever,
 * and never say why. Close @p probe whatever the result.
 * @return EINPROGRESS, 0 or an error.
 */
int rdzv_probe_start(struct rdzv_descriptor *probe, const struct rdzv_sockaddr *from,
                     const struct rdzv_sockaddr *to);

/** Wait up to @p timeout_ms for a probe that is in progress, and return as above. */
int rdzv_probe_wait(const struct rdzv_descriptor *probe, int timeout_ms);

/** Say why rank @p from cannot connect with rank @p to, and what to do. */
enum rdzv_status rdzv_probe_explain(int error, int from, const struct rdzv_sockaddr *source, int to,
                                    const struct rdzv_sockaddr *destination);

/** Fail if the process cannot open a few more descriptors, which would explain any other error. */
enum rdzv_status rdzv_check_descriptors(int rank);

/* SPDX-License-Identifier: MIT */
/* Decides which of an endpoint's addresses to try next, and when. It never blocks. */
#pragma once

#include "common/address.h"

struct rdzv_lookup;

/** A pass tries every address once, beginning with the one that worked last. */
struct rdzv_dialer {
    struct rdzv_address endpoint;
    uint64_t due_at; /* When rdzv_dialer_next() has something to do. */

    struct rdzv_sockaddr addresses[RDZV_RESOLVED_MAX];
    size_t count;
    size_t current;
    size_t tried;     /* The addresses tried in this pass. */
    bool was_dropped; /* An address accepted and then hung up in this pass. */
    unsigned failed_passes;
    uint64_t pass_began_at;
    uint64_t lookup_due_at;
    struct rdzv_lookup *lookup;
};

/**
 * Choose an address, or fail if the endpoint's name has none.
 * @param out Receives NULL if it is too early. Otherwise, report how the attempt ends.
 */
enum rdzv_status rdzv_dialer_next(struct rdzv_dialer *dialer, uint64_t now,
                                  const struct rdzv_sockaddr **out);

/** How long the chosen address may take to accept a connection. */
uint64_t rdzv_dialer_timeout_ms(const struct rdzv_dialer *dialer);

/**
 * Report that an attempt, or rdzv_dialer_next(), has failed.
 * @param was_dropped The address accepted the connection, and then closed it.
 * @return Whether this ends a pass, with no sign of a daemon that is merely upgrading.
 */
bool rdzv_dialer_failed(struct rdzv_dialer *dialer, bool was_dropped);

/** Report a success, or that nobody wants a connection any more. */
void rdzv_dialer_reset(struct rdzv_dialer *dialer);

void rdzv_dialer_release(struct rdzv_dialer *dialer);

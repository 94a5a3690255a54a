/* SPDX-License-Identifier: MIT */
/* Chooses one of libfabric's providers. */
#pragma once

#include "collectives/fabric/library.h"
#include "common/address.h"

enum {
    RDZV_TAG_BITS = 48 /* Providers keep some of the 64 for themselves. */
};

/**
 * Find the provider that libfabric prefers, or a faster one for TCP. A TCP provider gets the
 * address @p source, and any other gets it if it has it.
 * @param out Release it with fi_freeinfo().
 */
enum rdzv_status rdzv_provider_choose(const struct rdzv_sockaddr *source, struct fi_info **out);

/** Whether its addresses are those of listening TCP sockets. */
bool rdzv_provider_is_tcp(const struct fi_info *info);

/** The longest message to post. Longer data goes in pieces. */
size_t rdzv_provider_message_max(const struct fi_info *info);

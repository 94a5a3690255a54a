/* SPDX-License-Identifier: MIT */
/* Chooses one of libfabric's providers. */
#pragma once

#include "collectives/fabric/library.h"
#include "common/address.h"

enum {
    RDZV_TAG_BITS = 48 /* Providers reserve some of a tag's 64 bits. */
};

/**
 * Find the provider that libfabric prefers, or a faster one for TCP. A TCP provider is bound to the
 * address @p source. Any other provider uses that address if it offers it.
 * @param out Release it with fi_freeinfo().
 */
enum rdzv_status rdzv_provider_choose(const struct rdzv_sockaddr *source, struct fi_info **out);

/** Whether the provider's endpoint addresses are those of listening TCP sockets. */
bool rdzv_provider_is_tcp(const struct fi_info *info);

/** Whether fi_trywait() may leave the wait descriptor readable, as in 1.17's net provider. */
bool rdzv_provider_lacks_trywait(const struct fi_info *info);

/** The longest message to post. Longer data goes in pieces. */
size_t rdzv_provider_message_max(const struct fi_info *info);

/* SPDX-License-Identifier: MIT */
/* An endpoint: the address of a daemon, or those of a daemon and its standby, with commas. */
#pragma once

#include "common/address.h"

enum {
    RDZV_ENDPOINT_ADDRESSES_MAX = 4,
    RDZV_ENDPOINT_TEXT_MAX = RDZV_ENDPOINT_ADDRESSES_MAX * RDZV_ADDRESS_TEXT_MAX,
};

/** At least one address, with no repeats. They are all TCP, or all Unix sockets. */
struct rdzv_endpoint {
    size_t count;
    struct rdzv_address addresses[RDZV_ENDPOINT_ADDRESSES_MAX];
};

/** Check and split @p text, with no name lookup. */
enum rdzv_status rdzv_endpoint_parse(const char *text, struct rdzv_endpoint *out);

/** Likewise, but an address that names no port gets @p port. */
enum rdzv_status rdzv_endpoint_parse_with_port(const char *text, uint16_t port,
                                               struct rdzv_endpoint *out);

/** The text that rdzv_endpoint_parse() reads back. Returns @p out. */
char *rdzv_endpoint_format(char out[RDZV_ENDPOINT_TEXT_MAX], const struct rdzv_endpoint *endpoint);

static inline bool rdzv_endpoint_is_unix(const struct rdzv_endpoint *endpoint)
{
    return endpoint->addresses[0].is_unix;
}

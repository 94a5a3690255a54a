/* SPDX-License-Identifier: MIT */
/* What the calls on groups share. */
#pragma once

#include "client/loop.h"

/** Send a request and, if the answer is a membership, make a group handle for it. */
enum rdzv_status rdzv_group_enter(struct rdzv_client *client, struct rdzv_rpc *rpc,
                                  const char *escaped_name, struct rdzv_group **out);

/** rdzv_group_join(), with the request's flags. */
enum rdzv_status rdzv_group_join_with(struct rdzv_client *client,
                                      const struct rdzv_group_options *options, uint16_t flags,
                                      struct rdzv_group **out);

/** A reason as a request carries it: cut to its limit, and with words in place of NULL. */
static inline struct rdzv_bytes rdzv_short_reason(const char *reason)
{
    return reason ? rdzv_mem(reason, strnlen(reason, RDZV_REASON_MAX))
                  : rdzv_str("no reason given");
}

/* SPDX-License-Identifier: MIT */
/* What join, shrink and split share. */
#pragma once

#include "client/loop.h"

/** Send a request that is answered with a membership, and make a group handle for it. */
enum rdzv_status rdzv_group_enter(struct rdzv_client *client, struct rdzv_rpc *rpc,
                                  const char *escaped_name, struct rdzv_group **out);

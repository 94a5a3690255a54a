/* SPDX-License-Identifier: MIT */
/* What the calls on a group share. */
#pragma once

#include "client/loop.h"

/** Send a request that is answered with a place, and make a group of that. */
enum rdzv_status rdzv_group_enter(struct rdzv_client *client, struct rdzv_rpc *rpc,
                                  const char *escaped_name, struct rdzv_group **out);

/* SPDX-License-Identifier: MIT */
/* Chooses MASTER_ADDR on node 0: the address of its own at which the others can reach it. */
#pragma once

#include "common/address.h"
#include "tools/rdzv-run/options.h"

/** This end of @p client's connection to the daemon, as a string; null if no other host has it. */
json_t *master_address_offer(struct rdzv_client *client);

/** @param offers An object for each node, with its master_address_offer() under "address". */
enum rdzv_status master_address_choose(const struct options *options, const json_t *offers,
                                       struct rdzv_address *out);

/* SPDX-License-Identifier: MIT */
/* The address at which the other nodes can reach this one: for MASTER_ADDR, and for Gloo. */
#pragma once

#include <net/if.h>

#include "common/address.h"
#include "tools/rdzv-run/options.h"

/** This end of @p client's connection to the daemon, as a string; null if no other host has it. */
json_t *master_address_offer(struct rdzv_client *client);

/** @param offers An object for each node, with its master_address_offer() under "address". */
enum rdzv_status master_address_choose(const struct options *options, const json_t *offers,
                                       struct rdzv_address *out);

/**
 * Gloo listens at the address of the host's name. If that is loopback, or nothing, name the
 * interface that leads to the other nodes. Otherwise @p out is empty.
 */
void master_address_find_interface(const json_t *offers, int node, char out[IF_NAMESIZE]);

/* SPDX-License-Identifier: MIT */
/* Ranges of IP addresses, in CIDR notation. */
#pragma once

#include "common/address.h"

/** IPv4 is held as IPv4-mapped IPv6. The struct needs no alignment, so a blob can hold an array. */
struct cidr {
    uint8_t address[16];
    uint8_t bits;
};

/** Read "10.0.0.0/8" or "fd00::/64". An address alone is a range of one. */
enum rdzv_status cidr_parse(const char *text, struct cidr *out);

bool cidr_contains(const struct cidr *range, const uint8_t address[16]);

/** Whether an IP address is in one of @p ranges, which holds an array of struct cidr. */
bool cidr_any_contains(struct rdzv_bytes ranges, const struct rdzv_sockaddr *address);

/** An IP address in the form that cidr_contains() takes. */
void cidr_address_of(const struct rdzv_sockaddr *address, uint8_t out[16]);

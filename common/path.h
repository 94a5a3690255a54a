/* SPDX-License-Identifier: MIT */
/* Absolute socket paths, which stay valid after a chdir() and in other processes. */
#pragma once

#include "common/address.h"

/** Whether @p address is a Unix socket with a relative path. */
bool rdzv_address_is_relative(const struct rdzv_address *address);

/**
 * Make a relative socket path absolute. The path stays as it is if the result would be too long for
 * a socket, or would lead through a folder that this process may not enter.
 */
void rdzv_address_make_absolute(struct rdzv_address *address);

/** Put @p folder before the socket's path, unless the result is too long for a socket. */
void rdzv_address_prepend(struct rdzv_address *address, const char *folder);

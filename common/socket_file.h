/* SPDX-License-Identifier: MIT */
/* The file that a listening Unix socket has, unless its name is abstract. */
#pragma once

#include "common/address.h"

/** The file's path, inside @p address; or NULL. */
const char *rdzv_socket_file(const struct rdzv_sockaddr *address);

/** Remove the file that a killed listener has left. A live socket, or any other file, stays. */
void rdzv_socket_file_remove_stale(const struct rdzv_sockaddr *address);

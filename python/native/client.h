/* SPDX-License-Identifier: MIT */
/* Makes the handle of a client, for a job or for admin requests. */
#pragma once

#include "python/native/handle.h"

/** @param make rdzv_client_new() or rdzv_admin_new(). Returns NULL with an exception. */
struct handle *client_handle_new(__typeof__(rdzv_client_new) *make,
                                 const struct rdzv_client_options *options);

/* SPDX-License-Identifier: MIT */
/* Tries a PyTorch port once. PyTorch's own client would retry for half an hour, and not say why. */
#pragma once

#include "common/address.h"

/** Connect to the numeric address @p port, greet it, and wait for the answer to a PING. */
enum rdzv_status probe_torch_port(const struct rdzv_address *port);

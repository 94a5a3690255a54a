/* SPDX-License-Identifier: MIT */
/* The daemon's side of the protocol in docs/protocol.md. */
#pragma once

#include "daemon/proto/channel.h"

extern const struct protocol native_protocol;

/* SPDX-License-Identifier: MIT */
/* The daemon's side of the native protocol, which docs/protocol.md specifies. */
#pragma once

#include "daemon/proto/channel.h"

extern const struct protocol native_protocol;

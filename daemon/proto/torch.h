/* SPDX-License-Identifier: MIT */
/* The protocol of PyTorch's TCPStore, from release 2.3 on. */
#pragma once

#include "daemon/proto/channel.h"

/** Attach a client to the channel's link, with core_attach_torch(), before channel_feed(). */
extern const struct protocol torch_protocol;

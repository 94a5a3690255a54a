/* SPDX-License-Identifier: MIT */
/* The protocol of PyTorch's TCPStore, from release 2.3 on. */
#pragma once

#include "daemon/proto/channel.h"

/** Attach a client to the channel's link, with core_attach_torch(), before channel_feed(). */
extern const struct protocol torch_protocol;

/* The rest is for the native protocol, in which a relay's session carries PyTorch's requests. */

/** Run the request in a TORCH frame. If the channel yields instead, run the frame again later. */
void torch_run_frame(struct channel *channel, const struct rdzv_wire_request *frame);

/* These implement struct link_ops. */
void torch_deliver(struct link *link, const struct reply *reply);
void torch_reject(struct link *link);

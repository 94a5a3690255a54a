/* SPDX-License-Identifier: MIT */
/* The protocol of PyTorch's TCPStore, from release 2.3 on. */
#pragma once

#include "daemon/proto/channel.h"

/* What every client sends first: the opcode VALIDATE and its magic number. */
#define TORCH_GREETING "\x00\xce\xf7\x85\x3c"

enum {
    TORCH_GREETING_SIZE = 5
};

/** Attach a client to the channel's link, with core_attach_torch(), before channel_feed(). */
extern const struct protocol torch_protocol;

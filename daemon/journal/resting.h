/* SPDX-License-Identifier: MIT */
/* The freed PyTorch ports that are resting. They are the loop's, so they follow a snapshot. */
#pragma once

#include "daemon/journal/archive.h"
#include "daemon/net/loop.h"

void resting_ports_save(struct archive *archive, struct loop *loop);

/** Load the rest of an ENTRY_RESTING_PORT. */
void resting_port_load(struct archive *archive, struct loop *loop);

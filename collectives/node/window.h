/* SPDX-License-Identifier: MIT */
/* The life cycle of windows: memory of which each local rank owns a part, and which all map. */
#pragma once

#include "collectives/core/comm.h"

/** Make a window for the library's own use. Collective within the node. */
enum rdzv_status rdzv_window_new(struct rdzv_comm *comm, size_t size, struct rdzv_window **out);

/** Release every window, once no peer can be reading them. */
void rdzv_windows_release(struct rdzv_comm *comm);

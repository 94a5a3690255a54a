/* SPDX-License-Identifier: MIT */
/* Windows: memory that each rank of a node owns a part of, and that all of them map. */
#pragma once

#include "collectives/core/comm.h"

/** Make a window for the library's own use. Collective within the node. */
enum rdzv_status rdzv_window_new(struct rdzv_comm *comm, size_t size, struct rdzv_window **out);

/** Release every window, once no peer can be reading them. */
void rdzv_windows_release(struct rdzv_comm *comm);

/* SPDX-License-Identifier: MIT */
/*
 * Each collective starts with one call header from every other node, to compare arguments. A short
 * part goes inline with the header (eager protocol), which saves a round trip.
 */
#pragma once

#include "collectives/fabric/state.h"

/**
 * Send this node's call header, and wait for the other nodes' to fill fabric->call_headers.
 * @param call     The call whose short parts go inline with the header, or NULL.
 * @param describe As for rdzv_parts_await().
 */
enum rdzv_status rdzv_eager_exchange(struct rdzv_comm *comm, const struct rdzv_coll *call,
                                     void (*describe)(const struct rdzv_comm *comm));

/** Whether a part of the current call, of @p size bytes, goes inline. */
bool rdzv_eager_is_inline(const struct rdzv_comm *comm, int from, int to, size_t size);

/* Store an arriving header; copy out the current payload. A failure ends the communicator. */
void rdzv_eager_store(struct rdzv_comm *comm, int rank, const struct rdzv_call_header *header,
                      const char *part, size_t size);
void rdzv_eager_unpack(struct rdzv_comm *comm, int rank, void *data, size_t size);

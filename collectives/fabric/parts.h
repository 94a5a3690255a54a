/* SPDX-License-Identifier: MIT */
/*
 * MPI's eager and rendezvous protocols, for the parts of a collective between nodes. A short part
 * (up to RDZV_PACKET_DATA_MAX) goes eagerly in a control message, and is queued as unexpected if it
 * precedes its receive. A long part waits for the receiver's CTS, and needs no RTS, since both ends
 * know its size. So the provider never sees an unexpected message, at which some providers stop
 * reading the connection, and thereby hide the loss of an earlier message.
 *
 * A pair of ranks has at most one part in flight in each direction. Starting a part returns no
 * status: a failure ends the communicator, and the next wait reports it.
 */
#pragma once

#include "collectives/fabric/transfer.h"

void rdzv_part_send(struct rdzv_comm *comm, int rank, const void *data, size_t size);
void rdzv_part_receive(struct rdzv_comm *comm, int rank, void *data, size_t size);

/* Handle a control message from @p rank: a short part, or the CTS for a long one. */
void rdzv_part_on_data(struct rdzv_comm *comm, int rank, const char *data, size_t size);
void rdzv_part_on_cts(struct rdzv_comm *comm, int rank);

/* Add one to what rdzv_parts_await() waits for, and take one away. Call headers count too. */
void rdzv_part_expect(struct rdzv_comm *comm, int rank);
void rdzv_part_complete(struct rdzv_comm *comm, int rank);

/** A transfer's callback. A failed part stays awaited, so the call fails and names the rank. */
void rdzv_part_done(struct rdzv_comm *comm, const struct rdzv_transfer *transfer);

/**
 * Wait for all parts. The caller ends the communicator if this fails.
 * @param describe Called after a timeout, to add the awaited ranks to rdzv_errmsg().
 */
enum rdzv_status rdzv_parts_await(struct rdzv_comm *comm,
                                  void (*describe)(const struct rdzv_comm *comm));

void rdzv_parts_release(struct rdzv_parts *parts);

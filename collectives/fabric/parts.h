/* SPDX-License-Identifier: MIT */
/*
 * The parts of a collective that go to and from other nodes. A short part is sent eagerly, in a
 * control message. A long one waits until its receiver has posted the buffer and said so, as in
 * MPI's rendezvous protocol. So no message ever lacks a buffer, at which some providers would stop
 * reading the connection, and so hide the loss of an earlier message.
 *
 * A pair of ranks has one part under way in each direction, at most. Starting one has no status: a
 * failure ends the communicator, which the next wait reports.
 */
#pragma once

#include "collectives/fabric/transfer.h"

void rdzv_part_send(struct rdzv_comm *comm, int rank, const void *data, size_t size);
void rdzv_part_receive(struct rdzv_comm *comm, int rank, void *data, size_t size);

/* A control message from @p rank has brought a short part, or leave to send a long one. */
void rdzv_part_on_data(struct rdzv_comm *comm, int rank, const char *data, size_t size);
void rdzv_part_on_cts(struct rdzv_comm *comm, int rank);

/* Count a part that travels in another way, and count it off. */
void rdzv_part_expect(struct rdzv_comm *comm, int rank);
void rdzv_part_complete(struct rdzv_comm *comm, int rank);

/** Count off the part of a transfer, unless it failed: then the call fails, and names the rank. */
void rdzv_part_done(struct rdzv_comm *comm, const struct rdzv_transfer *transfer);

/**
 * Wait for all parts. The caller ends the communicator if this fails.
 * @param describe Adds to the detail of a timeout, while the remotes show what is awaited.
 */
enum rdzv_status rdzv_parts_await(struct rdzv_comm *comm,
                                  void (*describe)(const struct rdzv_comm *comm));

void rdzv_parts_release(struct rdzv_parts *parts);

/* SPDX-License-Identifier: MIT */
/* An accepted connection: moves bytes between a non-blocking socket and its channel. */
#pragma once

#include "common/address.h"
#include "daemon/net/loop.h"
#include "daemon/proto/channel.h"

enum {
    CONNECTION_PEER_MAX = 56
};

/** Format a peer's address for logs and reports. Returns @p out. */
char *connection_name_peer(char out[CONNECTION_PEER_MAX], const struct rdzv_sockaddr *peer);

/**
 * Take over a non-blocking socket. On failure, close it, log why, and return NULL.
 * @param torch_job The job whose PyTorch port accepted it, or NULL for the native protocol.
 */
struct channel *connection_open(struct loop *loop, int fd, const struct rdzv_sockaddr *peer,
                                struct job *torch_job);

/**
 * After an upgrade, take over a PyTorch connection with its buffered input and unsent output.
 * @param output Is moved into the connection, and left empty.
 */
enum rdzv_status connection_adopt(struct loop *loop, int fd, struct client *client, bool greeted,
                                  struct rdzv_bytes input, struct output *output);

int connection_descriptor(struct channel *channel);

/** Run the next queued connection's requests, and read the clock. False if none is queued. */
bool connections_run_one(struct loop *loop);

/** Whether the peer may have sent input that the daemon has not read yet. */
bool connection_is_unread(struct channel *channel);

/** Write the next queued connection's output, and close it if due. False if none is queued. */
bool connections_flush_one(struct loop *loop);

/** After a commit: queue for writing the connections whose batch the journal has now stored. */
void connections_release(struct loop *loop);

void connections_close_all(struct loop *loop);

/* SPDX-License-Identifier: MIT */
/* The transport of an accepted connection: moves bytes between its socket and its channel. */
#pragma once

#include "common/address.h"
#include "daemon/net/connection.h"

/** Format a peer's address for logs and reports. Returns @p out. */
char *socket_name_peer(char out[CONNECTION_PEER_MAX], const struct rdzv_sockaddr *peer);

/**
 * Take over a non-blocking socket. On failure, close it, log why, and return NULL.
 * @param torch_job The job whose PyTorch port accepted it, or NULL for the native protocol.
 */
struct channel *socket_open(struct loop *loop, int fd, const struct rdzv_sockaddr *peer,
                            struct job *torch_job);

/**
 * After an upgrade, take over a PyTorch connection with its buffered input and unsent output.
 * @param output Is moved into the connection, and left empty.
 */
enum rdzv_status socket_adopt(struct loop *loop, int fd, struct client *client, bool greeted,
                              struct rdzv_bytes input, struct output *output);

/** @p channel must be a socket's, and not a stream's. */
int socket_descriptor(struct channel *channel);

void sockets_close_all(struct loop *loop);

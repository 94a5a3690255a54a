/* SPDX-License-Identifier: MIT */
/* Moves bytes between a socket and its channel. */
#pragma once

#include "common/address.h"
#include "daemon/net/loop.h"
#include "daemon/proto/channel.h"

enum {
    CONNECTION_PEER_MAX = 56
};

/** A peer's address, for logs and reports. Returns @p out. */
char *connection_name_peer(char out[CONNECTION_PEER_MAX], const struct rdzv_sockaddr *peer);

/**
 * Take over a non-blocking socket. If that fails, it is closed and logged, and this returns NULL.
 * @param torch_job The job whose PyTorch port it came from, or NULL for the native protocol.
 */
struct channel *connection_open(struct loop *loop, int fd, const struct rdzv_sockaddr *peer,
                                struct job *torch_job);

/**
 * Take over a PyTorch connection of the program that this one replaces, and what it had of it.
 * @param output Is left empty.
 */
enum rdzv_status connection_adopt(struct loop *loop, int fd, struct client *client, bool greeted,
                                  struct rdzv_bytes input, struct output *output);

int connection_descriptor(struct channel *channel);

/** Run the requests of the next connection with input, and read the clock. False if none has. */
bool connections_run_one(struct loop *loop);

/** Whether the peer may have sent something that we, and not it, are keeping unread. */
bool connection_is_unread(struct channel *channel);

/** Likewise for the next one with new output: write to it, and close it if it is finished. */
bool connections_flush_one(struct loop *loop);

/** After a commit: queue those that were waiting for what the journal has now stored. */
void connections_release(struct loop *loop);

void connections_close_all(struct loop *loop);

/* SPDX-License-Identifier: MIT */
/* Blocking loopback sockets, and frames by hand, to play either side of the protocol. */
#pragma once

#include "common/wire.h"

struct listener {
    int fd;
    const char *endpoint;
};

/** Hold a loopback port that the kernel picks. It refuses connections until listen() is called. */
struct listener raw_bind(void);

struct listener raw_listen(void);
int raw_accept(const struct listener *listener);
int raw_connect(const char *endpoint);

/** Returns -1 if nothing listens. */
int raw_try_connect(const char *endpoint);

/** Returns false if the other side has gone. */
bool raw_write(int fd, const void *bytes, size_t size);

void raw_read(int fd, void *bytes, size_t size);

/** Discard input until the other side hangs up, and then close. */
void raw_await_close(int fd);

/** Connect to a daemon, and be welcomed into the default job. */
int raw_client(const char *endpoint);
int raw_client_with(const char *endpoint, const struct rdzv_hello *hello);
int raw_client_with_flags(const char *endpoint, const struct rdzv_hello *hello, uint16_t flags);

void raw_send_request(int fd, const struct rdzv_wire_request *request);

/** The next answer. Its body lasts until the next frame is read, and ends in a NUL. */
struct rdzv_wire_reply raw_read_answer(int fd);

/** The answer to @p id, which must have @p status. Earlier answers are skipped. */
struct rdzv_wire_reply raw_await_answer(int fd, uint64_t id, enum rdzv_status status);

/** The group's handle in the answer to a join or a split. */
uint64_t raw_await_handle(int fd, uint64_t id);

/** The next request, which lasts until the next frame is read. */
struct rdzv_wire_request raw_read_request(int fd);

void raw_send_reply(int fd, const struct rdzv_wire_reply *reply);

/** Accept a client, and read its greeting. Its HELLO is the next request. */
int raw_accept_client(const struct listener *listener);

/** Greet a client and welcome it, holding the request @p held_id unless that is 0. */
void raw_send_welcome(int fd, uint64_t peer_timeout_ms, uint64_t held_id);

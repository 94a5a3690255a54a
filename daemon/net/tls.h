/* SPDX-License-Identifier: MIT */
/*
 * Server-side TLS, for TCP connections to a daemon that has a key. A tls_conn replaces recv() and
 * send(), and sets the channel's identity once the handshake has proved the peer's token.
 */
#pragma once

#include "daemon/net/loop.h"
#include "daemon/proto/channel.h"

struct tls_conn;

/** Create the state that a loop's TLS connections share. Free it after the last of them. */
enum rdzv_status tls_acceptor_new(struct loop *loop, struct tls_acceptor **out);

/** Accepts NULL. */
void tls_acceptor_free(struct tls_acceptor *acceptor);

/** Whether any connection is queued for its handshake. Accepts NULL. */
bool tls_acceptor_has_backlog(const struct tls_acceptor *acceptor);

/** Borrows @p fd and @p channel. Returns NULL if out of memory. */
struct tls_conn *tls_conn_new(struct tls_acceptor *acceptor, int fd, struct channel *channel);

/** Accepts NULL. */
void tls_conn_free(struct tls_conn *conn);

/** Like recv(), into the loop's scratch buffer. A failed handshake rejects the channel. */
ssize_t tls_conn_receive(struct tls_conn *conn);

/** Like rdzv_tls_write(). */
ssize_t tls_conn_send(struct tls_conn *conn, const void *bytes, size_t size);

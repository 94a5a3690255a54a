/* SPDX-License-Identifier: MIT */
/*
 * TCP on a daemon that has a key. A tls_conn stands in for a connection's recv() and send(), and
 * gives the channel its identity once TLS has proved it.
 */
#pragma once

#include "daemon/net/loop.h"
#include "daemon/proto/channel.h"

struct tls_conn;

/** What a loop's TLS connections share. Release it with tls_acceptor_free(), after them. */
enum rdzv_status tls_acceptor_new(struct loop *loop, struct tls_acceptor **out);

/** Accepts NULL. */
void tls_acceptor_free(struct tls_acceptor *acceptor);

/** Whether a handshake is waiting for its turn. Accepts NULL. */
bool tls_acceptor_has_backlog(const struct tls_acceptor *acceptor);

/** Borrows @p fd and @p channel. Returns NULL if out of memory. */
struct tls_conn *tls_conn_new(struct tls_acceptor *acceptor, int fd, struct channel *channel);

/** Accepts NULL. */
void tls_conn_free(struct tls_conn *conn);

/** Like recv(), into the loop's scratch. It rejects the channel of a peer that fails its proof. */
ssize_t tls_conn_receive(struct tls_conn *conn);

/** Like rdzv_tls_write(). */
ssize_t tls_conn_send(struct tls_conn *conn, const void *bytes, size_t size);

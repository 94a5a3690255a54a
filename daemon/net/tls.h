/* SPDX-License-Identifier: MIT */
/*
 * TCP on a daemon that has a key. A gate stands in for a connection's recv() and send(), and gives
 * the channel its identity once TLS has proved it.
 */
#pragma once

#include "daemon/net/loop.h"
#include "daemon/proto/channel.h"

struct gate;

/** What a loop's gates share. Release it with gates_free(), after the gates. */
enum rdzv_status gates_new(struct loop *loop, struct gates **out);

/** Accepts NULL. */
void gates_free(struct gates *gates);

/** Whether a handshake is waiting for its turn. Accepts NULL. */
bool gates_have_backlog(const struct gates *gates);

/** Borrows @p fd and @p channel. Returns NULL if out of memory. */
struct gate *gate_new(struct gates *gates, int fd, struct channel *channel);

/** Accepts NULL. */
void gate_free(struct gate *gate);

/** Like recv(), into the loop's scratch. It rejects the channel of a peer that fails its proof. */
ssize_t gate_receive(struct gate *gate);

/** Like rdzv_tls_write(). */
ssize_t gate_send(struct gate *gate, const void *bytes, size_t size);

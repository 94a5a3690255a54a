/* SPDX-License-Identifier: MIT */
/* A non-blocking byte stream to one address. A broken stream fails with RDZV_ERR_UNREACHABLE. */
#pragma once

#include <poll.h>

#include "common/address.h"
#include "common/descriptor.h"
#include "common/tls.h"

struct rdzv_security {
    SSL_CTX *context; /* NULL for plain text. */
    const struct rdzv_token *token;
    bool trusts_any_user;
};

struct rdzv_transport {
    struct rdzv_descriptor socket;
    struct rdzv_sockaddr address;
    struct rdzv_tls tls;
    bool connected;
    bool established; /* Connected, and through the handshake if there is one. */
};

/** Borrows @p token. Release the context with rdzv_tls_context_free(), whatever the result. */
enum rdzv_status rdzv_security_init(struct rdzv_security *security, const struct rdzv_token *token);

/** Begin to connect. The transport must be closed even if this fails. */
enum rdzv_status rdzv_transport_open(struct rdzv_transport *transport,
                                     const struct rdzv_sockaddr *address,
                                     const struct rdzv_security *security);

/** What to poll for. */
struct pollfd rdzv_transport_interest(const struct rdzv_transport *transport, bool has_output);

/** Carry on connecting, after poll() has reported an event. */
enum rdzv_status rdzv_transport_establish(struct rdzv_transport *transport);

/**
 * Refuse a daemon that another user may run to impersonate ours, with RDZV_ERR_DENIED. Call this
 * once the daemon has sent something: its end of a TCP connection has no user until it is accepted.
 */
enum rdzv_status rdzv_transport_check_user(const struct rdzv_transport *transport,
                                           const struct rdzv_security *security);

/** This end's address, or all zeroes. */
void rdzv_transport_source(const struct rdzv_transport *transport, struct rdzv_sockaddr *out);

/** Read what has arrived, into at least RDZV_TLS_READ_MIN bytes. A hang-up is a failure. */
enum rdzv_status rdzv_transport_read(struct rdzv_transport *transport, void *into, size_t capacity,
                                     size_t *received);

/**
 * Write what fits, and return how much that was. The next call must go on with the rest. A write
 * error shows up as a failed read, after the other side's last bytes, which often give the reason.
 */
size_t rdzv_transport_write(struct rdzv_transport *transport, const void *bytes, size_t size);

/** End the stream, so that reading fails, but keep the descriptor: somebody may be polling it. */
void rdzv_transport_shut_down(struct rdzv_transport *transport);

void rdzv_transport_close(struct rdzv_transport *transport);

/* SPDX-License-Identifier: MIT */
/*
 * TLS 1.3 over a non-blocking socket, for both ends. A token's secret is the pre-shared key, there
 * are no certificates, and no byte passes until the peer has proved that it knows that key.
 */
#pragma once

#include <openssl/types.h>
#include <sys/types.h>

#include "common/token.h"

enum {
    RDZV_TLS_FIRST_BYTE = 22,      /* The content type of a handshake record. */
    RDZV_TLS_HANDSHAKE_MAX = 4096, /* The bytes that a peer may send before authenticating. */
    RDZV_TLS_READ_MIN = 32 * 1024, /* The least capacity for rdzv_tls_read(). */
};

/** Must not move while it is open. */
struct rdzv_tls {
    SSL *ssl;
    int fd;
    const struct rdzv_token *own; /* A client's token, or a server's cluster key. */
    struct rdzv_token *claim;     /* On a server, receives the identity that the client claims. */
    bool is_authenticated;        /* The handshake is over, and it used the key. */

    struct rdzv_bytes preface; /* Already read from the socket. The first call reads only this. */
    size_t read_budget;
    size_t handshake_size;
    uint8_t first_bytes[32]; /* Quoted in the error if the peer does not speak TLS. */
    int socket_error;
    bool at_end;
};

/** Release the context with rdzv_tls_context_free(). */
enum rdzv_status rdzv_tls_context_new(bool is_server, SSL_CTX **out);

/** Accepts NULL. */
void rdzv_tls_context_free(SSL_CTX *context);

/** Start a connection. @p tls must be zeroed except for fd, own and, on a server, claim. */
enum rdzv_status rdzv_tls_open(struct rdzv_tls *tls, SSL_CTX *context);

/** Advance the handshake without blocking. Fails as rdzv_tls_read() does. */
enum rdzv_status rdzv_tls_handshake(struct rdzv_tls *tls);

/**
 * Advance the handshake, and decrypt what has arrived, which may be nothing. OpenSSL is left with
 * no whole record buffered, so polling the socket is enough to learn of more input.
 * @return RDZV_ERR_UNREACHABLE if the connection ended, with errno set, to ECONNRESET if the peer
 *         closed it; RDZV_ERR_DENIED if the two ends share no key; else RDZV_ERR_PROTOCOL.
 */
enum rdzv_status rdzv_tls_read(struct rdzv_tls *tls, void *into, size_t capacity, size_t *received);

/**
 * Like send() with MSG_NOSIGNAL. After a short count or EAGAIN, the next record is encrypted
 * already, so the next call must continue with the same bytes, and at least as many of them.
 */
ssize_t rdzv_tls_write(struct rdzv_tls *tls, const void *bytes, size_t size);

/** Free the TLS state. Sends nothing and leaves the socket open. Accepts a @p tls never opened. */
void rdzv_tls_close(struct rdzv_tls *tls);

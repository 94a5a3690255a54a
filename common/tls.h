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
    RDZV_TLS_FIRST_BYTE = 22,      /* Of a handshake's record. */
    RDZV_TLS_HANDSHAKE_MAX = 4096, /* What a peer may send before it has proved anything. */
    RDZV_TLS_READ_MIN = 32 * 1024, /* The least room that a read must offer. */
};

/** Must not move while it is open. */
struct rdzv_tls {
    SSL *ssl;
    int fd;
    const struct rdzv_token *own; /* A client's token, or a server's cluster key. */
    struct rdzv_token *claim;     /* A server's: receives the identity that the client names. */
    bool is_proven;               /* The handshake is over, and it used the key. */

    struct rdzv_bytes preface; /* Taken from the socket already. The first call reads only this. */
    size_t read_budget;
    size_t handshake_size;
    uint8_t first_bytes[32]; /* For saying what a peer that does not speak TLS said. */
    int socket_error;
    bool at_end;
};

/** Release it with rdzv_tls_context_free(). */
enum rdzv_status rdzv_tls_context_new(bool is_server, SSL_CTX **out);

/** Accepts NULL. */
void rdzv_tls_context_free(SSL_CTX *context);

/** Begin, on a zeroed @p tls whose fd and own are set, and for a server its claim. */
enum rdzv_status rdzv_tls_open(struct rdzv_tls *tls, SSL_CTX *context);

/** Take the handshake as far as it goes for now. It fails as rdzv_tls_read() does. */
enum rdzv_status rdzv_tls_shake_hands(struct rdzv_tls *tls);

/**
 * Advance the handshake, and decrypt what has arrived, which may be nothing. No whole record stays
 * behind, so it is enough to poll the socket.
 * @return RDZV_ERR_UNREACHABLE if the connection ended, with errno set, to ECONNRESET if the peer
 *         closed it; RDZV_ERR_DENIED if the two ends share no key; else RDZV_ERR_PROTOCOL.
 */
enum rdzv_status rdzv_tls_read(struct rdzv_tls *tls, void *into, size_t capacity, size_t *received);

/**
 * Like send() with MSG_NOSIGNAL. After a short count or EAGAIN, the next record has been sealed
 * already: the next call must go on with the same bytes, and not offer fewer of them.
 */
ssize_t rdzv_tls_write(struct rdzv_tls *tls, const void *bytes, size_t size);

/** Send nothing, and leave the socket open. Accepts one that was never opened. */
void rdzv_tls_close(struct rdzv_tls *tls);

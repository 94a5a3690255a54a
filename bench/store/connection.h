/* SPDX-License-Identifier: MIT */
/* A non-blocking socket of the load generator, with or without TLS. Errors are fatal. */
#pragma once

#include "common/address.h"
#include "common/buffer.h"
#include "common/tls.h"

/** Must not move while it is open. */
struct connection {
    int fd;
    struct rdzv_tls tls;
    size_t sent; /* Of the buffer that is being sent. */
};

/** @param tls_context NULL for plain text. */
void connection_open(struct connection *connection, const struct rdzv_sockaddr *address,
                     SSL_CTX *tls_context, const struct rdzv_token *token);

/** Send what fits. Once all of @p output has gone, it is emptied. */
void connection_send(struct connection *connection, struct rdzv_buffer *output);

/** Read what has arrived, which may be nothing. Returns false if the server has closed. */
bool connection_receive(struct connection *connection, uint8_t *into, size_t capacity,
                        size_t *received);

void connection_close(struct connection *connection);

/* SPDX-License-Identifier: MIT */
/* Connecting blocks, which on loopback takes no longer than the system call's own work. */
#include "bench/store/connection.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <unistd.h>

static bool set_tcp_options(int fd)
{
    /* A reset leaves no port in TIME_WAIT, which would starve the next run. */
    const struct linger reset_on_close = {.l_onoff = 1};

    return setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0 &&
           setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset_on_close, sizeof(reset_on_close)) == 0;
}

void connection_open(struct connection *connection, const struct rdzv_sockaddr *address,
                     SSL_CTX *tls_context, const struct rdzv_token *token)
{
    int fd = socket(address->any.sa_family, SOCK_STREAM, 0);

    if (fd < 0 || (address->any.sa_family != AF_UNIX && !set_tcp_options(fd)) ||
        connect(fd, &address->any, address->size) != 0 || fcntl(fd, F_SETFL, O_NONBLOCK) != 0)
        err(1, "connect");
    *connection = (struct connection){.fd = fd, .tls = {.fd = fd, .own = token}};
    if (tls_context && rdzv_tls_open(&connection->tls, tls_context) != RDZV_OK)
        errx(1, "%s", rdzv_errmsg());
}

void connection_send(struct connection *connection, struct rdzv_buffer *output)
{
    if (connection->tls.ssl && !connection->tls.is_authenticated)
        return;
    while (connection->sent < output->size) {
        const uint8_t *bytes = output->data + connection->sent;
        size_t left = output->size - connection->sent;
        ssize_t size = connection->tls.ssl ? rdzv_tls_write(&connection->tls, bytes, left)
                                           : send(connection->fd, bytes, left, MSG_NOSIGNAL);

        if (size < 0 && errno != EAGAIN)
            err(1, "send");
        if (size < 0)
            return;
        connection->sent += (size_t)size;
    }
    connection->sent = output->size = 0;
}

bool connection_receive(struct connection *connection, uint8_t *into, size_t capacity,
                        size_t *received)
{
    if (connection->tls.ssl) {
        enum rdzv_status status = rdzv_tls_read(&connection->tls, into, capacity, received);

        if (status != RDZV_OK && status != RDZV_ERR_UNREACHABLE)
            errx(1, "receive: %s", rdzv_errmsg());
        return status == RDZV_OK;
    }

    ssize_t size = recv(connection->fd, into, capacity, 0);
    *received = (size_t)MAX(size, 0);
    return size > 0 || (size < 0 && errno == EAGAIN);
}

void connection_close(struct connection *connection)
{
    rdzv_tls_close(&connection->tls);
    close(connection->fd);
}

/* SPDX-License-Identifier: MIT */
/* Moves bytes between an endpoint's buffers and its socket. */
#include "tests/fuzz/endpoint.h"

#include <errno.h>
#include <unistd.h>

#include "tests/fuzz/fuzz.h"

/* Binding to no name makes the kernel pick an abstract one. */
int listen_anywhere(char text[RDZV_ADDRESS_TEXT_MAX], int flags)
{
    struct rdzv_sockaddr bound = {.size = sizeof(bound.local), .local.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0);

    require(bind(fd, &bound.any, sizeof(sa_family_t)) == 0 && listen(fd, SOMAXCONN) == 0 &&
            getsockname(fd, &bound.any, &bound.size) == 0);
    rdzv_sockaddr_format(text, &bound);
    return fd;
}

void endpoint_adopt(struct endpoint *endpoint, int fd)
{
    endpoint_close(endpoint);
    *endpoint = (struct endpoint){.fd = fd, .is_open = true};
}

int endpoint_pair(struct endpoint *endpoint)
{
    int fds[2];

    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds) == 0);
    endpoint_adopt(endpoint, fds[0]);
    return fds[1];
}

static bool send_some(struct endpoint *endpoint)
{
    struct rdzv_buffer *output = &endpoint->output;

    if (output->size == 0)
        return false;

    ssize_t size = send(endpoint->fd, output->data, output->size, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (size > 0)
        rdzv_buffer_consume(output, (size_t)size);
    return size > 0;
}

static bool receive_some(struct endpoint *endpoint)
{
    static uint8_t bytes[256 * 1024];

    if (endpoint->is_deaf || endpoint->has_ended)
        return false;

    ssize_t size = recv(endpoint->fd, bytes, sizeof(bytes), MSG_DONTWAIT);
    if (size > 0)
        rdzv_buffer_append(&endpoint->input, bytes, (size_t)size);
    else
        endpoint->has_ended = size == 0 || errno != EAGAIN;
    return size > 0 || endpoint->has_ended;
}

bool endpoint_exchange(struct endpoint *endpoint)
{
    require(!endpoint->input.failed && !endpoint->output.failed);
    if (!endpoint->is_open)
        return false;

    bool has_sent = send_some(endpoint);
    return receive_some(endpoint) || has_sent;
}

void endpoint_close(struct endpoint *endpoint)
{
    if (endpoint->is_open) {
        send_some(endpoint);
        close(endpoint->fd);
    }
    rdzv_buffer_free(&endpoint->input);
    rdzv_buffer_free(&endpoint->output);
    *endpoint = (struct endpoint){0};
}

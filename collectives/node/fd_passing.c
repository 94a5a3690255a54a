/* SPDX-License-Identifier: MIT */
/* The sending and receiving sides of file descriptor passing. */
#include "collectives/node/fd_passing.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdalign.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/error.h"
#include "common/io.h"

enum {
    SECRET_SIZE = sizeof((struct rdzv_fd_credentials){0}.receiver_secret),
    POLL_MS = 20,

    /* A new connection evicts the oldest, so silent ones block nobody. Real receivers retry. */
    PENDING_MAX = 16,
};

/** A message that holds a secret, and has room for one file descriptor. */
struct fd_message {
    struct msghdr header;
    struct iovec payload;
    uint8_t secret[SECRET_SIZE];
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void prepare(struct fd_message *message)
{
    *message = (struct fd_message){
        .header = {.msg_iov = &message->payload,
                   .msg_iovlen = 1,
                   .msg_control = message->control,
                   .msg_controllen = sizeof(message->control)},
        .payload = {message->secret, SECRET_SIZE},
    };
}

/* Compares in constant time, so that timing reveals nothing of the secret. */
static bool same_secret(const uint8_t *a, const uint8_t *b)
{
    uint8_t difference = 0;

    for (size_t i = 0; i < SECRET_SIZE; i++)
        difference |= a[i] ^ b[i];
    return difference == 0;
}

static enum rdzv_status open_socket(const struct rdzv_fd_credentials *credentials,
                                    struct sockaddr_un *address, socklen_t *length, int *fd)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int name = snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1,
                        "rdzv-coll-%016" PRIx64, credentials->address);
    *length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)name);

    *fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return *fd < 0 ? rdzv_fail_errno("cannot open a Unix socket") : RDZV_OK;
}

enum rdzv_status rdzv_fd_listen(struct rdzv_fd_credentials *credentials, int *listener)
{
    struct sockaddr_un address;
    socklen_t length;

    *listener = -1;
    if (!rdzv_random_bytes(credentials, sizeof(*credentials)))
        return rdzv_fail_errno("cannot read random bytes");

    enum rdzv_status status = open_socket(credentials, &address, &length, listener);
    if (status == RDZV_OK && (bind(*listener, (struct sockaddr *)&address, length) != 0 ||
                              listen(*listener, SOMAXCONN) != 0))
        return rdzv_fail_errno("cannot listen on unix:@%s", address.sun_path + 1);
    return status;
}

/** Read a connection's secret and, if it is right, send the file descriptor. */
static bool serve(const struct rdzv_fd_credentials *credentials, int connection, int descriptor)
{
    struct fd_message message;

    prepare(&message);
    if (recv(connection, message.secret, SECRET_SIZE, 0) != SECRET_SIZE ||
        !same_secret(message.secret, credentials->receiver_secret))
        return false;

    struct cmsghdr *control = CMSG_FIRSTHDR(&message.header);
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    control->cmsg_len = CMSG_LEN(sizeof(int));
    memcpy(CMSG_DATA(control), &descriptor, sizeof(int));
    memcpy(message.secret, credentials->sender_secret, SECRET_SIZE);
    return sendmsg(connection, &message.header, MSG_NOSIGNAL) == SECRET_SIZE;
}

static void drop(struct pollfd *pending)
{
    if (pending->fd >= 0)
        close(pending->fd);
    pending->fd = -1;
}

static enum rdzv_status admit(int listener, struct pollfd *slot)
{
    drop(slot);
    slot->fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (slot->fd < 0 && errno != EAGAIN && errno != EINTR && errno != ECONNABORTED)
        return rdzv_fail_errno("cannot accept a connection from a rank of this node");
    return RDZV_OK;
}

enum rdzv_status rdzv_fd_send(const struct rdzv_fd_credentials *credentials, int listener,
                              int descriptor, int receivers, struct rdzv_stop_check stop)
{
    struct pollfd sockets[PENDING_MAX + 1];
    enum rdzv_status status = RDZV_OK;
    unsigned admitted = 0;

    for (int i = 0; i <= PENDING_MAX; i++)
        sockets[i] = (struct pollfd){.fd = i < PENDING_MAX ? -1 : listener, .events = POLLIN};

    while (receivers > 0 && status == RDZV_OK) {
        if (poll(sockets, ARRAY_SIZE(sockets), POLL_MS) > 0) {
            for (int i = 0; i < PENDING_MAX; i++) {
                if (sockets[i].revents == 0)
                    continue;
                receivers -= serve(credentials, sockets[i].fd, descriptor);
                drop(&sockets[i]);
            }
            if (sockets[PENDING_MAX].revents != 0)
                status = admit(listener, &sockets[admitted++ % PENDING_MAX]);
        }
        if (receivers > 0 && status == RDZV_OK)
            status = stop.check(stop.context);
    }
    for (int i = 0; i < PENDING_MAX; i++)
        drop(&sockets[i]);
    return status;
}

/** Read the sender's answer. Leaves @p descriptor alone if the sender hung up instead. */
static enum rdzv_status receive(const struct rdzv_fd_credentials *credentials, int connection,
                                int *descriptor)
{
    struct fd_message message;
    int received[2] = {-1, -1}; /* Padding leaves room for a second descriptor. */

    prepare(&message);
    ssize_t size = recvmsg(connection, &message.header, MSG_CMSG_CLOEXEC);
    if (size < 0)
        return RDZV_OK;

    struct cmsghdr *control = CMSG_FIRSTHDR(&message.header);
    if (control && control->cmsg_level == SOL_SOCKET && control->cmsg_type == SCM_RIGHTS)
        memcpy(received, CMSG_DATA(control),
               MIN(sizeof(received), control->cmsg_len - CMSG_LEN(0)));
    if (received[1] >= 0)
        close(received[1]);

    if (size != SECRET_SIZE || !same_secret(message.secret, credentials->sender_secret)) {
        if (received[0] >= 0)
            close(received[0]);
        return size == 0 ? RDZV_OK : rdzv_fail(RDZV_ERR_UNREACHABLE, "a stranger has its socket");
    }
    if (received[0] < 0)
        return rdzv_fail(RDZV_ERR_SYSTEM, "cannot receive a descriptor: raise ulimit -n");
    *descriptor = received[0];
    return RDZV_OK;
}

static enum rdzv_status ask(const struct rdzv_fd_credentials *credentials, int connection,
                            struct rdzv_stop_check stop, int *descriptor)
{
    struct pollfd answer = {.fd = connection, .events = POLLIN};

    if (send(connection, credentials->receiver_secret, SECRET_SIZE, MSG_NOSIGNAL) != SECRET_SIZE)
        return RDZV_OK;
    while (poll(&answer, 1, POLL_MS) <= 0) {
        enum rdzv_status status = stop.check(stop.context);

        if (status != RDZV_OK)
            return status;
    }
    return receive(credentials, connection, descriptor);
}

static enum rdzv_status try_receiving(const struct rdzv_fd_credentials *credentials,
                                      struct rdzv_stop_check stop, int *descriptor)
{
    struct sockaddr_un address;
    socklen_t length;
    int connection;
    enum rdzv_status status = open_socket(credentials, &address, &length, &connection);

    if (status != RDZV_OK)
        return status;
    if (connect(connection, (struct sockaddr *)&address, length) == 0) {
        status = ask(credentials, connection, stop, descriptor);
    } else if (errno != EAGAIN && errno != EINTR) {
        rdzv_set_errmsg_errno("cannot connect to its socket");
        status = RDZV_ERR_UNREACHABLE;
    }
    close(connection);
    return status;
}

enum rdzv_status rdzv_fd_receive(const struct rdzv_fd_credentials *credentials,
                                 struct rdzv_stop_check stop, int *descriptor)
{
    *descriptor = -1;
    for (;;) {
        enum rdzv_status status = try_receiving(credentials, stop, descriptor);

        if (status != RDZV_OK || *descriptor >= 0)
            return status;
        status = stop.check(stop.context);
        if (status != RDZV_OK)
            return status;
        poll(NULL, 0, 1);
    }
}

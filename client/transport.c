/* SPDX-License-Identifier: MIT */
/* Non-blocking TCP, TLS and Unix stream sockets. */
#include "client/transport.h"

#include <errno.h>
#include <libgen.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/error.h"
#include "common/peer.h"

enum rdzv_status rdzv_security_init(struct rdzv_security *security, const struct rdzv_token *token)
{
    *security = (struct rdzv_security){.token = token};

    enum rdzv_status status = rdzv_read_insecure(&security->trusts_any_user);
    if (status == RDZV_OK && token->kind != RDZV_TOKEN_NONE)
        status = rdzv_tls_context_new(false, &security->context);
    return status;
}

static enum rdzv_status fail_with(int error)
{
    rdzv_set_error(error);
    return RDZV_ERR_UNREACHABLE;
}

/* rdzv-run's private daemon cannot come back. Any other that refuses may yet start. */
static enum rdzv_status fail_to_connect(const struct rdzv_sockaddr *address, int error)
{
    static const char launcher[] = "\0" RDZV_LAUNCHER_SOCKET;

    if (error == ECONNREFUSED && address->any.sa_family == AF_UNIX &&
        memcmp(address->local.sun_path, launcher, sizeof(launcher) - 1) == 0)
        return rdzv_fail(
            RDZV_ERR_NETWORK,
            "rdzv-run has ended, or its abstract socket is in another network "
            "namespace: for ranks in containers, give it --serve --endpoint unix:PATH");
    return fail_with(error);
}

enum rdzv_status rdzv_transport_open(struct rdzv_transport *transport,
                                     const struct rdzv_sockaddr *address,
                                     const struct rdzv_security *security)
{
    const int on = 1;

    *transport = (struct rdzv_transport){.address = *address};
    if (!rdzv_descriptor_open_socket(&transport->socket, address->any.sa_family))
        return fail_with(errno);

    int fd = transport->socket.fd;
    if (address->any.sa_family != AF_UNIX &&
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) < 0)
        return fail_with(errno);
    if (connect(fd, &address->any, address->size) < 0 && errno != EINPROGRESS && errno != EINTR)
        return fail_to_connect(address, errno);
    transport->tls = (struct rdzv_tls){.fd = fd, .own = security->token};
    return security->context ? rdzv_tls_open(&transport->tls, security->context) : RDZV_OK;
}

struct pollfd rdzv_transport_interest(const struct rdzv_transport *transport, bool has_output)
{
    bool needs_room = transport->established ? has_output : !transport->connected;

    return (struct pollfd){
        .fd = transport->socket.fd,
        .events = needs_room ? POLLIN | POLLOUT : POLLIN,
    };
}

/* TCP self-connect: nobody listens on a local port, and the kernel picks it for our end too. */
static bool is_connected_to_itself(int fd)
{
    struct rdzv_sockaddr ours = {.size = sizeof(ours.local)};
    struct rdzv_sockaddr theirs = {.size = sizeof(theirs.local)};

    return getsockname(fd, &ours.any, &ours.size) == 0 &&
           getpeername(fd, &theirs.any, &theirs.size) == 0 && ours.any.sa_family != AF_UNIX &&
           memcmp(&ours.any, &theirs.any, ours.size) == 0;
}

static enum rdzv_status finish_connecting(struct rdzv_transport *transport)
{
    int error;
    socklen_t size = sizeof(error);

    if (getsockopt(transport->socket.fd, SOL_SOCKET, SO_ERROR, &error, &size) < 0)
        return fail_with(errno);
    /* After a reset there may still be bytes to read, which show what kind of server it was. */
    if (error && error != ECONNRESET && error != EPIPE)
        return fail_with(error);
    if (is_connected_to_itself(transport->socket.fd))
        return fail_with(ECONNREFUSED);
    transport->connected = true;
    return RDZV_OK;
}

enum rdzv_status rdzv_transport_establish(struct rdzv_transport *transport)
{
    struct rdzv_tls *tls = &transport->tls;
    enum rdzv_status status = transport->connected ? RDZV_OK : finish_connecting(transport);

    if (status == RDZV_OK && tls->ssl)
        status = rdzv_tls_handshake(tls);
    transport->established = status == RDZV_OK && (!tls->ssl || tls->is_authenticated);
    return status;
}

/* In any other folder the owner decides who listens, as root does for the packaged service. */
static bool is_in_public_folder(const struct rdzv_sockaddr *address)
{
    struct sockaddr_un copy = address->local;
    struct stat folder;

    return stat(dirname(copy.sun_path), &folder) != 0 || (folder.st_mode & S_IWOTH);
}

static bool any_user_can_listen_at(const struct rdzv_sockaddr *address)
{
    if (address->any.sa_family == AF_UNIX)
        return address->local.sun_path[0] == '\0' || is_in_public_folder(address);
    return rdzv_is_loopback(address);
}

/* Whoever runs us as root through sudo trusts their own daemon. */
static bool ran_sudo(uid_t user)
{
    const char *caller = secure_getenv("SUDO_UID");
    char text[16];

    snprintf(text, sizeof(text), "%u", (unsigned)user);
    return geteuid() == 0 && caller && strcmp(caller, text) == 0;
}

static enum rdzv_status check_user(const struct rdzv_user_lookup *lookup, int fd,
                                   const struct rdzv_sockaddr *daemon)
{
    uid_t user;

    switch (rdzv_peer_user(lookup, fd, daemon, &user)) {
    case RDZV_PEER_KNOWN:
        if (rdzv_is_us_or_root(user) || ran_sudo(user))
            return RDZV_OK;
        return rdzv_fail(
            RDZV_ERR_DENIED,
            "denied: this daemon is run by user %u, who would see and could change all "
            "that we store; start your own with `rdzvd --listen unix:PATH`, and set "
            "RDZV_ENDPOINT=unix:PATH. If you trust that user, set RDZV_INSECURE=1",
            (unsigned)user);
    case RDZV_PEER_TRY_AGAIN:
        return fail_with(errno);
    case RDZV_PEER_CLOSED:
        return rdzv_fail(RDZV_ERR_UNREACHABLE, "the other side closed the connection");
    default:
        return rdzv_fail(
            RDZV_ERR_DENIED,
            "denied: the kernel cannot say which user runs this daemon, as under gVisor "
            "or through a forwarded port; use a socket file (unix:PATH) or a token, or "
            "set RDZV_INSECURE=1 if you trust every user of this machine");
    }
}

enum rdzv_status rdzv_transport_check_user(const struct rdzv_transport *transport,
                                           const struct rdzv_security *security)
{
    struct rdzv_sockaddr daemon = transport->address;
    int fd = transport->socket.fd;
    bool is_tcp = daemon.any.sa_family != AF_UNIX;

    if (security->context || security->trusts_any_user)
        return RDZV_OK;
    /* We may have dialled a wildcard address, which leads to loopback. */
    if (is_tcp && getpeername(fd, &daemon.any, &daemon.size) != 0)
        return fail_with(errno);
    if (!any_user_can_listen_at(&daemon))
        return RDZV_OK;

    struct rdzv_user_lookup lookup;
    enum rdzv_status status =
        rdzv_user_lookup_open(&lookup, is_tcp ? RDZV_ONE_TCP_PEER : RDZV_ONE_UNIX_PEER)
            ? check_user(&lookup, fd, &daemon)
            : fail_with(errno);
    rdzv_user_lookup_close(&lookup);
    return status;
}

void rdzv_transport_source(const struct rdzv_transport *transport, struct rdzv_sockaddr *out)
{
    *out = (struct rdzv_sockaddr){.size = sizeof(out->local)};
    if (getsockname(transport->socket.fd, &out->any, &out->size) != 0)
        *out = (struct rdzv_sockaddr){0};
}

enum rdzv_status rdzv_transport_read(struct rdzv_transport *transport, void *into, size_t capacity,
                                     size_t *received)
{
    if (transport->tls.ssl)
        return rdzv_tls_read(&transport->tls, into, capacity, received);

    ssize_t count = recv(transport->socket.fd, into, capacity, 0);
    *received = count > 0 ? (size_t)count : 0;
    if (count == 0)
        return rdzv_fail(RDZV_ERR_UNREACHABLE, "the other side closed the connection");
    if (count < 0 && errno != EAGAIN && errno != EINTR)
        return fail_with(errno);
    return RDZV_OK;
}

size_t rdzv_transport_write(struct rdzv_transport *transport, const void *bytes, size_t size)
{
    ssize_t count = transport->tls.ssl ? rdzv_tls_write(&transport->tls, bytes, size)
                                       : send(transport->socket.fd, bytes, size, MSG_NOSIGNAL);

    if (count >= 0)
        return (size_t)count;
    if (errno != EAGAIN && errno != EINTR)
        rdzv_transport_shut_down(transport);
    return 0;
}

void rdzv_transport_shut_down(struct rdzv_transport *transport)
{
    (void)shutdown(transport->socket.fd, SHUT_RDWR); /* It fails if the stream has ended already. */
}

void rdzv_transport_close(struct rdzv_transport *transport)
{
    rdzv_tls_close(&transport->tls);
    rdzv_descriptor_close(&transport->socket);
}

/* SPDX-License-Identifier: MIT */
/* Binds the configured addresses, accepts connections, and checks their source and user. */
#include "daemon/net/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/cidr.h"
#include "common/descriptor.h"
#include "common/error.h"
#include "common/path.h"
#include "common/socket_file.h"
#include "daemon/core/access.h"
#include "daemon/core/job.h"
#include "daemon/net/socket.h"

enum {
    ACCEPT_PAUSE_MS = 100,
    EXPLANATIONS_PER_SECOND = 16,
};

/* Closes the peer's socket, and logs the reason in the thread's error detail. */
static void hang_up(const struct listener *listener, const struct peer *peer, const char *verb)
{
    struct loop *loop = listener->loop;
    char name[CONNECTION_PEER_MAX];

    log_ratelimited(loop->logger, loop->core->now_ms, "%s %s on %s: %s", verb,
                    socket_name_peer(name, &peer->address), listener->name, rdzv_errmsg());
    close(peer->fd);
}

static bool is_listed(const struct loop *loop, const struct port *port, const struct peer *peer)
{
    const struct text_list *fixed = &loop->settings->torch_allow;
    struct cidr range;

    if (port->number != 0)
        return cidr_any_contains(blob_bytes(port->job->torch_sources), &peer->address);
    for (size_t i = 0; i < fixed->count; i++) {
        if (cidr_parse(fixed->items[i], &range) == RDZV_OK &&
            cidr_any_contains(rdzv_mem(&range, sizeof(range)), &peer->address))
            return true;
    }
    return false;
}

/* torchrun unpickles what it reads, so any writer on the port can run code as the job's owner. */
static bool admits_user(const struct loop *loop, const struct job *job, const struct peer *peer)
{
    struct identity who = peer_check_user(&loop->peer_finder, loop->settings, peer);

    switch (who.role) {
    case ROLE_ADMIN:
        return true;
    case ROLE_OTHER_USER:
        if (job->options.has_owner && job->options.owner == who.id)
            return true;
        rdzv_set_errmsg("it is user %u, who does not own the job; they need the port of a job "
                        "made by `store-cli job create NAME --torch --owner USER`",
                        (unsigned)who.id);
        return false;
    case ROLE_HUNG_UP:
        rdzv_set_errmsg("it hung up before the kernel could say which user it is");
        return false;
    default:
        rdzv_set_errmsg("the kernel cannot say which user it is, as under gVisor. If you trust "
                        "every user of this machine, give rdzvd --insecure, or set RDZV_INSECURE=1 "
                        "for rdzv-run");
        return false;
    }
}

/* Whether the peer may use a PyTorch port. If not, the thread's error detail says why. */
static bool port_admits(const struct loop *loop, const struct port *port, const struct peer *peer)
{
    bool has_sources = port->number ? blob_bytes(port->job->torch_sources).size > 0
                                    : loop->settings->torch_allow.count > 0;
    bool is_local = peer_is_local(&loop->peer_finder, peer);

    if (has_sources ? !is_listed(loop, port, peer) : !is_local) {
        rdzv_set_errmsg("its address is not among those of %s",
                        port->number ? "job create --allow" : "torch-allow");
        return false;
    }
    return !is_local || admits_user(loop, port->job, peer);
}

static void receive_torch_peer(const struct listener *listener, const struct peer *peer)
{
    struct loop *loop = listener->loop;

    if (port_admits(loop, listener->port, peer)) {
        socket_open(loop, peer->fd, &peer->address, listener->port->job);
    } else if (peer_closed_without_sending(peer)) {
        close(peer->fd); /* A port probe is not worth a log line. */
    } else {
        loop->core->counters.denials++;
        hang_up(listener, peer, "denied");
    }
}

/* Whether this peer must be the daemon's own user or root. */
static bool requires_own_user(const struct loop *loop, const struct peer *peer)
{
    const struct settings *settings = loop->settings;

    if (settings->key_file)
        return settings->own_user_only && peer->address.any.sa_family == AF_UNIX;
    return !settings->insecure ||
           (settings->own_user_only && peer_is_local(&loop->peer_finder, peer));
}

static bool is_admitted_by_group(const struct loop *loop, const struct peer *peer)
{
    return !loop->settings->own_user_only && peer->address.any.sa_family == AF_UNIX &&
           credentials_in_admin_group(&loop->credentials, peer->fd);
}

/* Rate limit: a refusal answers the peer's hello, and holds a descriptor until that arrives. */
static bool may_explain(struct listener *listener)
{
    uint64_t second = listener->loop->core->now_ms / 1000;

    if (second != listener->explanations_second) {
        listener->explanations_second = second;
        listener->explanations = 0;
    }
    return ++listener->explanations <= EXPLANATIONS_PER_SECOND;
}

static void receive_native_peer(struct listener *listener, const struct peer *peer)
{
    struct loop *loop = listener->loop;
    struct identity who = {ROLE_ADMIN, 0};

    if (requires_own_user(loop, peer))
        who = peer_check_user(&loop->peer_finder, loop->settings, peer);
    /* The check itself failed. A reconnecting rank retries after a close, but not a refusal. */
    if (who.role == ROLE_NOBODY) {
        hang_up(listener, peer, "dropped");
        return;
    }

    bool is_refused = who.role != ROLE_ADMIN && !is_admitted_by_group(loop, peer);
    if (is_refused && who.role != ROLE_HUNG_UP && !may_explain(listener)) {
        (void)access_check_credential(loop->core, &who); /* Counts the denial, and sets its text. */
        hang_up(listener, peer, "dropped");
        return;
    }

    struct channel *channel = socket_open(loop, peer->fd, &peer->address, NULL);
    if (channel && is_refused)
        channel->link.identity = who;
}

/* Backs off: the connection stays in the accept queue, so retrying at once would spin. */
static void pause_accepting(struct listener *listener)
{
    struct loop *loop = listener->loop;
    bool out_of_descriptors = errno == EMFILE || errno == ENFILE;
    char reason[128];

    log_ratelimited(loop->logger, loop->core->now_ms, "accept on %s: %s; new connections wait%s",
                    listener->name, strerror_r(errno, reason, sizeof(reason)),
                    out_of_descriptors ? ". Raise the limit on open files (LimitNOFILE, ulimit -n)"
                                       : "");
    event_del(listener->acceptable);
    timer_set(&loop->timers, &listener->resume_timer, loop->core->now_ms + ACCEPT_PAUSE_MS);
}

static void resume_accepting(struct timer *timer)
{
    struct listener *listener = container_of(timer, struct listener, resume_timer);

    if (event_add(listener->acceptable, NULL) != 0)
        pause_accepting(listener);
}

static void on_acceptable(evutil_socket_t listening_fd, short events, void *context)
{
    struct listener *listener = context;

    (void)events;
    loop_read_clock(listener->loop);
    if (!rdzv_reserve_standard_descriptors()) {
        pause_accepting(listener);
        return;
    }
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        struct peer peer = {.address.size = sizeof(peer.address.local)};

        peer.fd = accept4(listening_fd, &peer.address.any, &peer.address.size,
                          SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (peer.fd < 0) {
            if (rdzv_is_shortage(errno))
                pause_accepting(listener);
            return;
        }
        if (listener->port)
            receive_torch_peer(listener, &peer);
        else
            receive_native_peer(listener, &peer);
    }
}

static bool set_option(int fd, int level, int option, int value)
{
    return setsockopt(fd, level, option, &value, sizeof(value)) == 0;
}

/* Accepted sockets inherit these options, which saves system calls for each connection. */
static bool set_inherited_options(const struct listener *listener)
{
    if (listener->bound.any.sa_family == AF_UNIX)
        return true;
    return set_option(listener->fd, IPPROTO_TCP, TCP_NODELAY, 1) &&
           (!listener->port || peer_keep_alive(listener->fd));
}

static enum rdzv_status start_accepting(struct listener *listener)
{
    int fd = listener->fd;

    listener->bound.size = sizeof(listener->bound.local);
    if (getsockname(fd, &listener->bound.any, &listener->bound.size) != 0)
        return rdzv_fail_errno("use descriptor %d as a listening socket", fd);
    rdzv_sockaddr_format(listener->name, &listener->bound);
    if (credentials_check_exposure(listener->loop->settings, &listener->bound) != RDZV_OK)
        return RDZV_ERR_INVALID;

    /* The kernel lowers the backlog to its own maximum. */
    if (fcntl(fd, F_SETFD, FD_CLOEXEC) != 0 || fcntl(fd, F_SETFL, O_NONBLOCK) != 0 ||
        !set_inherited_options(listener) || listen(fd, INT_MAX) != 0)
        return rdzv_fail_errno("listen on %s", listener->name);

    listener->acceptable =
        event_new(listener->loop->base, fd, EV_READ | EV_PERSIST, on_acceptable, listener);
    if (!listener->acceptable || event_add(listener->acceptable, NULL) != 0)
        return rdzv_fail_errno("watch %s", listener->name);
    return RDZV_OK;
}

enum rdzv_status listener_adopt(struct loop *loop, int fd, struct port *port, struct listener **out)
{
    struct listener *listener = malloc(sizeof(*listener));

    if (!listener) {
        close(fd);
        return rdzv_fail_nomem("a listener");
    }
    *listener = (struct listener){
        .port = port, .loop = loop, .fd = fd, .resume_timer.fire = resume_accepting};
    if (port)
        LIST_INSERT_HEAD(&port->listeners, listener, in_port);
    else
        TAILQ_INSERT_TAIL(&loop->listeners, listener, in_loop);

    enum rdzv_status status = start_accepting(listener);
    if (status != RDZV_OK) {
        int error = errno;

        listener_close(listener);
        errno = error;
    } else if (out) {
        *out = listener;
    }
    return status;
}

bool listener_bind(int fd, const struct rdzv_sockaddr *address)
{
    int family = address->any.sa_family;

    rdzv_socket_file_remove_stale(address);
    return (family == AF_UNIX || set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1)) &&
           (family != AF_INET6 || set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1)) &&
           bind(fd, &address->any, address->size) == 0;
}

/* With a key, the peer's user ID decides its rights, so everybody may connect to the file. */
static bool open_to_users(const struct loop *loop, const struct rdzv_sockaddr *address)
{
    return !loop->core->has_credentials || !rdzv_socket_file(address) ||
           chmod(rdzv_socket_file(address), DEFFILEMODE) == 0;
}

enum rdzv_status listener_open(struct loop *loop, const struct rdzv_sockaddr *address,
                               struct port *port)
{
    char name[RDZV_ADDRESS_TEXT_MAX];
    struct listener *listener;

    rdzv_sockaddr_format(name, address);

    int fd = rdzv_reserve_standard_descriptors()
                 ? socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0)
                 : -1;
    if (fd < 0 || !listener_bind(fd, address) || !open_to_users(loop, address)) {
        int error = errno;

        if (fd >= 0)
            close(fd);
        errno = error;
        return rdzv_fail_errno("listen on %s", name);
    }

    enum rdzv_status status = listener_adopt(loop, fd, port, &listener);
    if (status == RDZV_OK)
        listener->owns_file = true;
    return status;
}

enum rdzv_status listeners_open(struct loop *loop, const char *text, struct port *port)
{
    struct rdzv_address address;
    struct rdzv_sockaddr resolved[RDZV_RESOLVED_MAX];
    size_t count = 0;
    size_t opened = 0;
    enum rdzv_status status = rdzv_address_parse(text, &address);

    if (status == RDZV_OK && port && address.is_unix)
        status = rdzv_fail(RDZV_ERR_INVALID, "listen on %s: PyTorch speaks only TCP",
                           RDZV_ESCAPED(rdzv_str(text)));
    if (status == RDZV_OK) {
        rdzv_address_make_absolute(&address); /* An embedding program may call chdir(). */
        status = rdzv_address_resolve(&address, resolved, &count);
    }
    for (size_t i = 0; i < count; i++) {
        status = listener_open(loop, &resolved[i], port);
        /* A name such as localhost may have an address in a family that this host lacks. */
        if (status != RDZV_OK && errno != EADDRNOTAVAIL && errno != EAFNOSUPPORT)
            return status;
        opened += status == RDZV_OK;
    }
    return opened > 0 ? RDZV_OK : status;
}

void listener_close(struct listener *listener)
{
    if (listener->owns_file && rdzv_socket_file(&listener->bound))
        unlink(rdzv_socket_file(&listener->bound));
    if (listener->acceptable)
        event_free(listener->acceptable);
    close(listener->fd);
    timer_stop(&listener->loop->timers, &listener->resume_timer);
    if (listener->port)
        LIST_REMOVE(listener, in_port);
    else
        TAILQ_REMOVE(&listener->loop->listeners, listener, in_loop);
    free(listener);
}

void listener_advertise(const struct loop *loop, const struct listener *listener,
                        struct rdzv_address *out)
{
    rdzv_address_from_sockaddr(&listener->bound, out);
    if (out->is_unix)
        return;
    if (loop->advertised_host[0])
        memcpy(out->host, loop->advertised_host, sizeof(out->host));
    else if (rdzv_sockaddr_is_wildcard(&listener->bound) &&
             gethostname(out->host, sizeof(out->host) - 1) != 0)
        snprintf(out->host, sizeof(out->host), "localhost");
}

void listeners_choose_endpoint(struct loop *loop)
{
    const struct listener *listener;
    const char *advertised = loop->settings->advertise;
    struct rdzv_address address;
    struct rdzv_endpoint endpoint;

    TAILQ_FOREACH (listener, &loop->listeners, in_loop) {
        if (listener->bound.any.sa_family != AF_UNIX)
            break;
    }
    listener_advertise(loop, listener ? listener : TAILQ_FIRST(&loop->listeners), &address);
    rdzv_address_make_absolute(&address); /* An inherited socket may have a relative path. */
    rdzv_address_format(loop->endpoint, &address);
    if (advertised && !address.is_unix &&
        rdzv_endpoint_parse_with_port(advertised, address.port, &endpoint) == RDZV_OK)
        rdzv_endpoint_format(loop->endpoint, &endpoint);
    if (rdzv_address_is_relative(&address))
        log_line(loop->logger, RDZV_LOG_WARNING,
                 "jobs are told %s, which works only from this folder: its whole path is over 107 "
                 "bytes, or not ours to enter. Listen in a folder nearer the root",
                 loop->endpoint);
}

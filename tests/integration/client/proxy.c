/* SPDX-License-Identifier: MIT */
/* Copies bytes between pairs of sockets, until it is told, or decides, to fail. */
#include "tests/integration/client/proxy.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/integration/client/fixture.h"
#include "tests/integration/client/raw.h"
#include "tests/lib/random.h"

enum {
    SOCKETS_MAX = 64, /* A client's is even, and its daemon's follows it. */
    STOP_POLL_MS = 5,
};

struct proxy {
    struct listener listener;
    const char *daemon_endpoint;
    size_t cut_within;
    uint64_t random;
    pthread_t thread;
    atomic_bool stopping;
    _Atomic enum proxy_mode mode;
    atomic_uint connections, cuts;
    atomic_uint first_audible; /* Connections with lower numbers are silenced. */
    atomic_size_t reads[2], bytes[2], cut_at[2];
    struct pollfd fds[SOCKETS_MAX + 1]; /* The last is the listener. */
    size_t bytes_left[SOCKETS_MAX / 2];
    unsigned numbers[SOCKETS_MAX / 2];
};

static void close_pair(struct proxy *proxy, size_t pair)
{
    for (size_t i = 2 * pair; i < 2 * pair + 2; i++) {
        if (proxy->fds[i].fd >= 0)
            close(proxy->fds[i].fd);
        proxy->fds[i] = (struct pollfd){.fd = -1};
    }
}

static struct pollfd watch(int fd)
{
    /* The daemon's may be a Unix socket, which has no delay to turn off. */
    (void)setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return (struct pollfd){.fd = fd, .events = POLLIN};
}

static void accept_pair(struct proxy *proxy)
{
    size_t pair = 0;

    while (proxy->fds[2 * pair].fd >= 0 || proxy->fds[2 * pair + 1].fd >= 0)
        ck_assert_uint_lt(++pair, SOCKETS_MAX / 2);
    proxy->numbers[pair] = proxy->connections++;
    proxy->fds[2 * pair] = watch(raw_accept(&proxy->listener));
    proxy->fds[2 * pair + 1] = watch(raw_try_connect(proxy->daemon_endpoint));
    if (proxy->fds[2 * pair + 1].fd < 0)
        close_pair(proxy, pair);
    proxy->bytes_left[pair] =
        proxy->cut_within ? random_below(&proxy->random, proxy->cut_within) : SIZE_MAX;
}

static void forward(struct proxy *proxy, size_t from)
{
    enum proxy_direction direction = from % 2;
    size_t *bytes_left = &proxy->bytes_left[from / 2];
    char bytes[65536];
    ssize_t received = recv(proxy->fds[from].fd, bytes, sizeof(bytes), 0);

    if (proxy->mode == PROXY_DROP_ALL || proxy->numbers[from / 2] < proxy->first_audible) {
        if (received <= 0) {
            close(proxy->fds[from].fd);
            proxy->fds[from].fd = -1;
        }
        return;
    }
    if (received > 0 && direction == FROM_DAEMON && proxy->mode == PROXY_DROP_REPLIES)
        return;

    size_t until_cut = proxy->cut_at[direction] - proxy->bytes[direction];
    size_t size = received > 0 ? MIN((size_t)received, MIN(*bytes_left, until_cut)) : 0;
    bool cuts = size == *bytes_left || size == until_cut;

    if (size == until_cut)
        proxy->cut_at[direction] = SIZE_MAX;
    *bytes_left -= size;
    proxy->cuts += cuts;
    proxy->reads[direction] += size > 0;
    proxy->bytes[direction] += size;
    if (size == 0 || !raw_write(proxy->fds[from ^ 1].fd, bytes, size) || cuts)
        close_pair(proxy, from / 2);
}

static void *run_proxy(void *argument)
{
    struct proxy *proxy = argument;

    while (!proxy->stopping) {
        /* A change of user signals every thread. */
        if (poll(proxy->fds, ARRAY_SIZE(proxy->fds), STOP_POLL_MS) < 0) {
            ck_assert_int_eq(errno, EINTR);
            continue;
        }
        for (size_t i = 0; i < SOCKETS_MAX; i++) {
            if (proxy->mode == PROXY_REFUSE)
                close_pair(proxy, i / 2);
            else if (proxy->fds[i].revents)
                forward(proxy, i);
        }
        if (proxy->fds[SOCKETS_MAX].revents)
            accept_pair(proxy);
    }
    return NULL;
}

struct proxy *proxy_start(const char *daemon_endpoint, size_t cut_within)
{
    struct proxy *proxy = calloc(1, sizeof(*proxy));

    ck_assert_ptr_nonnull(proxy);
    proxy->listener = raw_listen();
    proxy->daemon_endpoint = daemon_endpoint;
    proxy->cut_within = cut_within;
    proxy->random = cut_within ? random_seed() : 0;
    proxy->cut_at[TO_DAEMON] = proxy->cut_at[FROM_DAEMON] = SIZE_MAX;
    for (size_t i = 0; i < SOCKETS_MAX; i++)
        proxy->fds[i].fd = -1;
    proxy->fds[SOCKETS_MAX] = watch(proxy->listener.fd);
    ck_assert_int_eq(pthread_create(&proxy->thread, NULL, run_proxy, proxy), 0);
    return proxy;
}

const char *proxy_endpoint(const struct proxy *proxy)
{
    return proxy->listener.endpoint;
}

void proxy_set_mode(struct proxy *proxy, enum proxy_mode mode)
{
    proxy->mode = mode;
}

void proxy_silence_open_connections(struct proxy *proxy)
{
    proxy->first_audible = proxy->connections;
}

void proxy_cut_after(struct proxy *proxy, enum proxy_direction direction, size_t bytes)
{
    proxy->cut_at[direction] = bytes == SIZE_MAX ? SIZE_MAX : proxy->bytes[direction] + bytes;
}

struct proxy_counts proxy_counts(const struct proxy *proxy)
{
    return (struct proxy_counts){
        .connections = proxy->connections,
        .cuts = proxy->cuts,
        .reads = {proxy->reads[TO_DAEMON], proxy->reads[FROM_DAEMON]},
        .bytes = {proxy->bytes[TO_DAEMON], proxy->bytes[FROM_DAEMON]},
    };
}

unsigned proxy_stop(struct proxy *proxy)
{
    proxy->stopping = true;
    pthread_join(proxy->thread, NULL);
    for (size_t pair = 0; pair < SOCKETS_MAX / 2; pair++)
        close_pair(proxy, pair);
    close(proxy->listener.fd);

    unsigned cuts = proxy->cuts;
    free(proxy);
    return cuts;
}

/* SPDX-License-Identifier: MIT */
/*
 * The floor for any store: an epoll loop that answers each read with one write, and does no work.
 * Given a number of clients, it serves rounds: after its first, a client's message is answered only
 * once all have sent theirs, as a join, a broadcast and a barrier are.
 */
#include <err.h>
#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

enum {
    EVENTS_PER_TURN = 1024,
    SPARE_DESCRIPTORS = 64,
};

struct client {
    bool greeted;
    ssize_t size;
    char message[240];
};

struct round {
    long size, arrived;
    struct client *clients; /* By descriptor. */
};

static void watch(int poller, int fd)
{
    if (epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}}) != 0)
        err(1, "watch a socket");
}

static int listen_on_loopback(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);

    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) != 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof(address)) != 0 || listen(fd, INT_MAX) != 0 ||
        getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}) != 0)
        err(1, "listen");
    fprintf(stderr, "listening on 127.0.0.1:%u\nready\n", ntohs(address.sin_port));
    return fd;
}

static void accept_all(int poller, int listener)
{
    for (int fd; (fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0;)
        watch(poller, fd);
}

static void echo(int fd)
{
    static char bytes[64 * 1024];
    ssize_t size = recv(fd, bytes, sizeof(bytes), 0);

    if (size <= 0 || send(fd, bytes, (size_t)size, MSG_NOSIGNAL) != size)
        close(fd);
}

static void end_round(struct round *round)
{
    for (int fd = 0; fd < round->size + SPARE_DESCRIPTORS; fd++) {
        const struct client *client = &round->clients[fd];

        if (client->greeted && send(fd, client->message, (size_t)client->size, MSG_NOSIGNAL) < 0)
            err(1, "answer a round");
    }
    round->arrived = 0;
}

static void echo_in_round(struct round *round, int fd)
{
    if (fd >= round->size + SPARE_DESCRIPTORS)
        errx(1, "more than %ld clients have connected", round->size);

    struct client *client = &round->clients[fd];
    if (!client->greeted) {
        client->greeted = true;
        echo(fd);
        return;
    }
    client->size = recv(fd, client->message, sizeof(client->message), 0);
    if (client->size <= 0)
        close(fd);
    else if (++round->arrived == round->size)
        end_round(round);
}

int main(int argc, char **argv)
{
    struct round round = {.size = argc > 1 ? strtol(argv[1], NULL, 10) : 0};

    round.clients = calloc((size_t)round.size + SPARE_DESCRIPTORS, sizeof(*round.clients));
    if (argc > 2 || round.size < 0 || !round.clients)
        errx(2, "usage: echo [CLIENTS]");

    struct epoll_event events[EVENTS_PER_TURN];
    int poller = epoll_create1(0);
    int listener = listen_on_loopback();

    watch(poller, listener);
    for (int count; (count = epoll_wait(poller, events, EVENTS_PER_TURN, -1)) >= 0;) {
        for (int i = 0; i < count; i++) {
            if (events[i].data.fd == listener)
                accept_all(poller, listener);
            else if (round.size > 0)
                echo_in_round(&round, events[i].data.fd);
            else
                echo(events[i].data.fd);
        }
    }
    err(1, "wait for events");
}

/* SPDX-License-Identifier: MIT */
/*
 * Plays a script on many connections at once, prints the milliseconds that it took, and holds them
 * open until standard input ends.
 */
#include "bench/store/load.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "common/address.h"
#include "common/clock.h"
#include "common/units.h"

enum {
    CONNECTS_PER_TURN = 64,
    EVENTS_PER_TURN = 256,
    HANG_MS = 120 * 1000
};

static const struct script {
    const char *name;
    script_fn *play;
    bool to_echo; /* The server is the bare loop, which sends back what it gets. */
} scripts[] = {
    {"native-add", native_add, false},
    {"native-start", native_start, false},
    {"native-all-gather", native_all_gather, false},
    {"native-keys", native_keys, false},
    {"native-waiters", native_waiters, false},
    {"native-jobs", native_jobs, false},
    {"native-value", native_value, false},
    {"echo-add", native_add, true},
    {"echo-start", native_start, true},
    {"echo-storm", torch_storm, true},
    {"torch-add", torch_add, false},
    {"torch-storm", torch_storm, false},
    {"torch-all-gather", torch_all_gather, false},
    {"valkey-add", valkey_add, false},
};

struct load {
    const struct script *script;
    struct plan plan;
    struct rdzv_sockaddr server;
    struct rdzv_token token;
    SSL_CTX *tls_context; /* NULL for plain text. */
    int poller;
    uint32_t finished;
};

void die(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    fprintf(stderr, "load: ");
    vfprintf(stderr, format, arguments);
    fprintf(stderr, "\n");
    va_end(arguments);
    exit(EXIT_FAILURE);
}

void fill_part(uint8_t part[PART_SIZE], uint32_t rank)
{
    for (size_t i = 0; i < PART_SIZE; i += sizeof(uint32_t))
        rdzv_store_u32(part + i, rank * 2654435761U + (uint32_t)i + 1);
}

static void send_some(struct player *player)
{
    while (player->sent < player->request.size &&
           (!player->tls.ssl || player->tls.is_authenticated)) {
        const uint8_t *bytes = player->request.data + player->sent;
        size_t left = player->request.size - player->sent;
        ssize_t size = player->tls.ssl ? rdzv_tls_write(&player->tls, bytes, left)
                                       : send(player->fd, bytes, left, MSG_NOSIGNAL);

        if (size < 0 && errno != EAGAIN)
            die("client %u could not send: %s", player->index, strerror(errno));
        if (size < 0)
            return;
        player->sent += (size_t)size;
    }
}

static void begin_exchange(struct load *load, struct player *player)
{
    player->request.size = player->expected.size = player->unknown = player->tail.size = 0;
    player->sent = player->received = 0;
    if (!load->script->play(player, &load->plan)) {
        load->finished++;
        return;
    }
    if (load->script->to_echo) {
        player->expected.size = player->unknown = 0;
        player->tail = rdzv_mem(player->request.data, player->request.size);
    }
    if (player->request.failed || player->expected.failed)
        die("out of memory");
    player->step++;
    send_some(player);
}

static void check_reply(struct player *player, const uint8_t *bytes, size_t size)
{
    const struct rdzv_bytes parts[] = {
        {player->expected.data, player->expected.size}, {NULL, player->unknown}, player->tail};
    size_t start = 0;

    for (size_t i = 0; i < ARRAY_SIZE(parts) && size > 0; start += parts[i++].size) {
        size_t at = player->received - start;

        if (at >= parts[i].size)
            continue;

        size_t length = MIN(size, parts[i].size - at);
        if (!parts[i].data)
            memcpy(player->learnt + at, bytes, length);
        else if (memcmp((const uint8_t *)parts[i].data + at, bytes, length) != 0)
            die("client %u got a wrong reply in exchange %u: \"%s\"", player->index, player->step,
                RDZV_ESCAPED(rdzv_mem(bytes, size)));
        player->received += length;
        bytes += length;
        size -= length;
    }
    if (size > 0)
        die("client %u got %zu bytes too many in exchange %u", player->index, size, player->step);
}

static size_t receive(struct player *player, uint8_t *into, size_t capacity)
{
    size_t received = 0;

    if (player->tls.ssl) {
        if (rdzv_tls_read(&player->tls, into, capacity, &received) != RDZV_OK)
            die("client %u: %s", player->index, rdzv_errmsg());
        return received;
    }

    ssize_t size = recv(player->fd, into, capacity, 0);
    if (size == 0 || (size < 0 && errno != EAGAIN))
        die("client %u lost its connection in exchange %u", player->index, player->step);
    return size < 0 ? 0 : (size_t)size;
}

static void serve(struct load *load, struct player *player)
{
    static uint8_t bytes[1024 * 1024];
    size_t size;

    /* Events come on edges, and a read that leaves room has emptied the socket. */
    do {
        size = receive(player, bytes, sizeof(bytes));
        check_reply(player, bytes, size);
        if (size > 0 &&
            player->received == player->expected.size + player->unknown + player->tail.size)
            begin_exchange(load, player);
    } while (size == sizeof(bytes));
    send_some(player);
}

static void connect_player(struct load *load, struct player *player)
{
    /* A reset leaves no port in TIME_WAIT, which would starve the next run. */
    const struct linger reset_on_close = {.l_onoff = 1};
    struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLET, .data.ptr = player};
    int fd = player->fd = socket(AF_INET, SOCK_STREAM, 0);

    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) != 0 ||
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset_on_close, sizeof(reset_on_close)) != 0 ||
        connect(fd, &load->server.any, load->server.size) != 0 ||
        fcntl(fd, F_SETFL, O_NONBLOCK) != 0 ||
        epoll_ctl(load->poller, EPOLL_CTL_ADD, fd, &event) != 0)
        die("client %u could not connect: %s", player->index, strerror(errno));
    player->tls = (struct rdzv_tls){.fd = fd, .own = &load->token};
    if (load->tls_context && rdzv_tls_open(&player->tls, load->tls_context) != RDZV_OK)
        die("%s", rdzv_errmsg());
    begin_exchange(load, player);
}

static void play(struct load *load, struct player *players)
{
    struct epoll_event events[EVENTS_PER_TURN];

    for (uint32_t connected = 0; load->finished < load->plan.clients;) {
        for (int i = 0; i < CONNECTS_PER_TURN && connected < load->plan.clients; i++, connected++) {
            players[connected].index = connected;
            connect_player(load, &players[connected]);
        }

        bool all_connected = connected == load->plan.clients;
        int count = epoll_wait(load->poller, events, EVENTS_PER_TURN, all_connected ? HANG_MS : 0);
        if (count < 0 || (count == 0 && all_connected))
            die("the server has stopped answering, with %u clients finished", load->finished);
        for (int i = 0; i < count; i++)
            serve(load, events[i].data.ptr);
    }
}

static uint32_t parse_count(const char *text)
{
    int64_t count;

    if (rdzv_parse_int(text, 0, INT32_MAX, &count) != RDZV_OK)
        die("%s", rdzv_errmsg());
    return (uint32_t)count;
}

static void read_arguments(struct load *load, int argc, char **argv)
{
    const char *token = getenv("RDZV_TOKEN");

    for (size_t i = 0; argc == 6 && i < ARRAY_SIZE(scripts); i++) {
        if (strcmp(argv[1], scripts[i].name) == 0)
            load->script = &scripts[i];
    }
    if (!load->script)
        die("usage: load SCRIPT PORT CLIENTS ROUNDS DEPTH; bench/run knows the scripts");
    load->server = (struct rdzv_sockaddr){
        .size = sizeof(load->server.v4),
        .v4 = {.sin_family = AF_INET,
               .sin_port = htons((uint16_t)parse_count(argv[2])),
               .sin_addr.s_addr = htonl(INADDR_LOOPBACK)},
    };
    load->plan = (struct plan){parse_count(argv[3]), parse_count(argv[4]), parse_count(argv[5])};
    if (token && (rdzv_token_parse(rdzv_str(token), &load->token) != RDZV_OK ||
                  rdzv_tls_context_new(false, &load->tls_context) != RDZV_OK))
        die("%s", rdzv_errmsg());
}

int main(int argc, char **argv)
{
    struct load load = {.poller = epoll_create1(0)};

    read_arguments(&load, argc, argv);

    struct player *players = calloc(load.plan.clients, sizeof(*players));
    if (!players || load.poller < 0)
        die("set up %u clients: %s", load.plan.clients, strerror(errno));

    uint64_t began_ms = rdzv_now_ms();
    play(&load, players);
    printf("%" PRIu64 "\n", rdzv_now_ms() - began_ms);
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    _exit(EXIT_SUCCESS);
}

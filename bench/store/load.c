/* SPDX-License-Identifier: MIT */
/*
 * One load generator for every store. It plays a script on many connections at once, prints the
 * milliseconds that it took, and holds them open until standard input ends. A script with
 * heartbeats first goes on to those, and prints the milliseconds of each interval. One that
 * resumes reads another server's address from standard input, and takes its sessions there.
 */
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

#include "bench/store/connection.h"
#include "bench/store/scripts.h"
#include "bench/store/simulated_relay.h"
#include "client/link.h"
#include "common/clock.h"
#include "common/units.h"

enum {
    CONNECTS_PER_TURN = 64,
    EVENTS_PER_TURN = 256,
    HANG_MS = 120 * 1000,
    REDIALS_MAX = 5,
    FIXED_ARGUMENTS = 6,
};

static const struct script {
    const char *name;
    script_fn *play;
    bool to_echo;
    bool has_heartbeats;
    bool resumes;
} scripts[] = {
    {"native-add", .play = native_add},
    {"native-start", .play = native_start},
    {"native-heartbeats", .play = native_start, .has_heartbeats = true},
    {"native-resume", .play = native_start, .resumes = true},
    {"native-all-gather", .play = native_all_gather},
    {"native-keys", .play = native_keys},
    {"native-waiters", .play = native_waiters},
    {"native-jobs", .play = native_jobs},
    {"native-value", .play = native_value},
    {"echo-add", .play = native_add, .to_echo = true},
    {"echo-start", .play = native_start, .to_echo = true},
    {"echo-storm", .play = torch_storm, .to_echo = true},
    {"echo-heartbeats", .play = native_start, .to_echo = true, .has_heartbeats = true},
    {"torch-add", .play = torch_add},
    {"torch-storm", .play = torch_storm},
    {"torch-all-gather", .play = torch_all_gather},
    {"valkey-add", .play = valkey_add},
};

/* A connection, and who uses it: one player, or a simulated relay with a node's. */
struct seat {
    struct connection connection;
    struct player *player;
    struct simulated_relay *relay;
    int redials;
};

struct load {
    const struct script *script;
    struct plan plan;
    struct game game;
    struct rdzv_sockaddr *addresses; /* The server's, or each real relay's. */
    uint32_t address_count;
    struct rdzv_token token;
    SSL_CTX *tls_context; /* NULL for plain text. */
    int poller;
    struct player *players;
    struct seat *seats;
    uint32_t players_per_seat;
    uint32_t connected; /* Players. */
};

/* When a node's ranks send their heartbeats, within each interval. */
struct beat {
    uint64_t phase_ns;
    uint32_t first_rank;
};

static void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);

    if (!memory)
        errx(1, "out of memory");
    return memory;
}

static void send_requests(struct seat *seat)
{
    connection_send(&seat->connection,
                    seat->relay ? simulated_relay_output(seat->relay) : &seat->player->request);
}

static void dial(struct load *load, struct seat *seat)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLET, .data.ptr = seat};
    uint32_t node = seat->player->index / RANKS_PER_NODE;

    connection_open(&seat->connection, &load->addresses[node % load->address_count],
                    load->tls_context, &load->token);
    if (epoll_ctl(load->poller, EPOLL_CTL_ADD, seat->connection.fd, &event) != 0)
        err(1, "watch a socket");
    send_requests(seat);
}

/* The daemon drops a connection that waits too long for its handshake, and a relay dials again. */
static void redial(struct load *load, struct seat *seat)
{
    if (!seat->relay || seat->relay->hello.finished || seat->redials++ == REDIALS_MAX)
        errx(1, "client %u lost its connection in exchange %u", seat->player->index,
             seat->player->step);
    connection_close(&seat->connection);
    simulated_relay_greet_again(seat->relay);
    dial(load, seat);
}

static void serve(struct load *load, struct seat *seat)
{
    static uint8_t bytes[1024 * 1024];
    size_t size;

    /* Events come on edges, and a read that leaves room has emptied the socket. */
    do {
        if (!connection_receive(&seat->connection, bytes, sizeof(bytes), &size)) {
            redial(load, seat);
            return;
        }
        if (seat->relay)
            simulated_relay_receive(seat->relay, &load->game, rdzv_mem(bytes, size));
        else
            player_receive(seat->player, &load->game, rdzv_mem(bytes, size));
    } while (size == sizeof(bytes));
    send_requests(seat);
}

static void serve_ready(struct load *load, int timeout_ms)
{
    struct epoll_event events[EVENTS_PER_TURN];
    int count = epoll_wait(load->poller, events, EVENTS_PER_TURN, timeout_ms);

    if (count < 0 || (count == 0 && timeout_ms > 0))
        errx(1, "the server has stopped answering, with %u clients finished", load->game.finished);
    for (int i = 0; i < count; i++)
        serve(load, events[i].data.ptr);
}

static void connect_next(struct load *load)
{
    uint32_t first = load->connected;
    uint32_t count = MIN(load->players_per_seat, load->plan.clients - first);
    struct seat *seat = &load->seats[first / load->players_per_seat];

    for (; load->connected < first + count; load->connected++) {
        load->players[load->connected].index = load->connected;
        player_start(&load->players[load->connected], &load->game);
    }
    seat->player = &load->players[first];
    if (load->plan.route == ROUTE_SIMULATED_RELAYS) {
        seat->relay = allocate(1, sizeof(*seat->relay));
        simulated_relay_start(seat->relay, &load->plan, seat->player, count);
    }
    dial(load, seat);
}

/* Plays until all have finished, and prints the time since @p began_ms. */
static void play(struct load *load, uint64_t began_ms)
{
    while (load->game.finished < load->plan.clients) {
        for (int i = 0; i < CONNECTS_PER_TURN && load->connected < load->plan.clients; i++)
            connect_next(load);
        serve_ready(load, load->connected == load->plan.clients ? HANG_MS : 0);
    }
    printf("%" PRIu64 "\n", rdzv_now_ms() - began_ms);
    fflush(stdout);
}

static int compare_beats(const void *left, const void *right)
{
    const struct beat *a = left, *b = right;

    return (a->phase_ns > b->phase_ns) - (a->phase_ns < b->phase_ns);
}

/* epoll's timeout counts milliseconds, which would make neighbouring nodes beat together. */
static void sleep_until(uint64_t ns)
{
    const struct timespec until = {(time_t)(ns / 1000000000), (long)(ns % 1000000000)};

    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR)
        continue;
}

static void beat(struct load *load, uint32_t first_rank, uint32_t node_size)
{
    uint32_t end = MIN(first_rank + node_size, load->plan.clients);

    for (uint32_t rank = first_rank; rank < end; rank++)
        player_start(&load->players[rank], &load->game);
    for (uint32_t rank = first_rank; rank < end; rank += load->players_per_seat)
        send_requests(&load->seats[rank / load->players_per_seat]);
}

/* As in librdzv, the ranks of a node beat together, at a phase that its own clock gives. */
static void keep_beating(struct load *load)
{
    const uint64_t interval_ns = RDZV_HEARTBEAT_MAX_MS * UINT64_C(1000000);
    /* The bare loop has no relays, so each of its clients stands for a node. */
    uint32_t node_size = load->game.to_echo ? 1 : RANKS_PER_NODE;
    uint32_t nodes = (load->plan.clients + node_size - 1) / node_size;
    struct beat *beats = allocate(nodes, sizeof(*beats));

    for (uint32_t node = 0; node < nodes; node++)
        beats[node] = (struct beat){rdzv_mix(node + 1) % interval_ns, node * node_size};
    qsort(beats, nodes, sizeof(*beats), compare_beats);
    for (uint32_t round = 0; round < load->plan.rounds; round++) {
        uint64_t began_ms = rdzv_now_ms();

        load->game.script = native_heartbeat;
        load->game.finished = 0;
        for (uint32_t i = 0; i < nodes; i++) {
            sleep_until(began_ms * 1000000 + beats[i].phase_ns);
            beat(load, beats[i].first_rank, node_size);
            serve_ready(load, 0);
        }
        sleep_until(began_ms * 1000000 + interval_ns);
        play(load, began_ms);
    }
    free(beats);
}

static void check(enum rdzv_status status)
{
    if (status != RDZV_OK)
        errx(1, "%s", rdzv_errmsg());
}

static uint32_t parse_count(const char *text)
{
    int64_t count;

    check(rdzv_parse_int(text, 0, INT32_MAX, &count));
    return (uint32_t)count;
}

static void resolve_addresses(struct load *load, char **texts, uint32_t count)
{
    struct rdzv_sockaddr resolved[RDZV_RESOLVED_MAX];
    struct rdzv_address address;
    size_t found;

    load->addresses = allocate(count, sizeof(*load->addresses));
    load->address_count = count;
    for (uint32_t i = 0; i < count; i++) {
        check(rdzv_address_parse(texts[i], &address));
        check(rdzv_address_resolve(&address, resolved, &found));
        load->addresses[i] = resolved[0];
    }
}

static void resume(struct load *load)
{
    char line[RDZV_ADDRESS_TEXT_MAX];

    if (!fgets(line, sizeof(line), stdin))
        errx(1, "no address to resume at");
    line[strcspn(line, "\n")] = '\0';
    free(load->addresses);
    resolve_addresses(load, &(char *){line}, 1);
    for (uint32_t first = 0; first < load->plan.clients; first += load->players_per_seat)
        connection_close(&load->seats[first / load->players_per_seat].connection);
    load->plan.takeovers++;
    load->connected = load->game.finished = 0;
    load->game.script = native_resume;
    play(load, rdzv_now_ms());
}

static void read_arguments(struct load *load, int argc, char **argv)
{
    const char *token = getenv("RDZV_TOKEN");

    for (size_t i = 0; argc >= FIXED_ARGUMENTS && i < ARRAY_SIZE(scripts); i++) {
        if (strcmp(argv[1], scripts[i].name) == 0)
            load->script = &scripts[i];
    }
    if (!load->script)
        errx(1, "usage: load SCRIPT SERVER CLIENTS ROUNDS DEPTH [simulated | RELAY...]; "
                "bench/run knows the scripts");
    load->plan = (struct plan){.clients = parse_count(argv[3]),
                               .rounds = parse_count(argv[4]),
                               .depth = parse_count(argv[5])};
    if (argc > FIXED_ARGUMENTS)
        load->plan.route = strcmp(argv[FIXED_ARGUMENTS], "simulated") == 0 ? ROUTE_SIMULATED_RELAYS
                                                                           : ROUTE_REAL_RELAYS;
    if (token)
        check(rdzv_token_parse(rdzv_str(token), &load->token));
    if (load->plan.route == ROUTE_REAL_RELAYS) {
        resolve_addresses(load, argv + FIXED_ARGUMENTS, (uint32_t)(argc - FIXED_ARGUMENTS));
        check(rdzv_relay_digest(argv[2], &load->token, load->plan.relay_digest));
        return;
    }
    resolve_addresses(load, &argv[2], 1);
    if (token)
        check(rdzv_tls_context_new(false, &load->tls_context));
}

int main(int argc, char **argv)
{
    static struct load load;

    read_arguments(&load, argc, argv);
    load.poller = epoll_create1(0);
    if (load.poller < 0)
        err(1, "create a poller");
    load.players_per_seat = load.plan.route == ROUTE_SIMULATED_RELAYS ? RANKS_PER_NODE : 1;
    load.players = allocate(load.plan.clients, sizeof(*load.players));
    load.seats = allocate(load.plan.clients / load.players_per_seat + 1, sizeof(*load.seats));
    load.game = (struct game){
        .script = load.script->play, .plan = &load.plan, .to_echo = load.script->to_echo};

    play(&load, rdzv_now_ms());
    if (load.script->has_heartbeats)
        keep_beating(&load);
    if (load.script->resumes)
        resume(&load);
    while (getchar() != EOF)
        continue;
    _exit(EXIT_SUCCESS);
}

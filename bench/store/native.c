/* SPDX-License-Identifier: MIT */
/* Scripts in rdzv's own protocol. */
#include <err.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "bench/store/scripts.h"

enum {
    WELCOME_SIZE = 28
};

static void request(struct player *player, struct rdzv_wire_request fields, uint64_t ack,
                    int64_t number, size_t body_size)
{
    uint8_t header[RDZV_REPLY_HEADER_SIZE];
    struct rdzv_wire_reply reply = {.number = number, .body.size = body_size};

    if (fields.op != RDZV_OP_HELLO)
        fields.id = reply.id = ++player->last_id;
    /* All the others here write or wait, so the daemon keeps their answers. */
    if (fields.op != RDZV_OP_HELLO && fields.op != RDZV_OP_GET)
        reply.serial = ++player->serial;
    fields.ack = ack;
    fields.timeout_ms = UINT64_C(300) * 1000;
    fields.group = player->group;
    rdzv_wire_request_encode(&player->request, &fields);
    rdzv_wire_reply_encode_header(header, &reply);
    rdzv_buffer_append(&player->expected, header, sizeof(header));
}

static void put_greeting(struct rdzv_buffer *out, const char *magic)
{
    uint8_t greeting[RDZV_GREETING_SIZE];

    rdzv_greeting_encode(greeting, magic, RDZV_PROTOCOL_VERSION);
    rdzv_buffer_append(out, greeting, sizeof(greeting));
}

static void greet_daemon(struct player *player)
{
    put_greeting(&player->request, RDZV_CLIENT_MAGIC);
    put_greeting(&player->expected, RDZV_DAEMON_MAGIC);
}

static void greet_relay(struct player *player, const struct plan *plan)
{
    static uint8_t answer[RDZV_GREETING_SIZE + RDZV_REPLY_HEADER_SIZE];
    const struct rdzv_wire_request via = {.op = RDZV_OP_VIA_RELAY,
                                          .value = {plan->relay_digest, RDZV_RELAY_DIGEST_SIZE}};
    const struct rdzv_wire_reply relayed = {.kind = RDZV_REPLY_RELAYED,
                                            .body.size = sizeof(struct sockaddr_in)};

    put_greeting(&player->request, RDZV_CLIENT_MAGIC);
    rdzv_wire_request_encode(&player->request, &via);
    rdzv_greeting_encode(answer, RDZV_DAEMON_MAGIC, RDZV_PROTOCOL_VERSION);
    rdzv_wire_reply_encode_header(answer + RDZV_GREETING_SIZE, &relayed);
    player->relay_greeting = rdzv_mem(answer, sizeof(answer));
}

static void say_hello(struct player *player, const struct plan *plan, const char *job,
                      uint16_t flags)
{
    uint8_t id[RDZV_CLIENT_ID_SIZE] = {0};

    rdzv_store_u32(id, player->index);
    rdzv_store_u32(id + 4, (uint32_t)getpid());
    player->unknown = WELCOME_SIZE;
    request(player,
            (struct rdzv_wire_request){.op = RDZV_OP_HELLO,
                                       .flags = flags,
                                       .hello = {.client_id = {id, sizeof(id)},
                                                 .connection = 1 + plan->takeovers,
                                                 .job = rdzv_str(job),
                                                 .host = rdzv_str("node0001")}},
            player->serial, 0, WELCOME_SIZE);
}

/* A relay's stream has no greeting, so a simulated relay's rank begins with its hello. */
static void greet_in(struct player *player, const struct plan *plan, const char *job)
{
    if (plan->route == ROUTE_DIRECT)
        greet_daemon(player);
    else if (plan->route == ROUTE_REAL_RELAYS)
        greet_relay(player, plan);
    say_hello(player, plan, job, 0);
}

static void greet(struct player *player, const struct plan *plan)
{
    greet_in(player, plan, "default");
}

bool native_relay_hello(struct player *player, const struct plan *plan)
{
    if (player->step > 0)
        return false;
    greet_daemon(player);
    say_hello(player, plan, "", RDZV_FLAG_RELAY);
    return true;
}

bool native_add(struct player *player, const struct plan *plan)
{
    uint64_t done = player->serial;
    char key[32];

    if (player->step == 0)
        greet(player, plan);
    snprintf(key, sizeof(key), "counter/%u", player->index);
    for (uint32_t i = 1; player->step > 0 && player->step <= plan->rounds && i <= plan->depth; i++)
        request(player,
                (struct rdzv_wire_request){.op = RDZV_OP_ADD, .key = rdzv_str(key), .number = 1},
                done, (int64_t)(done + i), 0);
    return player->step <= plan->rounds;
}

/* The first two steps of a rank. Returns false once they are over. */
static bool greet_and_join(struct player *player, const struct plan *plan)
{
    char node[32];

    if (player->step == 0) {
        greet(player, plan);
    } else if (player->step == 1) {
        const struct rdzv_join join = {
            .name = rdzv_str("world"),
            .node = rdzv_mem(node, (size_t)snprintf(node, sizeof(node), "node%u",
                                                    player->index / RANKS_PER_NODE)),
            .rank = (int32_t)player->index,
            .size = plan->clients,
        };

        player->unknown = RDZV_MEMBERSHIP_SIZE;
        request(player, (struct rdzv_wire_request){.op = RDZV_OP_JOIN, .join = join}, 0, 0,
                RDZV_MEMBERSHIP_SIZE);
    } else {
        player->group = rdzv_load_u64(player->learnt);
    }
    return player->step <= 1;
}

bool native_start(struct player *player, const struct plan *plan)
{
    static uint8_t nccl_id[PART_SIZE];
    const struct rdzv_bytes value = {nccl_id, player->index == 0 ? PART_SIZE : 0};

    if (greet_and_join(player, plan))
        return true;
    if (player->step == 2) {
        fill_part(nccl_id, 0);
        player->tail = rdzv_mem(nccl_id, PART_SIZE);
        request(player,
                (struct rdzv_wire_request){
                    .op = RDZV_OP_BROADCAST, .second_number = PART_SIZE, .value = value},
                player->serial, 0, PART_SIZE);
    } else if (player->step == 3) {
        request(player, (struct rdzv_wire_request){.op = RDZV_OP_BARRIER}, player->serial, 0, 0);
    }
    return player->step <= 3;
}

/* The daemon probes a rank that comes back. */
bool native_resume(struct player *player, const struct plan *plan)
{
    static uint8_t probe[RDZV_REPLY_HEADER_SIZE];

    if (player->step == 0) {
        greet(player, plan);
        rdzv_wire_reply_encode_header(probe, &(struct rdzv_wire_reply){.kind = RDZV_REPLY_PROBE});
        player->tail = rdzv_mem(probe, sizeof(probe));
    } else if (player->step == 1) {
        request(player, (struct rdzv_wire_request){.op = RDZV_OP_BARRIER}, player->serial, 0, 0);
    }
    return player->step <= 1;
}

/* It carries the progress of one communicator, whose calls go on between heartbeats. */
bool native_heartbeat(struct player *player, const struct plan *plan)
{
    static struct rdzv_buffer item, items;
    uint8_t header[RDZV_REPLY_HEADER_SIZE];

    (void)plan;
    if (player->step > 0)
        return false;
    player->calls++;
    item.size = items.size = 0;
    rdzv_progress_encode(&item, &(struct rdzv_progress){.group = player->group,
                                                        .entered = player->calls,
                                                        .finished = player->calls,
                                                        .call = rdzv_str("all-reduce")});
    rdzv_item_encode(&items, rdzv_mem(item.data, item.size));
    if (item.failed || items.failed)
        errx(1, "out of memory");
    rdzv_wire_request_encode(&player->request,
                             &(struct rdzv_wire_request){.op = RDZV_OP_HEARTBEAT,
                                                         .ack = player->serial,
                                                         .items = {1, {items.data, items.size}}});
    rdzv_wire_reply_encode_header(header, &(struct rdzv_wire_reply){.kind = RDZV_REPLY_HEARTBEAT});
    rdzv_buffer_append(&player->expected, header, sizeof(header));
    return true;
}

bool native_all_gather(struct player *player, const struct plan *plan)
{
    static uint8_t(*parts)[PART_SIZE];

    if (greet_and_join(player, plan))
        return true;
    if (player->step > 2)
        return false;
    if (!parts) {
        parts = calloc(plan->clients, PART_SIZE);
        if (!parts)
            errx(1, "out of memory");
        for (uint32_t rank = 0; rank < plan->clients; rank++)
            fill_part(parts[rank], rank);
    }
    player->tail = rdzv_mem(parts, (size_t)plan->clients * PART_SIZE);
    request(player,
            (struct rdzv_wire_request){.op = RDZV_OP_ALL_GATHER,
                                       .value = {parts[player->index], PART_SIZE}},
            player->serial, 0, player->tail.size);
    return true;
}

static struct rdzv_bytes numbered_key(char text[static 16], uint32_t number)
{
    return rdzv_mem(text, (size_t)snprintf(text, 16, "key%u", number));
}

/* Make as many counters as the plan is deep, and then read them all. */
bool native_keys(struct player *player, const struct plan *plan)
{
    uint64_t done = player->serial;
    char text[16];

    if (player->step == 0)
        greet(player, plan);
    for (uint32_t i = 0; player->step > 0 && player->step <= 2 && i < plan->depth; i++)
        request(player,
                (struct rdzv_wire_request){
                    .op = RDZV_OP_ADD, .key = numbered_key(text, i), .number = player->step == 1},
                done, 1, 0);
    return player->step <= 2;
}

/* Begin as many waits as the plan is deep, each for its own key, and set the keys at once. */
bool native_waiters(struct player *player, const struct plan *plan)
{
    struct rdzv_buffer pairs = {0};
    char text[16];

    if (player->step == 0)
        greet(player, plan);
    if (player->step != 1)
        return player->step == 0;
    for (uint32_t i = 0; i < plan->depth; i++) {
        struct rdzv_bytes key = numbered_key(text, i);

        request(player, (struct rdzv_wire_request){.op = RDZV_OP_GET_WAIT, .key = key}, 0, 0, 0);
        rdzv_item_encode(&pairs, key);
        rdzv_item_encode(&pairs, rdzv_str(""));
    }
    request(player,
            (struct rdzv_wire_request){.op = RDZV_OP_MULTI_SET,
                                       .items = {2 * plan->depth, {pairs.data, pairs.size}}},
            0, 0, 0);
    rdzv_buffer_free(&pairs);
    return true;
}

/* Each client makes a job of its own, and a counter in it. */
bool native_jobs(struct player *player, const struct plan *plan)
{
    char job[32];

    snprintf(job, sizeof(job), "job%u", player->index);
    if (player->step > 0)
        return native_add(player, plan);
    greet_in(player, plan, job);
    return true;
}

/* Set a value with as many bytes as the plan is deep, and get it. */
bool native_value(struct player *player, const struct plan *plan)
{
    static struct rdzv_buffer value;
    struct rdzv_wire_request fields = {.key = rdzv_str("value")};
    uint8_t part[PART_SIZE];

    for (uint32_t i = 0; value.size < plan->depth && !value.failed; i++) {
        fill_part(part, i);
        rdzv_buffer_append(&value, part, sizeof(part));
    }
    if (player->step == 0) {
        greet(player, plan);
    } else if (player->step == 1) {
        fields.op = RDZV_OP_SET;
        fields.value = rdzv_mem(value.data, value.size);
        request(player, fields, 0, 0, 0);
    } else if (player->step == 2) {
        fields.op = RDZV_OP_GET;
        player->tail = rdzv_mem(value.data, value.size);
        request(player, fields, player->serial, 0, value.size);
    }
    return player->step <= 2;
}

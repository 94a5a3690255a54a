/* SPDX-License-Identifier: MIT */
/*
 * One client of the load generator. It plays a script of exchanges: it sends some bytes, and
 * compares what comes back with what the script expects.
 */
#pragma once

#include "common/relay.h"
#include "common/wire.h"

enum {
    PART_SIZE = 128, /* That of an NCCL ID. */
    RANKS_PER_NODE = 8
};

enum route {
    ROUTE_DIRECT,
    ROUTE_REAL_RELAYS,
    ROUTE_SIMULATED_RELAYS,
};

struct plan {
    uint32_t clients;
    uint32_t rounds; /* Of "add": writes a client. Of heartbeats: intervals. */
    uint32_t depth;  /* Of "add": requests a write. Of a growth script: what grows. */
    enum route route;
    uint32_t takeovers; /* So far. */
    uint8_t relay_digest[RDZV_RELAY_DIGEST_SIZE];
};

struct player {
    uint32_t index;
    uint32_t step;

    /* The script fills these in. The reply is `expected`, then `unknown` bytes, then `tail`. */
    struct rdzv_buffer request; /* Whoever sends it empties it. */
    struct rdzv_buffer expected;
    size_t unknown;
    struct rdzv_bytes tail; /* Shared by all players, since it can be long. */
    /* A real relay's greeting comes before all that. An address follows it, which is unknown. */
    struct rdzv_bytes relay_greeting;

    size_t received;
    uint8_t learnt[RDZV_MEMBERSHIP_SIZE]; /* The last unknown bytes. */
    uint64_t last_id, serial;             /* Of the native protocol. */
    uint64_t group, calls;
};

/** Set up exchange number player->step. Returns false if the script has ended. */
typedef bool script_fn(struct player *player, const struct plan *plan);

/** What some players are playing, and how many of them have finished. */
struct game {
    script_fn *script;
    const struct plan *plan;
    bool to_echo; /* The server is the bare loop, which sends back what it gets. */
    uint32_t finished;
};

/** Set up the script's first exchange. */
void player_start(struct player *player, struct game *game);

/** Check the next bytes of the reply. After its last, set up the next exchange. */
void player_receive(struct player *player, struct game *game, struct rdzv_bytes bytes);

/** What @p rank contributes. */
void fill_part(uint8_t part[PART_SIZE], uint32_t rank);

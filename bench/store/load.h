/* SPDX-License-Identifier: MIT */
/*
 * One load generator for every store. Each client plays a script of exchanges: it sends some bytes,
 * and compares what comes back with what the script expects.
 */
#pragma once

#include "common/tls.h"
#include "common/wire.h"

enum {
    PART_SIZE = 128 /* That of an NCCL ID. */
};

struct plan {
    uint32_t clients;
    uint32_t rounds; /* Of "add": writes a client. */
    uint32_t depth;  /* Of "add": requests a write. Of a growth script: what grows. */
};

struct player {
    uint32_t index;
    uint32_t step;
    int fd;
    struct rdzv_tls tls;

    /* The script fills these in. The reply is `expected`, then `unknown` bytes, then `tail`. */
    struct rdzv_buffer request;
    struct rdzv_buffer expected;
    size_t unknown;
    struct rdzv_bytes tail; /* Shared by all players, since it can be long. */

    size_t sent, received;
    uint8_t learnt[RDZV_MEMBERSHIP_SIZE]; /* The last unknown bytes. */
    uint64_t last_id, serial;             /* Of the native protocol. */
    uint64_t group;
};

/** Set up exchange number player->step. Returns false if the script has ended. */
typedef bool script_fn(struct player *player, const struct plan *plan);

script_fn native_add, native_start, native_all_gather;
script_fn native_keys, native_waiters, native_jobs, native_value;
script_fn torch_add, torch_storm, torch_all_gather;
script_fn valkey_add;

/** What @p rank contributes. */
void fill_part(uint8_t part[PART_SIZE], uint32_t rank);

_Noreturn void die(const char *format, ...) PRINTF_LIKE(1);

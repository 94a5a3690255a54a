/* SPDX-License-Identifier: MIT */
/* Speaks rdzv-relay's protocol for the players of one node, where a process each would not fit. */
#pragma once

#include "bench/store/player.h"

struct simulated_relay {
    struct player *ranks; /* A stream's ID is one more than the index here. */
    uint32_t rank_count;
    uint32_t uncredited[RANKS_PER_NODE];
    bool is_open[RANKS_PER_NODE];

    struct player own; /* Plays the relay's hello. Its request then holds the relay's frames. */
    struct game hello;
    struct rdzv_buffer input;
    struct rdzv_buffer shared;
};

/** The ranks must have started their script. */
void simulated_relay_start(struct simulated_relay *relay, const struct plan *plan,
                           struct player *ranks, uint32_t rank_count);

/** Begin again on a new connection. The relay must not have been welcomed yet. */
void simulated_relay_greet_again(struct simulated_relay *relay);

/** Pass the daemon's next bytes on to the ranks. */
void simulated_relay_receive(struct simulated_relay *relay, struct game *game,
                             struct rdzv_bytes bytes);

/** Add all of the ranks' requests to what the relay has to send, and return that. */
struct rdzv_buffer *simulated_relay_output(struct simulated_relay *relay);

/* SPDX-License-Identifier: MIT */
/* A reference model of one job, in the plainest code: a few keys, and one group of all peers. */
#pragma once

#include "tests/sim/sim.h"

enum {
    MODEL_PEERS = 4,
    MODEL_NAMES = 3,
    MODEL_CALLS = 48,
    MODEL_TEXT_MAX = 200,
    MODEL_ROUNDS = 4096
};

enum call_state {
    CALL_FREE,
    CALL_UNSENT,
    CALL_WAITING,
    CALL_ANSWERED
};

struct model_call {
    enum call_state state;
    int peer;
    uint64_t id;
    enum rdzv_op op;
    int name, other_name;
    char text[16], expected[16];
    bool expects_absent;
    int64_t delta;
    uint64_t timeout_ms;

    uint64_t order; /* Its position among the calls that wait. */
    uint64_t deadline_ms;
    bool seen[MODEL_NAMES];

    bool is_saved;
    enum rdzv_status status;
    int64_t number;
    char body[MODEL_TEXT_MAX]; /* The whole body, or for an error a substring. */
};

struct model {
    uint64_t now_ms;
    uint64_t last_order;
    bool has_value[MODEL_NAMES];
    char values[MODEL_NAMES][MODEL_TEXT_MAX];
    char queues[MODEL_NAMES][MODEL_TEXT_MAX]; /* An item is one character. */

    int rounds_ended;
    int rounds_entered[MODEL_PEERS];
    struct {
        enum rdzv_status status;
        char part[48];
    } failures[MODEL_ROUNDS];

    struct model_call calls[MODEL_CALLS];
};

#define FOR_EACH_CALL(call, model) \
    for ((call) = (model)->calls; (call) < (model)->calls + MODEL_CALLS; (call)++)

/** Call this once the whole request has reached the daemon. */
void model_apply(struct model *model, struct model_call *call);

void model_cancel(struct model *model, struct model_call *call);
void model_advance(struct model *model, uint64_t ms);
void model_disconnect(struct model *model, int peer);

bool model_is_round(enum rdzv_op op);

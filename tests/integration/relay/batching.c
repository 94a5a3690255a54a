/* SPDX-License-Identifier: MIT */
/* Which requests wait for those of the node's other ranks. The rule is called with no relay. */
#include "relay/batching.h"

#include "tests/integration/relay/node.h"

enum {
    CLIENTS = 4
};

static struct batch batch;
static struct batch_client clients[CLIENTS];

static void answer(int first, int last)
{
    for (int i = first; i <= last; i++)
        batch_note_reply(&batch, &clients[i]);
}

static bool waits(int client, enum rdzv_op op)
{
    struct rdzv_buffer frame = {0};

    rdzv_wire_request_encode(&frame, &(struct rdzv_wire_request){.op = op});

    uint64_t delay_ms =
        batch_note_request(&batch, &clients[client], rdzv_mem(frame.data, frame.size), 0);
    rdzv_buffer_free(&frame);
    return delay_ms > 0;
}

START_TEST(a_round_waits_for_the_nodes_last_rank_and_no_longer)
{
    static const enum rdzv_op rounds[] = {RDZV_OP_JOIN, RDZV_OP_BROADCAST, RDZV_OP_ALL_GATHER,
                                          RDZV_OP_BARRIER};

    for (size_t round = 0; round < ARRAY_SIZE(rounds); round++) {
        answer(0, CLIENTS - 1);
        answer(1, 2); /* A long reply comes in pieces. */
        for (int i = 0; i < CLIENTS; i++)
            ck_assert_int_eq(waits(i, rounds[round]), i < CLIENTS - 1);
    }
}
END_TEST

START_TEST(a_request_for_a_key_never_waits)
{
    answer(0, 2);
    ck_assert(!waits(0, RDZV_OP_ADD));
    ck_assert(waits(1, RDZV_OP_BARRIER));
    ck_assert(!waits(2, RDZV_OP_BARRIER));
}
END_TEST

START_TEST(ranks_with_no_part_in_a_groups_rounds_delay_only_the_first)
{
    answer(0, CLIENTS - 1);
    ck_assert(waits(0, RDZV_OP_BARRIER));
    for (int round = 0; round < 3; round++) {
        answer(0, 0);
        ck_assert(!waits(0, RDZV_OP_BARRIER));
    }

    /* A latecomer from an earlier batch is not one of those that are awaited. */
    answer(0, 1);
    ck_assert(waits(2, RDZV_OP_BARRIER));
    ck_assert(waits(0, RDZV_OP_BARRIER));
    ck_assert(!waits(1, RDZV_OP_BARRIER));
}
END_TEST

void add_batching_tests(Suite *suite)
{
    add_test(suite, a_round_waits_for_the_nodes_last_rank_and_no_longer, 1);
    add_test(suite, a_request_for_a_key_never_waits, 1);
    add_test(suite, ranks_with_no_part_in_a_groups_rounds_delay_only_the_first, 1);
}

/* SPDX-License-Identifier: MIT */
/* Model-based testing: random requests, disconnects and restarts, checked against model.c. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/lib/random.h"
#include "tests/sim/model.h"

struct trial {
    struct sim *sim;
    struct peer *peers[MODEL_PEERS];
    struct peer *stranger; /* In another job, with the same names. */
    struct model model;
    uint64_t random;
    int checked[RDZV_ERR_GPU + 1]; /* Answers, by status. */
};

static const char *const names[MODEL_NAMES] = {"a", "b", "c"};

static int pick(struct trial *trial, int bound)
{
    return (int)random_below(&trial->random, (uint64_t)bound);
}

static struct rdzv_wire_request request_of(const struct trial *trial, const struct model_call *call)
{
    const char *name = names[call->name];
    const char *other_name = names[call->other_name];
    bool has_one_character = call->op == RDZV_OP_PUSH || call->op == RDZV_OP_ALL_GATHER;

    return (struct rdzv_wire_request){
        .op = call->op,
        .flags =
            call->op == RDZV_OP_COMPARE_SET && call->expects_absent ? RDZV_FLAG_EXPECT_ABSENT : 0,
        .id = call->id,
        .timeout_ms = call->timeout_ms,
        .group = trial->peers[call->peer]->membership.group,
        .number = call->delta,
        .key = rdzv_str(name),
        .value = has_one_character ? rdzv_mem(call->text, 1) : rdzv_str(call->text),
        .expected = rdzv_str(call->expected),
        .items = call->op == RDZV_OP_MULTI_SET ? LIST(name, call->text, other_name, call->expected)
                                               : LIST(name, other_name),
    };
}

static void send_call(struct trial *trial, struct model_call *call)
{
    struct rdzv_wire_request request = request_of(trial, call);

    peer_send(trial->peers[call->peer], &request);
    model_apply(&trial->model, call);
}

static void check_answer(struct trial *trial, int peer, const struct answer *answer)
{
    struct model_call *call;

    FOR_EACH_CALL (call, &trial->model) {
        if (call->state != CALL_FREE && call->peer == peer && call->id == answer->header.id)
            break;
    }
    ck_assert_msg(call < trial->model.calls + MODEL_CALLS && call->state == CALL_ANSWERED,
                  "an answer is not due: %s", answer->text);
    ck_assert_msg(answer->status == call->status, "%s: status %d, not %d: %s",
                  rdzv_op_name(call->op), answer->status, call->status, answer->text);
    ck_assert_int_eq(answer->number, call->number);
    ck_assert_int_eq(answer->header.serial != 0, call->is_saved);
    if (call->status == RDZV_OK)
        ck_assert_str_eq(answer->text, call->body);
    else
        assert_contains(answer->text, call->body);
    trial->checked[call->status]++;
    call->state = CALL_FREE;
}

static void read_answers(struct trial *trial, int peer)
{
    struct answer answer;
    struct model_call *call;

    while (peer_poll(trial->peers[peer], &answer))
        check_answer(trial, peer, &answer);
    FOR_EACH_CALL (call, &trial->model)
        ck_assert_msg(call->state != CALL_ANSWERED || call->peer != peer, "an answer did not come");
}

static bool is_held(const struct peer *peer, uint64_t id)
{
    for (size_t i = 0; i < peer->held_count; i++) {
        if (peer->held[i] == id)
            return true;
    }
    return false;
}

static void reconnect(struct trial *trial, int peer)
{
    struct model_call *call;

    assert_done(peer_connect(trial->peers[peer]));
    FOR_EACH_CALL (call, &trial->model) {
        if (call->state != CALL_FREE && call->peer == peer)
            ck_assert_int_eq(is_held(trial->peers[peer], call->id), call->state != CALL_UNSENT);
    }
    FOR_EACH_CALL (call, &trial->model) {
        if (call->state == CALL_UNSENT && call->peer == peer)
            send_call(trial, call);
    }
}

static void cut(struct trial *trial, int peer)
{
    peer_cut(trial->peers[peer], pick(trial, 2));
    model_disconnect(&trial->model, peer);
}

static enum rdzv_op pick_op(struct trial *trial, int peer, int name)
{
    static const enum rdzv_op ops[] = {
        RDZV_OP_SET,         RDZV_OP_GET,       RDZV_OP_GET_WAIT, RDZV_OP_ADD,
        RDZV_OP_ADD,         RDZV_OP_WAIT,      RDZV_OP_CHECK,    RDZV_OP_DELETE,
        RDZV_OP_DELETE,      RDZV_OP_DELETE,    RDZV_OP_DELETE,   RDZV_OP_APPEND,
        RDZV_OP_PUSH,        RDZV_OP_POP,       RDZV_OP_POP_WAIT, RDZV_OP_QUEUE_LENGTH,
        RDZV_OP_COMPARE_SET, RDZV_OP_MULTI_SET, RDZV_OP_BARRIER,  RDZV_OP_BARRIER,
        RDZV_OP_BARRIER,     RDZV_OP_BARRIER,
    };
    enum rdzv_op op = ops[pick(trial, ARRAY_SIZE(ops))];
    struct model_call *call;

    if (op == RDZV_OP_PUSH && strlen(trial->model.queues[name]) > 20)
        return RDZV_OP_POP;
    if (op != RDZV_OP_BARRIER)
        return op;
    FOR_EACH_CALL (call, &trial->model) {
        if (call->state != CALL_FREE && call->peer == peer && model_is_round(call->op))
            return RDZV_OP_GET;
    }
    /* Ranks mostly agree on a round's operation. */
    return (trial->model.rounds_entered[peer] + (pick(trial, 20) == 0)) % 2 ? RDZV_OP_ALL_GATHER
                                                                            : op;
}

/* NULL if the model has no room for another. */
static struct model_call *make_call(struct trial *trial, int peer)
{
    static const char *const texts[] = {"1", "-7", "42", "x", "9999999", ""};
    struct model_call *call;

    FOR_EACH_CALL (call, &trial->model) {
        if (call->state != CALL_FREE)
            continue;
        *call = (struct model_call){.peer = peer, .id = ++trial->peers[peer]->last_id};
        call->name = pick(trial, MODEL_NAMES);
        call->other_name = pick(trial, MODEL_NAMES);
        call->op = pick_op(trial, peer, call->name);
        call->expects_absent = pick(trial, 3) == 0;
        call->delta = pick(trial, 200) - 100;
        call->timeout_ms = 1 + (uint64_t)pick(trial, model_is_round(call->op) ? 90000 : 9000);

        bool may_be_empty = call->op != RDZV_OP_PUSH && !model_is_round(call->op);
        snprintf(call->text, sizeof(call->text), "%s",
                 texts[pick(trial, ARRAY_SIZE(texts) - !may_be_empty)]);
        snprintf(call->expected, sizeof(call->expected), "%s",
                 texts[pick(trial, ARRAY_SIZE(texts))]);
        call->state = CALL_UNSENT;
        return call;
    }
    return NULL;
}

static void send_part_and_cut(struct trial *trial, struct model_call *call)
{
    struct rdzv_wire_request request = request_of(trial, call);
    struct rdzv_buffer frame = {0};

    rdzv_wire_request_encode(&frame, &request);
    peer_feed(trial->peers[call->peer], rdzv_mem(frame.data, (size_t)pick(trial, (int)frame.size)));
    rdzv_buffer_free(&frame);
    cut(trial, call->peer);
}

static void cancel_something(struct trial *trial)
{
    struct model_call *call = &trial->model.calls[pick(trial, MODEL_CALLS / 4)];

    if (call->state == CALL_FREE || !trial->peers[call->peer]->connected)
        return;
    peer_send(trial->peers[call->peer], REQUEST(CANCEL, .number = (int64_t)call->id));
    model_cancel(&trial->model, call);
}

static void disturb_the_daemon(struct trial *trial)
{
    if (pick(trial, 2)) {
        sim_compact(trial->sim);
        return;
    }
    sim_restart(trial->sim);
    for (int peer = 0; peer < MODEL_PEERS; peer++)
        model_disconnect(&trial->model, peer);
    assert_done(peer_connect(trial->stranger));
}

static void step(struct trial *trial)
{
    int peer = pick(trial, MODEL_PEERS);
    int dice = pick(trial, 100);
    struct model_call *call;

    if (!trial->peers[peer]->connected) {
        reconnect(trial, peer);
    } else if (dice < 55 && (call = make_call(trial, peer))) {
        (dice < 3 ? send_part_and_cut : send_call)(trial, call);
    } else if (dice < 85) {
        read_answers(trial, peer);
    } else if (dice < 88) {
        cut(trial, peer);
    } else if (dice < 90) {
        cancel_something(trial);
    } else if (dice < 92) {
        assert_done(peer_call(trial->stranger,
                              REQUEST(SET, .key = rdzv_str(names[pick(trial, MODEL_NAMES)]))));
    } else if (dice < 99) {
        uint64_t ms = (uint64_t)pick(trial, 4000);

        sim_advance(trial->sim, ms);
        model_advance(&trial->model, ms);
    } else {
        disturb_the_daemon(trial);
    }
}

static void run_trial(size_t piece, int steps)
{
    static const enum rdzv_status must_occur[] = {RDZV_OK, RDZV_ERR_TIMEOUT, RDZV_ERR_CANCELLED,
                                                  RDZV_ERR_NOT_FOUND, RDZV_ERR_NOT_A_NUMBER};
    struct trial *trial = calloc(1, sizeof(*trial));

    ck_assert_ptr_nonnull(trial);
    trial->sim = sim_new();
    trial->sim->piece = piece;
    trial->random = trial->sim->random = random_seed() + piece;
    sim_set(trial->sim, "peer-timeout", "never");
    sim_set(trial->sim, "resume-grace", "never");
    sim_form_group(trial->sim, trial->peers, MODEL_PEERS);
    trial->stranger = peer_in(trial->sim, "other");

    for (int i = 0; i < steps; i++)
        step(trial);
    for (size_t i = 0; i < ARRAY_SIZE(must_occur); i++)
        ck_assert_msg(trial->checked[must_occur[i]] > 0, "no answer had status %d", must_occur[i]);
    sim_free(trial->sim);
    free(trial);
}

START_TEST(core_matches_the_model_with_whole_requests)
{
    run_trial(SIZE_MAX, 20000);
}
END_TEST

START_TEST(core_matches_the_model_with_requests_cut_at_every_byte)
{
    run_trial(1, 8000);
}
END_TEST

START_TEST(core_matches_the_model_with_requests_cut_at_random)
{
    run_trial(SIM_RANDOM_PIECES, 12000);
}
END_TEST

START_TEST(pipelined_requests_survive_a_split_at_any_byte)
{
    struct sim *sim = sim_new();
    struct peer *peer = peer_in(sim, "job");
    struct rdzv_buffer stream = {0};

    rdzv_wire_request_encode(&stream,
                             REQUEST(SET, .id = 1, .key = rdzv_str("k"), .value = rdzv_str("40")));
    rdzv_wire_request_encode(&stream, REQUEST(ADD, .id = 2, .key = rdzv_str("k"), .number = 2));
    rdzv_wire_request_encode(&stream, REQUEST(MULTI_GET, .id = 3, .items = LIST("k", "absent")));
    for (size_t split = 0; split <= stream.size; split++) {
        peer_feed(peer, rdzv_mem(stream.data, split));
        peer_feed(peer, rdzv_mem(stream.data + split, stream.size - split));
        assert_done(peer_await(peer));
        ck_assert_int_eq(peer_await(peer).number, 42);

        struct answer values = peer_await(peer);
        ck_assert_uint_eq(values.size, 10);
        ck_assert_mem_eq(values.text,
                         "\x02\0\0\0"
                         "42"
                         "\xff\xff\xff\xff",
                         10);
        ck_assert_ptr_null(peer->channel.input);
    }
    rdzv_buffer_free(&stream);
    sim_free(sim);
}
END_TEST

void add_model_tests(Suite *suite)
{
    ADD_TESTS(suite, core_matches_the_model_with_whole_requests,
              core_matches_the_model_with_requests_cut_at_every_byte,
              core_matches_the_model_with_requests_cut_at_random,
              pipelined_requests_survive_a_split_at_any_byte);
}

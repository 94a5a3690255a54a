/* SPDX-License-Identifier: MIT */
/* The reference model. It has no index and no wake-ups: after each change it polls every wait. */
#include "tests/sim/model.h"

#include <stdio.h>
#include <stdlib.h>

static void answer(struct model_call *call, enum rdzv_status status, int64_t number,
                   const char *body)
{
    call->is_saved |= call->state == CALL_WAITING;
    call->state = CALL_ANSWERED;
    call->status = status;
    call->number = number;
    snprintf(call->body, sizeof(call->body), "%s", body);
}

static void answer_write(struct model_call *call, int64_t number, const char *body)
{
    call->is_saved = true;
    answer(call, RDZV_OK, number, body);
}

static void start_waiting(struct model *model, struct model_call *call)
{
    call->state = CALL_WAITING;
    call->order = ++model->last_order;
    call->deadline_ms = model->now_ms + call->timeout_ms;
}

static bool is_present(const struct model *model, int name)
{
    return model->has_value[name] || model->queues[name][0];
}

static void look_for_keys(const struct model *model, struct model_call *call)
{
    if (call->op == RDZV_OP_GET_WAIT && model->has_value[call->name])
        answer(call, RDZV_OK, 0, model->values[call->name]);
    for (int name = 0; name < MODEL_NAMES; name++)
        call->seen[name] |= is_present(model, name);
    if (call->op == RDZV_OP_WAIT && call->seen[call->name] && call->seen[call->other_name])
        answer(call, RDZV_OK, 0, "");
}

static void pop(struct model *model, struct model_call *call)
{
    char *queue = model->queues[call->name];
    size_t length = strlen(queue);

    answer_write(call, call->state == CALL_WAITING ? 0 : (int64_t)length, (char[]){queue[0], '\0'});
    memmove(queue, queue + 1, length);
}

static void wake(struct model *model)
{
    struct model_call *oldest_pop = NULL;
    struct model_call *call;

    FOR_EACH_CALL (call, model) {
        if (call->state != CALL_WAITING)
            continue;
        look_for_keys(model, call);
        if (call->op == RDZV_OP_POP_WAIT && model->queues[call->name][0] &&
            (!oldest_pop || call->order < oldest_pop->order))
            oldest_pop = call;
    }
    if (oldest_pop)
        pop(model, oldest_pop);
}

static void store(struct model *model, int name, const char *front, const char *back)
{
    char value[MODEL_TEXT_MAX];

    ck_assert_int_lt(snprintf(value, sizeof(value), "%s%s", front, back), sizeof(value));
    memcpy(model->values[name], value, sizeof(value));
    model->has_value[name] = true;
}

static void add(struct model *model, struct model_call *call)
{
    const char *old = model->has_value[call->name] ? model->values[call->name] : "0";
    const char *digits = old + (old[0] == '-');
    __int128_t sum = 0;
    char text[24];

    for (const char *digit = digits; *digit >= '0' && *digit <= '9' && sum <= INT64_MAX; digit++)
        sum = sum * 10 + (*digit - '0');
    if (!digits[0] || digits[strspn(digits, "0123456789")] || sum > INT64_MAX) {
        answer(call, RDZV_ERR_NOT_A_NUMBER, 0, "not a number");
        return;
    }
    sum = (digits == old ? sum : -sum) + call->delta;
    snprintf(text, sizeof(text), "%lld", (long long)sum);
    store(model, call->name, text, "");
    answer_write(call, (int64_t)sum, "");
}

static void compare_set(struct model *model, struct model_call *call)
{
    bool has_value = model->has_value[call->name];
    const char *value = has_value ? model->values[call->name] : "";

    if (call->expects_absent ? has_value : !has_value || strcmp(value, call->expected) != 0) {
        answer_write(call, has_value ? RDZV_COMPARE_PRESENT : 0, value);
        return;
    }
    store(model, call->name, call->text, "");
    answer_write(call, RDZV_COMPARE_STORED | RDZV_COMPARE_PRESENT, "");
}

bool model_is_round(enum rdzv_op op)
{
    return op == RDZV_OP_BARRIER || op == RDZV_OP_ALL_GATHER;
}

static struct model_call *find_round_call(struct model *model, int peer)
{
    struct model_call *call;

    FOR_EACH_CALL (call, model) {
        if (call->state == CALL_WAITING && call->peer == peer && model_is_round(call->op))
            return call;
    }
    return NULL;
}

static void end_round(struct model *model, enum rdzv_status status, const char *body)
{
    ck_assert_int_lt(++model->rounds_ended, MODEL_ROUNDS);
    model->failures[model->rounds_ended].status = status;
    snprintf(model->failures[model->rounds_ended].part, sizeof(model->failures->part), "%s", body);
    for (int peer = 0; peer < MODEL_PEERS; peer++) {
        struct model_call *call = find_round_call(model, peer);

        if (call)
            answer(call, status, 0, body);
    }
}

static void enter_round(struct model *model, struct model_call *call)
{
    int number = ++model->rounds_entered[call->peer];
    char gathered[MODEL_PEERS + 1] = "";
    int arrived = 0;

    start_waiting(model, call);
    if (number <= model->rounds_ended) {
        answer(call, model->failures[number].status, 0, model->failures[number].part);
        return;
    }
    for (int peer = 0; peer < MODEL_PEERS; peer++) {
        const struct model_call *other = find_round_call(model, peer);

        if (other && other->op != call->op) {
            end_round(model, RDZV_ERR_CONFLICT, "asked for");
            return;
        }
        if (other)
            gathered[arrived++] = other->text[0];
    }
    if (arrived == MODEL_PEERS)
        end_round(model, RDZV_OK, call->op == RDZV_OP_ALL_GATHER ? gathered : "");
}

static void give_up(struct model *model, struct model_call *call, enum rdzv_status status)
{
    /* Indexed by the bit mask of missing ranks, with rank 0 as the lowest bit. */
    static const char *const missing_texts[] = {
        "",          "rank 0",      "rank 1",    "ranks 0-1",   "rank 2",
        "ranks 0,2", "ranks 1-2",   "ranks 0-2", "rank 3",      "ranks 0,3",
        "ranks 1,3", "ranks 0-1,3", "ranks 2-3", "ranks 0,2-3", "ranks 1-3",
    };
    char part[48];
    unsigned missing = 0;

    if (!model_is_round(call->op)) {
        bool lacks_first = call->op != RDZV_OP_WAIT || !call->seen[call->name];

        snprintf(part, sizeof(part), " \"%c\"",
                 'a' + (lacks_first ? call->name : call->other_name));
        answer(call, status, 0, part);
        return;
    }
    for (int peer = 0; peer < MODEL_PEERS; peer++)
        missing |= (unsigned)!find_round_call(model, peer) << peer;
    snprintf(part, sizeof(part), "missing %s of 4", missing_texts[missing]);
    end_round(model, status, part);
}

static void apply_write(struct model *model, struct model_call *call)
{
    int name = call->name;
    char *queue = model->queues[name];

    if (call->op == RDZV_OP_DELETE && !model->has_value[name]) {
        answer(call, RDZV_ERR_NOT_FOUND, 0, "has no key");
        return;
    }
    if (call->op == RDZV_OP_DELETE)
        model->has_value[name] = false;
    else if (call->op == RDZV_OP_PUSH)
        memcpy(queue + strlen(queue), (char[]){call->text[0], 0}, 2);
    else
        store(model, name,
              call->op == RDZV_OP_APPEND && model->has_value[name] ? model->values[name] : "",
              call->text);
    if (call->op == RDZV_OP_MULTI_SET)
        store(model, call->other_name, call->expected, "");
    answer_write(call, 0, "");
}

static void apply_pop(struct model *model, struct model_call *call)
{
    if (model->queues[call->name][0])
        pop(model, call);
    else if (call->op == RDZV_OP_POP_WAIT)
        start_waiting(model, call);
    else
        answer(call, RDZV_ERR_NOT_FOUND, 0, "no item");
}

void model_apply(struct model *model, struct model_call *call)
{
    bool has_value = model->has_value[call->name];

    call->state = CALL_UNSENT;
    call->is_saved = false;
    memset(call->seen, 0, sizeof(call->seen));
    switch (call->op) {
    case RDZV_OP_GET:
        answer(call, has_value ? RDZV_OK : RDZV_ERR_NOT_FOUND, 0,
               has_value ? model->values[call->name] : "has no key");
        break;
    case RDZV_OP_CHECK:
        answer(call, RDZV_OK, is_present(model, call->name) && is_present(model, call->other_name),
               "");
        break;
    case RDZV_OP_QUEUE_LENGTH:
        answer(call, RDZV_OK, (int64_t)strlen(model->queues[call->name]), "");
        break;
    case RDZV_OP_GET_WAIT:
    case RDZV_OP_WAIT:
        look_for_keys(model, call);
        if (call->state != CALL_ANSWERED)
            start_waiting(model, call);
        break;
    case RDZV_OP_POP:
    case RDZV_OP_POP_WAIT:
        apply_pop(model, call);
        break;
    case RDZV_OP_ADD:
        add(model, call);
        break;
    case RDZV_OP_COMPARE_SET:
        compare_set(model, call);
        break;
    case RDZV_OP_BARRIER:
    case RDZV_OP_ALL_GATHER:
        enter_round(model, call);
        break;
    default:
        apply_write(model, call);
    }
    wake(model);
}

void model_cancel(struct model *model, struct model_call *call)
{
    if (call->state == CALL_WAITING)
        give_up(model, call, RDZV_ERR_CANCELLED);
}

void model_advance(struct model *model, uint64_t ms)
{
    struct model_call *call;

    model->now_ms += ms;
    FOR_EACH_CALL (call, model) {
        if (call->state == CALL_WAITING && call->deadline_ms <= model->now_ms)
            give_up(model, call, RDZV_ERR_TIMEOUT);
    }
}

void model_disconnect(struct model *model, int peer)
{
    struct model_call *call;

    FOR_EACH_CALL (call, model) {
        bool is_waiting_pop = call->state == CALL_WAITING && call->op == RDZV_OP_POP_WAIT;

        if (call->peer == peer &&
            (is_waiting_pop || (call->state == CALL_ANSWERED && !call->is_saved)))
            call->state = CALL_UNSENT;
    }
}

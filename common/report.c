/* SPDX-License-Identifier: MIT */
/* The fields of reports, and their limits. */
#include "common/report.h"

#include "common/fields.h"
#include "common/util.h"

enum {
    RUN_SIZE = 3 * sizeof(uint32_t)
};

/* clang-format off */
#define CALL(member) FIELD(rdzv_call_report, member)
static const struct rdzv_field call_fields[] = {
    CALL(group), CALL(name), CALL(members), CALL(rank), CALL(peer), CALL(flags), CALL(entered),
    CALL(finished), CALL(waited_ms), CALL(operation), CALL(arguments), {0},
};
#define RUN(member) FIELD(rdzv_rank_run, member)
static const struct rdzv_field run_fields[] = {RUN(first), RUN(stride), RUN(count), {0}};
#define FRAME(member) FIELD(rdzv_frame, member)
static const struct rdzv_field frame_fields[] = {
    FRAME(file), FRAME(function), FRAME(line), FRAME(flags), {0},
};
#define RANK(member) FIELD(rdzv_rank_report, member)
static const struct rdzv_field rank_fields[] = {
    RANK(world), RANK(rank), RANK(pid), RANK(state), RANK(flags), RANK(idle_ms), RANK(stale_ms),
    RANK(note), RANK(calls), RANK(stack), {0},
};
#define CLIENT(member) FIELD(rdzv_client_report, member)
static const struct rdzv_field client_fields[] = {
    CLIENT(job), CLIENT(host), CLIENT(contact), CLIENT(silent_ms), CLIENT(age_ms), CLIENT(ranks), {0},
};
/* clang-format on */

static bool next(struct rdzv_bytes *encoded, const struct rdzv_field *fields, void *out)
{
    struct rdzv_bytes item;

    return rdzv_item_next(encoded, &item) && rdzv_fields_decode(&item, fields, out);
}

void rdzv_call_report_encode(struct rdzv_buffer *out, const struct rdzv_call_report *call)
{
    rdzv_fields_encode_item(out, call_fields, call);
}

bool rdzv_call_report_next(struct rdzv_bytes *encoded, struct rdzv_call_report *out)
{
    return next(encoded, call_fields, out);
}

void rdzv_frame_encode(struct rdzv_buffer *out, const struct rdzv_frame *frame)
{
    rdzv_fields_encode_item(out, frame_fields, frame);
}

bool rdzv_frame_next(struct rdzv_bytes *encoded, struct rdzv_frame *out)
{
    return next(encoded, frame_fields, out);
}

void rdzv_rank_report_encode(struct rdzv_buffer *out, const struct rdzv_rank_report *rank)
{
    rdzv_fields_encode_item(out, rank_fields, rank);
}

bool rdzv_rank_report_next(struct rdzv_bytes *encoded, struct rdzv_rank_report *out)
{
    return next(encoded, rank_fields, out);
}

void rdzv_client_report_encode(struct rdzv_buffer *out, const struct rdzv_client_report *client)
{
    rdzv_fields_encode_item(out, client_fields, client);
}

bool rdzv_client_report_next(struct rdzv_bytes *encoded, struct rdzv_client_report *out)
{
    return next(encoded, client_fields, out);
}

void rdzv_rank_run_encode(struct rdzv_buffer *out, const struct rdzv_rank_run *run)
{
    rdzv_fields_encode(out, run_fields, run);
}

bool rdzv_rank_run_next(struct rdzv_bytes *encoded, struct rdzv_rank_run *out)
{
    return rdzv_fields_decode(encoded, run_fields, out);
}

static bool fits(struct rdzv_bytes text)
{
    return text.size <= RDZV_REPORT_TEXT_MAX;
}

static bool check_calls(struct rdzv_list calls, uint64_t *waited_ms)
{
    struct rdzv_call_report call;

    for (uint32_t i = 0; i < calls.count; i++) {
        if (!rdzv_call_report_next(&calls.encoded, &call) || !fits(call.group) ||
            !fits(call.name) || !fits(call.operation) || !fits(call.arguments) ||
            call.members.size % RUN_SIZE != 0 ||
            call.members.size / RUN_SIZE > RDZV_REPORT_RUNS_MAX)
            return false;
        if (call.entered > call.finished)
            *waited_ms = MAX(*waited_ms, call.waited_ms);
    }
    return calls.count <= RDZV_REPORT_CALLS_MAX;
}

static bool check_stack(struct rdzv_list stack)
{
    struct rdzv_frame frame;

    if (stack.encoded.size > RDZV_REPORT_STACK_MAX)
        return false;
    for (uint32_t i = 0; i < stack.count; i++) {
        if (!rdzv_frame_next(&stack.encoded, &frame) || !fits(frame.file) || !fits(frame.function))
            return false;
    }
    return true;
}

bool rdzv_report_check(struct rdzv_list ranks, uint64_t *waited_ms)
{
    struct rdzv_rank_report rank;

    *waited_ms = 0;
    if (ranks.encoded.size > RDZV_REPORT_MAX)
        return false;
    for (uint32_t i = 0; i < ranks.count; i++) {
        uint64_t longest_ms = 0;

        if (!rdzv_rank_report_next(&ranks.encoded, &rank) || !fits(rank.world) ||
            !fits(rank.note) || !check_calls(rank.calls, &longest_ms) || !check_stack(rank.stack))
            return false;
        if (rank.state == RDZV_RANK_RUNNING)
            *waited_ms = MAX(*waited_ms, longest_ms);
    }
    return true;
}

/* SPDX-License-Identifier: MIT */
/* Keeps reports as structs that tests can change, and encodes them as JOB_REPORTS would. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/lib/random.h"
#include "tests/unit/verdict/cases.h"

struct verdict verdict;
uint64_t store_ms;

static struct report *reports[2 * RANKS_MAX], *by_rank[RANKS_MAX];
static size_t report_count;
static const char *job = "train", *world = "";

static struct report *add_report(uint32_t number)
{
    struct report *report = calloc(1, sizeof(*report));

    if (!report || report_count == ARRAY_SIZE(reports))
        abort();
    report->client.job = rdzv_str(job);
    report->rank = (struct rdzv_rank_report){
        .world = rdzv_str(world), .rank = number, .pid = 100 + number, .idle_ms = LONG_MS};
    reports[report_count++] = report;
    return report;
}

struct report *rank(uint32_t number)
{
    if (!by_rank[number])
        by_rank[number] = add_report(number);
    return by_rank[number];
}

void add_ranks(uint32_t count)
{
    for (uint32_t number = 0; number < count; number++)
        rank(number);
}

struct report *launcher_says(uint32_t number, enum rdzv_rank_state state, const char *note)
{
    struct report *report = add_report(number);

    report->rank.flags = RDZV_RANK_FROM_LAUNCHER;
    report->rank.state = state;
    report->rank.note = rdzv_str(note);
    report->rank.idle_ms = 0;
    return report;
}

void begin_world(const char *new_job, const char *new_world)
{
    job = new_job;
    world = new_world;
    memset(by_rank, 0, sizeof(by_rank));
}

static uint32_t rank_in(struct group group, uint32_t number)
{
    return (uint32_t)((int32_t)(number - group.members.first) / group.members.stride);
}

struct rdzv_call_report *enter(uint32_t number, struct group group, const char *operation,
                               uint64_t call)
{
    struct report *report = rank(number);
    size_t index = report->call_count++;

    if (index == CALLS_MAX)
        abort();
    report->members[index] = group.members;
    report->calls[index] = (struct rdzv_call_report){
        .name = rdzv_str(group.name),
        .rank = rank_in(group, number),
        .flags = RDZV_CALL_NUMBERED,
        .entered = call,
        .finished = call - 1,
        .waited_ms = LONG_MS,
        .operation = rdzv_str(operation),
    };
    return &report->calls[index];
}

void finish(uint32_t number, struct group group, uint64_t call)
{
    enter(number, group, "", call)->finished = call;
}

void all_but(uint32_t missing, struct group group)
{
    for (uint32_t i = 0; i < group.members.count; i++) {
        uint32_t number = group.members.first + i * (uint32_t)group.members.stride;

        if (number == missing)
            finish(number, group, 4);
        else
            enter(number, group, "all_reduce", 5);
    }
}

struct rdzv_call_report *message(uint32_t number, struct group group, const char *operation,
                                 uint32_t peer)
{
    struct rdzv_call_report *call = enter(number, group, operation, 1);

    call->flags = RDZV_CALL_MESSAGE;
    call->peer = rank_in(group, peer);
    return call;
}

static struct rdzv_list list_of(size_t count, const struct rdzv_buffer *encoded)
{
    return (struct rdzv_list){(uint32_t)count, rdzv_mem(encoded->data, encoded->size)};
}

/* Groups of one kind share a name, so the key has their first rank too. */
static void encode_call(struct rdzv_buffer *out, const struct report *report, size_t index)
{
    struct rdzv_call_report call = report->calls[index];
    struct rdzv_buffer key = {0}, members = {0};

    rdzv_buffer_append(&key, call.name.data, call.name.size);
    rdzv_buffer_printf(&key, "/%u", report->members[index].first);
    if (!report->lists_nobody)
        rdzv_rank_run_encode(&members, &report->members[index]);
    call.group = rdzv_mem(key.data, key.size);
    call.members = rdzv_mem(members.data, members.size);
    rdzv_call_report_encode(out, &call);
    rdzv_buffer_free(&members);
    rdzv_buffer_free(&key);
}

static void encode_report(struct rdzv_buffer *out, const struct report *report)
{
    struct rdzv_buffer calls = {0}, stack = {0}, ranks = {0};
    struct rdzv_client_report client = report->client;
    struct rdzv_rank_report own = report->rank;
    char host[32];

    for (size_t i = 0; i < report->call_count; i++)
        encode_call(&calls, report, i);
    if (report->torch_function)
        rdzv_frame_encode(&stack,
                          &(struct rdzv_frame){
                              rdzv_str("/lib/site-packages/torch/distributed/distributed_c10d.py"),
                              rdzv_str(report->torch_function), 1, 0});
    if (report->line)
        rdzv_frame_encode(
            &stack, &(struct rdzv_frame){rdzv_str("train.py"), rdzv_str("step"), report->line, 0});
    own.calls = list_of(report->call_count, &calls);
    own.stack = list_of((report->line != 0) + (report->torch_function != NULL), &stack);
    rdzv_rank_report_encode(&ranks, &own);
    snprintf(host, sizeof(host), "node%u", own.rank / 2);
    client.host = client.host.size ? client.host : rdzv_str(host);
    client.ranks = list_of(1, &ranks);
    rdzv_client_report_encode(out, &client);
    rdzv_buffer_free(&ranks);
    rdzv_buffer_free(&stack);
    rdzv_buffer_free(&calls);
}

const char *judge(void)
{
    struct verdict_options options = {.job = "train", .has_stacks = true, .store_ms = store_ms};
    struct rdzv_buffer encoded = {0};

    for (size_t i = 0; i < report_count; i++)
        encode_report(&encoded, reports[i]);
    verdict_free(&verdict);
    ck_assert_int_eq(verdict_reach(rdzv_mem(encoded.data, encoded.size), &options, &verdict),
                     RDZV_OK);
    rdzv_buffer_free(&encoded);
    return joined(verdict.lines);
}

void shuffle_reports(uint64_t *random)
{
    for (size_t left = report_count; left > 1; left--) {
        size_t chosen = random_below(random, left);
        struct report *last = reports[left - 1];

        reports[left - 1] = reports[chosen];
        reports[chosen] = last;
    }
}

void forget_reports(void)
{
    while (report_count > 0)
        free(reports[--report_count]);
    begin_world("train", "");
    store_ms = 0;
    verdict_free(&verdict);
}

const char *joined(const json_t *lines)
{
    const char *text = "";

    for (size_t i = 0; i < json_array_size(lines); i++)
        text = formatted("%s%s\n", text, json_string_value(json_array_get(lines, i)));
    return text;
}

const char *dumped(const json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);

    ck_assert_ptr_nonnull(text);
    for (char *quote = strchr(text, '"'); quote; quote = strchr(quote, '"'))
        *quote = '\'';

    const char *kept = formatted("%s", text);
    free(text);
    return kept;
}

const char *blamed(void)
{
    const json_t *missing = json_object_get(verdict.stuck, "missing");
    const char *text = "";

    for (size_t i = 0; i < json_array_size(missing); i++)
        text = formatted("%s%s%lld", text, i ? "," : "",
                         json_integer_value(json_object_get(json_array_get(missing, i), "rank")));
    return text;
}

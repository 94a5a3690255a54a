/* SPDX-License-Identifier: MIT */
/* The fields of each request and of each structured answer. */
#include "common/wire.h"

#include "common/error.h"
#include "common/fields.h"

struct operation {
    const char *name;
    uint16_t flags;
    struct rdzv_field fields[12];
};

/* The fields of a struct rdzv_failure, in their wire types. */
struct failure_fields {
    uint32_t rank_count;
    int32_t pid, world_rank;
    struct rdzv_bytes group, attempt, reason, host;
    struct rdzv_bytes ranges; /* A u32 for the first rank of each, and one for the last. */
};
enum {
    RANGE_SIZE = 2 * sizeof(uint32_t)
};

/* clang-format off */
#define F(member) FIELD(rdzv_wire_request, member)

static const struct operation operations[RDZV_OP_END] = {
    [RDZV_OP_HELLO]        = {"hello", RDZV_FLAG_RELAY | RDZV_FLAG_TORCH | RDZV_FLAG_EXISTING_JOB,
                              {F(hello.client_id), F(hello.connection), F(hello.instance),
                               F(hello.peer_timeout_ms), F(hello.job), F(hello.host), F(hello.pid)}},
    [RDZV_OP_HEARTBEAT]    = {"heartbeat", 0, {F(items)}},
    [RDZV_OP_CANCEL]       = {"cancel", 0, {F(number)}},
    [RDZV_OP_BYE]          = {"bye", 0, {{0}}},
    [RDZV_OP_VIA_RELAY]    = {"via-relay", 0, {F(value), F(number)}},
    [RDZV_OP_TORCH]        = {"torch", RDZV_FLAG_COUNTED, {F(value)}},
    [RDZV_OP_REPORT]       = {"report", RDZV_FLAG_STACKS, {F(items)}},

    [RDZV_OP_STREAM_OPEN]   = {"stream-open", 0, {F(value)}},
    [RDZV_OP_STREAM_DATA]   = {"stream-data", 0, {F(value)}},
    [RDZV_OP_STREAM_CREDIT] = {"stream-credit", 0, {F(number)}},
    [RDZV_OP_STREAM_CLOSE]  = {"stream-close", 0, {{0}}},
    [RDZV_OP_RELAY_NAME]    = {"relay-name", 0, {F(key), F(value)}},
    [RDZV_OP_RELAY_MESSAGE] = {"relay-message", 0, {F(key), F(value)}},

    [RDZV_OP_SET]          = {"set", 0, {F(key), F(value)}},
    [RDZV_OP_GET]          = {"get", 0, {F(key)}},
    [RDZV_OP_GET_WAIT]     = {"get", 0, {F(timeout_ms), F(group), F(key)}},
    [RDZV_OP_ADD]          = {"add", 0, {F(key), F(number)}},
    [RDZV_OP_WAIT]         = {"wait", 0, {F(timeout_ms), F(group), F(items)}},
    [RDZV_OP_CHECK]        = {"check", 0, {F(items)}},
    [RDZV_OP_DELETE]       = {"delete", 0, {F(key)}},
    [RDZV_OP_APPEND]       = {"append", 0, {F(key), F(value)}},
    [RDZV_OP_COMPARE_SET]  = {"compare-set", RDZV_FLAG_EXPECT_ABSENT, {F(key), F(expected), F(value)}},
    [RDZV_OP_MULTI_GET]    = {"multi-get", 0, {F(items)}},
    [RDZV_OP_MULTI_SET]    = {"multi-set", 0, {F(items)}},
    [RDZV_OP_LIST_KEYS]    = {"list-keys", 0, {F(key), F(number)}},
    [RDZV_OP_PUSH]         = {"push", 0, {F(key), F(value)}},
    [RDZV_OP_POP]          = {"pop", 0, {F(key)}},
    [RDZV_OP_POP_WAIT]     = {"pop", 0, {F(timeout_ms), F(group), F(key)}},
    [RDZV_OP_QUEUE_LENGTH] = {"queue-length", 0, {F(key)}},

    [RDZV_OP_JOIN]         = {"join", RDZV_FLAG_STRICT,
                              {F(timeout_ms), F(join.name), F(join.attempt), F(join.node),
                               F(join.rank), F(join.size), F(join.peer_timeout_ms),
                               F(join.resume_grace_ms)}},
    [RDZV_OP_LEAVE]        = {"leave", 0, {F(group), F(number)}},
    [RDZV_OP_BARRIER]      = {"barrier", 0, {F(timeout_ms), F(group)}},
    [RDZV_OP_BROADCAST]    = {"broadcast", 0,
                              {F(timeout_ms), F(group), F(number), F(second_number), F(value)}},
    [RDZV_OP_ALL_GATHER]   = {"all-gather", 0, {F(timeout_ms), F(group), F(value)}},
    [RDZV_OP_ALL_GATHERV]  = {"all-gatherv", 0, {F(timeout_ms), F(group), F(value)}},
    [RDZV_OP_SPLIT]        = {"split", 0,
                              {F(timeout_ms), F(group), F(number), F(second_number), F(key)}},
    [RDZV_OP_SHRINK]       = {"shrink", 0, {F(timeout_ms), F(group)}},
    [RDZV_OP_GROUP_ABORT]  = {"abort", RDZV_FLAG_NETWORK | RDZV_FLAG_CONSEQUENCE,
                              {F(group), F(value)}},
    [RDZV_OP_GATHERV]      = {"gatherv", 0, {F(timeout_ms), F(group), F(number), F(value)}},
    [RDZV_OP_PROBE_RANK]   = {"probe", 0, {F(group), F(number)}},
    [RDZV_OP_JOIN_ELASTIC] = {"join", RDZV_FLAG_SPARE,
                              {F(timeout_ms), F(group), F(number), F(elastic.name),
                               F(elastic.attempt), F(elastic.node), F(elastic.min), F(elastic.max),
                               F(elastic.last_call_ms), F(elastic.timeout_ms), F(value)}},
    [RDZV_OP_END_ELASTIC]  = {"end", 0, {F(group), F(value)}},
    [RDZV_OP_RESIGN]       = {"resign", 0, {F(group), F(number), F(value)}},
    [RDZV_OP_REFUSE]       = {"refuse", 0, {F(group), F(value)}},
    [RDZV_OP_BROADCASTV]   = {"broadcastv", 0, {F(timeout_ms), F(group), F(number), F(value)}},
    [RDZV_OP_OLD_RANKS]    = {"old-ranks", 0, {F(group)}},

    [RDZV_OP_LAUNCH]       = {"launch", 0,
                              {F(timeout_ms), F(launch.attempt), F(launch.node),
                               F(launch.first_rank), F(launch.pids), F(launch.command)}},

    [RDZV_OP_STATUS]       = {"status", 0, {{0}}},
    [RDZV_OP_JOB_LIST]     = {"jobs", 0, {F(number)}},
    [RDZV_OP_JOB_CREATE]   = {"job create", 0, {F(key), F(items)}},
    [RDZV_OP_JOB_ENV]      = {"job env", 0, {F(key)}},
    [RDZV_OP_JOB_SHOW]     = {"job show", RDZV_FLAG_PROBE, {F(key)}},
    [RDZV_OP_JOB_ABORT]    = {"job abort", 0, {F(key), F(value)}},
    [RDZV_OP_JOB_RESET]    = {"job reset", RDZV_FLAG_FORCE, {F(key)}},
    [RDZV_OP_JOB_DESTROY]  = {"job destroy", 0, {F(key)}},
    [RDZV_OP_JOB_OUTCOME]  = {"job outcome", 0,
                              {F(key), F(number), F(second_number), F(value), F(culprit.host),
                               F(culprit.rank)}},
    [RDZV_OP_JOB_PROBE]    = {"job show", RDZV_FLAG_PROBE | RDZV_FLAG_STACKS, {F(key)}},
    [RDZV_OP_JOB_REPORTS]  = {"job show", RDZV_FLAG_STACKS, {F(key), F(number)}},
    [RDZV_OP_JOB_LOG]      = {"job log", RDZV_FLAG_ENDED,
                              {F(key), F(number), F(second_number), F(value)}},
};

static const struct rdzv_field welcome_fields[] = {
    FIELD(rdzv_welcome, instance),    FIELD(rdzv_welcome, peer_timeout_ms),
    FIELD(rdzv_welcome, max_message), FIELD(rdzv_welcome, held), {0},
};
static const struct rdzv_field place_fields[] = {
    FIELD(rdzv_membership, group),      FIELD(rdzv_membership, generation),
    FIELD(rdzv_membership, rank),       FIELD(rdzv_membership, size),
    FIELD(rdzv_membership, node),       FIELD(rdzv_membership, node_count),
    FIELD(rdzv_membership, local_rank), FIELD(rdzv_membership, local_size), {0},
};
static const struct rdzv_field progress_fields[] = {
    FIELD(rdzv_progress, group),  FIELD(rdzv_progress, entered), FIELD(rdzv_progress, finished),
    FIELD(rdzv_progress, age_ms), FIELD(rdzv_progress, call), {0},
};
static const struct rdzv_field activity_fields[] = {
    FIELD(rdzv_progress, idle_ms),      FIELD(rdzv_progress, message.direction),
    FIELD(rdzv_progress, message.peer), FIELD(rdzv_progress, message.tag),
    FIELD(rdzv_progress, message.age_ms), {0},
};
static const struct rdzv_field failure_fields[] = {
    FIELD(failure_fields, group),      FIELD(failure_fields, attempt),
    FIELD(failure_fields, reason),     FIELD(failure_fields, rank_count),
    FIELD(failure_fields, ranges),     FIELD(failure_fields, host),
    FIELD(failure_fields, pid),        FIELD(failure_fields, world_rank), {0},
};
/* clang-format on */

_Static_assert(sizeof(struct rdzv_wire_request) <= UINT8_MAX, "a field's offset is one byte");

const char *rdzv_op_name(unsigned op)
{
    return op < RDZV_OP_END ? operations[op].name : NULL;
}

bool rdzv_op_waits(unsigned op)
{
    return op < RDZV_OP_END &&
           operations[op].fields[0].offset == offsetof(struct rdzv_wire_request, timeout_ms);
}

void rdzv_greeting_encode(uint8_t out[RDZV_GREETING_SIZE], const char *magic, uint16_t version)
{
    memcpy(out, magic, RDZV_MAGIC_SIZE);
    rdzv_store_u16(out + RDZV_MAGIC_SIZE, version);
}

void rdzv_wire_request_encode(struct rdzv_buffer *out, const struct rdzv_wire_request *request)
{
    size_t start = out->size;
    uint8_t header[RDZV_REQUEST_HEADER_SIZE] = {0};

    rdzv_store_u16(header + 4, request->op);
    rdzv_store_u16(header + 6, request->flags);
    rdzv_store_u64(header + 8, request->id);
    rdzv_store_u64(header + 16, request->ack);
    rdzv_buffer_append(out, header, sizeof(header));
    if (rdzv_op_name(request->op))
        rdzv_fields_encode(out, operations[request->op].fields, request);
    if (out->size - start > UINT32_MAX)
        out->failed = true;
    if (!out->failed)
        rdzv_store_u32(out->data + start, (uint32_t)(out->size - start));
}

void rdzv_wire_request_refresh(uint8_t *frame, uint64_t ack, uint64_t timeout_ms)
{
    rdzv_store_u64(frame + 16, ack);
    if (rdzv_op_waits(rdzv_load_u16(frame + 4)))
        rdzv_store_u64(frame + RDZV_REQUEST_HEADER_SIZE, timeout_ms);
}

void rdzv_wire_request_decode_header(const uint8_t frame[RDZV_REQUEST_HEADER_SIZE],
                                     struct rdzv_wire_request *out)
{
    *out = (struct rdzv_wire_request){
        .op = rdzv_load_u16(frame + 4),
        .flags = rdzv_load_u16(frame + 6),
        .id = rdzv_load_u64(frame + 8),
        .ack = rdzv_load_u64(frame + 16),
    };
}

enum rdzv_status rdzv_wire_request_decode(const uint8_t *frame, size_t size,
                                          struct rdzv_wire_request *out)
{
    struct rdzv_bytes rest = {frame + RDZV_REQUEST_HEADER_SIZE, size - RDZV_REQUEST_HEADER_SIZE};

    rdzv_wire_request_decode_header(frame, out);
    if (!rdzv_op_name(out->op))
        return rdzv_fail(RDZV_ERR_UNSUPPORTED,
                         "unknown request %u: this daemon is rdzvd %s, and may need an upgrade",
                         out->op, PACKAGE_VERSION);

    const struct operation *operation = &operations[out->op];
    if (out->flags & ~operation->flags)
        return rdzv_fail(
            RDZV_ERR_UNSUPPORTED,
            "%s has unknown flags 0x%x: this daemon is rdzvd %s, and may need an upgrade",
            operation->name, out->flags & ~operation->flags, PACKAGE_VERSION);
    if (!rdzv_fields_decode(&rest, operation->fields, out) || rest.size > 0)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "malformed %s: its fields do not add up to its %zu bytes", operation->name,
                         size);
    return RDZV_OK;
}

void rdzv_wire_reply_encode_header(uint8_t out[RDZV_REPLY_HEADER_SIZE],
                                   const struct rdzv_wire_reply *reply)
{
    rdzv_store_u32(out, (uint32_t)(RDZV_REPLY_HEADER_SIZE + reply->body.size));
    rdzv_store_u16(out + 4, reply->kind);
    rdzv_store_u16(out + 6, reply->status);
    rdzv_store_u64(out + 8, reply->id);
    rdzv_store_u64(out + 16, reply->serial);
    rdzv_store_u64(out + 24, (uint64_t)reply->number);
}

void rdzv_wire_reply_decode(const uint8_t *frame, size_t size, struct rdzv_wire_reply *out)
{
    *out = (struct rdzv_wire_reply){
        .kind = rdzv_load_u16(frame + 4),
        .status = rdzv_load_u16(frame + 6),
        .id = rdzv_load_u64(frame + 8),
        .serial = rdzv_load_u64(frame + 16),
        .number = (int64_t)rdzv_load_u64(frame + 24),
        .body = {frame + RDZV_REPLY_HEADER_SIZE, size - RDZV_REPLY_HEADER_SIZE},
    };
}

void rdzv_welcome_encode(struct rdzv_buffer *out, const struct rdzv_welcome *welcome)
{
    rdzv_fields_encode(out, welcome_fields, welcome);
}

bool rdzv_welcome_decode(struct rdzv_bytes body, struct rdzv_welcome *out)
{
    return rdzv_fields_decode(&body, welcome_fields, out);
}

void rdzv_membership_encode(struct rdzv_buffer *out, const struct rdzv_membership *membership)
{
    rdzv_fields_encode(out, place_fields, membership);
}

bool rdzv_membership_decode(struct rdzv_bytes body, struct rdzv_membership *out)
{
    return rdzv_fields_decode(&body, place_fields, out);
}

void rdzv_progress_encode(struct rdzv_buffer *out, const struct rdzv_progress *progress)
{
    rdzv_fields_encode(out, progress_fields, progress);
    rdzv_fields_encode(out, activity_fields, progress);
}

bool rdzv_progress_decode(struct rdzv_bytes item, struct rdzv_progress *out)
{
    if (!rdzv_fields_decode(&item, progress_fields, out))
        return false;
    if (!rdzv_fields_decode(&item, activity_fields, out)) {
        out->idle_ms = out->age_ms;
        out->message = (struct rdzv_message_wait){0};
    }
    return true;
}

void rdzv_failure_encode(struct rdzv_buffer *out, const struct rdzv_failure *failure)
{
    uint8_t ranges[ARRAY_SIZE(failure->ranges)][RANGE_SIZE];

    rdzv_buffer_append(out, failure->message, strlen(failure->message));
    if (!failure->group[0])
        return;
    for (int i = 0; i < failure->range_count; i++) {
        rdzv_store_u32(ranges[i], (uint32_t)failure->ranges[i].first);
        rdzv_store_u32(ranges[i] + sizeof(uint32_t), (uint32_t)failure->ranges[i].last);
    }
    rdzv_buffer_append(out, "", 1);
    rdzv_fields_encode(out, failure_fields,
                       &(struct failure_fields){
                           .group = rdzv_str(failure->group),
                           .attempt = rdzv_str(failure->attempt),
                           .reason = rdzv_str(failure->reason),
                           .rank_count = (uint32_t)failure->rank_count,
                           .ranges = {ranges, (size_t)failure->range_count * RANGE_SIZE},
                           .host = rdzv_str(failure->host),
                           .pid = failure->pid,
                           .world_rank = failure->world_rank,
                       });
}

/* Stops at a range that is out of order, or that would exceed the failure's rank_count. */
static void take_ranges(struct rdzv_bytes rest, struct rdzv_failure *out)
{
    static const struct rdzv_field fields[] = {
        FIELD(rdzv_rank_range, first), FIELD(rdzv_rank_range, last), {0}};
    int64_t previous = -1, listed = 0;
    struct rdzv_rank_range range;

    while (out->range_count < (int)ARRAY_SIZE(out->ranges) &&
           rdzv_fields_decode(&rest, fields, &range) && previous < range.first &&
           range.first <= range.last && range.last < INT_MAX &&
           (listed += range.last - range.first + 1) <= out->rank_count) {
        out->ranges[out->range_count++] = range;
        previous = range.last;
    }
}

void rdzv_failure_decode(enum rdzv_status status, struct rdzv_bytes body, struct rdzv_failure *out)
{
    struct rdzv_bytes message = rdzv_failure_message(body);
    struct failure_fields fields = {0};

    *out = (struct rdzv_failure){.status = status, .world_rank = -1};
    rdzv_copy_printable(out->message, sizeof(out->message), message);
    if (body.size <= message.size)
        return;
    body = rdzv_mem((const uint8_t *)body.data + message.size + 1, body.size - message.size - 1);
    if (!rdzv_fields_decode(&body, failure_fields, &fields))
        return;
    rdzv_copy_printable(out->group, sizeof(out->group), fields.group);
    rdzv_copy_printable(out->attempt, sizeof(out->attempt), fields.attempt);
    rdzv_copy_printable(out->reason, sizeof(out->reason), fields.reason);
    rdzv_copy_printable(out->host, sizeof(out->host), fields.host);
    out->rank_count = (int)MIN(fields.rank_count, INT_MAX);
    out->pid = MAX(fields.pid, 0);
    out->world_rank = MAX(fields.world_rank, -1);
    take_ranges(fields.ranges, out);
}

/* SPDX-License-Identifier: MIT */
/* Each byte indexes a short table, so that requests often meet on one key, group or job. */
#include "tests/fuzz/compose.h"

#include "common/relay.h"
#include "common/report.h"

#define CHOOSE(table, choice) (table)[(choice) % ARRAY_SIZE(table)]

enum {
    LIST_MAX = 4,
    CALLS_MAX = 3,
    VALUE_MAX = RDZV_STREAM_WINDOW + 1,
    /* The high bit of a session's ack byte sets RDZV_FLAG_COUNTED. */
    COUNTED_BIT = 0x80,
};

struct rdzv_bytes compose_value(uint8_t choice)
{
    static const size_t large[] = {VALUE_MAX, RDZV_STREAM_WINDOW / 2, RDZV_RELAY_FRAME_MAX, 5000};
    static uint8_t zeroes[VALUE_MAX];
    size_t from_end = UINT8_MAX - choice;

    return rdzv_mem(zeroes, from_end < ARRAY_SIZE(large) ? large[from_end] : choice);
}

struct rdzv_bytes compose_job(uint8_t choice)
{
    static const char *const jobs[] = {"default", "j", "j.1", "j.2", "default.1", ""};

    return rdzv_str(CHOOSE(jobs, choice));
}

void compose_hello(struct rdzv_buffer *out, uint8_t client, uint16_t flags, struct rdzv_hello hello)
{
    const uint8_t id[RDZV_CLIENT_ID_SIZE] = {client};

    hello.client_id = rdzv_mem(id, sizeof(id));
    hello.host = rdzv_str("host:1");
    rdzv_wire_request_encode(
        out, &(struct rdzv_wire_request){.op = RDZV_OP_HELLO, .flags = flags, .hello = hello});
}

static struct rdzv_bytes choose_text(uint8_t choice)
{
    static const char *const texts[] = {"", "all_reduce", "send", "receive", "a", "\x1b\xff\n%s"};

    return rdzv_str(CHOOSE(texts, choice));
}

uint64_t compose_time(uint8_t choice)
{
    static const uint64_t times_ms[] = {0, 60000, 500, 1500, 5000, UINT64_MAX};

    return CHOOSE(times_ms, choice);
}

static void compose_call(struct rdzv_buffer *out, uint32_t rank, struct rdzv_bytes *choices)
{
    static const struct rdzv_rank_run runs[] = {{0, 1, 4}, {0, 1, 2}, {2, 1, 2},         {3, -2, 2},
                                                {1, 0, 3}, {0, 1, 0}, {0, 1, UINT32_MAX}};
    uint8_t group = take_byte(choices), kind = take_byte(choices), numbers = take_byte(choices);
    struct rdzv_call_report call = {
        .group = compose_job(group >> 4),
        .rank = rank,
        .flags = kind % 8,
        .peer = kind / 8 % 4,
        .waited_ms = compose_time(kind / 32),
        .entered = numbers % 4,
        .finished = numbers / 4 % 4,
        .name = choose_text(numbers / 16),
    };
    struct rdzv_buffer members = {0};

    call.operation = choose_text(take_byte(choices));
    call.arguments = choose_text(take_byte(choices));
    rdzv_rank_run_encode(&members, &CHOOSE(runs, group % 16));
    call.members = rdzv_mem(members.data, members.size);
    rdzv_call_report_encode(out, &call);
    rdzv_buffer_free(&members);
}

void compose_rank_report(struct rdzv_buffer *out, uint32_t rank, struct rdzv_bytes choices)
{
    uint8_t state = take_byte(&choices), times = take_byte(&choices), texts = take_byte(&choices);
    struct rdzv_rank_report report = {
        .rank = rank,
        .state = state % 8,
        .flags = state / 8 % 4,
        .pid = state / 32 % 2,
        .world = choose_text(state / 64),
        .idle_ms = compose_time(times % 16),
        .stale_ms = compose_time(times / 16),
        .note = choose_text(texts % 8),
    };
    struct rdzv_buffer calls = {0}, stack = {0};

    for (; choices.size > 0 && report.calls.count < CALLS_MAX; report.calls.count++)
        compose_call(&calls, rank, &choices);
    for (; report.stack.count < texts / 64U; report.stack.count++)
        rdzv_frame_encode(&stack, &(struct rdzv_frame){choose_text(texts / 8 % 8), report.note,
                                                       report.stack.count, rank % 2});
    report.calls.encoded = rdzv_mem(calls.data, calls.size);
    report.stack.encoded = rdzv_mem(stack.data, stack.size);
    rdzv_rank_report_encode(out, &report);
    rdzv_buffer_free(&stack);
    rdzv_buffer_free(&calls);
}

bool op_is_about_reports(unsigned op)
{
    return op == RDZV_OP_REPORT || op == RDZV_OP_JOB_PROBE || op == RDZV_OP_JOB_REPORTS;
}

/* The names of jobs serve as keys too, and so do the options of JOB_CREATE. */
void compose_native(struct rdzv_buffer *out, uint64_t id, struct rdzv_bytes choices)
{
    static const char *const items[] = {"default", "j",       "child=yes",        "torch=yes",
                                        "ttl=1s",  "owner=7", "allow=127.0.0.0/8"};
    struct rdzv_wire_request request = {.id = id, .timeout_ms = 5000};
    struct rdzv_buffer list = {0};

    request.op = take_byte(&choices);
    request.flags = take_byte(&choices);
    request.ack = take_byte(&choices);
    request.key = compose_job(take_byte(&choices));
    request.value = request.expected = compose_value(take_byte(&choices));
    request.number = take_byte(&choices);
    request.group = take_byte(&choices);
    if (request.op == RDZV_OP_REPORT) {
        compose_rank_report(&list, (uint32_t)request.number, choices);
        request.items.count = 1;
    } else {
        for (; choices.size > 0 && request.items.count < LIST_MAX; request.items.count++)
            rdzv_item_encode(&list, rdzv_str(CHOOSE(items, take_byte(&choices))));
    }
    request.items.encoded = rdzv_mem(list.data, list.size);
    request.second_number = (int64_t)request.value.size;
    if (request.op == RDZV_OP_JOIN)
        request.join = (struct rdzv_join){.name = request.key,
                                          .node = rdzv_str("node"),
                                          .rank = (int32_t)request.number,
                                          .size = (uint32_t)request.group};
    if (request.op == RDZV_OP_JOIN_ELASTIC)
        request.elastic = (struct rdzv_elastic_join){.name = request.key,
                                                     .min = (uint32_t)request.number % 4,
                                                     .max = (uint32_t)request.number / 4,
                                                     .last_call_ms = 1000,
                                                     .timeout_ms = 3000};
    if (request.op == RDZV_OP_LAUNCH)
        request.launch = (struct rdzv_launch){.pids = request.value, .command = request.key};
    /* The flags' byte is too short for these. */
    if (request.op == RDZV_OP_JOIN || request.op == RDZV_OP_JOIN_ELASTIC)
        request.flags <<= 8;
    if (op_is_about_reports(request.op))
        request.flags = (request.flags & RDZV_FLAG_PROBE) | (request.flags << 8 & RDZV_FLAG_STACKS);
    rdzv_wire_request_encode(out, &request);
    rdzv_buffer_free(&list);
}

static void add_number(struct rdzv_buffer *out, uint64_t number, size_t size)
{
    uint8_t bytes[sizeof(number)];

    rdzv_store_u64(bytes, number);
    rdzv_buffer_append(out, bytes, size);
}

static void add_string(struct rdzv_buffer *out, struct rdzv_bytes bytes)
{
    add_number(out, bytes.size, sizeof(uint64_t));
    rdzv_buffer_append(out, bytes.data, bytes.size);
}

/* These are PyTorch's own names, of each kind that daemon/commands/torch_rules.c tells apart. */
static void add_field(struct rdzv_buffer *out, char type, uint8_t choice)
{
    static const char *const keys[] = {
        "/default",
        "/j",
        "init/",
        "/exception_dump",
        "/default_pg/0//cpu//0/0",
        "/default_pg/0//cpu//0/1",
        "/default_pg/0//cuda//0",
        "/default_pg/1//cpu//0/0",
        "/default_pg/store_based_barrier_key:1",
        "/default_pg/user",
        "/0//cpu//0/0",
        "/0//user",
        "/torch.rendezvous.id",
        "/torch.rendezvous.id.0/terminal_state/last_member",
        "/id/torchelastic/role_info/0",
        "/rpc_prefix_0/names",
    };

    if (type == 'k')
        add_string(out, rdzv_str(CHOOSE(keys, choice)));
    else if (type == 'v')
        add_string(out, compose_value(choice));
    else
        add_number(out, choice, type == 'w' ? sizeof(uint32_t) : sizeof(uint64_t));
}

void compose_torch(struct rdzv_buffer *out, struct rdzv_bytes choices)
{
    /* A key, a value, a number or a word. After '*' comes what a list repeats. */
    static const char layouts[TORCH_OPCODES][4] = {
        [TORCH_VALIDATE] = "w",    [TORCH_SET] = "kv",        [TORCH_COMPARE_SET] = "kvv",
        [TORCH_GET] = "k",         [TORCH_ADD] = "kn",        [TORCH_CHECK] = "*k",
        [TORCH_WAIT] = "*k",       [TORCH_DELETE] = "k",      [TORCH_APPEND] = "kv",
        [TORCH_MULTI_GET] = "*k",  [TORCH_MULTI_SET] = "*kv", [TORCH_PING] = "w",
        [TORCH_QUEUE_PUSH] = "kv", [TORCH_QUEUE_POP] = "k",   [TORCH_QUEUE_LEN] = "k",
        [TORCH_BARRIER] = "kn",
    };
    uint8_t opcode = take_byte(&choices) % TORCH_OPCODES;
    const char *layout = layouts[opcode];
    size_t count = 1;

    add_number(out, opcode, 1);
    if (*layout == '*') {
        layout++;
        count = MIN(choices.size / (layout[1] ? 2 : 1), LIST_MAX);
        add_number(out, count, sizeof(uint64_t));
    }
    for (; count > 0; count--) {
        for (const char *type = layout; *type; type++)
            add_field(out, *type, take_byte(&choices));
    }
}

void compose_torch_frame(struct rdzv_buffer *out, uint64_t number, struct rdzv_bytes choices)
{
    uint8_t ack = take_byte(&choices);
    struct rdzv_buffer request = {0};

    compose_torch(&request, choices);
    require(!request.failed);
    rdzv_wire_request_encode(out, &(struct rdzv_wire_request){
                                      .op = RDZV_OP_TORCH,
                                      .flags = ack & COUNTED_BIT ? RDZV_FLAG_COUNTED : 0,
                                      .id = number << TORCH_OPCODE_BITS | request.data[0],
                                      .ack = ack % COUNTED_BIT,
                                      .value = {request.data, request.size},
                                  });
    rdzv_buffer_free(&request);
}

void compose_reply(struct rdzv_buffer *out, struct rdzv_wire_reply reply)
{
    uint8_t header[RDZV_REPLY_HEADER_SIZE];

    rdzv_wire_reply_encode_header(header, &reply);
    rdzv_buffer_append(out, header, sizeof(header));
    rdzv_buffer_append(out, reply.body.data, reply.body.size);
}

size_t whole_frame_size(const struct rdzv_buffer *input, size_t header_size)
{
    if (input->size < sizeof(uint32_t))
        return 0;

    size_t size = rdzv_load_u32(input->data);
    require(size >= header_size);
    return size <= input->size ? size : 0;
}

/* SPDX-License-Identifier: MIT */
/* The codec, against the layouts in docs/protocol.md. */
#include "common/wire.h"

#include <stdlib.h>

#include "common/text.h"
#include "tests/lib/random.h"
#include "tests/unit/common/cases.h"

/* The fields of each request: t is a timeout, 4 and 8 are integers, b is bytes and l a list. */
static const char *const layouts[RDZV_OP_END] = {
    [1] = "b888bb4",
    [2] = "l",
    [3] = "8",
    [4] = "",
    [5] = "b8",
    [6] = "b",
    [7] = "l",

    [8] = "b",
    [9] = "b",
    [10] = "8",
    [11] = "",
    [12] = "bb",
    [13] = "bb",

    [16] = "bb",
    [17] = "b",
    [18] = "t8b",
    [19] = "b8",
    [20] = "t8l",
    [21] = "l",
    [22] = "b",
    [23] = "bb",
    [24] = "bbb",
    [25] = "l",
    [26] = "l",
    [27] = "b8",
    [28] = "bb",
    [29] = "b",
    [30] = "t8b",
    [31] = "b",

    [48] = "tbbb4488",
    [49] = "88",
    [50] = "t8",
    [51] = "t888b",
    [52] = "t8b",
    [53] = "t8b",
    [54] = "t888b",
    [55] = "t8",
    [56] = "8b",
    [57] = "t88b",
    [58] = "88",

    [59] = "t88bbb4488b",
    [60] = "8b",
    [61] = "88b",
    [62] = "8b",
    [63] = "t88b",
    [64] = "t444bb",
    [65] = "8",

    [80] = "",
    [81] = "8",
    [82] = "bl",
    [83] = "b",
    [84] = "b",
    [85] = "bb",
    [86] = "b",
    [87] = "b",
    [88] = "b88bb4",
    [89] = "b",
    [90] = "b8",
    [91] = "b88b",
};

static void append_random(struct rdzv_buffer *out, uint64_t *state, size_t size)
{
    uint8_t bytes[32];

    random_fill(state, bytes, size);
    rdzv_buffer_append(out, bytes, size);
}

static uint32_t append_count(struct rdzv_buffer *out, uint64_t *state, uint32_t bound)
{
    const uint8_t little[4] = {(uint8_t)random_below(state, bound)};

    rdzv_buffer_append(out, little, sizeof(little));
    return little[0];
}

static void append_fields(struct rdzv_buffer *out, uint64_t *state, const char *layout)
{
    for (; *layout; layout++) {
        uint32_t items = *layout == 'l' ? append_count(out, state, 4) : *layout == 'b';

        while (items-- > 0)
            append_random(out, state, append_count(out, state, 12));
        if (*layout != 'l' && *layout != 'b')
            append_random(out, state, *layout == '4' ? 4 : 8);
    }
}

static struct rdzv_buffer random_frame(uint64_t *state, unsigned op)
{
    const uint8_t front[8] = {[4] = (uint8_t)op};
    struct rdzv_buffer frame = {0};

    rdzv_buffer_append(&frame, front, sizeof(front));
    append_random(&frame, state, 16);
    append_fields(&frame, state, layouts[op]);
    rdzv_store_u32(frame.data, (uint32_t)frame.size);
    return frame;
}

/* In an allocation of the exact size, so that a sanitizer sees any read past the end. */
static uint8_t *exact_copy(const uint8_t *bytes, size_t size)
{
    uint8_t *copy = malloc(MAX(size, 1));

    if (!copy)
        abort();
    return memcpy(copy, bytes, size);
}

static void assert_same_bytes(const struct rdzv_buffer *a, const uint8_t *b, size_t size)
{
    ck_assert(rdzv_bytes_equal(rdzv_mem(a->data, a->size), rdzv_mem(b, size)));
}

/* Whatever the decoder accepts, the encoder must write again byte for byte. */
static enum rdzv_status decode_and_encode(const uint8_t *frame, size_t size)
{
    uint8_t *copy = exact_copy(frame, size);
    struct rdzv_buffer again = {0};
    struct rdzv_wire_request request;
    enum rdzv_status status = rdzv_wire_request_decode(copy, size, &request);

    if (status == RDZV_OK) {
        rdzv_wire_request_encode(&again, &request);
        assert_same_bytes(&again, frame, size);
    }
    rdzv_buffer_free(&again);
    free(copy);
    return status;
}

static void for_random_frames(int rounds, void (*check)(struct rdzv_buffer *frame, uint64_t *state))
{
    uint64_t state = random_seed();

    for (unsigned op = 0; op < RDZV_OP_END; op++) {
        for (int round = 0; layouts[op] && round < rounds; round++) {
            struct rdzv_buffer frame = random_frame(&state, op);

            check(&frame, &state);
            rdzv_buffer_free(&frame);
        }
    }
}

static void check_only_the_whole_decodes(struct rdzv_buffer *frame, uint64_t *state)
{
    size_t whole = frame->size;

    append_random(frame, state, 5);
    for (size_t size = RDZV_REQUEST_HEADER_SIZE; size <= frame->size; size++) {
        if (decode_and_encode(frame->data, size) != (size == whole ? RDZV_OK : RDZV_ERR_INVALID))
            ck_abort_msg("op %u, at %zu of its %zu bytes", frame->data[4], size, whole);
    }
}

START_TEST(requests_round_trip_and_are_refused_at_every_other_length)
{
    for_random_frames(20, check_only_the_whole_decodes);
}
END_TEST

static void check_damage(struct rdzv_buffer *frame, uint64_t *state)
{
    size_t position = 4 + random_below(state, frame->size - 4);

    frame->data[position] = (uint8_t)random_next(state);
    decode_and_encode(frame->data, frame->size);
}

START_TEST(a_damaged_request_is_refused_or_read_as_it_stands)
{
    for_random_frames(100, check_damage);
}
END_TEST

static void check_refresh(struct rdzv_buffer *frame, uint64_t *state)
{
    uint8_t *expected = exact_copy(frame->data, frame->size);
    uint64_t ack = random_next(state), timeout = random_next(state);

    rdzv_store_u64(expected + 16, ack);
    if (layouts[frame->data[4]][0] == 't')
        rdzv_store_u64(expected + 24, timeout);
    rdzv_wire_request_refresh(frame->data, ack, timeout);
    assert_same_bytes(frame, expected, frame->size);
    free(expected);
}

START_TEST(refreshing_changes_only_the_ack_and_a_timeout)
{
    for_random_frames(1, check_refresh);
}
END_TEST

START_TEST(exactly_the_documented_ops_exist)
{
    for (unsigned op = 0; op < RDZV_OP_END; op++)
        ck_assert_msg(!rdzv_op_name(op) == !layouts[op], "op %u", op);
    ck_assert(!rdzv_op_name(RDZV_OP_END) && !rdzv_op_waits(UINT16_MAX));
}
END_TEST

START_TEST(a_request_has_its_documented_bytes)
{
    static const char expected[] = "\x28\0\0\0\x18\0\1\0"
                                   "\2\1\0\0\0\0\0\0"
                                   "\3\0\0\0\0\0\0\0"
                                   "\1\0\0\0k\0\0\0\0\3\0\0\0new";
    struct rdzv_buffer frame = {0};

    rdzv_wire_request_encode(&frame, &(struct rdzv_wire_request){.op = RDZV_OP_COMPARE_SET,
                                                                 .flags = RDZV_FLAG_EXPECT_ABSENT,
                                                                 .id = 258,
                                                                 .ack = 3,
                                                                 .key = rdzv_str("k"),
                                                                 .value = rdzv_str("new")});
    assert_same_bytes(&frame, (const uint8_t *)expected, sizeof(expected) - 1);
    rdzv_buffer_free(&frame);
}
END_TEST

START_TEST(an_unknown_op_or_flag_is_unsupported_and_keeps_its_id)
{
    const struct rdzv_wire_request unknown[] = {
        {.op = RDZV_OP_END, .id = 9},
        {.op = UINT16_MAX, .id = 9},
        {.op = RDZV_OP_GET, .flags = RDZV_FLAG_FORCE, .id = 9}};

    for (size_t i = 0; i < ARRAY_SIZE(unknown); i++) {
        struct rdzv_buffer frame = {0};
        struct rdzv_wire_request request;

        rdzv_wire_request_encode(&frame, &unknown[i]);
        ck_assert_int_eq(rdzv_wire_request_decode(frame.data, frame.size, &request),
                         RDZV_ERR_UNSUPPORTED);
        ck_assert_uint_eq(request.id, 9);
        rdzv_buffer_free(&frame);
    }
}
END_TEST

START_TEST(an_absent_item_differs_from_an_empty_one_and_is_no_key)
{
    static const uint8_t get[] = {28, [4] = RDZV_OP_GET, [24] = 0xff, 0xff, 0xff, 0xff};
    struct rdzv_bytes rest = rdzv_mem("\377\377\377\377\0\0\0\0\2\0\0\0x", 13), item;

    ck_assert(rdzv_item_next(&rest, &item) && !item.data);
    ck_assert(rdzv_item_next(&rest, &item) && item.data && item.size == 0);
    ck_assert(!rdzv_item_next(&rest, &item));
    ck_assert_int_eq(decode_and_encode(get, sizeof(get)), RDZV_ERR_INVALID);
}
END_TEST

START_TEST(a_reply_has_its_documented_bytes)
{
    static const uint8_t frame[] = "\x22\0\0\0\3\0\x09\0"
                                   "\1\0\0\0\0\0\0\0"
                                   "\2\0\0\0\0\0\0\0"
                                   "\xfb\xff\xff\xff\xff\xff\xff\xffhi";
    uint8_t header[RDZV_REPLY_HEADER_SIZE];
    struct rdzv_wire_reply reply;

    rdzv_wire_reply_decode(frame, sizeof(frame) - 1, &reply);
    ck_assert(reply.kind == RDZV_REPLY_GROUP_FAILED && reply.status == RDZV_ERR_PEER_LOST);
    ck_assert(reply.id == 1 && reply.serial == 2 && reply.number == -5);
    ck_assert(rdzv_bytes_equal(reply.body, rdzv_str("hi")));
    rdzv_wire_reply_encode_header(header, &reply);
    ck_assert_mem_eq(header, frame, sizeof(header));
}
END_TEST

#define DEFINE_RECODER(type)                                                   \
    static bool recode_##type(struct rdzv_bytes body, struct rdzv_buffer *out) \
    {                                                                          \
        struct rdzv_##type decoded;                                            \
        bool whole = rdzv_##type##_decode(body, &decoded);                     \
        if (whole)                                                             \
            rdzv_##type##_encode(out, &decoded);                               \
        return whole;                                                          \
    }
DEFINE_RECODER(welcome)
DEFINE_RECODER(membership)
DEFINE_RECODER(progress)

static const struct {
    const char *layout;
    bool (*recode)(struct rdzv_bytes body, struct rdzv_buffer *out);
} bodies[] = {{"888l", recode_welcome}, {"88444444", recode_membership}};

START_TEST(progress_round_trips_and_may_end_where_version_1_does)
{
    uint64_t state = random_seed();
    struct rdzv_buffer body = {0}, again = {0};
    struct rdzv_progress progress;

    append_fields(&body, &state, "8888b");
    size_t short_size = body.size;
    append_fields(&body, &state, "84448");
    ck_assert(recode_progress(rdzv_mem(body.data, body.size), &again));
    assert_same_bytes(&again, body.data, body.size);

    ck_assert(rdzv_progress_decode(rdzv_mem(body.data, short_size), &progress));
    ck_assert_uint_eq(progress.idle_ms, progress.age_ms);
    ck_assert_uint_eq(progress.message.direction, RDZV_NO_MESSAGE);
    ck_assert(!rdzv_progress_decode(rdzv_mem(body.data, short_size - 1), &progress));
    rdzv_buffer_free(&body);
    rdzv_buffer_free(&again);
}
END_TEST

START_TEST(bodies_round_trip_and_may_grow_but_not_shrink)
{
    uint64_t state = random_seed();
    struct rdzv_buffer body = {0};

    append_fields(&body, &state, bodies[_i].layout);
    size_t whole = body.size;
    append_random(&body, &state, 5);
    for (size_t size = 0; size <= body.size; size++) {
        uint8_t *copy = exact_copy(body.data, size);
        struct rdzv_buffer again = {0};

        ck_assert_int_eq(bodies[_i].recode(rdzv_mem(copy, size), &again), size >= whole);
        assert_same_bytes(&again, body.data, size >= whole ? whole : 0);
        rdzv_buffer_free(&again);
        free(copy);
    }
    rdzv_buffer_free(&body);
}
END_TEST

START_TEST(a_failure_has_its_documented_bytes_and_is_read_at_any_length)
{
    static const char bytes[] = "lost\0"
                                "\2\0\0\0tp\1\0\0\0t\3\0\0\0why"
                                "\3\0\0\0\x10\0\0\0\1\0\0\0\1\0\0\0\4\0\0\0\5\0\0\0"
                                "\1\0\0\0h\x09\0\0\0\x07\0\0\0";
    struct rdzv_failure failure;

    for (size_t size = 0; size < sizeof(bytes); size++) {
        uint8_t *copy = exact_copy((const uint8_t *)bytes, size);

        rdzv_failure_decode(RDZV_ERR_PEER_LOST, rdzv_mem(copy, size), &failure);
        ck_assert_uint_eq(strlen(failure.message), MIN(size, 4));
        ck_assert_str_eq(failure.group, size == sizeof(bytes) - 1 ? "tp" : "");
        free(copy);
    }
    ck_assert_str_eq(failure.attempt, "t");
    ck_assert_str_eq(failure.reason, "why");
    ck_assert(failure.rank_count == 3 && failure.range_count == 2 && failure.ranges[1].last == 5);
    ck_assert(failure.pid == 9 && failure.world_rank == 7);

    struct rdzv_buffer again = {0};
    rdzv_failure_encode(&again, &failure);
    assert_same_bytes(&again, (const uint8_t *)bytes, sizeof(bytes) - 1);
    rdzv_buffer_free(&again);
}
END_TEST

/* A program may size an array by the count, and fill it from the ranges. */
START_TEST(ranges_that_are_out_of_order_or_past_the_count_are_left_out)
{
    static const struct rdzv_rank_range bad[] = {{0, 0}, {3, 2}, {2, 9}, {-2, -1}};
    const struct rdzv_failure sent = {
        .group = "g", .rank_count = 4, .range_count = 2, .ranges = {{0, 1}, bad[_i]}};
    struct rdzv_buffer body = {0};
    struct rdzv_failure read;

    rdzv_failure_encode(&body, &sent);
    rdzv_failure_decode(RDZV_ERR_TIMEOUT, rdzv_mem(body.data, body.size), &read);
    ck_assert_int_eq(read.range_count, 1);
    rdzv_buffer_free(&body);
}
END_TEST

void add_wire_tests(TCase *tcase)
{
    tcase_add_test(tcase, requests_round_trip_and_are_refused_at_every_other_length);
    tcase_add_test(tcase, a_damaged_request_is_refused_or_read_as_it_stands);
    tcase_add_test(tcase, refreshing_changes_only_the_ack_and_a_timeout);
    tcase_add_test(tcase, exactly_the_documented_ops_exist);
    tcase_add_test(tcase, a_request_has_its_documented_bytes);
    tcase_add_test(tcase, an_unknown_op_or_flag_is_unsupported_and_keeps_its_id);
    tcase_add_test(tcase, an_absent_item_differs_from_an_empty_one_and_is_no_key);
    tcase_add_test(tcase, a_reply_has_its_documented_bytes);
    tcase_add_test(tcase, a_failure_has_its_documented_bytes_and_is_read_at_any_length);
    tcase_add_loop_test(tcase, ranges_that_are_out_of_order_or_past_the_count_are_left_out, 0, 4);
    tcase_add_test(tcase, progress_round_trips_and_may_end_where_version_1_does);
    tcase_add_loop_test(tcase, bodies_round_trip_and_may_grow_but_not_shrink, 0,
                        ARRAY_SIZE(bodies));
}

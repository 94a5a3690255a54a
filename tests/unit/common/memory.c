/* SPDX-License-Identifier: MIT */
/* Buffers, and options structs from other releases. */
#include "common/buffer.h"
#include "common/options.h"
#include "tests/lib/random.h"
#include "tests/unit/common/cases.h"

START_TEST(a_buffer_is_a_queue_of_bytes)
{
    static uint8_t stream[100000];
    uint64_t state = random_seed();
    struct rdzv_buffer buffer = {0};
    size_t head = 0, tail = 0;

    random_fill(&state, stream, sizeof(stream));
    while (tail + 1000 < sizeof(stream)) {
        size_t added = 1 + random_below(&state, 999);
        size_t taken = random_below(&state, MIN(buffer.size + added, 700) + 1);

        rdzv_buffer_append(&buffer, stream + tail, added);
        rdzv_buffer_consume(&buffer, taken);
        tail += added;
        head += taken;
        ck_assert(buffer.size == tail - head && !memcmp(buffer.data, stream + head, buffer.size));
    }
    rdzv_buffer_free(&buffer);
}
END_TEST

START_TEST(printed_text_is_always_terminated)
{
    struct rdzv_buffer buffer = {0};

    rdzv_buffer_printf(&buffer, "%s", "");
    ck_assert_str_eq((char *)buffer.data, "");
    for (size_t length = 1; length < 600; length++) {
        rdzv_buffer_printf(&buffer, "%zu", length % 10);
        ck_assert(buffer.size == length && strlen((char *)buffer.data) == length);
    }
    ck_assert_mem_eq(buffer.data, "12345678901", 11);
    rdzv_buffer_free(&buffer);
}
END_TEST

START_TEST(a_failure_sticks_and_keeps_the_contents)
{
    struct rdzv_buffer buffer = {0};

    rdzv_buffer_printf(&buffer, "kept");
    ck_assert(!rdzv_buffer_reserve(&buffer, SIZE_MAX - 1));
    rdzv_buffer_append(&buffer, "more", 4);
    rdzv_buffer_printf(&buffer, "more");
    ck_assert(buffer.failed && buffer.size == 4);
    ck_assert_str_eq((char *)buffer.data, "kept");
    rdzv_buffer_free(&buffer);
    ck_assert(!buffer.failed && !buffer.data && buffer.size == 0);
}
END_TEST

struct older {
    size_t size;
    int64_t first;
};

struct newer {
    size_t size;
    int64_t first, second;
};

START_TEST(fields_that_a_caller_lacks_are_zero)
{
    struct older given = {sizeof(given), 7};
    struct newer copy = {1, 1, 1};

    ck_assert_int_eq(rdzv_copy_options(&copy, sizeof(copy), &given, "x"), RDZV_OK);
    ck_assert(copy.first == 7 && copy.second == 0);
    ck_assert_int_eq(rdzv_copy_options(&copy, sizeof(copy), NULL, "x"), RDZV_OK);
    ck_assert_int_eq(copy.first, 0);
}
END_TEST

START_TEST(fields_that_the_library_lacks_must_be_zero)
{
    struct newer given = {sizeof(given), 7, 0};
    struct older copy;

    ck_assert_int_eq(rdzv_copy_options(&copy, sizeof(copy), &given, "x"), RDZV_OK);
    ck_assert_int_eq(copy.first, 7);
    given.second = INT64_MIN;
    ck_assert_int_eq(rdzv_copy_options(&copy, sizeof(copy), &given, "x"), RDZV_ERR_UNSUPPORTED);
    assert_contains(rdzv_errmsg(), "upgrade the library");
}
END_TEST

START_TEST(a_size_that_was_never_set_is_refused)
{
    struct older zeroed = {0}, junk = {.size = SIZE_MAX}, copy;

    ck_assert_int_eq(rdzv_copy_options(&copy, sizeof(copy), &junk, "x"), RDZV_ERR_INVALID);
    ck_assert_int_eq(rdzv_copy_options(&copy, sizeof(copy), &zeroed, "x"), RDZV_ERR_INVALID);
    assert_contains(rdzv_errmsg(), "struct x has size 0");
}
END_TEST

void add_memory_tests(TCase *tcase)
{
    tcase_add_test(tcase, a_buffer_is_a_queue_of_bytes);
    tcase_add_test(tcase, printed_text_is_always_terminated);
    tcase_add_test(tcase, a_failure_sticks_and_keeps_the_contents);
    tcase_add_test(tcase, fields_that_a_caller_lacks_are_zero);
    tcase_add_test(tcase, fields_that_the_library_lacks_must_be_zero);
    tcase_add_test(tcase, a_size_that_was_never_set_is_refused);
}

/* SPDX-License-Identifier: MIT */
/* Every call on keys and queues. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/integration/client/fixture.h"
#include "tests/lib/random.h"

START_TEST(set_get_append_and_delete)
{
    struct rdzv_client *client = connected_client();
    struct rdzv_value value;

    assert_fails(rdzv_get(client, rdzv_str("a"), &value), RDZV_ERR_NOT_FOUND, "\"a\"");
    ck_assert_ptr_null(value.data);
    assert_ok(rdzv_set(client, rdzv_str("a"), rdzv_str("one")));
    assert_ok(rdzv_append(client, rdzv_str("a"), rdzv_str(", two")));
    assert_holds(client, "a", "one, two");
    assert_ok(rdzv_append(client, rdzv_str("b"), rdzv_str("new")));
    assert_holds(client, "b", "new");
    assert_ok(rdzv_delete(client, rdzv_str("a")));
    assert_status(rdzv_delete(client, rdzv_str("a")), RDZV_ERR_NOT_FOUND);
    rdzv_client_free(client);
}
END_TEST

START_TEST(keys_and_values_are_any_bytes_or_none)
{
    struct rdzv_client *client = connected_client();
    struct rdzv_value value;

    assert_ok(rdzv_set(client, rdzv_mem("k\0\xff", 3), rdzv_mem("\0v\0", 3)));
    assert_ok(rdzv_get(client, rdzv_mem("k\0\xff", 3), &value));
    ck_assert_uint_eq(value.size, 3);
    ck_assert_mem_eq(value.data, "\0v\0", 4);
    rdzv_value_free(&value);
    assert_status(rdzv_get(client, rdzv_str("k"), &value), RDZV_ERR_NOT_FOUND);

    assert_ok(rdzv_set(client, rdzv_mem(NULL, 0), rdzv_mem(NULL, 0)));
    assert_holds(client, "", "");
    rdzv_client_free(client);
}
END_TEST

START_TEST(add_counts_in_decimal_and_refuses_the_rest)
{
    struct rdzv_client *client = connected_client();
    int64_t sum;

    assert_ok(rdzv_add(client, rdzv_str("n"), 5, NULL));
    assert_ok(rdzv_add(client, rdzv_str("n"), -12, &sum));
    ck_assert_int_eq(sum, -7);
    assert_status(rdzv_add(client, rdzv_str("n"), INT64_MIN, &sum), RDZV_ERR_NOT_A_NUMBER);
    assert_holds(client, "n", "-7");

    assert_ok(rdzv_set(client, rdzv_str("word"), rdzv_str("12 apples")));
    assert_fails(rdzv_add(client, rdzv_str("word"), 1, &sum), RDZV_ERR_NOT_A_NUMBER, "\"word\"");
    assert_holds(client, "word", "12 apples");
    rdzv_client_free(client);
}
END_TEST

START_TEST(compare_set_tells_absent_from_empty)
{
    struct rdzv_client *client = connected_client();
    const struct rdzv_bytes key = rdzv_str("lock");
    const struct rdzv_bytes empty = rdzv_str("");
    struct rdzv_value current;
    bool stored;

    assert_ok(rdzv_compare_set(client, key, &empty, rdzv_str("x"), &stored, &current));
    ck_assert(!stored && !current.data);
    assert_ok(rdzv_compare_set(client, key, NULL, empty, &stored, &current));
    ck_assert(stored);
    assert_value(&current, "");
    assert_ok(rdzv_compare_set(client, key, NULL, rdzv_str("x"), &stored, &current));
    ck_assert(!stored);
    assert_value(&current, "");
    assert_ok(rdzv_compare_set(client, key, &empty, rdzv_str("mine"), &stored, &current));
    ck_assert(stored);
    assert_value(&current, "mine");
    assert_ok(rdzv_compare_set(client, key, &empty, rdzv_str("yours"), &stored, NULL));
    ck_assert(!stored);
    assert_holds(client, "lock", "mine");
    rdzv_client_free(client);
}
END_TEST

START_TEST(multi_set_multi_get_and_check)
{
    struct rdzv_client *client = connected_client();
    const struct rdzv_bytes keys[] = {rdzv_str("a"), rdzv_str("b"), rdzv_str("absent")};
    const struct rdzv_bytes values[] = {rdzv_str("1"), rdzv_str("")};
    struct rdzv_value *found;
    bool present;

    assert_ok(rdzv_multi_set(client, keys, values, 2));
    assert_ok(rdzv_multi_get(client, keys, 3, &found));
    ck_assert_pstr_eq(found[0].data, "1");
    ck_assert_pstr_eq(found[1].data, "");
    ck_assert_ptr_null(found[2].data);
    rdzv_values_free(found);

    assert_ok(rdzv_check(client, keys, 2, &present));
    ck_assert(present);
    assert_ok(rdzv_check(client, keys, 3, &present));
    ck_assert(!present);
    assert_ok(rdzv_multi_get(client, NULL, 0, &found));
    rdzv_values_free(found);
    rdzv_client_free(client);
}
END_TEST

START_TEST(list_keys_is_sorted_and_whole_over_many_pages)
{
    enum {
        COUNT = 20000
    };
    static char names[COUNT][16];
    static struct rdzv_bytes keys[COUNT];
    struct rdzv_client *client = connected_client();
    struct rdzv_value *listed;
    size_t count;

    for (int i = 0; i < COUNT; i++)
        keys[i] = rdzv_mem(names[i], (size_t)snprintf(names[i], sizeof(names[i]), "k/%05d", i));
    assert_ok(rdzv_multi_set(client, keys, keys, COUNT));
    assert_ok(rdzv_set(client, rdzv_str("k"), rdzv_str("")));

    assert_ok(rdzv_list_keys(client, rdzv_str("k/"), &listed, &count));
    ck_assert_uint_eq(count, COUNT);
    size_t same = 0;
    while (same < COUNT && strcmp(listed[same].data, names[same]) == 0)
        same++;
    ck_assert_uint_eq(same, COUNT);
    rdzv_values_free(listed);

    assert_ok(rdzv_list_keys(client, rdzv_str("other"), &listed, &count));
    ck_assert_uint_eq(count, 0);
    rdzv_values_free(listed);
    rdzv_client_free(client);
}
END_TEST

START_TEST(queues_are_first_in_first_out)
{
    struct rdzv_client *client = connected_client();
    const struct rdzv_bytes queue = rdzv_str("q");
    struct rdzv_value item;
    size_t length;

    assert_ok(rdzv_push(client, queue, rdzv_str("first")));
    assert_ok(rdzv_push(client, queue, rdzv_str("")));
    assert_ok(rdzv_queue_length(client, queue, &length));
    ck_assert_uint_eq(length, 2);
    assert_ok(rdzv_pop(client, queue, &item));
    assert_value(&item, "first");
    assert_ok(rdzv_pop_wait(client, queue, NULL, RDZV_FOREVER, &item));
    assert_value(&item, "");
    assert_status(rdzv_pop(client, queue, &item), RDZV_ERR_NOT_FOUND);
    assert_fails(rdzv_pop_wait(client, queue, NULL, SHORT_MS, &item), RDZV_ERR_TIMEOUT, "\"q\"");
    rdzv_client_free(client);
}
END_TEST

static enum rdzv_status get_then_pop(void *client)
{
    struct rdzv_value value;

    assert_ok(rdzv_get_wait(client, rdzv_str("late-key"), NULL, RDZV_DEFAULT_TIMEOUT, &value));
    assert_value(&value, "value");
    assert_ok(rdzv_pop_wait(client, rdzv_str("late-queue"), NULL, RDZV_DEFAULT_TIMEOUT, &value));
    assert_value(&value, "item");
    return call_wait_for_go(client);
}

START_TEST(waits_wake_when_another_client_writes)
{
    struct rdzv_client *waiter = connected_client();
    struct rdzv_client *writer = connected_client();
    struct background *waiting = background_start(get_then_pop, waiter);

    await_report("default", "\"late-key\"");
    assert_ok(rdzv_set(writer, rdzv_str("late-key"), rdzv_str("value")));
    await_report("default", "\"late-queue\"");
    assert_ok(rdzv_push(writer, rdzv_str("late-queue"), rdzv_str("item")));
    await_report("default", "\"go\"");
    assert_ok(rdzv_add(writer, rdzv_str("go"), 1, NULL));
    assert_ok(background_finish(waiting));
    rdzv_client_free(waiter);
    rdzv_client_free(writer);
}
END_TEST

START_TEST(a_timeout_names_only_the_absent_keys)
{
    struct rdzv_client *client = connected_client();
    const struct rdzv_bytes keys[] = {rdzv_str("here"), rdzv_str("gone\n")};

    assert_ok(rdzv_set(client, keys[0], rdzv_str("")));
    assert_fails(rdzv_wait(client, keys, 2, NULL, SHORT_MS), RDZV_ERR_TIMEOUT, "\"gone\\x0a\"");
    assert_contains(rdzv_errmsg(), "wait: timed out after ");
    ck_assert_ptr_null(strstr(rdzv_errmsg(), "\"here\""));
    assert_ok(rdzv_wait(client, keys, 1, NULL, SHORT_MS));
    rdzv_client_free(client);
}
END_TEST

START_TEST(values_of_every_size_up_to_the_limit_come_back_whole)
{
    static const size_t sizes[] = {16351, 16352, 16353, 32768, 1000003, 64 << 20};
    struct rdzv_client *client = connected_client();
    char *bytes = malloc(64 << 20);
    uint64_t random = random_seed();
    struct rdzv_value value;

    ck_assert_ptr_nonnull(bytes);
    random_fill(&random, bytes, 1000003);
    for (size_t filled = 1000003; filled < 64 << 20; filled *= 2)
        memcpy(bytes + filled, bytes, MIN(filled, (64 << 20) - filled));
    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
        assert_ok(rdzv_set(client, rdzv_str("big"), rdzv_mem(bytes, sizes[i])));
        assert_ok(rdzv_get(client, rdzv_str("big"), &value));
        ck_assert_uint_eq(value.size, sizes[i]);
        ck_assert(memcmp(value.data, bytes, sizes[i]) == 0 && value.data[sizes[i]] == '\0');
        rdzv_value_free(&value);
    }
    free(bytes);
    rdzv_client_free(client);
}
END_TEST

START_TEST(what_is_past_a_limit_changes_nothing)
{
    static char bytes[8 << 20];

    restart_daemon(ARGS("--max-value", "1K", "--max-message", "1M"));

    struct rdzv_client *client = connected_client();
    const struct rdzv_bytes keys[] = {rdzv_str("a"), rdzv_str("b")};
    const struct rdzv_bytes values[] = {rdzv_str("new"), rdzv_mem(bytes, 1025)};

    assert_ok(rdzv_set(client, keys[0], rdzv_str("old")));
    assert_fails(rdzv_set(client, keys[0], values[1]), RDZV_ERR_LIMIT, "max-value");
    assert_fails(rdzv_set(client, keys[0], rdzv_mem(bytes, sizeof(bytes))), RDZV_ERR_LIMIT,
                 "max-message");
    assert_status(rdzv_append(client, keys[0], rdzv_mem(bytes, 1022)), RDZV_ERR_LIMIT);
    assert_status(rdzv_multi_set(client, keys, values, 2), RDZV_ERR_LIMIT);
    assert_status(rdzv_set(client, rdzv_mem(bytes, 8193), values[0]), RDZV_ERR_LIMIT);
    assert_fails(rdzv_set(client, keys[0], rdzv_mem(bytes, SIZE_MAX)), RDZV_ERR_LIMIT, "4G");
    assert_holds(client, "a", "old");
    rdzv_client_free(client);
}
END_TEST

START_TEST(bad_arguments_are_refused)
{
    struct rdzv_client *client = connected_client();
    const struct rdzv_bytes nowhere = rdzv_mem(NULL, 3);

    assert_fails(rdzv_set(NULL, rdzv_str("a"), rdzv_str("")), RDZV_ERR_INVALID, "client is NULL");
    assert_fails(rdzv_set(client, rdzv_str("a"), nowhere), RDZV_ERR_INVALID, "NULL pointer");
    assert_fails(rdzv_wait(client, &nowhere, 1, NULL, 0), RDZV_ERR_INVALID, "NULL pointer");
    assert_fails(rdzv_wait(client, NULL, 0, NULL, -2), RDZV_ERR_INVALID, "timeout -2");
    assert_fails(rdzv_group_barrier(NULL, 0), RDZV_ERR_INVALID, "group is NULL");
    rdzv_client_free(client);
}
END_TEST

START_TEST(a_result_with_nowhere_to_go_is_refused)
{
    struct rdzv_client *client = connected_client();
    struct rdzv_group *group = join(client, NULL, 0, 1);
    const struct rdzv_bytes key = rdzv_str("a");
    struct rdzv_value *keys;
    size_t count;

    assert_fails(rdzv_client_new(NULL, NULL), RDZV_ERR_INVALID, "rdzv_client_new: out is NULL");
    assert_fails(rdzv_check(client, &key, 1, NULL), RDZV_ERR_INVALID, "all_present is NULL");
    assert_fails(rdzv_multi_get(client, &key, 1, NULL), RDZV_ERR_INVALID, "values is NULL");
    assert_fails(rdzv_list_keys(client, key, NULL, &count), RDZV_ERR_INVALID, "count is NULL");
    assert_fails(rdzv_list_keys(client, key, &keys, NULL), RDZV_ERR_INVALID, "count is NULL");
    assert_fails(rdzv_queue_length(client, key, NULL), RDZV_ERR_INVALID, "length is NULL");
    assert_fails(rdzv_group_join(client, NULL, NULL), RDZV_ERR_INVALID, "out is NULL");
    assert_fails(rdzv_group_all_gatherv(group, key, 0, NULL), RDZV_ERR_INVALID, "all is NULL");
    assert_fails(rdzv_group_gatherv(group, key, 0, 0, NULL), RDZV_ERR_INVALID, "all is NULL");
    assert_fails(rdzv_group_gatherv(NULL, key, 0, 0, &keys), RDZV_ERR_INVALID, "group is NULL");
    assert_fails(rdzv_group_split(group, 0, 0, 0, NULL), RDZV_ERR_INVALID, "out is NULL");
    assert_fails(rdzv_group_shrink(group, 0, NULL), RDZV_ERR_INVALID, "out is NULL");
    assert_ok(rdzv_group_barrier(group, 0));
    rdzv_client_free(client);
}
END_TEST

START_TEST(jobs_never_see_each_other)
{
    struct rdzv_client *first = connected_client();
    struct rdzv_value value;

    setenv("RDZV_JOB", "second", 1);

    struct rdzv_client *second = connected_client();
    assert_ok(rdzv_set(first, rdzv_str("a"), rdzv_str("first's")));
    assert_status(rdzv_get(second, rdzv_str("a"), &value), RDZV_ERR_NOT_FOUND);
    rdzv_client_free(first);
    rdzv_client_free(second);
}
END_TEST

void add_store_tests(Suite *suite)
{
    add_daemon_case(suite, "store",
                    TESTS(set_get_append_and_delete, keys_and_values_are_any_bytes_or_none,
                          add_counts_in_decimal_and_refuses_the_rest,
                          compare_set_tells_absent_from_empty, multi_set_multi_get_and_check,
                          list_keys_is_sorted_and_whole_over_many_pages,
                          queues_are_first_in_first_out, waits_wake_when_another_client_writes,
                          a_timeout_names_only_the_absent_keys,
                          values_of_every_size_up_to_the_limit_come_back_whole,
                          what_is_past_a_limit_changes_nothing, bad_arguments_are_refused,
                          a_result_with_nowhere_to_go_is_refused, jobs_never_see_each_other));
}

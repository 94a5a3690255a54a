/* SPDX-License-Identifier: MIT */
/* Exceeding a limit gives an error that names it. Nothing changes, and no other job suffers. */
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "daemon/proto/torch.h"
#include "tests/integration/security/site.h"
#include "tests/lib/sanitizer.h"

#define assert_limit(call, name) assert_fails(call, RDZV_ERR_LIMIT, name)

static const struct rdzv_bytes abc[] = {{"a", 1}, {"b", 1}, {"c", 1}};
static const uint8_t zeroes[1024 * 1024];

static struct rdzv_bytes filler(size_t size)
{
    return rdzv_mem(zeroes, size);
}

static struct rdzv_client *client_of_new_job(const char *name, const char *owner)
{
    const char *exports = output_of(admin_cli("job", "create", name, "--owner", owner));

    return client_with(exported(exports, "RDZV_TOKEN"), the_daemon.endpoint);
}

static size_t count_keys(struct rdzv_client *client)
{
    struct rdzv_value *keys;
    size_t count;

    assert_ok(rdzv_list_keys(client, rdzv_str(""), &keys, &count));
    rdzv_values_free(keys);
    return count;
}

/* Sets the keys "0", "1" and so on, with smaller values after each refusal. */
static void fill(struct rdzv_client *client, const char *limit)
{
    size_t count = 0;

    for (size_t size = 100000; size > 0; size /= 10) {
        while (rdzv_set(client, rdzv_str(formatted("%zu", count)), filler(size)) == RDZV_OK)
            ck_assert_uint_lt(++count, 1000);
        assert_contains(rdzv_errmsg(), limit);
    }
    ck_assert_uint_eq(count_keys(client), count);
}

START_TEST(sizes_of_keys_and_values)
{
    const struct rdzv_bytes last_too_long[] = {filler(1), filler(1001)};
    struct rdzv_value value;

    site_start(ARGS("--max-key", "256", "--max-value", "1000"));

    struct rdzv_client *client = client_of_new_job("a", "1");
    assert_limit(rdzv_set(client, filler(257), filler(1)), "max-key");
    assert_limit(rdzv_get_wait(client, filler(257), NULL, RDZV_FOREVER, &value), "max-key");
    assert_limit(rdzv_set(client, abc[0], filler(1001)), "max-value");
    assert_limit(rdzv_push(client, abc[0], filler(1001)), "max-value");
    assert_limit(rdzv_multi_set(client, abc, last_too_long, 2), "max-value");
    ck_assert_uint_eq(count_keys(client), 0);

    assert_ok(rdzv_set(client, filler(256), filler(1000)));
    assert_limit(rdzv_append(client, filler(256), filler(1)), "max-value");
    assert_ok(rdzv_get(client, filler(256), &value));
    ck_assert_uint_eq(value.size, 1000);
    rdzv_value_free(&value);
    rdzv_client_free(client);
}
END_TEST

START_TEST(sizes_of_requests_replies_and_groups)
{
    const struct rdzv_bytes halves[] = {filler(40000), filler(40000)};
    struct rdzv_group_options options = RDZV_GROUP_OPTIONS_INIT;
    struct rdzv_value *values;
    struct rdzv_group *group;

    site_start(ARGS("--max-request-keys", "2", "--max-message", "64K", "--max-ranks", "1"));

    struct rdzv_client *client = client_of_new_job("a", "1");
    assert_limit(rdzv_multi_set(client, abc, abc, 3), "max-request-keys");
    assert_limit(rdzv_wait(client, abc, 3, NULL, RDZV_FOREVER), "max-request-keys");
    assert_limit(rdzv_multi_set(client, abc, halves, 2), "max-message");
    ck_assert_uint_eq(count_keys(client), 0);

    assert_ok(rdzv_set(client, abc[0], halves[0]));
    assert_ok(rdzv_set(client, abc[1], halves[1]));
    assert_limit(rdzv_multi_get(client, abc, 2, &values), "max-message");

    options.group_size = 2;
    assert_limit(rdzv_group_join(client, &options, &group), "max-ranks");
    assert_ok(rdzv_group_leave(join(client, NULL, 0, 1)));
    rdzv_client_free(client);
}
END_TEST

START_TEST(a_full_job_can_make_room_and_hurts_no_other)
{
    struct rdzv_value item;

    site_start(ARGS("--max-job-memory", "512K"));

    struct rdzv_client *full = client_of_new_job("full", "1");
    struct rdzv_client *other = client_of_new_job("other", "1");
    struct rdzv_group *group = join(full, NULL, 0, 1);

    assert_ok(rdzv_push(full, rdzv_str("0"), rdzv_str("item")));
    fill(full, "max-job-memory");
    assert_limit(rdzv_set(full, abc[0], filler(sizeof(zeroes))), "max-job-memory");
    assert_limit(rdzv_push(full, abc[0], filler(10000)), "max-job-memory");
    assert_limit(rdzv_get_wait(full, filler(8000), NULL, SHORT_MS, &item), "max-job-memory");
    assert_ok(rdzv_set(other, abc[0], filler(200000)));

    assert_ok(rdzv_pop(full, rdzv_str("0"), &item));
    assert_value(&item, "item");
    assert_ok(rdzv_group_leave(group));
    assert_prints(admin_cli("-j", "full", "del", "0"), 0, "");
    assert_ok(rdzv_set(full, abc[0], filler(30000)));
    rdzv_client_free(full);
    rdzv_client_free(other);
}
END_TEST

START_TEST(what_fits_a_job_is_taken_and_what_does_not_is_refused)
{
    enum {
        KIB = 1024,
        NAMES = 8000
    };
    static struct rdzv_bytes names[NAMES];
    static int numbers[NAMES];

    site_start(ARGS("--max-job-memory", "1M"));

    struct rdzv_client *client = client_of_new_job("a", "1");
    assert_ok(rdzv_set(client, abc[0], filler((size_t)600 * KIB)));
    assert_limit(rdzv_set(client, abc[1], filler((size_t)600 * KIB)), "max-job-memory");
    assert_ok(rdzv_append(client, abc[0], filler((size_t)300 * KIB)));
    ck_assert_int_lt(status_field("memory"), (long long)1024 * KIB + (long long)16 * KIB);
    assert_ok(rdzv_delete(client, abc[0]));

    for (int i = 0; i < NAMES; i++) {
        numbers[i] = i;
        names[i] = rdzv_mem(&numbers[i], sizeof(int));
    }
    assert_limit(rdzv_wait(client, names, NAMES, NULL, SHORT_MS), "max-job-memory");
    rdzv_client_free(client);
}
END_TEST

static long long resident_kib(void)
{
    char *status = read_file(formatted("/proc/%d/status", the_daemon.process->pid), NULL);
    long long kib = strtoll(strstr(status, "VmRSS:") + strlen("VmRSS:"), NULL, 10);

    free(status);
    return kib;
}

/* Another job stores keys in between, which would pin pages if the two jobs shared them. */
START_TEST(a_destroyed_jobs_memory_goes_back_to_the_system)
{
    enum {
        ROUNDS = 100,
        KEYS = 3000
    };
    static struct rdzv_bytes names[KEYS], values[KEYS];
    static int numbers[KEYS];

    if (SANITIZED)
        skip_test("a sanitizer holds memory of its own");
    site_start(NULL);

    struct rdzv_client *large = client_of_new_job("large", "1");
    struct rdzv_client *other = client_of_new_job("other", "1");
    long long before = resident_kib();
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < KEYS; i++) {
            numbers[i] = round * KEYS + i;
            names[i] = rdzv_mem(&numbers[i], sizeof(int));
            values[i] = filler(64);
        }
        assert_ok(rdzv_multi_set(large, names, values, KEYS));
        assert_ok(rdzv_set(other, names[0], values[0]));
    }

    long long growth = resident_kib() - before;
    uint64_t deadline_ms = rdzv_now_ms() + PROCESS_WAIT_MS / 2;
    assert_prints(admin_cli("job", "destroy", "large"), 0, "");
    for (; resident_kib() - before > growth / 4; usleep(10 * 1000))
        ck_assert_msg(rdzv_now_ms() < deadline_ms, "it keeps %lld of %lld KiB",
                      resident_kib() - before, growth);
    rdzv_client_free(large);
    rdzv_client_free(other);
}
END_TEST

static void limit_address_space(void)
{
    setrlimit(RLIMIT_AS, &(struct rlimit){(rlim_t)64 << 20, RLIM_INFINITY});
}

START_TEST(a_request_that_the_address_space_cannot_hold_is_refused_with_nomem)
{
    const size_t size = (size_t)60 << 20;
    const struct process_options options = {.prepare = limit_address_space};

    if (SANITIZED)
        skip_test("a sanitizer needs a vast address space");
    site_start_with(NULL, &options);
    ck_assert_int_eq(status_field("memory_limit"), 32 << 20);
    daemon_stop(&the_daemon);
    site_start_with(ARGS("--max-memory", "1G"), &options);

    struct rdzv_client *client = client_of_new_job("a", "1");
    void *value = calloc(1, size);
    ck_assert_ptr_nonnull(value);
    assert_status(rdzv_set(client, abc[0], rdzv_mem(value, size)), RDZV_ERR_NOMEM);
    assert_status(rdzv_set(client, abc[0], rdzv_mem(value, size / 2)), RDZV_ERR_NOMEM);
    assert_ok(rdzv_set(client, abc[0], rdzv_mem(value, size / 10)));
    free(value);
    rdzv_client_free(client);
}
END_TEST

START_TEST(a_peer_timeout_that_is_too_short_is_refused_before_connecting)
{
    struct rdzv_client_options options = RDZV_CLIENT_OPTIONS_INIT;
    struct rdzv_client *client;

    site_start(NULL);
    options.endpoint = the_daemon.endpoint;
    options.peer_timeout_ms = 1;
    assert_fails(rdzv_client_new(&options, &client), RDZV_ERR_INVALID, "100ms or more");
    assert_complains(admin_cli("job", "create", "a", "--peer-timeout", "1ms"), 2, "100ms or more");
}
END_TEST

START_TEST(an_owners_jobs_share_their_memory)
{
    site_start(ARGS("--max-owner-memory", "512K"));

    struct rdzv_client *first = client_of_new_job("first", "1");
    struct rdzv_client *second = client_of_new_job("second", "1");
    struct rdzv_client *other = client_of_new_job("other", "2");

    fill(first, "max-owner-memory");
    assert_limit(rdzv_set(second, abc[0], filler(100000)), "max-owner-memory");
    assert_ok(rdzv_set(other, abc[0], filler(100000)));
    assert_prints(admin_cli("job", "destroy", "first"), 0, "");
    assert_ok(rdzv_set(second, abc[0], filler(100000)));
    rdzv_client_free(first);
    rdzv_client_free(second);
    rdzv_client_free(other);
}
END_TEST

START_TEST(a_full_daemon_can_still_be_managed)
{
    site_start(ARGS("--max-memory", "1M"));

    struct rdzv_client *client = client_of_new_job("a", "1");
    fill(client, "max-memory");
    assert_complains(admin_cli("job", "create", "b"), 7, "max-memory");
    ck_assert_int_eq(status_field("jobs"), 2);
    assert_prints(admin_cli("job", "destroy", "a"), 0, "");
    create_job("b");
    rdzv_client_free(client);
}
END_TEST

START_TEST(a_jobs_clients_are_counted_apart_from_other_jobs)
{
    site_start(ARGS("--max-job-clients", "2"));

    const char *token = create_job("a");
    struct rdzv_client *first = client_with(token, the_daemon.endpoint);
    struct rdzv_client *second = client_with(token, the_daemon.endpoint);

    assert_complains(token_cli(token, "-t", "never", "-j", "a", "add", "n", "1"), 7,
                     "max-job-clients");
    assert_prints(token_cli(create_job("b"), "-j", "b", "add", "n", "1"), 0, "1\n");
    rdzv_client_free(second);
    while (status_field("clients") > 2)
        continue;
    assert_prints(token_cli(token, "-j", "a", "add", "n", "1"), 0, "1\n");
    rdzv_client_free(first);
}
END_TEST

/* PyTorch's protocol has no errors, so the connection closes and the log says why. */
START_TEST(a_pytorch_value_has_a_limit_of_its_own)
{
    static const char set[] = TORCH_GREETING "\x01"
                                             "\1\0\0\0\0\0\0\0k"
                                             "\5\0\0\0\0\0\0\0value";

    site_start(ARGS("--max-torch-value", "4"));

    const char *exports = output_of(admin_cli("job", "create", "a", "--torch"));
    int fd = raw_connect(formatted("127.0.0.1:%s", exported(exports, "MASTER_PORT")));
    ck_assert(raw_write(fd, set, sizeof(set) - 1));
    raw_await_close(fd);
    process_wait_line(the_daemon.process, "max-torch-value");
    assert_prints(admin_cli("-j", "a", "keys"), 0, "");
}
END_TEST

void add_limit_tests(Suite *suite)
{
    add_site_case(suite, "limits",
                  TESTS(sizes_of_keys_and_values, sizes_of_requests_replies_and_groups,
                        a_full_job_can_make_room_and_hurts_no_other,
                        what_fits_a_job_is_taken_and_what_does_not_is_refused,
                        a_destroyed_jobs_memory_goes_back_to_the_system,
                        a_request_that_the_address_space_cannot_hold_is_refused_with_nomem,
                        a_peer_timeout_that_is_too_short_is_refused_before_connecting,
                        an_owners_jobs_share_their_memory, a_full_daemon_can_still_be_managed,
                        a_jobs_clients_are_counted_apart_from_other_jobs,
                        a_pytorch_value_has_a_limit_of_its_own));
}

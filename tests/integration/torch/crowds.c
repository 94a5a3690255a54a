/* SPDX-License-Identifier: MIT */
/* Deduplication across PyTorch's ranks: shared watch sets, the reply cache and sendfile. */
#include <errno.h>
#include <glob.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/integration/torch/fixture.h"
#include "tests/lib/random.h"

enum {
    CROWD = 30,
    KEYS = 1000
};

static int clients[CROWD], writer;

static void connect_crowd_within(const char *job_memory)
{
    start(ARGS("--max-job-memory", job_memory));
    writer = greet(job_port);
    for (int i = 0; i < CROWD; i++)
        clients[i] = greet(job_port);
}

/* Watches take 32 bytes a key, so the job's quota is too small for a watch set per client. */
static void connect_crowd(void)
{
    connect_crowd_within("600K");
}

static void send_and_free(int fd, struct rdzv_buffer *request)
{
    send_bytes(fd, request->data, request->size);
    rdzv_buffer_free(request);
}

static void encode_key(struct rdzv_buffer *out, int number)
{
    char key[16];

    snprintf(key, sizeof(key), "/%d", number);
    encode(out, "s", key);
}

static void send_list(int fd, enum torch_opcode opcode, int first, int count)
{
    struct rdzv_buffer request = {0};

    encode(&request, "bn", opcode, count);
    for (int i = 0; i < count; i++)
        encode_key(&request, first + i);
    send_and_free(fd, &request);
}

static void wait_for_keys(int fd, int first, int count)
{
    send_list(fd, TORCH_WAIT, first, count);
    EXPECT_NOTHING(fd);
}

static void set_keys(int first, int count)
{
    struct rdzv_buffer request = {0};

    for (int i = 0; i < count; i++) {
        encode(&request, "b", TORCH_SET);
        encode_key(&request, first + i);
        encode(&request, "s", "x");
    }
    send_and_free(writer, &request);
    EXPECT_NOTHING(writer);
}

static void upgrade(void)
{
    process_signal(rdzvd.process, SIGUSR2);
    process_wait_line(rdzvd.process, "upgrading in place");
}

START_TEST(waits_for_the_same_keys_share_their_memory_across_an_upgrade)
{
    connect_crowd();
    for (int i = 0; i < CROWD; i++) {
        if (i == CROWD - 1)
            upgrade();
        set_keys(i, 1);
        wait_for_keys(clients[i], 0, KEYS);
    }
    set_keys(CROWD, KEYS - CROWD - 1);
    EXPECT_NOTHING(clients[0]);
    set_keys(KEYS - 1, 1);
    for (int i = 0; i < CROWD; i++)
        EXPECT(clients[i], "b", 0);
}
END_TEST

START_TEST(a_shared_wait_outlives_the_client_that_began_it)
{
    connect_crowd();
    for (int i = 0; i < 3; i++)
        wait_for_keys(clients[i], 0, KEYS);
    close(clients[0]);
    SAY(clients[1], "b", TORCH_CANCEL_WAIT);
    EXPECT(clients[1], "b", 1);
    settle();

    set_keys(0, KEYS);
    EXPECT(clients[2], "b", 0);
    EXPECT_NOTHING(clients[1]);
}
END_TEST

START_TEST(a_wait_that_lacks_other_keys_is_not_shared)
{
    struct rdzv_buffer last_differs = {0};

    connect_crowd();
    wait_for_keys(clients[0], 0, KEYS);
    encode(&last_differs, "bn", TORCH_WAIT, KEYS);
    for (int i = 0; i < KEYS; i++)
        encode_key(&last_differs, i < KEYS - 1 ? i : KEYS);
    send_and_free(clients[1], &last_differs);
    EXPECT_NOTHING(clients[1]);

    /* The first two have seen this key, and the third has not. */
    SAY(writer, "bssbs", TORCH_SET, "/7", "x", TORCH_DELETE, "/7");
    EXPECT(writer, "n", 1);
    wait_for_keys(clients[2], 0, KEYS);

    set_keys(0, 7);
    set_keys(8, KEYS - 8);
    EXPECT(clients[0], "b", 0);
    EXPECT_NOTHING(clients[1]);
    EXPECT_NOTHING(clients[2]);
    set_keys(KEYS, 1);
    EXPECT(clients[1], "b", 0);
    set_keys(7, 1);
    EXPECT(clients[2], "b", 0);
}
END_TEST

START_TEST(a_repeated_list_sees_what_has_changed)
{
    connect_crowd();
    SAY(writer, "bssbssbss", TORCH_SET, "/a", "1", TORCH_SET, "/b", "2", TORCH_SET, "b", "bare");
    SAY(writer, "bnss", TORCH_MULTI_GET, 2, "/a", "/b");
    EXPECT(writer, "ss", "1", "2");
    SAY(writer, "bnss", TORCH_MULTI_GET, 2, "/b", "b");
    EXPECT(writer, "ss", "2", "bare");
    SAY(writer, "bsbss", TORCH_DELETE, "/b", TORCH_SET, "b", "new");
    SAY(writer, "bnss", TORCH_MULTI_GET, 2, "/b", "b");
    EXPECT(writer, "nss", 1, "", "new");
}
END_TEST

static size_t job_memory(void)
{
    json_t *report = json_loads(CLI(0, "--json", "job", "show", "job")->out, 0, NULL);
    json_int_t memory = json_integer_value(json_object_get(report, "memory"));

    json_decref(report);
    ck_assert_int_gt(memory, 0);
    return (size_t)memory;
}

/* Together the parts are large enough for their reply to be cached. */
enum {
    PARTS = 100,
    PART_SIZE = 1000
};

static char parts[PARTS][2 * PART_SIZE + 1];

/* Fills a part with one letter. Size 0 deletes it, which looks the same to PyTorch. */
static void set_part(int index, size_t size, char letter)
{
    memset(parts[index], letter, size);
    parts[index][size] = '\0';
    if (size > 0) {
        SAY(writer, "bss", TORCH_SET, formatted("/%d", index), parts[index]);
    } else {
        SAY(writer, "bs", TORCH_DELETE, formatted("/%d", index));
        EXPECT(writer, "n", 1);
    }
}

static void gather_parts(int client_count)
{
    EXPECT_NOTHING(writer);
    for (int i = 0; i < client_count; i++)
        send_list(clients[i], TORCH_MULTI_GET, 0, PARTS);
    for (int i = 0; i < client_count; i++) {
        for (int part = 0; part < PARTS; part++)
            EXPECT(clients[i], "s", parts[part]);
    }
}

static void set_parts(void)
{
    for (int i = 0; i < PARTS; i++)
        set_part(i, PART_SIZE, (char)('a' + i % 26));
    EXPECT_NOTHING(writer);
}

START_TEST(a_cached_reply_sees_writes_that_keep_its_size)
{
    connect_crowd_within("1G");
    set_parts();
    gather_parts(CROWD);
    set_part(PARTS - 1, PART_SIZE, '!');
    gather_parts(3);
    set_part(0, PART_SIZE - 1, 'a');
    set_part(1, PART_SIZE + 1, 'b');
    gather_parts(3);
    set_part(2, 0, 'c');
    set_part(3, 2 * (size_t)PART_SIZE, 'd');
    gather_parts(3);
    CLI(0, "job", "destroy", "job");
}
END_TEST

START_TEST(a_cached_reply_is_held_once_and_not_for_long)
{
    const size_t answer_size = (size_t)PARTS * PART_SIZE;
    size_t extra = 0;

    connect_crowd_within("1G");
    set_parts();

    /* On a slow machine, the cached reply can expire before store-cli has asked. */
    size_t before = job_memory();
    for (int attempt = 0; attempt < 10 && extra < answer_size; attempt++) {
        gather_parts(3);
        extra = MAX(job_memory(), before) - before;
    }
    ck_assert_uint_ge(extra, answer_size);
    ck_assert_uint_lt(extra, 2 * answer_size);
    for (int attempt = 0; job_memory() >= before + answer_size; attempt++) {
        ck_assert_int_lt(attempt, 300);
        usleep(100 * 1000);
    }
}
END_TEST

START_TEST(a_job_near_its_limit_caches_no_reply)
{
    connect_crowd_within("1M");
    set_parts();

    size_t before = job_memory();
    gather_parts(3);
    ck_assert_uint_lt(job_memory(), before + (size_t)PARTS * PART_SIZE);
}
END_TEST

START_TEST(slow_readers_do_not_each_hold_a_reply)
{
    const int copies = 15 * 1000; /* Far more than the sockets hold. */
    struct rdzv_buffer request = {0};

    connect_crowd_within("4G");
    set_parts();
    encode(&request, "bn", TORCH_MULTI_GET, copies);
    for (int i = 0; i < copies; i++)
        encode_key(&request, 0);
    for (int i = 0; i < 3; i++) {
        if (i == 2) /* Longer than an unused reply stays cached. */
            assert_contains(CLI(3, "-t", "1200ms", "wait", "absent")->err, "absent");
        send_bytes(clients[i], request.data, request.size);
        EXPECT(clients[i], "s", parts[0]);
    }
    ck_assert_uint_lt(job_memory(), 2 * (size_t)copies * PART_SIZE);
    rdzv_buffer_free(&request);
}
END_TEST

static bool daemon_has_sendfile_cache(void)
{
    glob_t descriptors;
    bool found = false;

    ck_assert_int_eq(glob(formatted("/proc/%d/fd/*", rdzvd.process->pid), 0, NULL, &descriptors),
                     0);
    for (size_t i = 0; i < descriptors.gl_pathc; i++) {
        char target[64] = "";

        found |= readlink(descriptors.gl_pathv[i], target, sizeof(target) - 1) > 0 &&
                 strstr(target, "rdzv-sendfile-cache");
    }
    globfree(&descriptors);
    return found;
}

/* Makes sendfile() fail in this process, and so in the daemon that it starts. */
static void forbid_sendfile(void)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sendfile, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog filter = {ARRAY_SIZE(rules), rules};

    ck_assert_int_eq(prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L), 0);
    ck_assert_int_eq(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
}

START_TEST(a_value_that_is_sent_many_times_stays_a_snapshot)
{
    enum {
        COPIES = 200
    };
    static uint8_t value[200 * 1000 + 1];
    struct rdzv_buffer request = {0};
    uint64_t random = random_seed();

    if (_i == 1)
        forbid_sendfile();
    connect_crowd();
    random_fill(&random, value, sizeof(value));
    SAY(clients[0], "bsn", TORCH_SET, "/large", (int)sizeof(value));
    send_bytes(clients[0], value, sizeof(value));
    encode(&request, "bn", TORCH_MULTI_GET, COPIES);
    for (int i = 0; i < COPIES; i++)
        encode(&request, "s", "/large");
    send_and_free(clients[0], &request);
    EXPECT(clients[0], "n", (int)sizeof(value));
    SAY(writer, "bss", TORCH_SET, "/large", "small");
    EXPECT_NOTHING(writer);
    ck_assert(daemon_has_sendfile_cache());

    for (int i = 0; i < COPIES; i++) {
        if (i > 0)
            EXPECT(clients[0], "n", (int)sizeof(value));
        EXPECT_BYTES(clients[0], value, sizeof(value));
    }
    settle();
    ck_assert(!daemon_has_sendfile_cache());
}
END_TEST

void add_crowd_tests(TCase *tcase)
{
    tcase_add_checked_fixture(tcase, NULL, stop);
    tcase_add_test(tcase, waits_for_the_same_keys_share_their_memory_across_an_upgrade);
    tcase_add_test(tcase, a_shared_wait_outlives_the_client_that_began_it);
    tcase_add_test(tcase, a_wait_that_lacks_other_keys_is_not_shared);
    tcase_add_test(tcase, a_repeated_list_sees_what_has_changed);
    tcase_add_test(tcase, a_cached_reply_sees_writes_that_keep_its_size);
    tcase_add_test(tcase, a_cached_reply_is_held_once_and_not_for_long);
    tcase_add_test(tcase, a_job_near_its_limit_caches_no_reply);
    tcase_add_test(tcase, slow_readers_do_not_each_hold_a_reply);
    tcase_add_loop_test(tcase, a_value_that_is_sent_many_times_stays_a_snapshot, 0, 2);
}

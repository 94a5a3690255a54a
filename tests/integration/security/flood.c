/* SPDX-License-Identifier: MIT */
/* Floods: unauthenticated peers, a client that never reads, and running out of descriptors. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/opensslv.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/integration/security/site.h"
#include "tests/lib/random.h"

enum {
    STRANGERS = 1000,
    WAVES = 4,
    KIB = 1024,
    MIB = KIB * KIB,
};

static long resident_bytes(void)
{
    const char *line = first_line(formatted("/proc/%d/statm", the_daemon.process->pid));

    return strtol(strchr(line, ' '), NULL, 10) * sysconf(_SC_PAGESIZE);
}

/* Sanitizers pad allocations and quarantine freed ones, so resident sizes then mean nothing. */
static void assert_resident_below(long limit)
{
    if (!dlsym(RTLD_DEFAULT, "__sanitizer_get_allocated_size"))
        ck_assert_int_lt(resident_bytes(), limit);
}

static void raise_own_descriptor_limit(void)
{
    struct rlimit limit;

    ck_assert_int_eq(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = limit.rlim_max;
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &limit), 0);
}

static int stranger(size_t index, uint64_t *random)
{
    uint8_t noise[2000];
    const struct rdzv_bytes kinds[] = {
        rdzv_str("GET / HTTP/1.1\r\nHost: head\r\n\r\n"),
        {noise, sizeof(noise)},
        {RDZV_CLIENT_MAGIC "\1\0\xff\xff\xff\xff", 12}, /* A frame of 4 GiB. */
        {"\x16\3\1\xff\xff\1\xff\xff\xff", 9},          /* A handshake of 16 MiB. */
        {RDZV_CLIENT_MAGIC, 3},
        {RDZV_CLIENT_MAGIC "\1\0\0\x08\0\0", 12}, /* The start of the longest hello. */
        {"\x16\3\1\x0f\0\1\0\x0e\xfc", 9},        /* The start of a long handshake. */
        {"", 0},
    };
    struct rdzv_bytes bytes = kinds[index % ARRAY_SIZE(kinds)];
    int fd = raw_connect(the_daemon.endpoint);

    random_fill(random, noise, sizeof(noise));
    ck_assert(raw_write(fd, bytes.data, bytes.size));
    return fd;
}

static enum rdzv_status loop_barrier(void *group)
{
    enum rdzv_status status = RDZV_OK;

    while (status == RDZV_OK)
        status = call_barrier(group);
    return status;
}

static enum rdzv_status be_rank_1(void *client)
{
    return loop_barrier(join(client, NULL, 1, 2));
}

/* A client that asks for 50 MB of replies, each small enough to be a copy, and reads none. */
struct deaf_client {
    int fd;
    struct tls_client *secure; /* NULL for plain text. */
    struct rdzv_buffer requests;
    size_t sent;
};

static void prepare_to_ask(struct deaf_client *deaf)
{
    for (uint64_t id = 1; id <= 100000; id++)
        rdzv_wire_request_encode(
            &deaf->requests,
            &(struct rdzv_wire_request){.op = RDZV_OP_GET, .id = id, .key = {"k", 1}});
    ck_assert_int_ne(fcntl(deaf->fd, F_SETFL, O_NONBLOCK), -1);
}

static void ask_for_more(struct deaf_client *deaf)
{
    const uint8_t *rest = deaf->requests.data + deaf->sent;
    size_t size = deaf->requests.size - deaf->sent;
    ssize_t count = deaf->secure ? rdzv_tls_write(&deaf->secure->tls, rest, size)
                                 : send(deaf->fd, rest, size, MSG_NOSIGNAL);

    ck_assert(count >= 0 || errno == EAGAIN);
    deaf->sent += (size_t)MAX(count, 0);
}

/* Each wave stays until its barriers are done, so the daemon holds all that it has not dropped. */
static void flood_while_looping(struct rdzv_client *client, struct deaf_client deaf)
{
    static const uint8_t value[500];
    static int strangers[STRANGERS];
    uint64_t random = random_seed();
    struct background *rank_1 = background_start(be_rank_1, client);
    struct rdzv_group *group = join(client, NULL, 0, 2);

    raise_own_descriptor_limit();
    assert_ok(rdzv_set(client, rdzv_str("k"), rdzv_mem(value, sizeof(value))));

    long resident_limit = resident_bytes() + 5L * MIB;
    long long charged_limit = status_field("memory") + 2L * MIB;
    prepare_to_ask(&deaf);
    for (int wave = 0; wave < WAVES; wave++) {
        for (size_t i = 0; i < STRANGERS; i++) {
            strangers[i] = stranger(i, &random);
            if (i % 10 == 9) {
                ask_for_more(&deaf);
                assert_ok(rdzv_group_barrier(group, RDZV_DEFAULT_TIMEOUT));
            }
        }
        ck_assert_int_lt(status_field("memory"), charged_limit);
        assert_resident_below(resident_limit);
        for (size_t i = 0; i < STRANGERS; i++)
            close(strangers[i]);
    }

    assert_ok(rdzv_group_abort(group, "the flood is over"));
    assert_fails(background_finish(rank_1), RDZV_ERR_ABORTED, "the flood is over");
    process_running(the_daemon.process);
    ck_assert_uint_lt(the_daemon.process->err_size, 32L * KIB);
    rdzv_buffer_free(&deaf.requests);
    rdzv_client_free(client);
}

START_TEST(a_barrier_loop_outlasts_a_flood_in_flat_memory_under_tls)
{
    site_start(NULL);

    const char *token = create_job("a");
    struct tls_client *deaf = tls_client_new(token);
    flood_while_looping(client_with(token, the_daemon.endpoint),
                        (struct deaf_client){.fd = deaf->tls.fd, .secure = deaf});
    tls_client_free(deaf);
}
END_TEST

START_TEST(a_barrier_loop_outlasts_a_flood_in_flat_memory_in_plain_text)
{
    the_daemon = daemon_start(NULL);
    the_site.socket = the_daemon.endpoint;

    int deaf = raw_client(the_daemon.endpoint);
    flood_while_looping(new_client(the_daemon.endpoint, PROCESS_WAIT_MS),
                        (struct deaf_client){.fd = deaf});
    close(deaf);
}
END_TEST

START_TEST(an_idle_tls_connection_holds_no_record_buffer)
{
    /* From 3.2, OpenSSL has a structure of 4 KiB for the records of each direction. */
    const long each_kib = OPENSSL_VERSION_PREREQ(3, 2) ? 25 : 18;
    struct tls_client *clients[200];

    site_start(NULL);

    const char *token = create_job("a");
    tls_client_free(tls_client_new(token));

    long before = resident_bytes();
    for (size_t i = 0; i < ARRAY_SIZE(clients); i++)
        clients[i] = tls_client_new(token);
    assert_resident_below(before + (long)ARRAY_SIZE(clients) * each_kib * KIB);
    for (size_t i = 0; i < ARRAY_SIZE(clients); i++)
        tls_client_free(clients[i]);
}
END_TEST

static void allow_few_descriptors(void)
{
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){.rlim_cur = 20, .rlim_max = 64}) != 0)
        abort();
}

static long cpu_ms(void)
{
    struct timespec used;
    clockid_t clock;

    ck_assert_int_eq(clock_getcpuclockid(the_daemon.process->pid, &clock), 0);
    ck_assert_int_eq(clock_gettime(clock, &used), 0);
    return used.tv_sec * 1000 + used.tv_nsec / 1000000;
}

START_TEST(out_of_descriptors_it_serves_rests_and_recovers)
{
    enum {
        WATCHED_MS = 500
    };
    int silent[100];
    struct rlimit limit;

    site_start_with(ARGS("--greeting-timeout", "1h"),
                    &(struct process_options){.prepare = allow_few_descriptors});
    ck_assert_int_eq(prlimit(the_daemon.process->pid, RLIMIT_NOFILE, NULL, &limit), 0);
    ck_assert_uint_eq(limit.rlim_cur, 64);

    const char *token = create_job("a");
    struct rdzv_client *client = client_with(token, the_daemon.endpoint);
    for (size_t i = 0; i < ARRAY_SIZE(silent); i++)
        silent[i] = raw_connect(the_daemon.endpoint);
    process_wait_line(the_daemon.process, "Raise the limit on open files");

    struct process *late = token_cli(token, "-t", "1m", "-j", "a", "get", "k");
    long before = cpu_ms();
    assert_ok(rdzv_set(client, rdzv_str("k"), rdzv_str("served")));
    assert_status(rdzv_wait(client, &(struct rdzv_bytes){"go", 2}, 1, NULL, WATCHED_MS),
                  RDZV_ERR_TIMEOUT);
    ck_assert_int_lt(cpu_ms() - before, WATCHED_MS / 5);
    ck_assert(process_running(late));

    for (size_t i = 0; i < ARRAY_SIZE(silent); i++)
        close(silent[i]);
    assert_prints(late, 0, "served");
    rdzv_client_free(client);
}
END_TEST

static void allow_4096_descriptors(void)
{
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){.rlim_cur = 64, .rlim_max = 4096}) != 0)
        abort();
}

/* Growing it later would stall the loop, once the daemon has threads. */
START_TEST(the_table_of_descriptors_has_its_full_size_from_the_start)
{
    struct daemon daemon =
        daemon_start_with(NULL, &(struct process_options){.prepare = allow_4096_descriptors});
    char *status = read_file(formatted("/proc/%d/status", daemon.process->pid), NULL);

    assert_contains(status, "FDSize:\t4096\n");
    free(status);
    daemon_stop(&daemon);
}
END_TEST

void add_flood_tests(Suite *suite)
{
    add_site_case(suite, "flood",
                  TESTS(a_barrier_loop_outlasts_a_flood_in_flat_memory_under_tls,
                        a_barrier_loop_outlasts_a_flood_in_flat_memory_in_plain_text,
                        an_idle_tls_connection_holds_no_record_buffer,
                        out_of_descriptors_it_serves_rests_and_recovers,
                        the_table_of_descriptors_has_its_full_size_from_the_start));
}

/* SPDX-License-Identifier: MIT */
/* Options, addresses, start order, and the daemon inside a program. */
#include <netinet/in.h>
#include <rdzv/server.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/integration/client/fixture.h"
#include "tests/integration/client/raw.h"

static void assert_serves(const char *endpoint)
{
    struct rdzv_client *client = new_client(endpoint, 0);

    assert_ok(rdzv_set(client, rdzv_str("where"), rdzv_str(endpoint)));
    assert_holds(client, "where", endpoint);
    rdzv_client_free(client);
}

static void assert_daemon_serves(const char *address)
{
    struct daemon daemon = daemon_start(ARGS("--listen", address));

    assert_serves(daemon.endpoint);
    daemon_stop(&daemon);
}

static bool has_ipv6_loopback(void)
{
    const struct sockaddr_in6 address = {.sin6_family = AF_INET6, .sin6_addr = in6addr_loopback};
    int fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool bound = fd >= 0 && bind(fd, (const struct sockaddr *)&address, sizeof(address)) == 0;

    close(fd);
    return bound;
}

START_TEST(every_kind_of_address_works)
{
    assert_daemon_serves(formatted("unix:%s", temp_path("socket")));
    assert_daemon_serves(formatted("unix:@%s", temp_path("abstract")));
    if (has_ipv6_loopback())
        assert_daemon_serves("[::1]:0");
    else
        fprintf(stderr, "this machine has no IPv6 loopback address, so IPv6 is not tested\n");

    struct daemon daemon = daemon_start(NULL);
    assert_serves(formatted("localhost%s", strrchr(daemon.endpoint, ':')));
    daemon_stop(&daemon);
}
END_TEST

static void post_on_refusal(void *refused, enum rdzv_log_level level, const char *line)
{
    if (level == RDZV_LOG_DEBUG && strstr(line, "No such file"))
        sem_post(refused);
}

START_TEST(a_client_may_start_before_the_daemon)
{
    struct rdzv_client_options options = RDZV_CLIENT_OPTIONS_INIT;
    struct rdzv_client *client;
    sem_t refused;

    sem_init(&refused, 0, 0);
    options.endpoint = formatted("unix:%s", temp_path("socket"));
    options.log = post_on_refusal;
    options.log_context = &refused;
    assert_ok(rdzv_client_new(&options, &client));

    struct background *connecting = background_start(call_connect, client);
    for (int i = 0; i < 3; i++)
        ck_assert_int_eq(sem_wait(&refused), 0);

    struct daemon daemon = daemon_start(ARGS("--listen", options.endpoint));
    assert_ok(background_finish(connecting));
    assert_ok(rdzv_set(client, rdzv_str("a"), rdzv_str("b")));
    rdzv_client_free(client);
    daemon_stop(&daemon);
}
END_TEST

START_TEST(an_absent_daemon_is_named_at_the_deadline)
{
    struct listener closed = raw_bind();
    struct rdzv_client *client = new_client(closed.endpoint, 300);
    uint64_t began_at = rdzv_now_ms();

    assert_fails(rdzv_client_connect(client), RDZV_ERR_UNREACHABLE,
                 formatted("no answer from %s within 300ms: Connection refused", closed.endpoint));
    ck_assert_uint_ge(rdzv_now_ms() - began_at, 300);
    assert_fails(rdzv_set(client, rdzv_str("a"), rdzv_str("")), RDZV_ERR_UNREACHABLE, "set \"a\"");
    rdzv_client_free(client);
}
END_TEST

static void assert_refused_variable(const char *name, const char *value)
{
    struct rdzv_client *client;

    setenv("RDZV_ENDPOINT", "unix:/nonexistent", 1);
    setenv(name, value, 1);
    assert_fails(rdzv_client_new(NULL, &client), RDZV_ERR_INVALID, name);
    ck_assert_ptr_null(client);
    unsetenv(name);
}

START_TEST(a_bad_variable_is_named)
{
    assert_refused_variable("RDZV_ENDPOINT", "");
    assert_refused_variable("RDZV_ENDPOINT", "::1:80");
    assert_refused_variable("RDZV_ENDPOINT", "127.0.0.1:0");
    assert_refused_variable("RDZV_JOB", "no spaces");
    assert_refused_variable("RDZV_TIMEOUT", "soon");
    assert_refused_variable("RDZV_TIMEOUT", "0");
    assert_refused_variable("RDZV_PEER_TIMEOUT", "-1s");
    assert_refused_variable("RDZV_LOG", "loud");
}
END_TEST

START_TEST(an_option_beats_its_variable)
{
    struct rdzv_client_options options = RDZV_CLIENT_OPTIONS_INIT;
    struct rdzv_client *client;

    setenv("RDZV_ENDPOINT", "bad address", 1);
    setenv("RDZV_JOB", "bad name", 1);
    setenv("RDZV_TIMEOUT", "bad duration", 1);
    options.endpoint = "unix:/nonexistent";
    options.job = "good";
    options.timeout_ms = RDZV_FOREVER;
    assert_ok(rdzv_client_new(&options, &client));
    rdzv_client_free(client);

    options.size = 0;
    assert_fails(rdzv_client_new(&options, &client), RDZV_ERR_INVALID, "_INIT");
}
END_TEST

static void connect_and_go(int rank, int size)
{
    (void)rank;
    (void)size;
    rdzv_client_free(connected_client());
}

START_TEST(the_library_is_silent_unless_asked)
{
    struct daemon daemon = daemon_start(NULL);
    struct process *quiet = rank_start(connect_and_go, 0, 1, daemon.endpoint, NULL);
    struct process *loud = rank_start(connect_and_go, 0, 1, daemon.endpoint, ARGS("RDZV_LOG=info"));

    assert_exits(quiet, 0);
    ck_assert_uint_eq(quiet->out_size + quiet->err_size, 0);
    assert_exits(loud, 0);
    assert_contains(loud->err, formatted("info: connected to %s\n", daemon.endpoint));
    process_free(quiet);
    process_free(loud);
    daemon_stop(&daemon);
}
END_TEST

static void count_lines(void *count, enum rdzv_log_level level, const char *line)
{
    (void)level;
    if (strstr(line, "listening on"))
        atomic_fetch_add((atomic_int *)count, 1);
}

START_TEST(the_embedded_server_serves_and_stops_with_clients_attached)
{
    struct rdzv_server_options options = RDZV_SERVER_OPTIONS_INIT;
    const char *path = temp_path("socket");
    struct rdzv_server *server;
    atomic_int lines = 0;

    options.log = count_lines;
    options.log_context = &lines;
    assert_ok(rdzv_server_new(&options, &server));
    assert_ok(rdzv_server_set(server, "listen", "127.0.0.1:0"));
    assert_ok(rdzv_server_set(server, "listen", formatted("unix:%s", path)));
    assert_ok(rdzv_server_start(server));
    assert_serves(rdzv_server_endpoint(server, 0));
    assert_serves(rdzv_server_endpoint(server, 1));
    ck_assert_ptr_null(rdzv_server_endpoint(server, 2));
    ck_assert_int_eq(lines, 2);

    struct rdzv_client *client = new_client(rdzv_server_endpoint(server, 1), 0);
    struct rdzv_group *group = join(client, NULL, 0, 1);
    struct background *waiting = background_start(call_wait_for_go, client);
    assert_ok(rdzv_group_barrier(group, 0));
    rdzv_server_free(server);
    ck_assert_int_eq(access(path, F_OK), -1);

    rdzv_client_cancel(client);
    assert_status(background_finish(waiting), RDZV_ERR_CANCELLED);
    rdzv_client_free(client);
}
END_TEST

START_TEST(the_embedded_server_explains_a_refusal)
{
    struct listener taken = raw_listen();
    struct rdzv_server *server;

    assert_ok(rdzv_server_new(NULL, &server));
    assert_status(rdzv_server_set(server, "colour", "blue"), RDZV_ERR_INVALID);
    assert_contains(rdzv_server_errmsg(), "colour");
    assert_status(rdzv_server_set(server, "peer-timeout", "soon"), RDZV_ERR_INVALID);
    assert_contains(rdzv_server_errmsg(), "soon");
    assert_ok(rdzv_server_set(server, "listen", taken.endpoint));
    ck_assert_int_ne(rdzv_server_start(server), RDZV_OK);
    assert_contains(rdzv_server_errmsg(), taken.endpoint);
    rdzv_server_free(server);
}
END_TEST

void add_connecting_tests(Suite *suite)
{
    add_plain_case(suite, "connecting",
                   TESTS(every_kind_of_address_works, a_client_may_start_before_the_daemon,
                         an_absent_daemon_is_named_at_the_deadline, a_bad_variable_is_named,
                         an_option_beats_its_variable, the_library_is_silent_unless_asked,
                         the_embedded_server_serves_and_stops_with_clients_attached,
                         the_embedded_server_explains_a_refusal));
}

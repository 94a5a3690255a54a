/* SPDX-License-Identifier: MIT */
/* The relay's flags, its launcher's commands, and the signals that it gets. */
#include <unistd.h>

#include "tests/integration/relay/node.h"

START_TEST(each_port_has_its_own_job_and_replaces_the_last)
{
    node_start(NULL);

    int old_port = relay_open_port(&node.relay, "one", "127.0.0.1", NULL), old = greet(old_port);
    SET(old, "/a", "1");

    int port = relay_open_port(&node.relay, "two", "127.0.0.1", NULL), fd = greet(port);
    EXPECT_CLOSE(old);
    ck_assert(old_port == port || dial(old_port) == -1);
    EXPECT_ABSENT(fd, "/a");
    ck_assert_str_eq(CLI(0, "-j", "one", "get", "a"), "1");

    struct rdzv_client *native = relayed_client();
    ck_assert_str_eq(relay_ask(&node.relay, "{\"do\": \"close-port\"}"), "{}");
    EXPECT_CLOSE(fd);
    ck_assert_int_eq(dial(port), -1);
    assert_ok(rdzv_set(native, rdzv_str("a"), rdzv_str("")));
    ck_assert_int_eq(node.relayed, 1);
    rdzv_client_free(native);
}
END_TEST

START_TEST(a_relay_that_ends_when_idle_serves_until_its_last_client_has_gone)
{
    node_start(NULL);

    int port = relay_open_port(&node.relay, "one", "127.0.0.1", NULL), first = greet(port);
    assert_contains(relay_ask(&node.relay, "{\"do\": \"end-when-idle\"}"), "port");

    int second = greet(port);
    close(first);
    EXPECT_ABSENT(second, "/a");
    SET(second, "/a", "1");
    close(second);
    assert_exits(node.relay.process, 0);
    ck_assert_str_eq(CLI(0, "-j", "one", "get", "a"), "1");
}
END_TEST

static void assert_error(const char *command, const char *part)
{
    const char *answer = relay_ask(&node.relay, command);

    assert_contains(answer, "{\"error\": \"");
    assert_contains(answer, part);
}

static const char *open_port(const char *job, const char *address, const char *allow)
{
    return formatted("{\"do\": \"open-port\", \"job\": \"%s\", \"listen\": \"%s\", \"allow\": %s}",
                     job, address, allow);
}

START_TEST(a_bad_command_gets_an_error_and_the_relay_goes_on)
{
    const char *long_name = "x";

    for (int i = 0; i < 600; i++)
        long_name = formatted("%s\xc3\xa9", long_name);
    boot_in_memory(NULL);
    node_start_relay(host.listen, ARGS("-j", "train", "--control"), NULL);
    for (const char *const *line =
             ARGS("", "{", "[]", "7", "{}", "{\"do\": 1}", "{\"do\": \"dance\"}", "\xff");
         *line; line++)
        assert_error(*line, "open-port, vouch or close-port");
    assert_error("{\"do\": \"open-port\", \"job\": \"train\"}", "listen");
    assert_error("{\"do\": \"vouch\", \"job\": \"train\"}", "for");
    assert_error("{\"do\": \"vouch\", \"job\": \"other\", \"for\": \"127.0.0.1:1\"}", "not other");
    assert_error(open_port("other", "127.0.0.1:0", "[]"), "serves the job train, and not other");
    assert_error(open_port("train/x", "127.0.0.1:0", "[]"), "train/x");
    assert_error(open_port(long_name, "127.0.0.1:0", "[]"), "name");
    assert_error(open_port("train", long_name, "[]"), "address");
    assert_error(open_port("train", "unix:@port", "[]"), "HOST:PORT");
    assert_error(open_port("train", "127.0.0.1:70000", "[]"), "70000");
    assert_error(open_port("train", raw_listen().endpoint, "[]"), "in use");
    assert_error(open_port("train", "127.0.0.1:0", "\"10.0.0.0/8\""), "must be a list");
    assert_error(open_port("train", "127.0.0.1:0", "[\"10.0.0.0/33\"]"), "10.0.0.0/33");
    assert_error(open_port("train", "127.0.0.1:0", "[8]"), "range");
    EXPECT_NOTHING(greet(relay_open_port(&node.relay, "train", "127.0.0.1", NULL)));
}
END_TEST

START_TEST(a_launchers_relay_ignores_the_signals_of_its_job)
{
    static const int signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

    node_start(NULL);
    node_open_port();

    int fd = greet(job_port);
    for (size_t i = 0; i < ARRAY_SIZE(signals); i++) {
        process_signal(node.relay.process, signals[i]);
        EXPECT_NOTHING(fd);
    }
    EXPECT_NOTHING(greet(job_port));
}
END_TEST

START_TEST(a_socket_file_is_removed_at_the_end_or_after_a_kill_and_is_never_stolen)
{
    const char *path = temp_path("relay"), *address = formatted("unix:%s", path);

    boot_in_memory(NULL);
    node_start_relay(host.listen, ARGS("--listen", address), NULL);
    relay_kill(&node.relay);
    ck_assert_int_eq(access(path, F_OK), 0);
    node_start_relay(host.listen, ARGS("--listen", address), NULL);
    ck_assert_str_eq(node.relay.address, address);
    assert_contains(run_cli(1, ARGS(RDZV_RELAY, "--listen", address)), path);
    rdzv_client_free(relayed_client());
    relay_stop(&node.relay);
    ck_assert_int_ne(access(path, F_OK), 0);
}
END_TEST

#define assert_usage_error(part, ...) \
    assert_contains(run_cli(2, ARGS(RDZV_RELAY, "-e", host.listen, __VA_ARGS__)), part)

START_TEST(bad_flags_are_usage_errors)
{
    assert_usage_error("unknown option: \"--dance\"", "--dance");
    assert_usage_error("needs a value: \"--listen\"", "--listen");
    assert_usage_error("takes no arguments", "train");
    assert_usage_error("unix:PATH", "--listen", "127.0.0.1:0");
    assert_usage_error("--job must name", "--torch-listen", "127.0.0.1:0");
    assert_usage_error("--allow needs --torch-listen", "--allow", "10.0.0.0/8");
    assert_usage_error("10.0.0.0/33", "-j", "a", "--torch-listen", "127.0.0.1:0", "--allow",
                       "10.0.0.0/33");
    assert_usage_error("a/b", "-j", "a/b");
    assert_contains(run_cli(1, ARGS(RDZV_RELAY, "-e", host.listen, "--control")),
                    "a pipe or a socket");
}
END_TEST

void add_control_tests(Suite *suite)
{
    add_node_test(suite, each_port_has_its_own_job_and_replaces_the_last, 1);
    add_node_test(suite, a_relay_that_ends_when_idle_serves_until_its_last_client_has_gone, 1);
    add_node_test(suite, a_bad_command_gets_an_error_and_the_relay_goes_on, 1);
    add_node_test(suite, a_launchers_relay_ignores_the_signals_of_its_job, 1);
    add_node_test(suite, a_socket_file_is_removed_at_the_end_or_after_a_kill_and_is_never_stolen,
                  1);
    add_node_test(suite, bad_flags_are_usage_errors, 1);
}

/* SPDX-License-Identifier: MIT */
/* When librdzv uses the relay, and that its errors are the same either way. */
#include <stdlib.h>
#include <unistd.h>

#include "client/private.h"
#include "common/address.h"
#include "tests/integration/relay/node.h"

static void assert_route(struct rdzv_client_options options, bool is_relayed)
{
    struct rdzv_client *client = client_of(&options);

    node.relayed = node.direct = 0;
    assert_ok(rdzv_add(client, rdzv_str("n"), 1, NULL));
    rdzv_client_free(client);
    ck_assert_int_eq(node.relayed, is_relayed);
    ck_assert_int_eq(node.direct, !is_relayed);
}

static struct rdzv_client_options options_for(const char *job, const char *token)
{
    struct rdzv_client_options options = node_options();

    options.job = job;
    options.token = token;
    return options;
}

START_TEST(a_relay_serves_only_its_own_endpoint_and_job)
{
    boot_in_memory(NULL);
    node_connect(ARGS("-j", "train"), NULL);
    assert_route(options_for("train", NULL), true);
    assert_route(
        options_for(variable_in(CLI(0, "job", "create", "train", "--child"), "RDZV_JOB"), NULL),
        true);
    assert_route(options_for("trainer", NULL), false);
    assert_route(options_for("default", NULL), false);

    struct daemon other = daemon_start(NULL);
    struct rdzv_client_options options = options_for("train", NULL);
    options.endpoint = other.endpoint;
    assert_route(options, false);
    ck_assert_str_eq(CLI(0, "-e", other.endpoint, "-j", "train", "get", "n"), "1");
    daemon_stop(&other);
}
END_TEST

START_TEST(the_option_beats_the_variable)
{
    node_start(NULL);

    struct rdzv_client_options options = node_options();
    struct rdzv_client *client;
    setenv("RDZV_RELAY", node.relay.address, 1);
    options.relay = NULL;
    assert_route(options, true);
    options.relay = "";
    assert_route(options, false);
    options.relay = "127.0.0.1:1";
    assert_fails(rdzv_client_new(&options, &client), RDZV_ERR_INVALID, "unix:PATH");
}
END_TEST

static enum rdzv_status connect_with(struct rdzv_client_options options)
{
    struct rdzv_client *client = client_of(&options);
    enum rdzv_status status = rdzv_client_connect(client);

    rdzv_client_free(client);
    return status;
}

static void assert_refused_alike(struct rdzv_client_options options, enum rdzv_status status)
{
    assert_status(connect_with(options), status);

    const char *relayed = formatted("%s", rdzv_errmsg());
    options.relay = "";
    assert_status(connect_with(options), status);
    ck_assert_str_eq(relayed, rdzv_errmsg());
}

START_TEST(a_relay_lends_its_token_to_nobody_and_opens_no_other_job)
{
    const char *endpoint = boot_with_key();
    const char *token = token_of_new_job("a"), *other = token_of_new_job("b");

    node_start_relay(endpoint, NULL, ARGS(formatted("RDZV_TOKEN=%s", token)));
    assert_route(options_for("a", token), true);
    assert_route(options_for("b", other), false);
    assert_refused_alike(options_for("a", NULL), RDZV_ERR_DENIED);
    assert_refused_alike(options_for("a", other), RDZV_ERR_DENIED);
    assert_refused_alike(options_for("b", token), RDZV_ERR_DENIED);
    assert_refused_alike(options_for("new", token), RDZV_ERR_DENIED);
    assert_contains(CLI(5, "-e", endpoint, "job", "destroy", "a"), "token");

    CLI(0, "job", "destroy", "a");
    assert_refused_alike(options_for("a", token), RDZV_ERR_DENIED);
    token_of_new_job("a");
    assert_refused_alike(options_for("a", token), RDZV_ERR_DENIED);
}
END_TEST

START_TEST(a_relay_that_the_daemon_refuses_says_so_to_pytorch)
{
    node_start_relay(boot_with_key(), ARGS("--control"), NULL);
    assert_refused_alike(node_options(), RDZV_ERR_DENIED);
    node_open_port();

    int fd = dial(job_port);
    send_bytes(fd, TORCH_GREETING, TORCH_GREETING_SIZE);
    SAY(fd, "b", TORCH_NUM_KEYS);
    EXPECT_CLOSE(fd);
    assert_contains(process_wait_line(node.relay.process, "dropped PyTorch's client"), "token");
}
END_TEST

START_TEST(a_refused_connection_is_reported_as_it_is_without_a_relay)
{
    node_start_relay(raw_bind().endpoint, NULL, NULL);

    struct rdzv_client_options options = node_options();
    options.timeout_ms = SHORT_MS;
    assert_refused_alike(options, RDZV_ERR_UNREACHABLE);
    assert_contains(rdzv_errmsg(), "refused");
}
END_TEST

START_TEST(a_client_that_comes_before_the_daemon_still_uses_the_relay)
{
    node_start_relay(host.listen, NULL, NULL);

    const struct rdzv_client_options options = node_options();
    struct rdzv_client *client = client_of(&options);
    struct background *connecting = background_start(call_connect, client);
    boot_in_memory(NULL);
    assert_ok(background_finish(connecting));
    ck_assert_int_eq(node.relayed, 1);
    rdzv_client_free(client);
}
END_TEST

START_TEST(the_end_of_a_job_is_reported_as_it_is_without_a_relay)
{
    const char *const *commands[] = {ARGS(STORE_CLI, "job", "abort", "a"),
                                     ARGS(STORE_CLI, "job", "destroy", "a"),
                                     ARGS(STORE_CLI, "job", "reset", "a", "--force")};
    const char *endpoint = boot_with_key(), *token = token_of_new_job("a");
    const char *outcomes[2];
    struct rdzv_client *clients[2];
    struct background *waits[2];

    node_start_relay(endpoint, NULL, ARGS(formatted("RDZV_TOKEN=%s", token)));
    for (int i = 0; i < 2; i++) {
        struct rdzv_client_options options = options_for("a", token);

        options.relay = i ? options.relay : "";
        clients[i] = client_of(&options);
        waits[i] = background_start(call_wait_for_go, clients[i]);
    }
    for (bool both_wait = false; !both_wait;) {
        const char *first = strstr(CLI(0, "--json", "job", "show", "a"), "\"go\"");

        both_wait = first && strstr(first + 1, "\"go\"");
    }
    run_cli(0, commands[_i]);
    for (int i = 0; i < 2; i++) {
        enum rdzv_status status = background_finish(waits[i]);

        ck_assert_int_ne(status, RDZV_OK);
        outcomes[i] = formatted("%s: %s", rdzv_strerror(status), rdzv_errmsg());
        rdzv_client_free(clients[i]);
    }
    ck_assert_str_eq(outcomes[1], outcomes[0]);
    ck_assert(node.relayed == 1 && node.direct == 1);
}
END_TEST

START_TEST(a_relay_that_is_stopped_or_gone_is_bypassed)
{
    node_start(NULL);

    struct rdzv_client_options options = node_options();
    options.peer_timeout_ms = 600;
    process_suspend(node.relay.process);
    assert_route(options, false);
    relay_kill(&node.relay);
    assert_route(node_options(), false);
}
END_TEST

START_TEST(a_relay_does_not_serve_another_user)
{
    boot_in_memory(ARGS("--insecure", "--listen=127.0.0.1:0"));
    node_start_relay(tcp_endpoint(), NULL, NULL);
    act_as(OTHER_USER);
    assert_route(node_options(), false);
    act_as(0);
    assert_route(node_options(), true);
}
END_TEST

START_TEST(a_client_sends_nothing_to_another_users_relay)
{
    struct rdzv_sockaddr resolved[RDZV_RESOLVED_MAX];
    struct rdzv_address address;
    size_t count;

    node_start(NULL);

    struct rdzv_client_options options = node_options();
    options.relay = formatted("%s-other", node.relay.address);
    assert_ok(rdzv_address_parse(options.relay, &address));
    assert_ok(rdzv_address_resolve(&address, resolved, &count));
    act_as(OTHER_USER);

    const struct listener listener = {socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), NULL};
    ck_assert(bind(listener.fd, &resolved->any, resolved->size) == 0 &&
              listen(listener.fd, 1) == 0);
    act_as(0);
    assert_route(options, false);
    EXPECT_CLOSE(raw_accept(&listener));
}
END_TEST

START_TEST(a_rank_learns_the_address_that_reaches_the_daemon)
{
    struct rdzv_sockaddr source;
    struct rdzv_address address;

    node_start(NULL);

    struct rdzv_client *client = relayed_client();
    rdzv_client_source(client, &source);
    ck_assert_int_eq(source.any.sa_family, AF_INET);
    rdzv_address_from_sockaddr(&source, &address);
    ck_assert_str_eq(address.host, "127.0.0.1");
    rdzv_client_free(client);
}
END_TEST

void add_relay_connecting_tests(Suite *suite)
{
    add_node_test(suite, a_relay_serves_only_its_own_endpoint_and_job, 1);
    add_node_test(suite, the_option_beats_the_variable, 1);
    add_node_test(suite, a_relay_lends_its_token_to_nobody_and_opens_no_other_job, 1);
    add_node_test(suite, a_relay_that_the_daemon_refuses_says_so_to_pytorch, 1);
    add_node_test(suite, a_refused_connection_is_reported_as_it_is_without_a_relay, 1);
    add_node_test(suite, a_client_that_comes_before_the_daemon_still_uses_the_relay, 1);
    add_node_test(suite, the_end_of_a_job_is_reported_as_it_is_without_a_relay, 3);
    add_node_test(suite, a_relay_that_is_stopped_or_gone_is_bypassed, 1);
    add_node_test(suite, a_relay_does_not_serve_another_user, 1);
    add_node_test(suite, a_client_sends_nothing_to_another_users_relay, 1);
    add_node_test(suite, a_rank_learns_the_address_that_reaches_the_daemon, 1);
}

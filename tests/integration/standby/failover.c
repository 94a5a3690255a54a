/* SPDX-License-Identifier: MIT */
/* Lists of addresses in the library, the relay and the tools. */
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/integration/client/proxy.h"
#include "tests/integration/standby/pair.h"
#include "tests/lib/relay.h"

/* With this, only the rule for lists ever gives up on a silent connection. */
#define PATIENT "--peer-timeout=never"

static const char *list(const char *first, const char *second)
{
    return formatted("%s,%s", first, second);
}

START_TEST(a_call_leaves_a_host_that_has_gone_silent)
{
    bool is_relayed = _i;
    struct relay relay = {0};
    int64_t sum;

    pair_start(ARGS(PATIENT), NULL);

    struct proxy *proxy = proxy_start(active->endpoint, 0);
    const char *endpoint = list(proxy_endpoint(proxy), standby->endpoint);
    if (is_relayed) {
        relay = relay_start(endpoint, NULL, NULL);
        ck_assert_int_eq(setenv("RDZV_RELAY", relay.address, 1), 0);
    }

    struct rdzv_client *client = new_client(endpoint, PROCESS_WAIT_MS);
    assert_ok(rdzv_add(client, rdzv_str("n"), 1, &sum));
    proxy_set_mode(proxy, PROXY_DROP_ALL);
    head_kill(active);
    assert_ok(rdzv_add(client, rdzv_str("n"), 1, &sum));
    ck_assert_int_eq(sum, 2);
    ck_assert_uint_le(proxy_counts(proxy).connections, 1);
    rdzv_client_free(client);
    if (is_relayed)
        relay_stop(&relay);
    proxy_stop(proxy);
}
END_TEST

/* If the addresses were tried in turn, the hello to the frozen one would have been given up. */
START_TEST(a_host_that_accepts_and_is_frozen_does_not_hold_up_the_next)
{
    struct listener frozen = raw_listen();

    head_launch(active, NULL, NULL);
    head_await(active, IS_ACTIVE);

    struct rdzv_client *client = new_client(list(frozen.endpoint, active->endpoint), 0);
    assert_ok(rdzv_client_connect(client));

    int fd = raw_accept_client(&frozen);
    ck_assert_int_eq(raw_read_request(fd).op, RDZV_OP_HELLO);
    ck_assert_int_lt(recv(fd, &(char){0}, 1, MSG_DONTWAIT), 0);

    /* Its hello is the older one, so its word no longer counts. */
    raw_send_reply(fd, &(struct rdzv_wire_reply){.status = RDZV_ERR_EXPIRED});
    raw_await_close(fd);
    assert_ok(rdzv_set(client, rdzv_str("key"), rdzv_str("value")));
    rdzv_client_free(client);
}
END_TEST

START_TEST(two_addresses_of_one_slow_daemon_settle_on_one_connection)
{
    const char *second = formatted("127.0.0.2%s", strchr(active->endpoint, ':'));
    const char *endpoint = list(active->endpoint, second);
    struct relay relay = {0};
    int64_t sum = 0;

    head_launch(active, ARGS(formatted("--listen=%s", second)), NULL);
    head_await(active, IS_ACTIVE);
    if (_i) {
        relay = relay_start(endpoint, NULL, NULL);
        ck_assert_int_eq(setenv("RDZV_RELAY", relay.address, 1), 0);
    }
    for (int round = 1; round <= 3; round++) {
        struct rdzv_client *client = new_client(endpoint, PROCESS_WAIT_MS);

        process_suspend(active->process);
        struct background *connect = background_start(call_connect, client);
        usleep(400 * 1000); /* Past the first address's head start. */
        process_signal(active->process, SIGCONT);
        assert_ok(background_finish(connect));
        assert_ok(rdzv_add(client, rdzv_str("n"), 1, &sum));
        ck_assert_int_eq(sum, round);
        rdzv_client_free(client);
    }
    if (_i)
        relay_stop(&relay);
}
END_TEST

START_TEST(a_stranger_at_one_address_fails_a_call_only_if_no_other_serves)
{
    head_launch(active, NULL, NULL);
    head_await(active, IS_ACTIVE);

    struct listener stranger = raw_listen();
    for (int serves = 1; serves >= 0; serves--) {
        const char *other = serves ? active->endpoint : standby->endpoint;
        struct rdzv_client *client = new_client(list(stranger.endpoint, other), 0);

        process_suspend(active->process);
        struct background *connect = background_start(call_connect, client);
        int fd = raw_accept(&stranger);
        ck_assert(raw_write(fd, "HTTP/1.1 400", strlen("HTTP/1.1 400")));
        raw_await_close(fd);
        process_signal(active->process, SIGCONT);
        ck_assert_int_eq(background_finish(connect), serves ? RDZV_OK : RDZV_ERR_PROTOCOL);
        rdzv_client_free(client);
        close(stranger.fd);
        stranger = raw_listen();
    }
}
END_TEST

START_TEST(a_name_that_does_not_resolve_leaves_the_other_address_usable)
{
    head_launch(active, NULL, NULL);
    head_await(active, IS_ACTIVE);
    /* The resolver refuses an empty label without asking any server. */
    CLI(0, "-e", formatted(" no..name , %s ", active->endpoint), "set", "key", "value");
}
END_TEST

START_TEST(store_cli_waits_out_a_takeover_and_then_gives_each_reason)
{
    pair_start(NULL, NULL);
    CLI(0, "set", "key", "value");
    head_kill(active);
    ck_assert_str_eq(CLI(0, "-t", "1m", "get", "key"), "value");
    head_kill(standby);

    uint64_t began_ms = rdzv_now_ms();
    const char *complaint = CLI(4, "-e", list("no..name", active->endpoint), "status");
    ck_assert_uint_ge(rdzv_now_ms() - began_ms, 5000);
    assert_contains(complaint, "look up the host \"no..name\"");
    assert_contains(complaint, formatted("Connection refused (%s)", active->endpoint));
}
END_TEST

START_TEST(jobs_are_told_both_daemons_and_the_pytorch_port_of_the_active_one)
{
    /* With a journal in the folder, the daemon has no cause to try the other address. */
    head_launch(active, NULL, NULL);
    head_await(active, IS_ACTIVE);
    head_stop(active);
    head_launch(active, ARGS("--advertise=192.0.2.1:7, 127.0.0.1"), NULL);
    head_await(active, IS_ACTIVE);

    const char *lines = CLI(0, "job", "create", "train", "--torch", "--allow", "127.0.0.0/8");
    ck_assert_str_eq(variable_in(lines, "RDZV_ENDPOINT"), list("192.0.2.1:7", active->endpoint));
    ck_assert_str_eq(variable_in(lines, "MASTER_ADDR"), "127.0.0.1");
}
END_TEST

START_TEST(a_launch_lives_through_a_takeover)
{
    const char *script = "echo up; $0 -t 1m wait go; $0 -t 1m add done 1";

    pair_start(NULL, NULL);

    struct process *launcher =
        process_start(ARGS(RDZV_RUN, "-n2", "-j", "train", _i ? "--no-relay" : "--max-restarts=0",
                           "sh", "-ec", script, STORE_CLI),
                      NULL);
    process_wait_line(launcher, "up");
    kill_active(NULL);
    CLI(0, "-j", "train", "set", "go", "");
    assert_exits(launcher, 0);
    ck_assert_str_eq(launcher->err, "");
    ck_assert_str_eq(CLI(0, "-j", "train", "get", "done"), "2");
    assert_contains(CLI(0, "job", "log", "train"), "succeeded");
    process_free(launcher);
}
END_TEST

START_TEST(without_a_relay_each_attempt_of_pytorch_is_sent_to_the_daemon_that_serves)
{
    const char *second = formatted("127.0.0.2%s", strchr(standby->endpoint, ':'));
    const char *gate = temp_path("gate");
    const char *script = "echo $MASTER_ADDR; test -e $0 && exit; "
                         "until test -e $0; do sleep 0.05; done; false";

    head_launch(active, NULL, NULL);
    head_await(active, IS_ACTIVE);
    head_launch(standby, ARGS("--listen", second), NULL);
    head_await(standby, IS_STANDBY);

    struct process *launcher =
        process_start(ARGS(RDZV_RUN, "-n1", "-e", list(second, active->endpoint), "--torch",
                           "--no-relay", "--max-restarts=1", "sh", "-c", script, gate),
                      NULL);
    process_wait_line(launcher, "127.0.0.");
    head_kill(active);
    await_takeover();
    write_file(gate, "", 0);
    assert_exits(launcher, 0);
    ck_assert_str_eq(launcher->out, "127.0.0.1\n127.0.0.2\n");
    process_free(launcher);
}
END_TEST

START_TEST(a_launcher_serves_at_one_address_only)
{
    assert_contains(run_cli(2, ARGS(RDZV_RUN, "-n1", "--serve", "true")), "and not a list");
    ck_assert_int_eq(unsetenv("RDZV_ENDPOINT"), 0);
    assert_contains(run_cli(2, ARGS(RDZV_RUN, "--nnodes=2", "--rdzv-endpoint=a,b", "train.py")),
                    "give a daemon and its standby as --endpoint");
}
END_TEST

void add_failover_tests(Suite *suite)
{
    add_pair_test(suite, a_call_leaves_a_host_that_has_gone_silent, 2);
    add_pair_test(suite, a_host_that_accepts_and_is_frozen_does_not_hold_up_the_next, 1);
    add_pair_test(suite, two_addresses_of_one_slow_daemon_settle_on_one_connection, 2);
    add_pair_test(suite, a_stranger_at_one_address_fails_a_call_only_if_no_other_serves, 1);
    add_pair_test(suite, a_name_that_does_not_resolve_leaves_the_other_address_usable, 1);
    add_pair_test(suite, store_cli_waits_out_a_takeover_and_then_gives_each_reason, 1);
    add_pair_test(suite, jobs_are_told_both_daemons_and_the_pytorch_port_of_the_active_one, 1);
    add_pair_test(suite, a_launch_lives_through_a_takeover, 2);
    add_pair_test(suite, without_a_relay_each_attempt_of_pytorch_is_sent_to_the_daemon_that_serves,
                  1);
    add_pair_test(suite, a_launcher_serves_at_one_address_only, 1);
}

/* SPDX-License-Identifier: MIT */
/* Two users of one machine, and daemons without a key: neither gets at the other's data. */
#include <errno.h>
#include <fcntl.h>
#include <rdzv/server.h>
#include <stdlib.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/integration/security/site.h"
#include "tests/lib/syscalls.h"

enum {
    ROOT = 0,
    NOBODY = 65534
};

#define TRUSTING ARGS("RDZV_INSECURE=1")
#define cli_as(user, env, endpoint, ...) \
    start_as(user, user, user, ARGS(the_site_cli(), "-e", endpoint, __VA_ARGS__), env)

/* Its socket files are open to all, as under a lax umask, so that only the daemon can refuse. */
static const char *start_daemon_as(uid_t user, const char *const *command)
{
    umask(0);
    the_daemon.process = start_as(user, user, user, command, NULL);
    the_daemon.endpoint = process_wait_line(the_daemon.process, "listening on ");
    process_wait_line(the_daemon.process, "ready");
    return the_daemon.endpoint;
}

#define alices_daemon(...) start_daemon_as(ALICE, ARGS(shared_program(RDZVD), __VA_ARGS__))

static const char *abstract_socket(void)
{
    return formatted("unix:@rdzv-test-%d", (int)getpid());
}

static const char *socket_in_folder(uid_t owner, mode_t mode)
{
    const char *folder = temp_folder();

    ck_assert(chown(folder, owner, owner) == 0 && chmod(folder, mode) == 0);
    return formatted("unix:%s/socket", folder);
}

/* Bob does not check the daemon's user, as clients of the first release do not. */
static void assert_only_for_alice_and_root(const char *endpoint)
{
    assert_prints(cli_as(ALICE, NULL, endpoint, "set", "secret", "kept"), 0, "");
    assert_complains(cli_as(BOB, NULL, endpoint, "get", "secret"), 5, "does not admit user 61002");
    assert_complains(cli_as(BOB, TRUSTING, endpoint, "set", "secret", "x"), 5, "user 61002");
    assert_complains(cli_as(BOB, TRUSTING, endpoint, "job", "reset", "default"), 5, "user 61002");
    assert_prints(cli_as(ROOT, TRUSTING, endpoint, "get", "secret"), 0, "kept");
}

START_TEST(loopback_is_for_the_daemons_user_and_root)
{
    assert_only_for_alice_and_root(alices_daemon("--listen", "127.0.0.1:0"));
    process_wait_line(the_daemon.process, "does not admit user 61002");
}
END_TEST

START_TEST(ipv6_loopback_is_too)
{
    if (access("/proc/net/if_inet6", F_OK) != 0)
        skip_test("this machine has no IPv6");
    assert_only_for_alice_and_root(alices_daemon("--listen", "[::1]:0"));
}
END_TEST

START_TEST(an_abstract_socket_is_too)
{
    assert_only_for_alice_and_root(alices_daemon("--listen", abstract_socket()));
}
END_TEST

START_TEST(a_socket_file_is_too_whatever_its_mode)
{
    const char *endpoint = alices_daemon("--listen", socket_in_folder(ALICE, 0755));

    assert_only_for_alice_and_root(endpoint);
    assert_prints(cli_as(ROOT, NULL, endpoint, "get", "secret"), 0, "kept");
}
END_TEST

/* The listener is root's, as systemd's are. */
START_TEST(a_socket_from_systemd_is_too)
{
    static const char script[] = "LISTEN_PID=$$ LISTEN_FDS=1 exec \"$0\" 3<&\"$1\"";
    struct listener listener = raw_listen();

    ck_assert_int_eq(fcntl(listener.fd, F_SETFD, 0), 0);
    assert_only_for_alice_and_root(start_daemon_as(
        ALICE, ARGS("bash", "-c", script, shared_program(RDZVD), formatted("%d", listener.fd))));
}
END_TEST

START_TEST(own_user_only_holds_over_tcp_even_with_insecure)
{
    assert_only_for_alice_and_root(
        alices_daemon("--listen", "127.0.0.1:0", "--insecure", "--own-user-only"));
}
END_TEST

START_TEST(own_user_only_closes_the_socket_of_a_daemon_with_a_key)
{
    site_start(ARGS("--own-user-only"));
    assert_complains(user_cli(BOB, "status"), 5, "own-user-only");
    output_of(admin_cli("status"));
}
END_TEST

START_TEST(an_embedded_server_refuses_other_users)
{
    struct rdzv_server *server;

    assert_ok(rdzv_server_new(NULL, &server));
    assert_ok(rdzv_server_set(server, "listen", "127.0.0.1:0"));
    assert_ok(rdzv_server_set(server, "listen", abstract_socket()));
    assert_ok(rdzv_server_start(server));
    for (size_t i = 0; i < 2; i++) {
        const char *endpoint = rdzv_server_endpoint(server, i);

        assert_complains(cli_as(BOB, NULL, endpoint, "add", "n", "5"), 5, "user 61002");
        assert_prints(cli_as(ROOT, NULL, endpoint, "add", "n", "1"), 0, i ? "2\n" : "1\n");
    }
    rdzv_server_free(server);
}
END_TEST

static void assert_launcher_is_private(const char *const *command, const char *const *env)
{
    struct process *launcher = start_as(ALICE, ALICE, ALICE, command, env);
    const char *endpoint = process_wait_line(launcher, "found at ");

    assert_only_for_alice_and_root(endpoint);
    assert_prints(cli_as(ALICE, NULL, endpoint, "set", "done", ""), 0, "");
    assert_exits(launcher, 0);
    process_free(launcher);
}

START_TEST(the_daemon_of_rdzv_run_refuses_other_users)
{
    static const char rank[] = "echo \"found at $RDZV_ENDPOINT\"; \"$0\" -j default wait done";
    const char *run = shared_program(RDZV_RUN);
    const char *const *serve =
        ARGS(run, "-n", "1", "--serve", "-e", "127.0.0.1:0", "sh", "-c", rank, the_site_cli());

    shared_program(built_path("relay/rdzv-relay"));
    assert_launcher_is_private(ARGS(run, "-n", "1", "sh", "-c", rank, the_site_cli()), NULL);
    assert_launcher_is_private(serve, NULL);
    assert_launcher_is_private(serve, TRUSTING);
    assert_complains(start_as(ALICE, ALICE, ALICE,
                              ARGS(run, "-n", "1", "--serve", "-e", "0.0.0.0:0", "true"), TRUSTING),
                     125, "needs a key");
}
END_TEST

START_TEST(a_client_stores_nothing_with_another_users_daemon)
{
    const char *others[] = {abstract_socket(), socket_in_folder(ROOT, 01777)};
    const char *tcp = alices_daemon("--insecure", "--listen", "127.0.0.1:0", "--listen", others[0],
                                    "--listen", others[1]);
    const char *endpoints[] = {tcp, formatted("0.0.0.0%s", strchr(tcp, ':')), others[0], others[1]};

    for (size_t i = 0; i < ARRAY_SIZE(endpoints); i++) {
        /* With no deadline, a refusal that is retried would hang. */
        assert_complains(cli_as(BOB, NULL, endpoints[i], "-t", "never", "add", "n", "100"), 5,
                         "run by user 61001");
        assert_complains(cli_as(ROOT, NULL, endpoints[i], "add", "n", "100"), 5, "RDZV_INSECURE=1");
        assert_prints(cli_as(BOB, TRUSTING, endpoints[i], "add", "n", "1"), 0,
                      formatted("%zu\n", i + 1));
    }
    assert_complains(cli_as(BOB, ARGS("RDZV_INSECURE=0"), tcp, "keys"), 5, "run by user 61001");
    assert_complains(cli_as(BOB, ARGS("RDZV_INSECURE=no"), tcp, "keys"), 2, "neither 1 nor 0");
}
END_TEST

START_TEST(a_client_trusts_the_daemon_of_root)
{
    the_daemon = daemon_start(ARGS("--insecure"));
    assert_prints(cli_as(BOB, NULL, the_daemon.endpoint, "add", "n", "1"), 0, "1\n");
}
END_TEST

START_TEST(under_sudo_a_client_trusts_the_daemon_of_the_user_who_ran_it)
{
    const char *tcp = alices_daemon("--listen", "127.0.0.1:0", "--insecure");

    assert_prints(cli_as(ROOT, ARGS("SUDO_UID=61001"), tcp, "add", "n", "1"), 0, "1\n");
    assert_complains(cli_as(ROOT, ARGS("SUDO_UID=61002"), tcp, "keys"), 5, "run by user 61001");
    assert_complains(cli_as(BOB, ARGS("SUDO_UID=61001"), tcp, "keys"), 5, "run by user 61001");
}
END_TEST

START_TEST(admin_group_shares_a_socket_file)
{
    const char *socket = socket_in_folder(ALICE, 0755);
    const char *const *add = ARGS(the_site_cli(), "-e", socket, "add", "n", "1");

    alices_daemon("--listen", socket, "--admin-group", "61100");
    assert_complains(start_as(BOB, BOB, BOB, add, NULL), 5, "does not admit user 61002");
    assert_prints(start_as(BOB, BOB, OPERATORS, add, NULL), 0, "1\n");
    daemon_stop(&the_daemon);

    alices_daemon("--listen", socket, "--admin-group", "61100", "--own-user-only");
    assert_complains(start_as(BOB, BOB, OPERATORS, add, NULL), 5, "does not admit user 61002");
}
END_TEST

START_TEST(a_service_user_with_a_key_serves_everybody)
{
    const char *key = formatted("%s/key", the_site.folder);
    const char *socket = socket_in_folder(ALICE, 0755);

    assert_cli("", "keygen", key);
    ck_assert_int_eq(chown(key, ALICE, ALICE), 0);

    const char *tcp =
        alices_daemon("--listen", "127.0.0.1:0", "--listen", socket, "--key-file", key);
    const char *token =
        exported(output_of(cli_as(BOB, NULL, socket, "job", "create", "b")), "RDZV_TOKEN");
    assert_prints(
        cli_as(BOB, ARGS(formatted("RDZV_TOKEN=%s", token)), tcp, "-j", "b", "add", "n", "1"), 0,
        "1\n");
    assert_prints(cli_as(ROOT, NULL, socket, "-j", "b", "add", "n", "1"), 0, "2\n");
    assert_complains(cli_as(BOB, NULL, tcp, "-j", "b", "keys"), 5, "has no token");
}
END_TEST

/* The kernel reports a socket's user as whoever created it. */
static int send_a_set_as(uid_t user, const char *key)
{
    const struct rdzv_hello hello = {.client_id = rdzv_str(formatted("%016d", key[0])),
                                     .connection = 1,
                                     .job = rdzv_str("default")};
    struct rdzv_buffer bytes = {0};
    uint8_t greeting[RDZV_GREETING_SIZE];

    rdzv_greeting_encode(greeting, RDZV_CLIENT_MAGIC, RDZV_PROTOCOL_VERSION);
    rdzv_buffer_append(&bytes, greeting, sizeof(greeting));
    rdzv_wire_request_encode(&bytes,
                             &(struct rdzv_wire_request){.op = RDZV_OP_HELLO, .hello = hello});
    rdzv_wire_request_encode(
        &bytes, &(struct rdzv_wire_request){.op = RDZV_OP_SET, .id = 1, .key = rdzv_str(key)});
    setfsuid(user);

    int fd = raw_connect(the_daemon.endpoint);
    setfsuid(ROOT);
    ck_assert(raw_write(fd, bytes.data, bytes.size));
    rdzv_buffer_free(&bytes);
    return fd;
}

/* The kernel shows a closed socket as root's. */
START_TEST(a_peer_that_has_closed_is_nobody_and_one_that_has_shut_down_is_itself)
{
    const struct linger reset = {.l_onoff = 1};
    const char *endpoint = alices_daemon("--listen", "127.0.0.1:0");

    daemon_hold(&the_daemon);
    close(send_a_set_as(BOB, "closed"));

    int fd = send_a_set_as(BOB, "reset");
    ck_assert_int_eq(setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset)), 0);
    close(fd);

    int half_closed[] = {send_a_set_as(BOB, "bob"), send_a_set_as(ALICE, "alice")};
    for (size_t i = 0; i < ARRAY_SIZE(half_closed); i++)
        ck_assert_int_eq(shutdown(half_closed[i], SHUT_WR), 0);
    daemon_let_go(&the_daemon);
    for (size_t i = 0; i < ARRAY_SIZE(half_closed); i++)
        raw_await_close(half_closed[i]);
    assert_prints(cli_as(ALICE, NULL, endpoint, "keys"), 0, "alice\n");
}
END_TEST

START_TEST(silent_strangers_cannot_use_up_the_descriptors)
{
    const char *endpoint =
        start_daemon_as(ALICE, ARGS("prlimit", "--nofile=128", shared_program(RDZVD), "--listen",
                                    "127.0.0.1:0", "--greeting-timeout", "1h"));

    daemon_hold(&the_daemon);
    setfsuid(BOB);
    for (int i = 0; i < 125; i++)
        raw_connect(endpoint);
    setfsuid(ROOT);
    daemon_let_go(&the_daemon);
    assert_prints(cli_as(ALICE, NULL, endpoint, "add", "n", "1"), 0, "1\n");
}
END_TEST

/* Containers often run as this user, who is checked against the user namespace's map as well. */
START_TEST(checking_a_user_takes_no_descriptor)
{
    const char *endpoint =
        start_daemon_as(NOBODY, ARGS(shared_program(RDZVD), "--listen", "127.0.0.1:0"));
    int pid = (int)the_daemon.process->pid;
    int first_free = 0;

    while (faccessat(AT_FDCWD, formatted("/proc/%d/fd/%d", pid, first_free), F_OK,
                     AT_SYMLINK_NOFOLLOW) == 0)
        first_free++;
    output_of(start_as(
        NOBODY, NOBODY, NOBODY,
        ARGS("prlimit", formatted("--pid=%d", pid), formatted("--nofile=%d:", first_free + 1)),
        NULL));
    assert_prints(cli_as(NOBODY, NULL, endpoint, "add", "n", "1"), 0, "1\n");
    output_of(start_as(NOBODY, NOBODY, NOBODY,
                       ARGS("prlimit", formatted("--pid=%d", pid), "--nofile=256:"), NULL));
}
END_TEST

/* In that namespace Alice and Bob are unmapped, so both appear as the overflow user ID. */
START_TEST(a_user_namespace_does_not_make_strangers_look_like_us)
{
    struct process *trial = start_as(ALICE, ALICE, ALICE, ARGS("unshare", "--user", "true"), NULL);
    int status = process_wait(trial);

    process_free(trial);
    if (status != 0)
        skip_test("users may not make user namespaces");

    const char *rdzvd = shared_program(RDZVD);
    const char *tcp = start_daemon_as(ALICE, ARGS("unshare", "--user", rdzvd, "--listen",
                                                  "127.0.0.1:0", "--listen", abstract_socket()));
    assert_complains(cli_as(BOB, TRUSTING, tcp, "keys"), 5, "cannot say which user");
    assert_complains(cli_as(BOB, TRUSTING, abstract_socket(), "keys"), 5, "cannot say which user");
    daemon_stop(&the_daemon);

    tcp = start_daemon_as(ALICE,
                          ARGS("unshare", "--map-root-user", rdzvd, "--listen", "127.0.0.1:0"));
    assert_complains(cli_as(BOB, TRUSTING, tcp, "keys"), 5, "does not admit");
    assert_prints(cli_as(ALICE, NULL, tcp, "add", "n", "1"), 0, "1\n");
}
END_TEST

/* A refusal would expel a rank that reconnects, whereas after status 4 it tries again. */
START_TEST(a_check_that_lacks_memory_is_no_refusal)
{
    struct daemon healthy = daemon_start(NULL);

    make_call_fail(SYS_sendmsg, 2, 0, ENOBUFS); /* Only netlink is written with no flags. */
    assert_complains(cli_as(ROOT, NULL, healthy.endpoint, "keys"), 4, "No buffer space");
    daemon_stop(&healthy);

    const char *tcp = alices_daemon("--listen", "127.0.0.1:0");
    assert_complains(cli_as(ALICE, TRUSTING, tcp, "-t", "200ms", "keys"), 4, tcp);
    process_wait_line(the_daemon.process, "No buffer space");
}
END_TEST

START_TEST(where_the_kernel_cannot_say_the_advice_works)
{
    remove_netlink();

    const char *socket = socket_in_folder(ALICE, 0755);
    const char *tcp = alices_daemon("--listen", "127.0.0.1:0", "--listen", socket);
    assert_complains(cli_as(ALICE, NULL, tcp, "keys"), 5, "use a Unix socket");
    assert_prints(cli_as(ALICE, NULL, socket, "add", "n", "1"), 0, "1\n");
    daemon_stop(&the_daemon);

    tcp = alices_daemon("--listen", "127.0.0.1:0", "--insecure");
    assert_complains(cli_as(ALICE, NULL, tcp, "keys"), 5, "set RDZV_INSECURE=1");
    assert_prints(cli_as(ALICE, TRUSTING, tcp, "add", "n", "1"), 0, "1\n");
}
END_TEST

START_TEST(where_the_kernel_cannot_say_the_advice_for_pytorch_works)
{
    static const char rank[] =
        "exec 3<>\"/dev/tcp/$MASTER_ADDR/$MASTER_PORT\"; "
        "printf '\\0\\xce\\xf7\\x85\\x3c\\x0dping' >&3; head -c 4 <&3 | grep ping";
    const char *const *command = ARGS(RDZV_RUN, "-n", "1", "--torch", "bash", "-c", rank);

    remove_netlink();
    assert_complains(process_start(command, NULL), 1, "set RDZV_INSECURE=1 for rdzv-run");
    assert_prints(process_start(command, &(struct process_options){.env = TRUSTING}), 0, "ping\n");
}
END_TEST

void add_keyless_tests(Suite *suite)
{
    add_root_case(
        suite, "keyless",
        TESTS(loopback_is_for_the_daemons_user_and_root, ipv6_loopback_is_too,
              an_abstract_socket_is_too, a_socket_file_is_too_whatever_its_mode,
              a_socket_from_systemd_is_too, own_user_only_holds_over_tcp_even_with_insecure,
              own_user_only_closes_the_socket_of_a_daemon_with_a_key,
              an_embedded_server_refuses_other_users, the_daemon_of_rdzv_run_refuses_other_users,
              a_client_stores_nothing_with_another_users_daemon, a_client_trusts_the_daemon_of_root,
              under_sudo_a_client_trusts_the_daemon_of_the_user_who_ran_it,
              admin_group_shares_a_socket_file, a_service_user_with_a_key_serves_everybody,
              checking_a_user_takes_no_descriptor, a_check_that_lacks_memory_is_no_refusal,
              a_peer_that_has_closed_is_nobody_and_one_that_has_shut_down_is_itself,
              silent_strangers_cannot_use_up_the_descriptors,
              a_user_namespace_does_not_make_strangers_look_like_us,
              where_the_kernel_cannot_say_the_advice_works,
              where_the_kernel_cannot_say_the_advice_for_pytorch_works));
}

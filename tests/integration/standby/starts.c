/* SPDX-License-Identifier: MIT */
/* What a standby checks at its start, and what it shows while it waits. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "daemon/journal/blocks.h"
#include "tests/integration/standby/pair.h"

static const char *new_key_flag(void)
{
    const char *path = temp_path("key");

    CLI(0, "keygen", path);
    return formatted("--key-file=%s", path);
}

static const struct {
    const char *flag, *complaint;
} mistakes[] = {
    {"--state-dir=none", "standby needs state-dir"},
    {"--sync=interval", "standby needs sync = always"},
    {"--sync=never", "standby needs sync = always"},
    {"--listen=0.0.0.0:0", "without a key, anyone who reaches it controls every job"},
    {"--advertise=a,0.0.0.0", "\"a,0.0.0.0\" holds a wildcard"},
};

START_TEST(a_setting_that_would_spoil_a_takeover_is_refused_and_so_is_its_check)
{
    for (int only_check = 0; only_check <= 1; only_check++) {
        head_launch(standby, ARGS(mistakes[_i].flag, only_check ? "--check-config" : NULL), NULL);
        assert_refuses(standby, mistakes[_i].complaint);
    }
    ck_assert_int_ne(access(host.folder, F_OK), 0);
}
END_TEST

START_TEST(the_other_nodes_address_is_refused_as_a_listener)
{
    head_launch(standby, ARGS(new_key_flag(), "--listen=192.0.2.1"), NULL);
    assert_refuses(standby, "listen: 192.0.2.1 is not this machine's");
}
END_TEST

START_TEST(listeners_that_overlap_are_refused_and_a_port_in_use_is_named)
{
    const char *wildcard = formatted("0.0.0.0%s", strchr(standby->endpoint, ':'));
    struct listener stranger = raw_listen();

    head_launch(standby, ARGS(new_key_flag(), "--listen", wildcard), NULL);
    assert_refuses(standby, formatted("%s and %s overlap", standby->endpoint, wildcard));
    head_launch(active, NULL, NULL);
    head_await(active, IS_ACTIVE);
    head_launch(standby, ARGS("--listen", stranger.endpoint), NULL);
    head_await(standby, formatted("%s is in use", stranger.endpoint));
    head_await(standby, IS_STANDBY);
}
END_TEST

START_TEST(a_node_that_lacks_the_storage_does_not_begin_a_second_state)
{
    const char *shared = host.folder;

    head_launch(active, NULL, NULL);
    head_await(active, IS_ACTIVE);
    CLI(0, "set", "key", "value");
    host.folder = temp_path("mount-point");
    head_launch(standby, NULL, NULL);
    head_await(standby, "mount the shared storage there");
    head_kill(active);
    ck_assert_int_eq(rename(host.folder, temp_path("hidden")), 0);
    ck_assert_int_eq(rename(shared, host.folder), 0);
    await_takeover();
    ck_assert_str_eq(CLI(0, "get", "key"), "value");
}
END_TEST

START_TEST(another_key_is_refused_whether_or_not_the_active_daemon_runs)
{
    const char *key = new_key_flag(), *other_key = new_key_flag();

    head_launch(active, ARGS(key), NULL);
    head_await(active, IS_ACTIVE);
    head_launch(standby, ARGS(other_key), NULL);
    assert_refuses(standby, "is served with another cluster key");
    head_launch(standby, NULL, NULL);
    assert_refuses(standby, "is served with a cluster key");
    head_stop(active);
    head_launch(standby, ARGS(other_key), NULL);
    assert_refuses(standby, "stop both daemons, and remove key-id");

    ck_assert_int_eq(unlink(formatted("%s/key-id", host.folder)), 0);
    pair_start(ARGS(other_key), NULL);
}
END_TEST

static void make_the_format_newer(void)
{
    uint8_t header[FILE_HEADER_SIZE];
    int fd = open(host.journal, O_WRONLY | O_CLOEXEC);

    file_header_encode(header, JOURNAL_MAGIC, FORMAT_VERSION + 1);
    ck_assert_int_eq(write(fd, header, sizeof(header)), sizeof(header));
    close(fd);
}

START_TEST(a_standby_that_is_older_than_the_journal_says_so_while_it_waits_and_at_its_start)
{
    pair_start(NULL, NULL);
    make_the_format_newer();
    assert_refuses(standby, "run a newer rdzvd");
    head_launch(standby, NULL, NULL);
    assert_refuses(standby, formatted("journal: it has format %d", FORMAT_VERSION + 1));
}
END_TEST

START_TEST(a_standby_refuses_to_back_a_daemon_that_would_not_fence_itself)
{
    boot(NULL);
    head_launch(standby, NULL, NULL);
    assert_refuses(standby, "runs without standby");
    CLI(0, "set", "undisturbed", "yes");
}
END_TEST

START_TEST(a_folder_that_cannot_be_made_ends_the_start)
{
    host.folder = formatted("%s/absent/state", temp_folder());
    head_launch(standby, NULL, NULL);
    assert_exits(standby->process, 1);
    assert_contains(standby->process->err, "create the state folder");
    head_kill(standby);
}
END_TEST

START_TEST(a_reload_cannot_weaken_sync)
{
    const char *config = temp_path("config");

    write_file(config, "", 0);
    pair_start(ARGS("--config", config), NULL);
    write_file(config, "sync = interval\n", strlen("sync = interval\n"));
    process_signal(active->process, SIGHUP);
    head_await(active, "kept the old settings: standby needs sync = always");
    process_signal(active->process, SIGUSR2);
    head_await(active, "not upgraded");
}
END_TEST

START_TEST(the_roles_show_in_health_and_metrics_and_the_standby_opens_no_other_port)
{
    pair_start(NULL, NULL);
    for (int takeovers = 0; takeovers < 2; takeovers++) {
        await_health(active, "200 OK ok\n");
        await_health(standby, "200 OK standby\n");
        assert_contains(head_get(active, "/metrics"), "\nrdzv_standby 0\n");
        assert_contains(head_get(active, "/metrics"), "\nrdzv_takeovers_total 1\n");
        assert_contains(head_get(standby, "/metrics"), "\nrdzv_standby 1\n");
        assert_contains(head_get(standby, "/metrics"), "\nrdzv_takeovers_total 0\n");
        ck_assert_ptr_null(strstr(head_get(standby, "/metrics"), "rdzv_jobs"));
        ck_assert_int_lt(raw_try_connect(standby->endpoint), 0);
        kill_active(NULL);
    }
}
END_TEST

static int passed_socket;

static void pass_socket(void)
{
    dup2(fcntl(passed_socket, F_DUPFD_CLOEXEC, 10), 3);
}

static int bind_unix(int type, const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const struct timeval limit = {.tv_sec = PROCESS_WAIT_MS / 1000};
    int fd = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);

    memcpy(address.sun_path, path, strlen(path) + 1);
    ck_assert(bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
              setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit)) == 0);
    return fd;
}

static void await_notice(int manager, const char *wanted)
{
    char notice[256];
    ssize_t size;

    do
        ck_assert_msg((size = recv(manager, notice, sizeof(notice), 0)) > 0, "no %s", wanted);
    while (strcmp(formatted("%.*s", (int)size, notice), wanted) != 0);
}

START_TEST(under_systemd_it_is_ready_in_either_role_and_keeps_its_socket)
{
    const char *path = temp_path("socket"), *notify = temp_path("notify");
    const char *local = formatted("unix:%s", path);
    int manager = bind_unix(SOCK_DGRAM, notify);

    passed_socket = bind_unix(SOCK_STREAM, path);
    ck_assert_int_eq(listen(passed_socket, 1), 0);
    head_launch(active, NULL, NULL);
    head_await(active, IS_ACTIVE);
    install_script(formatted("LISTEN_PID=$$ LISTEN_FDS=1 exec %s \"$@\"", RDZVD));
    head_launch(standby, NULL,
                &(struct process_options){.env = ARGS(formatted("NOTIFY_SOCKET=%s", notify)),
                                          .prepare = pass_socket});
    await_notice(manager, "READY=1\nSTATUS=standby");
    assert_contains(CLI(4, "-e", local, "status"), "this rdzvd is the standby");
    process_signal(standby->process, SIGUSR2);
    await_notice(manager, "READY=1\nSTATUS=standby");

    head_kill(active);
    await_notice(manager, "READY=1\nSTATUS=active");
    await_takeover();

    /* A client that stays on the socket keeps its session through a step down and back. */
    struct rdzv_client *client = new_client(local, 0);
    assert_ok(rdzv_set(client, rdzv_str("key"), rdzv_str("kept")));
    ck_assert(try_script(formatted("rm %s/term.*/lease", host.folder)));
    await_notice(manager, "READY=1\nSTATUS=standby");
    assert_holds(client, "key", "kept");
    rdzv_client_free(client);
}
END_TEST

void add_start_tests(Suite *suite)
{
    add_pair_test(suite, a_setting_that_would_spoil_a_takeover_is_refused_and_so_is_its_check,
                  ARRAY_SIZE(mistakes));
    add_pair_test(suite, the_other_nodes_address_is_refused_as_a_listener, 1);
    add_pair_test(suite, listeners_that_overlap_are_refused_and_a_port_in_use_is_named, 1);
    add_pair_test(suite, a_node_that_lacks_the_storage_does_not_begin_a_second_state, 1);
    add_pair_test(suite, another_key_is_refused_whether_or_not_the_active_daemon_runs, 1);
    add_pair_test(
        suite, a_standby_that_is_older_than_the_journal_says_so_while_it_waits_and_at_its_start, 1);
    add_pair_test(suite, a_standby_refuses_to_back_a_daemon_that_would_not_fence_itself, 1);
    add_pair_test(suite, a_folder_that_cannot_be_made_ends_the_start, 1);
    add_pair_test(suite, a_reload_cannot_weaken_sync, 1);
    add_pair_test(suite, the_roles_show_in_health_and_metrics_and_the_standby_opens_no_other_port,
                  1);
    add_pair_test(suite, under_systemd_it_is_ready_in_either_role_and_keeps_its_socket, 1);
}

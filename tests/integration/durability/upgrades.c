/* SPDX-License-Identifier: MIT */
/* Upgrades in place, and those that must fail without changing anything. */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <unistd.h>

#include "client/private.h"
#include "tests/integration/durability/volume.h"
#include "tests/lib/random.h"
#include "tests/lib/sanitizer.h"

enum {
    CGROUP_MIB = 1000,
    VALUE_SIZE = 1024 * 1024,
    UNREAD_VALUES = 24 /* More than the socket buffers hold, so requests queue up too. */
};

/* PyTorch connections, each caught at an awkward moment. */
struct scene {
    int port;
    int ungreeted, half_sent, waiting, at_barrier, not_reading;
    char *value;
};

static void ask_without_reading(struct scene *scene)
{
    scene->value = malloc(VALUE_SIZE);
    ck_assert_ptr_nonnull(scene->value);
    random_fill(&(uint64_t){1}, scene->value, VALUE_SIZE);
    SAY(scene->not_reading, "bsn", TORCH_SET, "/large", VALUE_SIZE);
    send_bytes(scene->not_reading, scene->value, VALUE_SIZE);
    for (int i = 0; i < UNREAD_VALUES; i++)
        SAY(scene->not_reading, "bsbsn", TORCH_GET, "/large", TORCH_ADD, "/count", 1);
    EXPECT(scene->not_reading, "n", VALUE_SIZE);
}

static void read_at_last(struct scene *scene)
{
    for (int i = 1; i <= UNREAD_VALUES; i++) {
        if (i > 1)
            EXPECT(scene->not_reading, "n", VALUE_SIZE);
        EXPECT_BYTES(scene->not_reading, scene->value, VALUE_SIZE);
        EXPECT(scene->not_reading, "n", i);
    }
    free(scene->value);
}

static struct scene set_scene(void)
{
    struct scene scene = {.port = port_in(CLI(0, "job", "create", "job", "--torch"))};

    scene.ungreeted = dial(scene.port);
    send_bytes(scene.ungreeted, TORCH_GREETING, 2);
    scene.half_sent = greet(scene.port);
    SAY(scene.half_sent, "bnsssnb", TORCH_MULTI_SET, 2, "/a", "1", "/b", 2, 'x');
    scene.not_reading = greet(scene.port);
    ask_without_reading(&scene);
    scene.at_barrier = greet(scene.port);
    SAY(scene.at_barrier, "bsn", TORCH_BARRIER, "/barrier", 2);
    EXPECT_NOTHING(scene.at_barrier);
    scene.waiting = greet(scene.port);
    SAY(scene.waiting, "bnss", TORCH_WAIT, 2, "/count", "/b");
    EXPECT_NOTHING(scene.waiting);
    return scene;
}

static void play_out(struct scene *scene)
{
    int latecomer = greet(scene->port);

    send_bytes(scene->ungreeted, &TORCH_GREETING[2], TORCH_GREETING_SIZE - 2);
    read_at_last(scene);
    EXPECT_NOTHING(scene->waiting);
    SAY(scene->half_sent, "b", 'y');
    EXPECT(scene->waiting, "b", 0);
    SAY(scene->waiting, "bnss", TORCH_MULTI_GET, 2, "/a", "/b");
    EXPECT(scene->waiting, "ss", "1", "xy");
    EXPECT_NOTHING(scene->at_barrier);
    SAY(latecomer, "bsn", TORCH_BARRIER, "/barrier", 2);
    EXPECT(latecomer, "b", 0);
    EXPECT(scene->at_barrier, "b", 0);

    const int all[] = {scene->ungreeted,  scene->half_sent,   scene->waiting,
                       scene->at_barrier, scene->not_reading, latecomer};
    for (size_t i = 0; i < ARRAY_SIZE(all); i++) {
        EXPECT_NOTHING(all[i]);
        close(all[i]);
    }
}

START_TEST(pytorch_connections_notice_nothing)
{
    if (_i == 0)
        host.folder = NULL;
    boot(ARGS("--greeting-timeout=1h"));

    struct scene scene = set_scene();
    for (int i = 0; i < 3; i++)
        ck_assert(upgrade());
    play_out(&scene);
    if (host.folder)
        crash_and_restart();
    ck_assert_str_eq(CLI(0, "-j", "job", "get", "b"), "xy");
    ck_assert_str_eq(CLI(0, "-j", "job", "get", "count"), formatted("%d", UNREAD_VALUES));
}
END_TEST

START_TEST(the_newly_installed_program_takes_over)
{
    const char *copy = temp_path("new");

    boot(ARGS("--torch-listen=127.0.0.1:0"));

    int port = port_in(CLI(0, "job", "env", "default"));
    int torch = greet(port);

    run_cli(0, ARGS("cp", RDZVD, copy));
    ck_assert_int_eq(rename(copy, host.program), 0);
    ck_assert(upgrade());
    run_cli(0,
            ARGS("test", formatted("/proc/%d/exe", the_daemon.process->pid), "-ef", host.program));
    EXPECT_NOTHING(torch);
    close(greet(port));

    /* The new program also cleans up when it stops. */
    daemon_stop(&the_daemon);
    ck_assert_int_ne(access(host.listen + strlen("unix:"), F_OK), 0);
}
END_TEST

START_TEST(the_new_program_writes_the_journal_anew)
{
    boot(NULL);
    CLI(0, "set", "key", formatted("%4000d", 0));
    CLI(0, "set", "key", "short");
    ck_assert(upgrade());
    while (file_size(host.journal) > 4000)
        usleep(1000);
    crash_and_restart();
    ck_assert_str_eq(CLI(0, "get", "key"), "short");
}
END_TEST

static void spoil_the_next_start(int way, const char *config)
{
    if (way == 0)
        ck_assert_int_eq(unlink(host.program), 0);
    else if (way == 1)
        install_script("kill -KILL $$");
    else if (way == 2)
        install_script("exit 0");
    else if (way == 3)
        write_file(config, "nonsense = 1\n", strlen("nonsense = 1\n"));
    else
        write_file(config, "key-file = /dev/null\n", strlen("key-file = /dev/null\n"));
}

START_TEST(a_failed_dry_run_changes_nothing)
{
    static const char *const messages[] = {"No such file", "could not load the hand-over",
                                           "could not load the hand-over", "unknown setting",
                                           "/dev/null"};
    const char *config = temp_path("config");

    write_file(config, "", 0);
    boot(ARGS("--config", config, "--greeting-timeout=1h"));

    struct scene scene = set_scene();
    int native = raw_client(host.listen);

    spoil_the_next_start(_i, config);
    ck_assert(!upgrade());
    assert_contains(daemon_log(), messages[_i]);
    raw_send_request(native, REQUEST(SET, .id = 1));
    ck_assert_int_eq(raw_read_answer(native).status, RDZV_OK);

    write_file(config, "", 0);
    install_script(formatted("exec '%s' \"$@\"", RDZVD));
    ck_assert(upgrade());
    play_out(&scene);
}
END_TEST

/* The script closes the descriptor of the journal, which the hand-over names last. */
START_TEST(a_dry_run_that_fails_half_way_leaves_the_socket_file)
{
    boot(NULL);
    install_script(
        formatted("for fd in /proc/$$/fd/*; do [ \"$fd\" -ef '%s' ] && n=${fd##*/}; done\n"
                  "exec bash -c \"exec \\\"\\$@\\\" $n>&-\" bash '%s' \"$@\"",
                  host.journal, RDZVD));
    ck_assert(!upgrade());
    assert_contains(daemon_log(), "dry run: load the hand-over");
    CLI(0, "set", "key", "value");
}
END_TEST

START_TEST(a_stop_that_comes_during_an_upgrade_is_obeyed)
{
    boot(NULL);
    install_script(
        formatted("[ -z \"$RDZV_HANDOVER_DRY_RUN\" ] || kill $PPID\nexec '%s' \"$@\"", RDZVD));
    process_signal(the_daemon.process, SIGUSR2);
    assert_exits(the_daemon.process, 0);
    assert_contains(daemon_log(), "\nready\nstopping on SIGTERM");
}
END_TEST

static int activated_socket;

static void pass_socket(void)
{
    dup2(fcntl(activated_socket, F_DUPFD_CLOEXEC, 10), 3);
}

START_TEST(tls_clients_resume_on_a_socket_that_systemd_passed)
{
    const char *key = temp_path("key");

    CLI(0, "keygen", key);
    activated_socket = raw_listen().fd;
    host.listen = NULL;
    host.flags = ARGS("--key-file", key);
    install_script(formatted("LISTEN_PID=$$ LISTEN_FDS=1 exec '%s' \"$@\"", RDZVD));
    adopt(launch(&(struct process_options){.prepare = pass_socket}));
    ck_assert_int_eq(setenv("RDZV_TOKEN_FILE", key, 1), 0);
    ck_assert_int_eq(
        setenv("RDZV_TOKEN", variable_in(CLI(0, "job", "create", "job"), "RDZV_TOKEN"), 1), 0);
    ck_assert_int_eq(setenv("RDZV_JOB", "job", 1), 0);

    struct rdzv_client *client = connected_client();
    struct rdzv_group *group = join(client, NULL, 0, 1);
    struct background *waiting = background_start(call_wait_for_go, client);

    await_report("job", "\"go\"");
    for (int i = 0; i < 2; i++) {
        ck_assert(upgrade());
        assert_ok(call_barrier(group));
    }
    CLI(0, "set", "go", "");
    assert_ok(background_finish(waiting));
    rdzv_client_free(client);
}
END_TEST

/* An upgrade closes a connection that was accepted just before it, as the test does here. */
START_TEST(store_cli_tries_again_if_it_is_dropped_before_the_welcome)
{
    struct listener listener = raw_listen();
    struct process *cli = process_start(ARGS(STORE_CLI, "-e", listener.endpoint, "get", "k"), NULL);
    struct pollfd readable = {.fd = listener.fd, .events = POLLIN};

    for (int upgrades = 0; upgrades < 4; upgrades++) {
        close(raw_accept(&listener));
        while (poll(&readable, 1, 10) == 0)
            ck_assert_msg(process_running(cli), "it gave up: %s", cli->err);
    }

    int fd = raw_accept_client(&listener);
    raw_read_request(fd);
    raw_send_welcome(fd, PROCESS_WAIT_MS, 0);
    raw_send_reply(fd, &(struct rdzv_wire_reply){.id = raw_read_request(fd).id});
    assert_exits(cli, 0);
    process_free(cli);
}
END_TEST

START_TEST(store_cli_gives_up_on_a_port_that_drops_it_every_time)
{
    struct listener listener = raw_listen();
    struct process *cli = process_start(ARGS(STORE_CLI, "-e", listener.endpoint, "get", "k"), NULL);
    struct pollfd readable = {.fd = listener.fd, .events = POLLIN};

    for (int drops = 0; process_running(cli);) {
        if (poll(&readable, 1, 10) == 1) {
            close(raw_accept(&listener));
            ck_assert_int_lt(++drops, 10);
        }
    }
    assert_exits(cli, 4);
    process_free(cli);
}
END_TEST

START_TEST(a_shared_wait_is_handed_over_once)
{
    enum {
        CROWD = 30,
        KEYS = 1000
    };
    const char *copy = temp_path("hand-over");
    struct rdzv_buffer wait = {0};
    struct rdzv_buffer sets = {0};
    int clients[CROWD];

    encode(&wait, "bn", TORCH_WAIT, KEYS);
    for (int i = 0; i < KEYS; i++) {
        char key[32];

        snprintf(key, sizeof(key), "/all-gather/%d", i);
        encode(&wait, "s", key);
        encode(&sets, "bss", TORCH_SET, key, "x");
    }
    boot(NULL);

    int port = port_in(CLI(0, "job", "create", "job", "--torch"));
    for (int i = 0; i < CROWD; i++) {
        clients[i] = greet(port);
        send_bytes(clients[i], wait.data, wait.size);
        EXPECT_NOTHING(clients[i]);
    }
    install_script(
        formatted("cat /proc/self/fd/$RDZV_HANDOVER >'%s'\nexec '%s' \"$@\"", copy, RDZVD));
    ck_assert(upgrade());
    ck_assert_uint_lt(file_size(copy), 2 * wait.size);

    /* In a hand-over, the other waits refer to this client's. */
    SAY(clients[0], "b", TORCH_CANCEL_WAIT);
    EXPECT(clients[0], "b", 1);
    ck_assert(upgrade());
    EXPECT_NOTHING(clients[CROWD - 1]);
    send_bytes(clients[0], sets.data, sets.size);
    for (int i = 1; i < CROWD; i++)
        EXPECT(clients[i], "b", 0);
    rdzv_buffer_free(&wait);
    rdzv_buffer_free(&sets);
}
END_TEST

/* The daemon walks up to the top of the hierarchy, whichever cgroup the test is really in. */
static void fake_cgroup(void)
{
    const char *limit = formatted("%d\n", CGROUP_MIB << 20);

    enter_mount_namespace();
    if (mount("rdzv", "/sys/fs/cgroup", "tmpfs", 0, NULL) != 0)
        skip_test("no file system can be mounted");
    write_file("/sys/fs/cgroup/memory.max", limit, strlen(limit));
}

static void store_values(int count)
{
    static const char value[VALUE_SIZE];
    struct rdzv_client *client = connected_client();

    for (int i = 0; i < count; i++)
        assert_ok(rdzv_set(client, rdzv_str(formatted("%d", i)), rdzv_mem(value, sizeof(value))));
    rdzv_client_free(client);
}

static void leave_room(int mib)
{
    const char *used = formatted("%d\n", (CGROUP_MIB - mib) << 20);

    write_file("/sys/fs/cgroup/memory.current", used, strlen(used));
}

START_TEST(the_default_memory_limit_is_half_of_the_cgroups)
{
    fake_cgroup();
    boot(NULL);
    assert_contains(CLI(0, "status", "--json"), formatted("%d", CGROUP_MIB / 2 << 20));
}
END_TEST

START_TEST(an_upgrade_that_does_not_fit_is_refused)
{
    fake_cgroup();
    host.folder = NULL;
    boot(ARGS("--max-value=1M"));
    store_values(16);
    leave_room(40);
    ck_assert(!upgrade());
    assert_contains(daemon_log(), "the hand-over does not fit");
    CLI(0, "set", "key", "value");

    leave_room(CGROUP_MIB);
    ck_assert(upgrade());
    ck_assert_str_eq(CLI(0, "get", "key"), "value");
}
END_TEST

/* The script gives the dry run half of what the values take. */
START_TEST(a_dry_run_needs_no_second_copy_of_the_values)
{
    if (SANITIZED)
        skip_test("a sanitizer holds memory of its own");
    host.folder = NULL;
    boot(NULL);
    store_values(64);
    install_script(
        formatted("[ -z \"$RDZV_HANDOVER_DRY_RUN\" ] || ulimit -d 32768\nexec '%s' \"$@\"", RDZVD));
    ck_assert(upgrade());
    CLI(0, "check", "0", "63");
}
END_TEST

static void resign_at_once(int rank, int size)
{
    struct rdzv_client *client = connected_client();

    rdzv_group_resign(join(client, NULL, rank, size), "bad batch");
    rdzv_client_free(client);
}

START_TEST(a_resignation_and_old_ranks_are_handed_over)
{
    struct rdzv_group *survivors;
    int old_rank;

    boot(NULL);

    struct process *peer = rank_start(resign_at_once, 0, 2, the_daemon.endpoint, NULL);
    struct rdzv_client *client = connected_client();
    struct rdzv_group *world = join(client, NULL, 1, 2);
    assert_status(rdzv_group_barrier(world, 0), RDZV_ERR_PEER_LOST);
    assert_exits(peer, 0);
    ck_assert(upgrade());
    assert_fails(rdzv_group_barrier(world, 0), RDZV_ERR_PEER_LOST, "bad batch");
    assert_ok(rdzv_group_shrink(world, 0, &survivors));
    ck_assert(upgrade());
    assert_ok(rdzv_group_old_ranks(survivors, &old_rank));
    ck_assert_int_eq(old_rank, 1);
    rdzv_client_free(client);
    process_free(peer);
}
END_TEST

void add_upgrade_tests(Suite *suite)
{
    add_test(suite, pytorch_connections_notice_nothing, 2);
    add_test(suite, a_shared_wait_is_handed_over_once, 1);
    add_test(suite, a_resignation_and_old_ranks_are_handed_over, 1);
    add_test(suite, the_newly_installed_program_takes_over, 1);
    add_test(suite, the_new_program_writes_the_journal_anew, 1);
    add_test(suite, the_default_memory_limit_is_half_of_the_cgroups, 1);
    add_test(suite, an_upgrade_that_does_not_fit_is_refused, 1);
    add_test(suite, a_dry_run_needs_no_second_copy_of_the_values, 1);
    add_test(suite, a_failed_dry_run_changes_nothing, 5);
    add_test(suite, a_dry_run_that_fails_half_way_leaves_the_socket_file, 1);
    add_test(suite, a_stop_that_comes_during_an_upgrade_is_obeyed, 1);
    add_test(suite, tls_clients_resume_on_a_socket_that_systemd_passed, 1);
    add_test(suite, store_cli_tries_again_if_it_is_dropped_before_the_welcome, 1);
    add_test(suite, store_cli_gives_up_on_a_port_that_drops_it_every_time, 1);
}

/* SPDX-License-Identifier: MIT */
/* --config, --check-config and SIGHUP, against the real daemon. */
#include <sys/stat.h>
#include <unistd.h>

#include "tests/integration/service/fixture.h"

static enum rdzv_status set_bytes(struct rdzv_client *client, size_t size)
{
    static const char zeroes[4096];

    return rdzv_set(client, rdzv_str("key"), rdzv_mem(zeroes, size));
}

static void rewrite_and_reload(struct daemon *daemon, const char *path, const char *text)
{
    write_file(path, text, strlen(text));
    process_signal(daemon->process, SIGHUP);
}

static void assert_max_value(struct rdzv_client *client, size_t size)
{
    assert_ok(set_bytes(client, size));
    ck_assert_int_eq(set_bytes(client, size + 1), RDZV_ERR_LIMIT);
}

START_TEST(check_config_is_silent_on_a_good_file_and_binds_nothing)
{
    const char *socket_path = temp_path("socket");
    const char *path = config_with(formatted("listen = \"unix:%s\"\n", socket_path));
    struct process *check = process_run(ARGS(RDZVD, "--check-config", "--config", path), NULL);

    assert_exits(check, 0);
    ck_assert_str_eq(check->err, "");
    ck_assert_int_ne(access(socket_path, F_OK), 0);
    process_free(check);
}
END_TEST

START_TEST(bad_file_fails_the_check_and_the_start)
{
    const char *path = config_with("\nmax-value = lots\n");
    const char *mode = _i ? "--check-config" : "--listen=127.0.0.1:0";
    struct process *rdzvd =
        process_run(ARGS(RDZVD, "--config", path, "--max-value=1K", mode), NULL);

    assert_exits(rdzvd, 2);
    assert_contains(rdzvd->err, "rdzvd.conf:2: max-value: bad size \"lots\"");
    process_free(rdzvd);
}
END_TEST

START_TEST(unreadable_file_is_named)
{
    const char *paths[] = {temp_path("absent"), temp_folder(), "/dev/zero"};
    struct process *check = process_run(ARGS(RDZVD, "--check-config", "--config", paths[_i]), NULL);

    assert_exits(check, 2);
    assert_contains(check->err, formatted("read the configuration %s: ", paths[_i]));
    process_free(check);
}
END_TEST

START_TEST(reload_reaches_a_connected_client)
{
    const char *path = config_with("max-value = 1K\n");
    struct daemon daemon = daemon_start(ARGS("--config", path));
    struct rdzv_client *client = client_of(daemon.endpoint);

    assert_max_value(client, 1024);
    rewrite_and_reload(&daemon, path, "max-value = 2K\n");
    process_wait_line(daemon.process, "reloaded ");
    assert_max_value(client, 2048);
    ck_assert_ptr_null(strstr(daemon.process->err, "needs a restart"));
    rdzv_client_free(client);
    daemon_stop(&daemon);
}
END_TEST

START_TEST(removed_lines_return_to_their_defaults)
{
    const char *path = config_with("max-value = 1K\nlog-level = debug\n");
    struct daemon daemon = daemon_start(ARGS("--config", path));
    struct rdzv_client *client = client_of(daemon.endpoint);

    rewrite_and_reload(&daemon, path, "");
    process_wait_line(daemon.process, "reloaded ");
    assert_ok(set_bytes(client, 4096));
    rdzv_client_free(client);

    process_signal(daemon.process, SIGTERM);
    assert_exits(daemon.process, 0);
    ck_assert_msg(!strstr(daemon.process->err, "debug: job default: ended"), "still at debug");
    daemon_kill(&daemon);
}
END_TEST

START_TEST(flag_beats_the_file_at_the_start_and_on_reload)
{
    const char *socket_path = temp_path("socket");
    const char *path = config_with(formatted("max-value = 1K\nlisten = 'unix:%s'\n", socket_path));
    struct daemon daemon = daemon_start(ARGS("--max-value", "100", "--config", path));
    struct rdzv_client *client = client_of(daemon.endpoint);

    assert_max_value(client, 100);
    ck_assert_int_ne(access(socket_path, F_OK), 0);
    rewrite_and_reload(&daemon, path, "max-value = 2K\n");
    process_wait_line(daemon.process, "reloaded ");
    assert_max_value(client, 100);
    ck_assert_ptr_null(strstr(daemon.process->err, "needs a restart"));
    rdzv_client_free(client);
    daemon_stop(&daemon);
}
END_TEST

START_TEST(bad_reload_keeps_every_old_setting)
{
    const char *path = config_with("max-value = 1K\n");
    struct daemon daemon = daemon_start(ARGS("--config", path));
    struct rdzv_client *client = client_of(daemon.endpoint);

    rewrite_and_reload(&daemon, path, "max-value = 2K\nmax-vaule = 3K\n");
    assert_contains(process_wait_line(daemon.process, "error: kept the old settings: "),
                    "rdzvd.conf:2: unknown setting \"max-vaule\"");
    assert_max_value(client, 1024);

    ck_assert_int_eq(unlink(path), 0);
    ck_assert_int_eq(mkfifo(path, 0600), 0);
    process_signal(daemon.process, SIGHUP);
    process_wait_line(daemon.process, "is not a regular file");
    assert_max_value(client, 1024);
    rdzv_client_free(client);
    daemon_stop(&daemon);
}
END_TEST

START_TEST(change_that_needs_a_restart_is_named_and_left_out)
{
    const char *path = config_with("advertise = old\nmetrics-listen = 127.0.0.1:0\n");
    struct daemon daemon = daemon_start(ARGS("--config", path));
    struct rdzv_client *client = client_of(daemon.endpoint);

    rewrite_and_reload(&daemon, path, "advertise = new\nmetrics-listen = 127.0.0.1:0\nmax-value=9");
    process_wait_line(daemon.process, "reloaded ");
    assert_contains(daemon.process->err, "advertise keeps its value: changing it needs a restart");
    ck_assert_ptr_null(strstr(daemon.process->err, "metrics-listen keeps"));
    assert_max_value(client, 9);

    struct process *env =
        process_run(ARGS(STORE_CLI, "-e", daemon.endpoint, "job", "env", "default"), NULL);
    assert_contains(env->out, "RDZV_ENDPOINT='old:");
    process_free(env);
    rdzv_client_free(client);
    daemon_stop(&daemon);
}
END_TEST

START_TEST(reload_without_a_file_says_so_and_carries_on)
{
    struct daemon daemon = daemon_start(NULL);

    process_signal(daemon.process, SIGHUP);
    process_wait_line(daemon.process, "start rdzvd with --config");
    daemon_stop(&daemon);
}
END_TEST

void add_reload_tests(TCase *tcase)
{
    tcase_add_test(tcase, check_config_is_silent_on_a_good_file_and_binds_nothing);
    tcase_add_loop_test(tcase, bad_file_fails_the_check_and_the_start, 0, 2);
    tcase_add_loop_test(tcase, unreadable_file_is_named, 0, 3);
    tcase_add_test(tcase, reload_reaches_a_connected_client);
    tcase_add_test(tcase, removed_lines_return_to_their_defaults);
    tcase_add_test(tcase, flag_beats_the_file_at_the_start_and_on_reload);
    tcase_add_test(tcase, bad_reload_keeps_every_old_setting);
    tcase_add_test(tcase, change_that_needs_a_restart_is_named_and_left_out);
    tcase_add_test(tcase, reload_without_a_file_says_so_and_carries_on);
}

/* SPDX-License-Identifier: MIT */
/* Takeovers, upgrades in turn, and changes between one daemon and a pair. */
#include <stdlib.h>
#include <unistd.h>

#include "tests/integration/client/tally.h"
#include "tests/integration/standby/pair.h"

static void upgrade_in_turn(void)
{
    process_signal(standby->process, SIGUSR2);
    head_await(standby, "upgrading in place");
    head_await(standby, IS_STANDBY);
    process_signal(active->process, SIGUSR2);
    head_await(active, "upgrading in place");
    head_await(active, IS_ACTIVE);
}

START_TEST(ranks_lose_nothing_through_kills_upgrades_and_stops)
{
    const char *const *flags = ARGS("--compact-after=4K");

    pair_start(flags, NULL);

    struct rdzv_client *client = connected_client();
    struct ranks ranks = ranks_start(tally_until_stopped, 3, getenv("RDZV_ENDPOINT"), NULL);
    tally_await_step(client, &ranks);
    kill_active(flags);
    tally_await_step(client, &ranks);
    upgrade_in_turn();
    tally_await_step(client, &ranks);
    ck_assert_ptr_null(strstr(standby->process->err, "taking over"));
    kill_active(flags);
    tally_await_step(client, &ranks);
    head_stop(active);
    await_takeover();
    tally_await_step(client, &ranks);
    tally_stop(client, &ranks);
    rdzv_client_free(client);
    ck_assert_uint_eq(count_in_folder("term.*"), 1);
}
END_TEST

START_TEST(of_two_that_start_together_on_a_new_folder_one_serves)
{
    head_launch(active, NULL, NULL);
    head_launch(standby, NULL, NULL);
    CLI(0, "-t", "1m", "set", "key", "value");

    bool is_first = strstr(head_get(active, "/health"), "standby") == NULL;
    head_await(active, is_first ? IS_ACTIVE : IS_STANDBY);
    head_await(standby, is_first ? IS_STANDBY : IS_ACTIVE);
}
END_TEST

START_TEST(a_folder_passes_from_one_daemon_to_a_pair_and_back)
{
    const char *both = formatted("%s,%s", active->endpoint, standby->endpoint);

    host.listen = active->endpoint;
    boot(NULL);

    struct rdzv_client *client = new_client(both, 0);
    assert_ok(rdzv_append(client, rdzv_str("log"), rdzv_str("alone, ")));
    daemon_kill(&the_daemon);
    pair_start(NULL, NULL);
    ck_assert_uint_eq(count_in_folder("journal.*"), 0);
    assert_ok(rdzv_append(client, rdzv_str("log"), rdzv_str("paired, ")));
    head_kill(standby);
    head_kill(active);

    boot(NULL);
    assert_ok(rdzv_append(client, rdzv_str("log"), rdzv_str("alone")));
    assert_holds(client, "log", "alone, paired, alone");
    ck_assert_uint_eq(count_in_folder("term.*") + count_in_folder("key-id"), 0);
    rdzv_client_free(client);
}
END_TEST

START_TEST(a_pair_opens_the_releases_journal)
{
    install_journal(sample(1, "journal"));
    boot(NULL);

    const char *keys = CLI(0, "-j", "commands", "keys");
    ck_assert_str_ne(keys, "");
    daemon_kill(&the_daemon);
    install_journal(sample(1, "journal"));
    pair_start(NULL, NULL);
    kill_active(NULL);
    ck_assert_str_eq(CLI(0, "-e", active->endpoint, "-j", "commands", "keys"), keys);
}
END_TEST

START_TEST(a_torn_record_is_dropped_without_a_write_to_the_old_journal)
{
    const char *old = temp_path("old");

    pair_start(NULL, NULL);
    CLI(0, "set", "key", "value");
    process_suspend(active->process);
    ck_assert(try_script(formatted("printf torn >>%s", host.journal)));
    ck_assert_int_eq(link(host.journal, old), 0);

    size_t size = file_size(old);
    kill_active(NULL);
    assert_contains(active->process->err, "dropped a torn last record");
    CLI(0, "append", "key", "s");
    ck_assert_str_eq(CLI(0, "get", "key"), "values");
    ck_assert_uint_eq(file_size(old), size);
}
END_TEST

START_TEST(a_full_volume_stops_neither_reads_nor_a_takeover)
{
    mount_small_volume("16m");
    pair_start(NULL, NULL);
    CLI(0, "set", "key", "value");
    fill_volume();
    kill_active(NULL);
    fill_volume();
    ck_assert_str_eq(CLI(0, "get", "key"), "value");
    CLI(0, "del", "key");
}
END_TEST

START_TEST(an_upgrade_cannot_change_the_key_or_the_setting_standby)
{
    const char *key = temp_path("key"), *config = temp_path("config");

    CLI(0, "keygen", key);
    write_file(config, "", 0);
    head_launch(active, ARGS("--key-file", key), NULL);
    head_await(active, IS_ACTIVE);
    ck_assert_int_eq(unlink(key), 0);
    CLI(0, "keygen", key);
    process_signal(active->process, SIGUSR2);
    head_await(active, "is served with another cluster key");
    head_await(active, "not upgraded");
    head_stop(active);

    boot(ARGS("--config", config));
    write_file(config, "standby = yes\n", strlen("standby = yes\n"));
    ck_assert(upgrade());
    assert_contains(daemon_log(), "standby keeps its value");
    CLI(0, "set", "key", "value");
}
END_TEST

void add_takeover_tests(Suite *suite)
{
    add_pair_test(suite, ranks_lose_nothing_through_kills_upgrades_and_stops, 1);
    add_pair_test(suite, of_two_that_start_together_on_a_new_folder_one_serves, 1);
    add_pair_test(suite, a_folder_passes_from_one_daemon_to_a_pair_and_back, 1);
    add_pair_test(suite, a_pair_opens_the_releases_journal, 1);
    add_pair_test(suite, a_torn_record_is_dropped_without_a_write_to_the_old_journal, 1);
    add_pair_test(suite, a_full_volume_stops_neither_reads_nor_a_takeover, 1);
    add_pair_test(suite, an_upgrade_cannot_change_the_key_or_the_setting_standby, 1);
}

/* SPDX-License-Identifier: MIT */
/* The state folder: its lock and its mode, and a journal that is torn or damaged. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/journal/blocks.h"
#include "tests/integration/durability/host.h"

static void assert_start_fails(const char *const *flags, const char *message)
{
    host.flags = flags;

    struct process *rdzvd = launch(NULL);
    assert_exits(rdzvd, 1);
    assert_contains(rdzvd->err, message);
    process_free(rdzvd);
}

static unsigned mode_of(const char *path)
{
    struct stat file;

    ck_assert_int_eq(stat(path, &file), 0);
    return file.st_mode & ALLPERMS;
}

START_TEST(the_folder_is_private)
{
    umask(0);
    if (_i == 1)
        ck_assert_int_eq(mkdir(host.folder, 0755), 0);
    boot(ARGS("--compact-after=1K"));
    ck_assert_uint_eq(mode_of(host.folder), 0700);
    ck_assert_uint_eq(mode_of(host.journal), 0600);
    await_compaction();
    ck_assert_uint_eq(mode_of(host.journal), 0600);
}
END_TEST

START_TEST(a_folder_that_everybody_shares_is_refused_and_left_alone)
{
    ck_assert(mkdir(host.folder, 0) == 0 && chmod(host.folder, 01777) == 0);
    assert_start_fails(NULL, "give rdzvd a folder of its own");
    ck_assert_uint_eq(mode_of(host.folder), 01777);
}
END_TEST

START_TEST(the_folder_is_locked_against_a_second_daemon_even_after_an_upgrade)
{
    boot(NULL);
    CLI(0, "set", "key", "value");
    ck_assert(upgrade());
    assert_start_fails(NULL, "is locked by another rdzvd");
    ck_assert(lock_as_another_machine(true) < 0 && lock_as_another_machine(false) < 0);
    crash_and_restart();
    ck_assert_str_eq(CLI(0, "get", "key"), "value");
}
END_TEST

/* Each daemon waits a while for its lock, so they run side by side. */
START_TEST(a_daemon_of_another_machine_or_of_release_0_1_0_keeps_this_one_out)
{
    struct process *daemons[3];

    for (int i = 0; i < 3; i++) {
        host.folder = temp_folder();
        host.listen = formatted("unix:%s", temp_path("socket"));
        if (i < 2)
            ck_assert_int_ge(lock_as_another_machine(i), 0);
        else
            ck_assert_int_eq(flock(open(host.folder, O_RDONLY | O_CLOEXEC), LOCK_EX), 0);
        daemons[i] = launch(NULL);
    }
    for (int i = 0; i < 3; i++) {
        assert_exits(daemons[i], 1);
        assert_contains(daemons[i]->err, "is locked by another rdzvd");
        process_free(daemons[i]);
    }
}
END_TEST

/* Leaves a journal that ends with three adds, and returns the offset of the second. */
static size_t add_thrice_and_die(struct rdzv_client *client)
{
    assert_ok(rdzv_add(client, rdzv_str("n"), 1, NULL));

    size_t second = file_size(host.journal);
    assert_ok(rdzv_add(client, rdzv_str("n"), 1, NULL));
    assert_ok(rdzv_add(client, rdzv_str("n"), 1, NULL));
    daemon_kill(&the_daemon);
    return second;
}

static void assert_file_holds(const char *path, const char *expected, size_t expected_size)
{
    size_t size;
    char *bytes = read_file(path, &size);

    ck_assert(size == expected_size && memcmp(bytes, expected, size) == 0);
    free(bytes);
}

START_TEST(a_torn_last_record_is_dropped_with_a_log_line)
{
    boot(NULL);

    struct rdzv_client *client = connected_client();
    add_thrice_and_die(client);
    ck_assert_int_eq(truncate(host.journal, (off_t)file_size(host.journal) - 1), 0);
    boot(NULL);
    assert_contains(daemon_log(), formatted("%s: dropped a torn last record", host.journal));
    assert_fails(rdzv_add(client, rdzv_str("n"), 1, NULL), RDZV_ERR_EXPIRED, "has lost writes");
    ck_assert_str_eq(CLI(0, "add", "n", "10"), "12\n");

    crash_and_restart();
    ck_assert_str_eq(CLI(0, "get", "n"), "12");
    rdzv_client_free(client);
}
END_TEST

START_TEST(damage_stops_the_start_until_it_is_salvaged)
{
    boot(NULL);

    struct rdzv_client *client = connected_client();
    size_t offset = add_thrice_and_die(client);
    size_t size;
    char *bytes = read_file(host.journal, &size);

    bytes[offset + (_i ? BLOCK_HEADER_SIZE : 0)] ^= 4;
    write_file(host.journal, bytes, size);
    assert_start_fails(NULL, formatted("%s, at offset %zu: ", host.journal, offset));
    assert_file_holds(host.journal, bytes, size);

    boot(ARGS("--salvage"));
    assert_file_holds(formatted("%s.damaged", host.journal), bytes, size);
    assert_status(rdzv_add(client, rdzv_str("n"), 1, NULL), RDZV_ERR_EXPIRED);
    ck_assert_str_eq(CLI(0, "add", "n", "10"), "11\n");

    host.flags = NULL;
    crash_and_restart();
    ck_assert_str_eq(CLI(0, "get", "n"), "11");
    rdzv_client_free(client);
    free(bytes);
}
END_TEST

START_TEST(a_newer_format_is_never_touched)
{
    size_t size;

    boot(NULL);
    daemon_stop(&the_daemon);

    char *bytes = read_file(host.journal, &size);
    file_header_encode((uint8_t *)bytes, JOURNAL_MAGIC, FORMAT_VERSION + 1);
    write_file(host.journal, bytes, size);
    assert_start_fails(NULL, formatted("%s, at offset 0: it has format", host.journal));
    assert_start_fails(ARGS("--salvage"), "run a newer rdzvd");
    assert_file_holds(host.journal, bytes, size);
    free(bytes);
}
END_TEST

void add_disk_tests(Suite *suite)
{
    add_test(suite, the_folder_is_private, 2);
    add_test(suite, a_folder_that_everybody_shares_is_refused_and_left_alone, 1);
    add_test(suite, the_folder_is_locked_against_a_second_daemon_even_after_an_upgrade, 1);
    add_test(suite, a_daemon_of_another_machine_or_of_release_0_1_0_keeps_this_one_out, 1);
    add_test(suite, a_torn_last_record_is_dropped_with_a_log_line, 1);
    add_test(suite, damage_stops_the_start_until_it_is_salvaged, 2);
    add_test(suite, a_newer_format_is_never_touched, 1);
}

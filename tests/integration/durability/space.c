/* SPDX-License-Identifier: MIT */
/* A journal that runs out of disk, or of memory. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/integration/durability/volume.h"
#include "tests/lib/sanitizer.h"

enum {
    MIB = 1024 * 1024
};

static const char item[MIB / 64];

/* Returns how many items fitted. */
static size_t push_until_refused(struct rdzv_client *client)
{
    enum rdzv_status status;
    size_t count = 0;

    while ((status = rdzv_push(client, rdzv_str("q"), rdzv_mem(item, sizeof(item)))) == RDZV_OK)
        ck_assert_uint_lt(++count, 1000);
    assert_fails(status, RDZV_ERR_LIMIT, "its journal has no room");
    return count;
}

static void assert_queue_has(struct rdzv_client *client, size_t expected)
{
    size_t length;

    assert_ok(rdzv_queue_length(client, rdzv_str("q"), &length));
    ck_assert_uint_eq(length, expected);
}

static void fill_up_and_recover(void (*make_room)(void), const struct process_options *options)
{
    adopt(launch(options));

    struct rdzv_client *client = connected_client();
    struct rdzv_group *group = join(client, NULL, 0, 1);

    CLI(0, "set", "key", "old");
    size_t count = push_until_refused(client);
    ck_assert_uint_gt(count, 0);
    assert_contains(CLI(7, "set", "key", formatted("%*d", 2 * (int)sizeof(item), 0)),
                    "free some space");
    assert_contains(daemon_log(), "refuses writes");
    assert_ok(rdzv_group_leave(group));

    daemon_kill(&the_daemon);
    adopt(launch(options));
    assert_queue_has(client, count);
    ck_assert_str_eq(CLI(0, "get", "key"), "old");
    count += push_until_refused(client);

    make_room();
    assert_ok(rdzv_push(client, rdzv_str("q"), rdzv_mem(item, sizeof(item))));
    assert_contains(daemon_log(), "the journal has room again");
    crash_and_restart();
    assert_queue_has(client, count + 1);
    rdzv_client_free(client);
}

static void limit_file_size(void)
{
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB / 2, RLIM_INFINITY});
}

static void lift_file_size_limit(void)
{
    const struct rlimit none = {RLIM_INFINITY, RLIM_INFINITY};

    ck_assert_int_eq(prlimit(the_daemon.process->pid, RLIMIT_FSIZE, &none, NULL), 0);
}

START_TEST(a_limit_on_file_size_refuses_writes_until_it_is_lifted)
{
    fill_up_and_recover(lift_file_size_limit,
                        &(struct process_options){.prepare = limit_file_size});
}
END_TEST

static void grow_the_disk(void)
{
    ck_assert_int_eq(mount(NULL, host.folder, NULL, MS_REMOUNT, "size=16m"), 0);
}

START_TEST(a_full_disk_refuses_writes_until_space_returns)
{
    mount_small_volume("512k");
    fill_up_and_recover(grow_the_disk, NULL);
}
END_TEST

START_TEST(a_small_state_is_overwritten_without_end_on_a_small_volume)
{
    mount_small_volume("2m");
    boot(_i ? ARGS("--sync=interval") : NULL);

    struct rdzv_client *client = connected_client();
    for (int i = 0; i < 500; i++) {
        assert_ok(rdzv_set(client, rdzv_str("key"), rdzv_mem(item, sizeof(item))));
        assert_ok(rdzv_add(client, rdzv_str("n"), 1, NULL));
    }
    crash_and_restart();
    assert_holds(client, "n", "500");
    rdzv_client_free(client);
}
END_TEST

/* Leaves the spare as journal.new, as a compaction does, unless a real one already has. */
static void crash_in_a_compaction_and_restart(void)
{
    daemon_kill(&the_daemon);
    ck_assert(rename(formatted("%s.spare", host.journal), formatted("%s.new", host.journal)) == 0 ||
              errno == ENOENT);
    adopt(launch(NULL));
}

/* The deletes' records are several times as large as the room that was left for them. */
START_TEST(what_frees_space_works_on_a_volume_that_another_program_has_filled)
{
    enum {
        KEYS = 128
    };

    mount_small_volume("2m");
    boot(NULL);
    CLI(0, "-j", "small", "set", "key", "value");

    struct rdzv_client *client = connected_client();
    for (int i = 0; i < KEYS; i++)
        assert_ok(rdzv_set(client, rdzv_str(formatted("%04000d", i)), rdzv_str("")));
    fill_volume();

    size_t count = push_until_refused(client);
    if (_i == 1)
        crash_and_restart();
    if (_i >= 2)
        crash_in_a_compaction_and_restart();
    if (_i == 3)
        fill_volume();
    for (int i = 0; i < KEYS; i++)
        assert_ok(rdzv_delete(client, rdzv_str(formatted("%04000d", i))));
    CLI(0, "job", "destroy", "small");
    assert_ok(rdzv_push(client, rdzv_str("q"), rdzv_mem(item, sizeof(item))));

    crash_and_restart();
    assert_queue_has(client, count + 1);
    CLI(1, "job", "env", "small");
    rdzv_client_free(client);
}
END_TEST

/* As on btrfs, where a write can fail even in preallocated space. */
START_TEST(an_append_that_finds_no_space_is_stored_by_a_compaction)
{
    adopt(launch(on_a_faulty_disk()));

    struct rdzv_client *client = connected_client();
    begin_fault("appends-find-no-space");
    for (int i = 0; i < 5; i++)
        assert_ok(rdzv_add(client, rdzv_str("n"), 1, NULL));
    assert_contains(daemon_log(), "writing it anew");
    crash_and_restart();
    assert_holds(client, "n", "5");
    rdzv_client_free(client);
}
END_TEST

/* As under a quota on NFS, which shows neither in the free space nor in fallocate(). */
START_TEST(a_job_can_be_destroyed_while_only_syncs_report_a_lack_of_space)
{
    adopt(launch(on_a_faulty_disk()));

    /* It stays connected, or the record of its leaving might meet the fault before the writer. */
    struct rdzv_client *client = connected_client();
    assert_ok(rdzv_set(client, rdzv_str("key"), rdzv_str("value")));
    begin_fault("syncs-find-no-space");

    struct process *writer = process_start(ARGS(STORE_CLI, "-j", "large", "add", "n", "1"), NULL);
    process_wait_line(the_daemon.process, "jobs with unstored writes wait");
    assert_contains(CLI(0, "-t", "5s", "jobs"), "large");
    assert_contains(CLI(7, "set", "key", "other"), "destroy a job");
    ck_assert_str_eq(CLI(0, "get", "key"), "value");

    struct process *destroy = process_start(ARGS(STORE_CLI, "job", "destroy", "large"), NULL);
    process_wait_line(the_daemon.process, "job large: ended");
    end_fault("syncs-find-no-space");
    assert_exits(destroy, 0);
    CLI(0, "set", "key", "other");
    process_free(destroy);
    process_free(writer);
    rdzv_client_free(client);
}
END_TEST

START_TEST(writes_that_need_a_compaction_are_stored_by_a_daemon_that_cannot_fork)
{
    adopt(launch(on_a_faulty_disk()));

    struct rdzv_client *client = connected_client();
    begin_fault("fork-fails");
    begin_fault("appends-find-no-space");
    ck_assert_str_eq(CLI(0, "-t", "5s", "add", "n", "1"), "1\n");
    crash_and_restart();
    assert_holds(client, "n", "1");
    rdzv_client_free(client);
}
END_TEST

static void limit_descriptors(rlim_t count)
{
    struct rlimit limit;

    ck_assert_int_eq(prlimit(the_daemon.process->pid, RLIMIT_NOFILE, NULL, &limit), 0);
    limit.rlim_cur = MIN(count, limit.rlim_max);
    ck_assert_int_eq(prlimit(the_daemon.process->pid, RLIMIT_NOFILE, &limit, NULL), 0);
}

START_TEST(a_compaction_that_could_not_start_does_not_lose_the_spare)
{
    struct stat spare;

    mount_small_volume("2m");
    boot(ARGS("--compact-after=4K"));

    struct rdzv_client *client = connected_client();
    limit_descriptors(3);
    assert_ok(rdzv_set(client, rdzv_str("key"), rdzv_mem(item, sizeof(item))));
    process_wait_line(the_daemon.process, "compact the journal");
    limit_descriptors(RLIM_INFINITY);
    assert_ok(rdzv_add(client, rdzv_str("n"), 1, NULL));

    ck_assert_int_eq(stat(formatted("%s.spare", host.journal), &spare), 0);
    ck_assert_int_gt(spare.st_blocks * S_BLKSIZE, sizeof(item));
    ck_assert_int_ne(access(formatted("%s.new", host.journal), F_OK), 0);
    rdzv_client_free(client);
}
END_TEST

/* There is no room to rewrite the journal, so the destroy cannot be answered at first. */
START_TEST(a_full_volume_of_format_1_opens_and_can_be_freed)
{
    mount_small_volume("256k");
    install_journal(sample(1, "journal"));

    const char *other = fill_volume();
    boot(NULL);
    ck_assert_str_eq(CLI(0, "-j", "commands", "get", "n"), "5");
    assert_contains(CLI(7, "set", "key", "value"), "no room");

    struct process *destroy = process_start(ARGS(STORE_CLI, "job", "destroy", "snapshot"), NULL);
    process_wait_line(the_daemon.process, "job snapshot: ended");
    process_wait_line(the_daemon.process, "jobs with unstored writes wait");
    assert_contains(CLI(0, "jobs"), "commands");
    ck_assert(process_running(destroy));

    ck_assert_int_eq(unlink(other), 0);
    assert_exits(destroy, 0);
    process_free(destroy);
    crash_and_restart();
    CLI(1, "job", "env", "snapshot");
    ck_assert_str_eq(CLI(0, "-j", "commands", "get", "n"), "5");
}
END_TEST

static void limit_address_space_to(uint64_t more)
{
    char *pages = read_file(formatted("/proc/%d/statm", the_daemon.process->pid), NULL);
    const struct rlimit limit = {strtoull(pages, NULL, 10) * (uint64_t)getpagesize() + more,
                                 RLIM_INFINITY};

    free(pages);
    ck_assert_int_eq(prlimit(the_daemon.process->pid, RLIMIT_AS, &limit, NULL), 0);
}

/* There is memory for the request and for the value, but not for the journal's copy. */
START_TEST(a_set_that_the_journal_has_no_memory_for_is_refused)
{
    static char value[16 * MIB];

    if (SANITIZED)
        skip_test("a sanitizer cannot work under a limit on address space");
    boot(NULL);

    struct rdzv_client *client = connected_client();
    limit_address_space_to(sizeof(value) * 5 / 2);
    assert_status(rdzv_set(client, rdzv_str("key"), rdzv_mem(value, sizeof(value))),
                  RDZV_ERR_NOMEM);
    assert_ok(rdzv_set(client, rdzv_str("key"), rdzv_str("small")));
    crash_and_restart();
    assert_holds(client, "key", "small");
    rdzv_client_free(client);
}
END_TEST

static void limit_address_space(void)
{
    setrlimit(RLIMIT_AS, &(struct rlimit){(rlim_t)96 * MIB, RLIM_INFINITY});
}

/* The journal is larger than the memory limit, and its blocks straddle the mmap windows. */
START_TEST(a_start_needs_memory_for_the_state_and_not_for_the_journal)
{
    static char value[7 * MIB];

    if (SANITIZED)
        skip_test("a sanitizer cannot work under a limit on address space");
    boot(ARGS("--compact-after=1G", "--sync=never"));

    struct rdzv_client *client = connected_client();
    for (int i = 0; i < 15; i++) {
        assert_ok(rdzv_set(client, rdzv_str("key"), rdzv_mem(value, sizeof(value))));
        assert_ok(rdzv_add(client, rdzv_str("n"), 1, NULL));
    }
    daemon_kill(&the_daemon);
    adopt(launch(&(struct process_options){.prepare = limit_address_space}));
    assert_holds(client, "n", "15");
    rdzv_client_free(client);
}
END_TEST

void add_space_tests(Suite *suite)
{
    add_test(suite, a_limit_on_file_size_refuses_writes_until_it_is_lifted, 1);
    add_test(suite, a_full_disk_refuses_writes_until_space_returns, 1);
    add_test(suite, a_small_state_is_overwritten_without_end_on_a_small_volume, 2);
    add_test(suite, what_frees_space_works_on_a_volume_that_another_program_has_filled, 4);
    add_test(suite, an_append_that_finds_no_space_is_stored_by_a_compaction, 1);
    add_test(suite, a_job_can_be_destroyed_while_only_syncs_report_a_lack_of_space, 1);
    add_test(suite, writes_that_need_a_compaction_are_stored_by_a_daemon_that_cannot_fork, 1);
    add_test(suite, a_compaction_that_could_not_start_does_not_lose_the_spare, 1);
    add_test(suite, a_full_volume_of_format_1_opens_and_can_be_freed, 1);
    add_test(suite, a_set_that_the_journal_has_no_memory_for_is_refused, 1);
    add_test(suite, a_start_needs_memory_for_the_state_and_not_for_the_journal, 1);
}

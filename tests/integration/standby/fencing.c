/* SPDX-License-Identifier: MIT */
/* Storage that hangs, fails, vanishes, or passes the lock on from a daemon that still runs. */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/integration/client/proxy.h"
#include "tests/integration/standby/pair.h"

/* The standby gets the lock, as when the storage has given up on the active daemon's host. */
static void pass_the_lock(const char *const *flags)
{
    ck_assert_int_eq(unlink(formatted("%s/lock.fcntl", host.folder)), 0);
    begin_fault("flock-is-local");
    head_launch(standby, flags, on_a_faulty_disk());
    await_takeover();
    end_fault("flock-is-local");
}

static void assert_closes_without_a_byte(int fd)
{
    char byte;
    ssize_t size = read(fd, &byte, 1);

    ck_assert_msg(size == 0 || (size < 0 && errno == ECONNRESET), "it read %zd bytes", size);
    close(fd);
}

static void send_get(int fd, uint64_t id)
{
    raw_send_request(fd, REQUEST(GET, .id = id, .key = rdzv_str("key")));
}

static void send_set(int fd, uint64_t id, const char *value)
{
    raw_send_request(fd, REQUEST(SET, .id = id, .key = rdzv_str("key"), .value = rdzv_str(value)));
}

START_TEST(a_daemon_that_thaws_after_a_takeover_answers_nothing_and_stands_by)
{
    head_launch(active, NULL, NULL);
    head_await(active, IS_ACTIVE);
    CLI(0, "set", "key", "old");

    int fd = raw_client(active->endpoint);
    process_suspend(active->process);
    pass_the_lock(NULL);
    CLI(0, "set", "key", "new");
    if (_i == 0)
        send_get(fd, 1);
    else
        send_set(fd, 1, "stale");
    process_signal(standby->process, SIGCONT);
    assert_closes_without_a_byte(fd);
    head_await(standby, "stepping down: another rdzvd has taken over");
    head_await(standby, IS_STANDBY);
    ck_assert_str_eq(CLI(0, "get", "key"), "new");

    head_kill(active);
    await_takeover();
    ck_assert_str_eq(CLI(0, "get", "key"), "new");
}
END_TEST

/* The lease was valid when the write arrived, so only the renewal after its sync can tell. */
START_TEST(a_write_that_is_synced_after_a_takeover_is_not_answered)
{
    head_launch(active, NULL, on_a_faulty_disk());
    head_await(active, IS_ACTIVE);

    int fd = raw_client(active->endpoint);
    begin_fault("sync-hangs");
    send_set(fd, 1, "late");
    await_hang();
    ck_assert(try_script(formatted("rm -r %s/term.*", host.folder)));
    end_fault("sync-hangs");
    assert_closes_without_a_byte(fd);
}
END_TEST

START_TEST(a_fenced_daemon_cannot_put_its_compaction_in_place)
{
    head_launch(active, ARGS("--compact-after=1K"), on_a_faulty_disk());
    head_await(active, IS_ACTIVE);
    CLI(0, "set", "key", "old");
    begin_fault("publishing-hangs");

    int fd = raw_client(active->endpoint);
    send_set(fd, 1, formatted("%08000d", 0));
    await_hang();
    process_suspend(active->process);
    end_fault("publishing-hangs");
    pass_the_lock(NULL);
    CLI(0, "set", "key", "new");
    process_signal(standby->process, SIGCONT);
    head_await(standby, "stepping down: replace the journal");
    head_kill(active);
    await_takeover();
    ck_assert_str_eq(CLI(0, "get", "key"), "new");
    close(fd);
}
END_TEST

START_TEST(while_the_storage_hangs_even_reads_wait_and_no_rank_is_lost)
{
    head_launch(active, NULL, on_a_faulty_disk());
    head_await(active, IS_ACTIVE);
    CLI(0, "set", "key", "value");

    /* This rank's link is cut for longer than its peer timeout, as if the whole host were. */
    struct rdzv_client_options options = RDZV_CLIENT_OPTIONS_INIT;
    struct proxy *proxy = proxy_start(active->endpoint, 0);
    struct rdzv_client *rank;
    options.endpoint = proxy_endpoint(proxy);
    options.peer_timeout_ms = 6000;
    assert_ok(rdzv_client_new(&options, &rank));

    struct rdzv_group *world = join(rank, "world", 0, 1);
    int fd = raw_client(active->endpoint);
    begin_fault("lease-hangs");
    await_health(active, "503 Service Unavailable stalled\n");
    assert_contains(head_get(active, "/metrics"), "\nrdzv_storage_stalled 1\n");
    proxy_set_mode(proxy, PROXY_DROP_ALL);
    send_get(fd, 1);
    ck_assert_int_eq(poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 6000), 0);
    head_await(active, "storage has stalled");

    end_fault("lease-hangs");
    ck_assert_str_eq(raw_read_answer(fd).body.data, "value");
    head_await(active, "the storage answers again");
    usleep(400 * 1000); /* A rank that was overdue would be lost by now. */
    assert_contains(head_get(active, "/metrics"), "\nrdzv_ranks_lost_total 0\n");
    close(fd);
    proxy_set_mode(proxy, PROXY_FORWARD);
    assert_ok(rdzv_group_leave(world));
    rdzv_client_free(rank);
    proxy_stop(proxy);
}
END_TEST

START_TEST(storage_that_is_slower_than_the_lease_still_serves)
{
    head_launch(active, NULL, on_a_faulty_disk());
    head_await(active, IS_ACTIVE);

    struct rdzv_client *client = connected_client();
    assert_ok(rdzv_set(client, rdzv_str("key"), rdzv_str("value")));
    begin_fault("lease-is-slow");
    await_health(active, "stalled");
    assert_holds(client, "key", "value");
    end_fault("lease-is-slow");
    rdzv_client_free(client);
}
END_TEST

static const char *const errors[] = {"sync-fails", "rename-seems-to-fail"};

START_TEST(after_a_storage_error_it_steps_down_and_serves_again_with_nothing_lost)
{
    int64_t sum = 0;

    head_launch(active, ARGS("--compact-after=1K"), on_a_faulty_disk());
    head_await(active, IS_ACTIVE);

    struct process *adder = process_start(
        ARGS("sh", "-ec", "for i in $(seq 40); do $0 -t 1m add n 1; done", STORE_CLI), NULL);
    process_wait_line(adder, "1");
    begin_fault(errors[_i]);
    head_await(active, "stepping down");
    end_fault(errors[_i]);
    head_await(active, IS_ACTIVE);
    assert_exits(adder, 0);
    process_free(adder);

    struct rdzv_client *client = connected_client();
    assert_ok(rdzv_add(client, rdzv_str("n"), 0, &sum));
    ck_assert_int_eq(sum, 40);
    rdzv_client_free(client);
}
END_TEST

static enum rdzv_status set_large_value(void *client)
{
    static const char value[8 << 20];

    return rdzv_set(client, rdzv_str("large"), rdzv_mem(value, sizeof(value)));
}

/* The write needs more space than is reserved, and the error comes before any renewal fails. */
START_TEST(an_error_in_reserving_space_is_not_passed_on_as_a_full_disk)
{
    head_launch(active, NULL, on_a_faulty_disk());
    head_await(active, IS_ACTIVE);

    struct rdzv_client *client = connected_client();
    begin_fault("allocating-fails");
    begin_fault("sync-fails");

    struct background *set = background_start(set_large_value, client);
    head_await(active, "compact the journal: Input/output error");
    end_fault("sync-fails");
    end_fault("allocating-fails");
    assert_ok(background_finish(set));
    rdzv_client_free(client);
}
END_TEST

/* An unmounted volume leaves an empty folder. Serving from that would end every job. */
START_TEST(an_empty_folder_in_place_of_the_storage_is_not_served)
{
    const char *away = formatted("%s.away", host.folder);

    pair_start(NULL, NULL);
    CLI(0, "set", "key", "value");
    ck_assert(rename(host.folder, away) == 0 && mkdir(host.folder, S_IRWXU) == 0);
    head_kill(active);
    head_await(standby, "has no journal");
    await_health(standby, "stalled");
    ck_assert_int_eq(rename(away, host.folder), 0);
    await_takeover();
    ck_assert_str_eq(CLI(0, "get", "key"), "value");
}
END_TEST

START_TEST(a_standby_whose_storage_hangs_answers_its_health_check_and_stops)
{
    head_launch(active, NULL, NULL);
    head_await(active, IS_ACTIVE);
    head_launch(standby, NULL, on_a_faulty_disk());
    head_await(standby, IS_STANDBY);
    begin_fault("locks-hang");
    await_health(standby, "stalled");
    head_await(standby, "the state folder's storage does not answer");
    head_stop(standby);
}
END_TEST

START_TEST(in_a_stall_an_upgrade_waits_and_a_stop_does_not)
{
    head_launch(active, NULL, on_a_faulty_disk());
    head_await(active, IS_ACTIVE);
    begin_fault("lease-hangs");
    head_await(active, "storage has stalled");
    process_signal(active->process, SIGUSR2);
    head_await(active, "the upgrade waits");
    await_health(active, "stalled");
    end_fault("lease-hangs");
    head_await(active, "upgrading in place");
    head_await(active, IS_ACTIVE);

    begin_fault("lease-hangs");
    head_await(active, "storage has stalled");
    head_stop(active);
}
END_TEST

void add_fencing_tests(Suite *suite)
{
    add_pair_test(suite, a_daemon_that_thaws_after_a_takeover_answers_nothing_and_stands_by, 2);
    add_pair_test(suite, a_write_that_is_synced_after_a_takeover_is_not_answered, 1);
    add_pair_test(suite, a_fenced_daemon_cannot_put_its_compaction_in_place, 1);
    add_pair_test(suite, while_the_storage_hangs_even_reads_wait_and_no_rank_is_lost, 1);
    add_pair_test(suite, storage_that_is_slower_than_the_lease_still_serves, 1);
    add_pair_test(suite, after_a_storage_error_it_steps_down_and_serves_again_with_nothing_lost,
                  ARRAY_SIZE(errors));
    add_pair_test(suite, an_error_in_reserving_space_is_not_passed_on_as_a_full_disk, 1);
    add_pair_test(suite, an_empty_folder_in_place_of_the_storage_is_not_served, 1);
    add_pair_test(suite, a_standby_whose_storage_hangs_answers_its_health_check_and_stops, 1);
    add_pair_test(suite, in_a_stall_an_upgrade_waits_and_a_stop_does_not, 1);
}

/* SPDX-License-Identifier: MIT */
/* What leaves the daemon, and what does not, while a sync hangs or after it fails. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/integration/durability/volume.h"

static int bystander; /* A client of another job. */

static int enter(const char *job, char name)
{
    const char id[RDZV_CLIENT_ID_SIZE] = {name};

    return raw_client_with(
        host.listen,
        &(struct rdzv_hello){.client_id = {id, sizeof(id)}, .connection = 1, .job = rdzv_str(job)});
}

/* Returns the PyTorch port of the job "job". */
static int set_up(const char *const *flags)
{
    host.flags = flags;
    adopt(launch(on_a_faulty_disk()));

    int port = port_in(CLI(0, "job", "create", "job", "--torch"));
    bystander = enter("other", 'b');
    return port;
}

/* Each read takes a turn of the loop, so whatever was sent before has been run and flushed. */
static void read_in_another_job(void)
{
    for (int i = 0; i < 20; i++) {
        raw_send_request(bystander, REQUEST(GET, .id = 1, .key = rdzv_str("absent")));
        ck_assert_int_eq(raw_read_answer(bystander).status, RDZV_ERR_NOT_FOUND);
    }
}

static void assert_all_held(const int *fds, size_t count)
{
    read_in_another_job();
    for (size_t i = 0; i < count; i++)
        ck_assert_msg(poll(&(struct pollfd){fds[i], POLLIN, 0}, 1, 0) == 0,
                      "connection %zu has heard something", i);
}

#define ASSERT_HELD(...) \
    assert_all_held((const int[]){__VA_ARGS__}, sizeof((int[]){__VA_ARGS__}) / sizeof(int))

static void send_add(int fd, uint64_t id)
{
    raw_send_request(fd, REQUEST(ADD, .id = id, .key = rdzv_str("n"), .number = 1));
}

START_TEST(nothing_reveals_a_write_before_its_sync_and_other_jobs_do_not_wait)
{
    int port = set_up(NULL);
    int writer = enter("job", 'w'), reader = enter("job", 'r'), admin = enter("", 'a');
    int torch_reader = greet(port), torch_waiter = greet(port);

    SAY(torch_waiter, "bns", TORCH_WAIT, 1, "/n");
    EXPECT_NOTHING(torch_waiter);
    begin_fault("sync-hangs");
    send_add(writer, 1);
    await_hang();
    raw_send_request(reader, REQUEST(GET, .id = 1, .key = rdzv_str("n")));
    raw_send_request(admin, REQUEST(JOB_SHOW, .id = 1, .key = rdzv_str("job")));
    SAY(torch_reader, "bs", TORCH_GET, "/n");
    ck_assert_int_eq(shutdown(torch_reader, SHUT_WR), 0);
    ASSERT_HELD(writer, reader, admin, torch_reader, torch_waiter);

    end_fault("sync-hangs");
    ck_assert_int_eq(raw_read_answer(writer).number, 1);
    ck_assert_str_eq(raw_read_answer(reader).body.data, "1");
    ck_assert_int_eq(raw_read_answer(admin).status, RDZV_OK);
    EXPECT(torch_waiter, "b", 0);
    EXPECT(torch_reader, "s", "1");
    EXPECT_CLOSE(torch_reader);
}
END_TEST

START_TEST(nobody_hears_of_the_end_of_a_job_before_its_sync)
{
    int torch = greet(set_up(NULL));
    int rank = enter("job", 'r'), admin = enter("", 'a');

    EXPECT_NOTHING(torch);
    begin_fault("sync-hangs");
    raw_send_request(admin, _i ? REQUEST(JOB_ABORT, .id = 1, .key = rdzv_str("job"))
                               : REQUEST(JOB_DESTROY, .id = 1, .key = rdzv_str("job")));
    await_hang();
    raw_send_request(rank, REQUEST(GET_WAIT, .id = 1, .timeout_ms = RDZV_NEVER));
    ASSERT_HELD(admin, rank, torch);

    end_fault("sync-hangs");
    ck_assert_int_eq(raw_read_answer(admin).status, RDZV_OK);
    EXPECT_CLOSE(torch);
}
END_TEST

START_TEST(a_failed_sync_stops_the_daemon_unanswered)
{
    set_up(NULL);

    int first = enter("job", '1');
    send_add(first, 1);
    ck_assert_int_eq(raw_read_answer(first).number, 1);
    begin_fault("sync-fails");
    send_add(first, 2);
    EXPECT_CLOSE(first);
    assert_exits(the_daemon.process, 1);
    assert_contains(daemon_log(), "write to the journal");

    daemon_kill(&the_daemon);
    adopt(launch(NULL));
    ck_assert_str_eq(CLI(0, "-j", "job", "get", "n"), "1");
}
END_TEST

static ino_t inode_of(const char *path)
{
    struct stat file;

    ck_assert_int_eq(stat(path, &file), 0);
    return file.st_ino;
}

/* The kernel reports a failed write-back once, so a later sync of that file proves nothing. */
START_TEST(a_stop_replaces_a_journal_whose_periodic_sync_has_failed)
{
    set_up(ARGS("--sync=interval"));

    ino_t before = inode_of(host.journal);
    begin_fault("sync-fails");
    CLI(0, "add", "n", "1");
    process_wait_line(the_daemon.process, "compact the journal");
    end_fault("sync-fails");
    process_signal(the_daemon.process, SIGTERM);
    assert_exits(the_daemon.process, 0);
    ck_assert_uint_ne(inode_of(host.journal), before);
}
END_TEST

static void join_alone(int fd, const char *name)
{
    const struct rdzv_join join = {.name = rdzv_str(name), .size = 1, .peer_timeout_ms = 500};

    raw_send_request(fd, REQUEST(JOIN, .id = 1, .timeout_ms = RDZV_NEVER, .join = join));
}

START_TEST(a_rank_whose_reply_is_held_is_not_lost)
{
    set_up(NULL);

    int patient = enter("job", 'p'), dead = enter("job", 'd');
    begin_fault("sync-hangs");
    join_alone(patient, "patient");
    await_hang();
    join_alone(dead, "dead");
    read_in_another_job();
    close(dead);
    process_wait_line(the_daemon.process, "\"dead\"");
    ck_assert_ptr_null(strstr(daemon_log(), "\"patient\""));
    end_fault("sync-hangs");
    ck_assert_int_eq(raw_read_answer(patient).status, RDZV_OK);
}
END_TEST

/* The rank reconnects to a silent daemon, and hangs up again after 10 s without a welcome. */
START_TEST(a_rank_outlasts_a_sync_that_is_longer_than_its_timeouts)
{
    const struct process_options impatient = {.env = ARGS("RDZV_PEER_TIMEOUT=1s")};

    if (!getenv("RDZV_TEST_FULL"))
        skip_test("it waits out a long limit: set RDZV_TEST_FULL=1");
    set_up(NULL);

    int writer = enter("default", 'w');
    struct process *rank =
        process_start(ARGS(STORE_CLI, "barrier", "meeting", "--rank=0", "--size=2"), &impatient);
    await_report("default", "meeting");
    begin_fault("sync-hangs");
    send_add(writer, 1);
    sleep(13);
    end_fault("sync-hangs");
    CLI(0, "barrier", "meeting", "--rank=1", "--size=2", "--timeout=20s");
    assert_exits(rank, 0);
    process_free(rank);
}
END_TEST

START_TEST(an_upgrade_or_a_stop_sends_what_was_held)
{
    int torch = greet(set_up(NULL));

    EXPECT_NOTHING(torch);
    begin_fault("sync-hangs");
    SAY(torch, "bsn", TORCH_ADD, "/n", 1);
    await_hang();
    SAY(torch, "bsn", TORCH_ADD, "/n", 1);
    ASSERT_HELD(torch);
    process_signal(the_daemon.process, _i ? SIGUSR2 : SIGTERM);
    end_fault("sync-hangs");
    EXPECT(torch, "nn", 1, 2);
    if (_i) {
        SAY(torch, "bsn", TORCH_ADD, "/n", 1);
        EXPECT(torch, "n", 3);
    }
    daemon_kill(&the_daemon);
    adopt(launch(NULL));
    ck_assert_str_eq(CLI(0, "-j", "job", "get", "n"), _i ? "3" : "2");
}
END_TEST

START_TEST(the_end_of_a_compaction_stalls_no_other_job_and_loses_nothing)
{
    static const char value[8192];

    set_up(ARGS("--compact-after=4K", _i ? "--sync=interval" : "--sync=always"));

    int writer = enter("job", 'w');
    begin_fault("folder-sync-hangs");
    raw_send_request(writer, REQUEST(SET, .id = 1, .value = {value, sizeof(value)}));
    ck_assert_int_eq(raw_read_answer(writer).status, RDZV_OK);
    await_hang();
    send_add(writer, 2);
    ASSERT_HELD(writer);

    end_fault("folder-sync-hangs");
    ck_assert_int_eq(raw_read_answer(writer).number, 1);
    crash_and_restart();
    ck_assert_str_eq(CLI(0, "-j", "job", "get", "n"), "1");
}
END_TEST

/* PyTorch's set has no reply, so only backpressure on the socket can slow its sender. */
START_TEST(a_writer_that_outruns_the_disk_is_paused)
{
    enum {
        FAR_TOO_MANY = 1024
    };
    struct rdzv_buffer set = {0};
    int torch = greet(set_up(NULL));
    size_t sent = 0;

    encode(&set, "bss", TORCH_SET, "/key", formatted("%*d", 64 * 1024, 0));
    begin_fault("sync-hangs");
    for (int refusals = 0; refusals < 5;) {
        size_t at = sent % set.size;
        ssize_t size = send(torch, set.data + at, set.size - at, MSG_DONTWAIT);

        ck_assert(size > 0 || errno == EAGAIN);
        refusals = size > 0 ? 0 : refusals + 1;
        sent += size > 0 ? (size_t)size : 0;
        ck_assert_uint_lt(sent / set.size, FAR_TOO_MANY);
        if (size < 0)
            read_in_another_job();
    }
    end_fault("sync-hangs");
    send_bytes(torch, set.data + sent % set.size, set.size - sent % set.size);
    EXPECT_NOTHING(torch);
    rdzv_buffer_free(&set);
}
END_TEST

START_TEST(a_start_syncs_what_a_killed_daemon_left_before_it_serves_that)
{
    boot(ARGS("--sync=never"));
    CLI(0, "set", "key", "value");
    daemon_kill(&the_daemon);
    host.flags = NULL;

    const struct process_options *options = on_a_faulty_disk();
    begin_fault("sync-hangs");

    struct process *rdzvd = launch(options);
    await_hang();
    ck_assert(process_running(rdzvd));
    ck_assert_ptr_null(strstr(rdzvd->err, "ready"));
    end_fault("sync-hangs");
    adopt(rdzvd);
}
END_TEST

void add_sync_tests(Suite *suite)
{
    add_test(suite, nothing_reveals_a_write_before_its_sync_and_other_jobs_do_not_wait, 1);
    add_test(suite, nobody_hears_of_the_end_of_a_job_before_its_sync, 2);
    add_test(suite, a_failed_sync_stops_the_daemon_unanswered, 1);
    add_test(suite, a_stop_replaces_a_journal_whose_periodic_sync_has_failed, 1);
    add_test(suite, a_rank_whose_reply_is_held_is_not_lost, 1);
    add_test(suite, a_rank_outlasts_a_sync_that_is_longer_than_its_timeouts, 1);
    add_test(suite, an_upgrade_or_a_stop_sends_what_was_held, 2);
    add_test(suite, the_end_of_a_compaction_stalls_no_other_job_and_loses_nothing, 2);
    add_test(suite, a_writer_that_outruns_the_disk_is_paused, 1);
    add_test(suite, a_start_syncs_what_a_killed_daemon_left_before_it_serves_that, 1);
}

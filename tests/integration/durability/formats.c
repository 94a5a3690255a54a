/* SPDX-License-Identifier: MIT */
/*
 * Every release must open the sample files of each format. Release 0.1.0 wrote those in format-1/.
 * Most samples are files that these tests leave in the folder RDZV_TEST_KEEP, if that is set.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/journal/blocks.h"
#include "tests/integration/durability/volume.h"

/* These requests are never acknowledged, so the daemon saves their replies. */
enum {
    JOIN_ID = 1,
    ADD_ID,
    FAILED_ROUND_ID,
    OPEN_ROUND_ID,
    WAIT_ID,
    OTHER_ID
};

static void send_join(int fd, const char *name, int rank)
{
    const struct rdzv_join join = {
        .name = rdzv_str(name), .node = rdzv_str("node"), .rank = rank, .size = 2};

    raw_send_request(fd, REQUEST(JOIN, .id = JOIN_ID, .timeout_ms = RDZV_NEVER, .join = join));
}

static void send_part(int fd, uint64_t handle, const char *part)
{
    raw_send_request(fd, REQUEST(ALL_GATHER, .id = OPEN_ROUND_ID, .timeout_ms = RDZV_NEVER,
                                 .group = handle, .value = rdzv_str(part)));
}

static void close_when_served(int fd)
{
    raw_send_request(fd, REQUEST(CHECK, .id = OTHER_ID));
    raw_await_answer(fd, OTHER_ID, RDZV_OK);
    close(fd);
}

/* Rank 1 has missed a barrier, and has yet to come to an all-gather. */
static void build_rounds(const char *job)
{
    int ranks[] = {enter_as(job, '0', 1, 0), enter_as(job, '1', 1, 0)};

    send_join(ranks[0], "world", 0);
    send_join(ranks[1], "world", 1);

    uint64_t handle = raw_await_handle(ranks[0], JOIN_ID);
    raw_send_request(ranks[0], REQUEST(ADD, .id = ADD_ID, .key = rdzv_str("n"), .number = 5));
    raw_send_request(ranks[0],
                     REQUEST(BARRIER, .id = FAILED_ROUND_ID, .timeout_ms = 1, .group = handle));
    raw_await_answer(ranks[0], FAILED_ROUND_ID, RDZV_ERR_TIMEOUT);
    send_part(ranks[0], handle, "a");
    close_when_served(ranks[0]);
    close_when_served(ranks[1]);
}

static void verify_rounds(const char *job)
{
    int ranks[] = {enter_as(job, '0', 2, 0), enter_as(job, '1', 2, 0)};
    uint64_t handle = raw_await_handle(ranks[1], JOIN_ID);

    ck_assert_int_eq(raw_await_answer(ranks[0], ADD_ID, RDZV_OK).number, 5);
    raw_send_request(ranks[1], REQUEST(BARRIER, .id = FAILED_ROUND_ID, .timeout_ms = RDZV_NEVER,
                                       .group = handle));
    assert_contains(raw_await_answer(ranks[1], FAILED_ROUND_ID, RDZV_ERR_TIMEOUT).body.data,
                    "missing rank 1");
    send_part(ranks[1], handle, "b");
    ck_assert_str_eq(raw_await_answer(ranks[0], OPEN_ROUND_ID, RDZV_OK).body.data, "ab");
}

static void build_waits(const char *job)
{
    int fd = enter_as(job, 'w', 1, 0);

    send_join(fd, "forming", 0);
    raw_send_request(
        fd, REQUEST(GET_WAIT, .id = WAIT_ID, .timeout_ms = RDZV_NEVER, .key = rdzv_str("late")));
    raw_send_request(
        fd, REQUEST(POP_WAIT, .id = WAIT_ID + 10, .timeout_ms = RDZV_NEVER, .key = rdzv_str("e")));
    close_when_served(fd);
}

static void verify_waits(const char *job)
{
    int fd = enter_as(job, 'w', 2, 0);

    send_join(enter_as(job, 'x', 1, 0), "forming", 1);
    raw_await_handle(fd, JOIN_ID);
    CLI(0, "-j", job, "set", "late", "at last");
    ck_assert_str_eq(raw_await_answer(fd, WAIT_ID, RDZV_OK).body.data, "at last");
}

/* Returns the job's PyTorch port. */
static int build(const char *job)
{
    const char *aborted = formatted("%s-aborted", job);
    const char *expired = formatted("%s-expired", job);
    int port = port_in(CLI(0, "job", "create", job, "--torch", "--allow", "127.0.0.0/8"));
    int torch = greet(port);

    SAY(torch, "bssbsn", TORCH_SET, "bare", "1", TORCH_BARRIER, "/barrier", 1);
    EXPECT(torch, "b", 0);
    close(torch);
    CLI(0, "-j", job, "push", "queue", "first");
    CLI(0, "-j", job, "push", "queue", "second");
    CLI(0, "job", "create", aborted);
    CLI(0, "job", "abort", aborted, "a reason");
    CLI(0, "job", "create", expired, "--torch", "--ttl", "1ms");
    process_wait_line(the_daemon.process, formatted("job %s: ended", expired));
    build_rounds(job);
    build_waits(job);
    return port;
}

static void verify(const char *job)
{
    ck_assert_int_gt(port_in(CLI(0, "job", "env", job)), 0);
    ck_assert_str_eq(CLI(0, "-j", job, "get", "barrier"), "1");
    ck_assert_str_eq(CLI(0, "-j", job, "get", "n"), "5");
    ck_assert_str_eq(CLI(0, "-j", job, "pop", "queue"), "first");
    ck_assert_str_eq(CLI(0, "-j", job, "pop", "queue"), "second");
    assert_contains(CLI(6, "-j", formatted("%s-aborted", job), "wait", "key"), "a reason");
    CLI(1, "job", "env", formatted("%s-expired", job));
    verify_rounds(job);
    verify_waits(job);
}

static void build_job(const char *job)
{
    build(job);
}

START_TEST(a_journal_with_every_kind_of_entry_opens)
{
    write_sample_journal(build_job, "journal");
    crash_and_restart();
    verify("snapshot");
    verify("commands");
}
END_TEST

START_TEST(the_journal_of_each_format_opens)
{
    install_journal(sample(_i + 1, "journal"));
    boot(NULL);
    verify("snapshot");
    verify("commands");
}
END_TEST

static uint32_t format_of(const char *path)
{
    size_t size;
    uint32_t version;
    char *bytes = read_file(path, &size);

    assert_ok(file_header_decode(rdzv_mem(bytes, size), JOURNAL_MAGIC, &version));
    free(bytes);
    return version;
}

START_TEST(a_journal_of_format_1_is_rewritten_whole)
{
    install_journal(sample(1, "journal"));
    boot(NULL);
    ck_assert_uint_eq(format_of(host.journal), FORMAT_VERSION);
    crash_and_restart();
    verify("snapshot");
    verify("commands");
}
END_TEST

/* The connection has a pending wait, and has sent half of a request that will end the wait. */
static void verify_hand_over(int torch)
{
    SAY(torch, "s", "value");
    EXPECT(torch, "b", 0);
    ck_assert_str_eq(CLI(0, "-j", "job", "get", "key"), "value");
    verify("job");
}

START_TEST(a_hand_over_with_every_kind_of_state_loads)
{
    const char *copy = temp_path("hand-over");

    host.folder = NULL;
    boot(NULL);

    int torch = greet(build("job"));
    SAY(torch, "bnsbs", TORCH_WAIT, 1, "/key", TORCH_SET, "/key");
    await_report("job", "key\"");
    install_script(
        formatted("cat /proc/self/fd/$RDZV_HANDOVER >'%s'\nexec '%s' \"$@\"", copy, RDZVD));
    ck_assert(upgrade());
    keep_as(copy, "hand-over");
    verify_hand_over(torch);
}
END_TEST

/* The descriptors that a sample hand-over names, and the test's stand-ins for them. */
static struct descriptor {
    int number, stand_in;
} descriptors[3];

static void pass_descriptors(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(descriptors); i++)
        descriptors[i].stand_in = fcntl(descriptors[i].stand_in, F_DUPFD_CLOEXEC, 100);
    for (size_t i = 0; i < ARRAY_SIZE(descriptors); i++)
        dup2(descriptors[i].stand_in, descriptors[i].number);
}

START_TEST(the_hand_over_of_each_format_loads)
{
    static const int numbers[FORMAT_VERSION][3] = {{7, 9, 8}, {11, 13, 12}};
    struct listener port = raw_listen();
    int torch = raw_connect(port.endpoint);
    struct process_options options = {.env = ARGS("RDZV_HANDOVER=0"), .prepare = pass_descriptors};
    char *bytes = read_file(sample(_i + 1, "hand-over"), &options.input_size);

    descriptors[0] = (struct descriptor){numbers[_i][0], raw_listen().fd};
    descriptors[1] = (struct descriptor){numbers[_i][1], port.fd};
    descriptors[2] = (struct descriptor){numbers[_i][2], raw_accept(&port)};
    ck_assert_int_eq(fcntl(descriptors[2].stand_in, F_SETFL, O_NONBLOCK), 0);
    options.input = bytes;
    host.folder = NULL;
    adopt(launch(&options));
    free(bytes);
    verify_hand_over(torch);
}
END_TEST

/* Upgrades from samples of a daemon that had a listener, a state folder and a counter at 5. */
static struct process *upgrade_from_format_1(const char *const *env)
{
    struct process_options options = {.env = env, .prepare = pass_descriptors};
    char *bytes = read_file(sample(1, "running.hand-over"), &options.input_size);

    descriptors[0] = (struct descriptor){3, open(host.folder, O_RDONLY | O_CLOEXEC)};
    descriptors[1] = (struct descriptor){8, raw_listen().fd};
    descriptors[2] = (struct descriptor){9, open(host.journal, O_RDWR | O_APPEND | O_CLOEXEC)};
    options.input = bytes;

    struct process *rdzvd = launch(&options);
    free(bytes);
    return rdzvd;
}

START_TEST(a_dry_run_refuses_format_1_without_room_to_rewrite_it)
{
    mount_small_volume("256k");
    install_journal(sample(1, "running.journal"));
    fill_volume();

    struct process *rdzvd =
        upgrade_from_format_1(ARGS("RDZV_HANDOVER=0", "RDZV_HANDOVER_DRY_RUN=1"));
    assert_exits(rdzvd, 1);
    assert_contains(rdzvd->err, "writing the journal anew needs");
    ck_assert_uint_eq(format_of(host.journal), 1);
    process_free(rdzvd);
}
END_TEST

/* Once it refuses writes, release 0.1.0 still has 64 KiB allocated past the journal's end. */
START_TEST(a_volume_that_a_daemon_of_format_1_has_filled_is_freed_by_an_upgrade)
{
    mount_small_volume("256k");
    install_journal(sample(1, "running.journal"));

    int fd = open(host.journal, O_WRONLY | O_CLOEXEC);
    ck_assert_int_eq(fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, (off_t)64 * 1024), 0);
    close(fd);
    fill_volume();

    struct process *rdzvd =
        upgrade_from_format_1(ARGS("RDZV_HANDOVER=0", "RDZV_HANDOVER_DRY_RUN=1"));
    assert_exits(rdzvd, 0);
    process_free(rdzvd);
    close(descriptors[0].stand_in);
    adopt(upgrade_from_format_1(ARGS("RDZV_HANDOVER=0")));
    CLI(0, "job", "reset", "default");
    ck_assert_uint_eq(format_of(host.journal), FORMAT_VERSION);
}
END_TEST

START_TEST(a_running_daemon_of_format_1_has_its_journal_rewritten_and_its_folder_locked)
{
    install_journal(sample(1, "running.journal"));
    adopt(upgrade_from_format_1(ARGS("RDZV_HANDOVER=0")));
    ck_assert_str_eq(CLI(0, "add", "n", "1"), "6\n");
    ck_assert_uint_eq(format_of(host.journal), FORMAT_VERSION);
    ck_assert(lock_as_another_machine(true) < 0 && lock_as_another_machine(false) < 0);
    crash_and_restart();
    ck_assert_str_eq(CLI(0, "get", "n"), "6");
}
END_TEST

void add_format_tests(Suite *suite)
{
    add_test(suite, a_journal_with_every_kind_of_entry_opens, 1);
    add_test(suite, the_journal_of_each_format_opens, FORMAT_VERSION);
    add_test(suite, a_journal_of_format_1_is_rewritten_whole, 1);
    add_test(suite, a_hand_over_with_every_kind_of_state_loads, 1);
    add_test(suite, the_hand_over_of_each_format_loads, FORMAT_VERSION);
    add_test(suite, a_dry_run_refuses_format_1_without_room_to_rewrite_it, 1);
    add_test(suite, a_volume_that_a_daemon_of_format_1_has_filled_is_freed_by_an_upgrade, 1);
    add_test(suite, a_running_daemon_of_format_1_has_its_journal_rewritten_and_its_folder_locked,
             1);
}

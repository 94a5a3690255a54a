/* SPDX-License-Identifier: MIT */
/* The sample "launches" has what format 2 added for launchers, in a snapshot and as commands. */
#include "daemon/journal/blocks.h"
#include "tests/integration/durability/host.h"

static void send_join(int fd, const char *name)
{
    raw_send_request(fd, REQUEST(JOIN_ELASTIC, .id = 1, .flags = RDZV_FLAG_SPARE,
                                 .timeout_ms = RDZV_NEVER, .value = rdzv_str("terms"),
                                 .elastic = {.name = rdzv_str(name), .min = 1, .max = 1}));
}

static void call(int fd, const struct rdzv_wire_request *request)
{
    raw_send_request(fd, request);
    ck_assert_int_eq(raw_read_answer(fd).status, RDZV_OK);
}

/* The connections stay open, since their close would soon end what they hold. */
static void build(const char *job)
{
    int running = enter_as(job, 'r', 1, 0), spare = enter_as(job, 's', 1, 0),
        ended = enter_as(job, 'e', 1, 0);

    send_join(running, "running");
    raw_await_handle(running, 1);
    send_join(spare, "running");
    raw_send_request(spare, REQUEST(LAUNCH, .id = 2, .timeout_ms = RDZV_NEVER,
                                    .launch.command = rdzv_str("train.py")));
    call(spare, REQUEST(CHECK, .id = 3));
    send_join(ended, "ended");
    call(ended, REQUEST(END_ELASTIC, .id = 2, .group = raw_await_handle(ended, 1),
                        .value = rdzv_str("result")));
    call(enter_as("", job[0], 1, 0), REQUEST(JOB_OUTCOME, .id = 1, .key = rdzv_str(job),
                                             .number = LAUNCH_FAILED, .value = rdzv_str("boom")));
}

static void verify(const char *job)
{
    const char *report = CLI(0, "--json", "job", "show", job);
    int late = enter_as(job, 'l', 1, 0);

    assert_contains(report, "waiting as a spare: s");
    assert_contains(report, "train.py");
    assert_contains(report, "boom");
    /* Had the end been forgotten, this join would wait as a spare. */
    send_join(late, "ended");
    raw_await_handle(late, 1);
}

START_TEST(a_journal_with_launchers_opens)
{
    write_sample_journal(build, "launches");
    crash_and_restart();
    verify("snapshot");
    verify("commands");
}
END_TEST

START_TEST(the_launchers_of_each_format_load)
{
    install_journal(sample(_i + 2, "launches"));
    boot(NULL);
    verify("snapshot");
    verify("commands");
}
END_TEST

void add_launch_tests(Suite *suite)
{
    add_test(suite, a_journal_with_launchers_opens, 1);
    add_test(suite, the_launchers_of_each_format_load, FORMAT_VERSION - 1);
}

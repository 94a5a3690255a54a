/* SPDX-License-Identifier: MIT */
/* What a restart keeps, and what clients are told if it keeps nothing. */
#include <poll.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/integration/durability/host.h"

static enum rdzv_status call_join_as_rank_0(void *client)
{
    const struct rdzv_group_options options = {.size = sizeof(options), .group_size = 2};

    return rdzv_group_join(client, &options, &(struct rdzv_group *){NULL});
}

static enum rdzv_status call_pop(void *client)
{
    struct rdzv_value item;
    enum rdzv_status status = rdzv_pop_wait(client, rdzv_str("queue"), NULL, RDZV_FOREVER, &item);

    if (status == RDZV_OK)
        assert_value(&item, "first");
    return status;
}

START_TEST(waits_and_joins_resume)
{
    boot(NULL);

    struct rdzv_client *client = connected_client();
    struct rdzv_client *other = connected_client();
    struct background *calls[] = {background_start(call_wait_for_go, client),
                                  background_start(call_pop, client),
                                  background_start(call_join_as_rank_0, client)};

    await_report("default", "\"go\"");
    await_report("default", "\"queue\"");
    await_report("default", "world");
    if (_i == 0) {
        crash_and_restart();
    } else {
        daemon_stop(&the_daemon);
        boot(NULL);
    }
    CLI(0, "set", "go", "");
    CLI(0, "push", "queue", "first");
    CLI(0, "push", "queue", "second");
    join(other, NULL, 1, 2);
    for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
        assert_ok(background_finish(calls[i]));
    ck_assert_str_eq(CLI(0, "pop", "queue"), "second");
    rdzv_client_free(client);
    rdzv_client_free(other);
}
END_TEST

static void gather_ranks(int rank, int size)
{
    struct rdzv_client *client = connected_client();
    struct rdzv_group *world = join(client, NULL, rank, size);
    char all[3] = "";

    if (rank == 1)
        assert_ok(call_wait_for_go(client));
    assert_ok(rdzv_group_all_gather(world, &"ab"[rank], all, 1, 0));
    ck_assert_str_eq(all, "ab");
    assert_ok(rdzv_group_leave(world));
    rdzv_client_free(client);
}

START_TEST(a_round_resumes_with_a_rank_that_is_far_later_than_resume_grace)
{
    boot(ARGS("--resume-grace=1ms"));

    struct ranks ranks = ranks_start(gather_ranks, 2, host.listen, NULL);
    await_report("default", "all-gather");
    process_signal(ranks.process[1], SIGSTOP);
    crash_and_restart();
    /* This wait times out on the daemon's clock, which has then run well past the grace. */
    CLI(3, "wait", "nothing", "-t", "200ms");
    CLI(0, "set", "go", "");
    process_signal(ranks.process[1], SIGCONT);
    ranks_finish(&ranks);
}
END_TEST

static void join_and_linger(int rank, int size)
{
    join(connected_client(), NULL, rank, size);
    pause();
}

START_TEST(a_rank_that_died_meanwhile_is_named_after_its_peer_timeout)
{
    boot(ARGS("--resume-grace=never"));

    struct process *doomed =
        rank_start(join_and_linger, 1, 2, host.listen, ARGS("RDZV_PEER_TIMEOUT=1s"));
    struct rdzv_client *client = connected_client();
    struct rdzv_group *world = join(client, NULL, 0, 2);

    daemon_kill(&the_daemon);
    process_free(doomed);
    adopt(launch(NULL));
    assert_fails(call_barrier(world), RDZV_ERR_PEER_LOST, "rank 1");
    assert_contains(rdzv_errmsg(), "silent for 1s");
    rdzv_client_free(client);
}
END_TEST

START_TEST(a_daemon_that_lost_its_journal_is_reported_as_empty)
{
    boot(NULL);

    struct rdzv_client *client = connected_client();
    struct background *waiting = background_start(call_wait_for_go, client);

    await_report("default", "\"go\"");
    ck_assert_int_eq(unlink(host.journal), 0);
    crash_and_restart();
    assert_fails(background_finish(waiting), RDZV_ERR_EXPIRED, "came back empty");
    rdzv_client_free(client);
}
END_TEST

START_TEST(tokens_and_ports_survive)
{
    const char *key = temp_path("key");
    const char *const *flags = ARGS("--key-file", key, "--compact-after", _i ? "1K" : "1G");

    CLI(0, "keygen", key);
    host.listen = "127.0.0.1:0";
    boot(flags);
    ck_assert_int_eq(setenv("RDZV_TOKEN_FILE", key, 1), 0);

    const char *ended = CLI(0, "job", "create", "ended", "--torch");
    const char *job = CLI(0, "job", "create", "job", "--torch");
    int torch = greet(port_in(job)); /* Even when closed, it keeps others off the port. */

    SAY(torch, "bsn", TORCH_ADD, "/n", 5);
    EXPECT(torch, "n", 5);
    CLI(0, "job", "destroy", "ended");
    if (_i)
        await_compaction();
    crash_and_restart();

    int again = greet(port_in(job));
    SAY(again, "bs", TORCH_GET, "/n");
    EXPECT(again, "s", "5");
    EXPECT_CLOSE(torch);
    ck_assert_int_eq(port_in(CLI(0, "job", "env", "job")), port_in(job));

    ck_assert_int_eq(setenv("RDZV_TOKEN", variable_in(job, "RDZV_TOKEN"), 1), 0);
    ck_assert_str_eq(CLI(0, "-j", "job", "get", "n"), "5");
    ck_assert_int_eq(setenv("RDZV_TOKEN", variable_in(ended, "RDZV_TOKEN"), 1), 0);
    assert_contains(CLI(5, "-j", "ended", "get", "n"), "job is gone");
}
END_TEST

START_TEST(a_freed_port_goes_on_resting)
{
    struct listener unused = raw_bind();
    const char *port = strchr(unused.endpoint, ':') + 1;

    /* The daemon sets SO_REUSEADDR too, so it can listen here while no other test gets the port. */
    ck_assert_int_eq(setsockopt(unused.fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)), 0);
    boot(ARGS(formatted("--torch-ports=%s-%s", port, port), "--compact-after", _i ? "1K" : "1G"));
    CLI(0, "job", "create", "first", "--torch");
    CLI(0, "job", "destroy", "first");
    if (_i)
        await_compaction();
    crash_and_restart();
    assert_contains(CLI(7, "job", "create", "second", "--torch"), "resting");
}
END_TEST

START_TEST(a_job_that_could_not_be_created_leaves_no_gap_in_the_journal)
{
    const char *taken = strchr(raw_listen().endpoint, ':') + 1;

    boot(ARGS(formatted("--torch-ports=%s-%s", taken, taken)));
    assert_contains(CLI(7, "job", "create", "job", "--torch"), "every port");

    struct rdzv_client *client = connected_client();
    struct rdzv_group *group = join(client, NULL, 0, 1);

    assert_ok(call_barrier(group));
    crash_and_restart();
    assert_ok(call_barrier(group));
    rdzv_client_free(client);
}
END_TEST

START_TEST(a_job_that_only_pytorch_kept_alive_survives)
{
    boot(NULL);

    int port = port_in(CLI(0, "job", "create", "job", "--torch", "--ttl", "1500ms"));
    int torch = greet(port);

    CLI(3, "wait", "nothing", "-t", "1600ms");
    crash_and_restart();
    close(greet(port));
    close(torch);
}
END_TEST

START_TEST(whatever_was_answered_survives_a_kill_at_that_moment)
{
    boot(ARGS("--sync=never"));
    for (int i = 1; i <= 5; i++) {
        int fd = raw_client(host.listen);

        raw_send_request(fd, REQUEST(ADD, .id = 1, .key = rdzv_str("n"), .number = 1));
        ck_assert_int_eq(raw_read_answer(fd).number, i);
        kill(the_daemon.process->pid, SIGKILL);
        daemon_kill(&the_daemon);
        adopt(launch(NULL));
        close(fd);
    }
}
END_TEST

/* The space was reserved under the old limit, so the command is applied and its write fails. */
START_TEST(neither_an_answer_nor_a_wake_up_precedes_its_write)
{
    static const char longer_than_the_log[4096];

    boot(ARGS("--sync", _i ? "interval" : "always"));

    int torch = greet(port_in(CLI(0, "job", "create", "default", "--torch")));
    int writer = raw_client(host.listen);

    raw_send_request(
        writer, REQUEST(SET, .id = 1, .value = {longer_than_the_log, sizeof(longer_than_the_log)}));
    ck_assert_int_eq(raw_read_answer(writer).status, RDZV_OK);
    SAY(torch, "bns", TORCH_WAIT, 1, "/key");
    EXPECT_NOTHING(torch);

    struct rlimit limit = {sizeof(longer_than_the_log), RLIM_INFINITY};
    ck_assert_int_eq(prlimit(the_daemon.process->pid, RLIMIT_FSIZE, &limit, NULL), 0);
    raw_send_request(writer, REQUEST(SET, .id = 2, .key = rdzv_str("key")));
    process_wait_line(the_daemon.process, "jobs with unstored writes wait");
    ck_assert_int_eq(poll((struct pollfd[]){{writer, POLLIN, 0}, {torch, POLLIN, 0}}, 2, 0), 0);

    limit.rlim_cur = RLIM_INFINITY;
    ck_assert_int_eq(prlimit(the_daemon.process->pid, RLIMIT_FSIZE, &limit, NULL), 0);
    ck_assert_int_eq(raw_read_answer(writer).status, RDZV_OK);
    EXPECT(torch, "b", 0);
    crash_and_restart();
    CLI(0, "check", "key");
}
END_TEST

void add_restart_tests(Suite *suite)
{
    add_test(suite, waits_and_joins_resume, 2);
    add_test(suite, a_round_resumes_with_a_rank_that_is_far_later_than_resume_grace, 1);
    add_test(suite, a_rank_that_died_meanwhile_is_named_after_its_peer_timeout, 1);
    add_test(suite, a_daemon_that_lost_its_journal_is_reported_as_empty, 1);
    add_test(suite, tokens_and_ports_survive, 2);
    add_test(suite, a_freed_port_goes_on_resting, 2);
    add_test(suite, a_job_that_could_not_be_created_leaves_no_gap_in_the_journal, 1);
    add_test(suite, a_job_that_only_pytorch_kept_alive_survives, 1);
    add_test(suite, whatever_was_answered_survives_a_kill_at_that_moment, 1);
    add_test(suite, neither_an_answer_nor_a_wake_up_precedes_its_write, 2);
}

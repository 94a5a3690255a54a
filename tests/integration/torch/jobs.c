/* SPDX-License-Identifier: MIT */
/* PyTorch's clients as part of a job: the keys that they share, and the commands on the job. */
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/integration/torch/fixture.h"

static int client;

static void connect_one(void)
{
    start(NULL);
    client = greet(job_port);
}

static void start_waiting(void)
{
    SAY(client, "bssbnss", TORCH_SET, "/kept", "1", TORCH_WAIT, 2, "/kept", "/absent");
    EXPECT_NOTHING(client);
}

START_TEST(both_protocols_see_the_same_keys_and_queues)
{
    SAY(client, "bssbssbsn", TORCH_SET, "/a", "1", TORCH_QUEUE_PUSH, "/q", "x", TORCH_ADD, "/n", 5);
    EXPECT(client, "n", 5);
    ck_assert_str_eq(CLI(0, "get", "a")->out, "1");
    ck_assert_str_eq(CLI(0, "pop", "q")->out, "x");
    ck_assert_str_eq(CLI(0, "add", "n", "2")->out, "7\n");

    CLI(0, "set", "b", "2");
    CLI(0, "push", "q", "y");
    SAY(client, "bsbsbs", TORCH_GET, "/b", TORCH_QUEUE_POP, "/q", TORCH_GET, "/n");
    EXPECT(client, "snss", "2", 1, "y", "7");
}
END_TEST

START_TEST(each_protocol_wakes_the_waiters_of_the_other)
{
    start_waiting();
    CLI(0, "set", "absent", "");
    EXPECT(client, "b", 0);

    struct process *get = process_start(
        ARGS(STORE_CLI, "-e", rdzvd.endpoint, "-j", "job", "get", "--wait", "late"), NULL);
    while (!strstr(CLI(0, "job", "show", "job")->out, "\"late\""))
        ck_assert(process_running(get));
    SAY(client, "bss", TORCH_SET, "/late", "here");
    assert_exits(get, 0);
    ck_assert_str_eq(get->out, "here");
    process_free(get);
}
END_TEST

START_TEST(names_without_the_slash_stay_distinct)
{
    SAY(client, "bssbssbss", TORCH_SET, "init/", "bare", TORCH_SET, "", "bare", TORCH_SET, "//a",
        "two");
    EXPECT_NOTHING(client);
    CLI(1, "get", "init/");
    ck_assert_str_eq(CLI(0, "keys")->out, "/a\n");

    CLI(0, "set", "init/", "native");
    SAY(client, "bnsssss", TORCH_MULTI_GET, 5, "init/", "/init/", "", "/", "//a");
    EXPECT(client, "sssss", "bare", "native", "bare", "", "two");
}
END_TEST

START_TEST(jobs_do_not_see_each_other)
{
    int stranger = greet(create_job("other"));

    start_waiting();
    SAY(stranger, "bssbs", TORCH_SET, "/absent", "1", TORCH_GET, "/kept");
    EXPECT(stranger, "s", "");
    EXPECT_NOTHING(client);
}
END_TEST

static const char *address_of(int fd)
{
    struct sockaddr_in own = {0};

    ck_assert_int_eq(getsockname(fd, (struct sockaddr *)&own, &(socklen_t){sizeof(own)}), 0);
    return formatted("127.0.0.1:%u", ntohs(own.sin_port));
}

static void assert_wait(json_t *wait, const char *expected_op, const char *expected_key, int fd)
{
    const char *op, *key, *host;
    json_int_t waited_ms;

    ck_assert_int_eq(json_unpack(wait, "{ss s[s!] ss sn sI}", "op", &op, "keys", &key, "host",
                                 &host, "pid", "waited_ms", &waited_ms),
                     0);
    ck_assert_str_eq(op, expected_op);
    ck_assert_str_eq(key, expected_key);
    ck_assert_str_eq(host, address_of(fd));
    ck_assert_int_ge(waited_ms, 20);
}

START_TEST(job_show_lists_who_waits_for_what_since_when)
{
    int sleeper = greet(job_port);

    start_waiting();
    SAY(sleeper, "bsn", TORCH_BARRIER, "/gate", 2);
    EXPECT_NOTHING(sleeper);
    usleep(25 * 1000);

    json_t *report = json_loads(CLI(0, "--json", "job", "show", "job")->out, 0, NULL);
    json_t *waits = json_object_get(report, "waits");
    ck_assert_uint_eq(json_array_size(waits), 2);
    assert_wait(json_array_get(waits, 0), "torch wait", "absent", client);
    assert_wait(json_array_get(waits, 1), "torch barrier", "gate", sleeper);
    json_decref(report);

    assert_contains(CLI(0, "job", "show", "job")->out,
                    formatted("from %s, has lacked \"absent\"", address_of(client)));
    close(client);
    settle();
    ck_assert_ptr_null(strstr(CLI(0, "job", "show", "job")->out, "\"absent\""));
}
END_TEST

START_TEST(reset_needs_force_and_then_closes_without_a_wake)
{
    start_waiting();
    assert_contains(CLI(7, "job", "reset", "job")->err, "--force");
    EXPECT_NOTHING(client);

    CLI(0, "job", "reset", "job", "--force");
    EXPECT_CLOSE(client);
    client = greet(job_port);
    SAY(client, "b", TORCH_NUM_KEYS);
    EXPECT(client, "n", 0);
}
END_TEST

START_TEST(abort_closes_now_and_at_every_wait_until_a_reset)
{
    int idle = greet(job_port);

    start_waiting();
    CLI(0, "job", "abort", "job");
    EXPECT_CLOSE(client);
    EXPECT_CLOSE(idle);
    assert_contains(CLI(0, "job", "show", "job")->out, "\"absent\"");
    ck_assert_str_eq(CLI(0, "get", "kept")->out, "1");

    client = greet(job_port);
    SAY(client, "bns", TORCH_WAIT, 1, "/absent");
    EXPECT_CLOSE(client);
    client = greet(job_port);
    SAY(client, "bsn", TORCH_BARRIER, "/gate", 2);
    EXPECT_CLOSE(client);

    CLI(0, "job", "reset", "job");
    client = greet(job_port);
    start_waiting();
}
END_TEST

START_TEST(destroy_closes_the_clients_and_the_port)
{
    start_waiting();
    CLI(0, "job", "destroy", "job");
    EXPECT_CLOSE(client);
    ck_assert_int_eq(dial(job_port), -1);
}
END_TEST

START_TEST(a_client_keeps_its_job_alive_past_the_ttl)
{
    int port = port_in(CLI(0, "job", "create", "brief", "--torch", "--ttl", "1s"));
    int fd = greet(port);

    usleep(1200 * 1000);
    EXPECT_NOTHING(fd);
    close(fd);
    process_wait_line(rdzvd.process, "job brief: ended");
    settle();
    ck_assert_int_eq(dial(port), -1);
}
END_TEST

void add_job_tests_for_any_port(TCase *tcase)
{
    tcase_add_checked_fixture(tcase, connect_one, stop);
    tcase_add_test(tcase, both_protocols_see_the_same_keys_and_queues);
    tcase_add_test(tcase, each_protocol_wakes_the_waiters_of_the_other);
    tcase_add_test(tcase, names_without_the_slash_stay_distinct);
    tcase_add_test(tcase, reset_needs_force_and_then_closes_without_a_wake);
    tcase_add_test(tcase, abort_closes_now_and_at_every_wait_until_a_reset);
}

void add_job_tests(TCase *tcase)
{
    add_job_tests_for_any_port(tcase);
    tcase_add_test(tcase, jobs_do_not_see_each_other);
    tcase_add_test(tcase, job_show_lists_who_waits_for_what_since_when);
    tcase_add_test(tcase, destroy_closes_the_clients_and_the_port);
    tcase_add_test(tcase, a_client_keeps_its_job_alive_past_the_ttl);
}

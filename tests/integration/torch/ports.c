/* SPDX-License-Identifier: MIT */
/* Which port a job gets, and who may connect to it. */
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/integration/torch/fixture.h"

static bool is_served(int fd)
{
    static const char hello[] = TORCH_GREETING "\x0dping";
    char echo[4];

    send_bytes(fd, hello, sizeof(hello) - 1);

    bool served = receive_bytes(fd, echo, sizeof(echo));
    close(fd);
    return served;
}

/* A socket that is bound but not listening keeps a port from other tests, not from the daemon. */
static int reserve_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof(address);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    ck_assert_int_eq(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)), 0);
    ck_assert_int_eq(bind(fd, (struct sockaddr *)&address, size), 0);
    ck_assert_int_eq(getsockname(fd, (struct sockaddr *)&address, &size), 0);
    return ntohs(address.sin_port);
}

START_TEST(job_create_prints_what_pytorch_needs_and_may_be_repeated)
{
    start(NULL);

    const struct process *created = CLI(0, "job", "create", "job", "--torch");
    ck_assert_int_eq(port_in(created), job_port);
    assert_contains(created->out, "export MASTER_ADDR='127.0.0.1'\n");
    assert_contains(created->out, "export TORCHELASTIC_USE_AGENT_STORE='True'\n");
    assert_contains(created->out, "export DCP_USE_PREFIX_STORE='1'\n");
    ck_assert_int_eq(port_in(CLI(0, "job", "env", "job")), job_port);

    ck_assert_ptr_null(strstr(CLI(0, "job", "create", "plain")->out, "MASTER_"));
    ck_assert(is_served(dial(port_in(CLI(0, "job", "create", "plain", "--torch")))));
    stop();
}
END_TEST

START_TEST(allow_admits_exactly_the_ranges_given)
{
    start(NULL);

    int port = port_in(CLI(0, "job", "create", "guarded", "--torch", "--allow", "127.0.0.4/31",
                           "--allow", "127.0.1.1"));
    ck_assert(is_served(dial_from("127.0.0.4", port)));
    ck_assert(is_served(dial_from("127.0.0.5", port)));
    ck_assert(is_served(dial_from("127.0.1.1", port)));
    ck_assert(!is_served(dial_from("127.0.0.6", port)));
    ck_assert(!is_served(dial_from("127.0.0.1", port)));
    assert_contains(process_wait_line(rdzvd.process, "denied 127.0.0.6:"), "--allow");

    assert_contains(CLI(7, "job", "create", "guarded", "--torch", "--allow", "127.0.0.6")->err,
                    "other addresses");
    ck_assert(!is_served(dial_from("127.0.0.6", port)));
    stop();
}
END_TEST

START_TEST(a_bad_range_creates_no_job)
{
    start(NULL);
    assert_contains(CLI(2, "job", "create", "bad", "--torch", "--allow", "127.0.0.1/33")->err,
                    "127.0.0.1/33");
    assert_contains(CLI(2, "job", "create", "bad", "--allow", "127.0.0.1")->err, "--torch");
    CLI(1, "job", "env", "bad");
    stop();
}
END_TEST

START_TEST(torch_listen_serves_the_default_job_to_torch_allow)
{
    start(ARGS("--torch-listen", "127.0.0.1:0", "--torch-allow", "127.0.0.1"));

    int port = port_in(CLI(0, "job", "env", "default"));
    int fd = greet(port);
    process_wait_line(rdzvd.process, formatted("listening on 127.0.0.1:%d for PyTorch", port));
    CLI(0, "-j", "default", "set", "a", "1");
    SAY(fd, "bs", TORCH_GET, "/a");
    EXPECT(fd, "s", "1");
    ck_assert(!is_served(dial_from("127.0.0.2", port)));
    ck_assert(is_served(dial_from("127.0.0.2", job_port)));
    stop();
}
END_TEST

START_TEST(a_freed_port_rests)
{
    int port = reserve_port();

    start(ARGS("--torch-ports", formatted("%d", port), "--torch-port-rest", "1h"));
    ck_assert_int_eq(job_port, port);
    assert_contains(CLI(7, "job", "create", "next", "--torch")->err, "torch-ports");
    CLI(0, "job", "destroy", "job");
    assert_contains(CLI(7, "job", "create", "next", "--torch")->err, "resting for 1h");
    CLI(1, "job", "env", "next");
    stop();
}
END_TEST

START_TEST(a_port_that_has_rested_is_used_again)
{
    int port = reserve_port();

    start(ARGS("--torch-ports", formatted("%d", port), "--torch-port-rest", "50ms"));

    int last_client = greet(port);
    CLI(0, "job", "destroy", "job");
    EXPECT_CLOSE(last_client);
    usleep(60 * 1000);
    ck_assert_int_eq(create_job("next"), port);
    ck_assert(is_served(dial(port)));
    stop();
}
END_TEST

START_TEST(the_check_of_a_user_needs_no_free_descriptor)
{
    const struct rlimit few = {32, 32};
    int clients[40];

    start(NULL);
    ck_assert_int_eq(prlimit(rdzvd.process->pid, RLIMIT_NOFILE, &few, NULL), 0);
    for (size_t i = 0; i < ARRAY_SIZE(clients); i++)
        clients[i] = dial(job_port);
    process_wait_line(rdzvd.process, "new connections wait");
    for (size_t i = 0; i < ARRAY_SIZE(clients); i++)
        ck_assert(is_served(clients[i]));
    stop();
}
END_TEST

void add_port_tests(TCase *tcase)
{
    tcase_add_test(tcase, job_create_prints_what_pytorch_needs_and_may_be_repeated);
    tcase_add_test(tcase, allow_admits_exactly_the_ranges_given);
    tcase_add_test(tcase, a_bad_range_creates_no_job);
    tcase_add_test(tcase, torch_listen_serves_the_default_job_to_torch_allow);
    tcase_add_test(tcase, a_freed_port_rests);
    tcase_add_test(tcase, a_port_that_has_rested_is_used_again);
    tcase_add_test(tcase, the_check_of_a_user_needs_no_free_descriptor);
}

/* SPDX-License-Identifier: MIT */
/*
 * Who may connect to a relay's PyTorch port. The near host has the port, and the far host a relay
 * that vouches. Each is a network namespace that ends with the test, and both reach the daemon's
 * Unix socket.
 */
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/integration/relay/node.h"

#define NEAR "10.77.0.1"
#define FAR "10.77.0.2"
/* The far host has this address too, but its relay does not answer for it. */
#define STRANGER "10.77.0.130"

static int near_host, far_host;
static struct relay far_relay;

static int new_host(void)
{
    if (getenv("RDZV_TEST_NO_NAMESPACES") || unshare(CLONE_NEWNET) != 0)
        skip_test("no network namespace can be made");

    int fd = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    ck_assert_int_ge(fd, 0);
    return fd;
}

static void visit(int namespace)
{
    ck_assert_int_eq(setns(namespace, CLONE_NEWNET), 0);
}

static void vouch(const char *job)
{
    ck_assert_str_eq(
        relay_ask(&far_relay,
                  formatted("{\"do\": \"vouch\", \"job\": \"%s\", \"for\": \"" NEAR ":%d\"}", job,
                            job_port)),
        "{}");
}

/* The test stays on the far host. */
static void start(const char *allow)
{
    near_host = new_host();
    far_host = new_host();
    if (!try_script(formatted("ip link add name far type veth peer name near netns /proc/%d/fd/%d; "
                              "ip address add " FAR "/24 dev far; "
                              "ip address add " STRANGER "/24 dev far; ip link set far up",
                              (int)getpid(), near_host)))
        skip_test("no link between network namespaces can be made");
    visit(near_host);
    ck_assert(try_script("ip link set lo up; ip address add " NEAR "/24 dev near; "
                         "ip link set near up"));
    boot(NULL);
    node_start_relay(host.listen, ARGS("--control"), NULL);
    job_port = relay_open_port(&node.relay, "default", NEAR, allow);
    visit(far_host);
    far_relay = relay_start(host.listen, ARGS("--control"), NULL);
}

/* Connects, and asks for a ticket. */
static int knock(const char *source, const char *destination, uid_t user)
{
    act_as(user);

    int fd = dial_between(source, destination, job_port);
    act_as(0);
    send_bytes(fd, TORCH_GREETING, TORCH_GREETING_SIZE);
    SAY(fd, "bsn", TORCH_ADD, "/tickets", 1);
    return fd;
}

static void assert_denied(int fd, const char *reason)
{
    EXPECT_CLOSE(fd);
    process_wait_line(node.relay.process, reason);
}

START_TEST(another_user_of_the_node_is_refused)
{
    node_start(NULL);
    node_open_port();
    assert_denied(knock("127.0.0.1", "127.0.0.1", OTHER_USER), "it is user 61001, who");
    EXPECT(knock("127.0.0.1", "127.0.0.1", 0), "n", 1);
}
END_TEST

START_TEST(only_the_jobs_user_is_admitted_from_either_host)
{
    start(NULL);

    /* A rank may come before its node's relay has been told to vouch. */
    int early = knock(FAR, NEAR, 0);
    vouch("default");
    EXPECT(early, "n", 1);
    assert_denied(knock(FAR, NEAR, OTHER_USER), "it is user 61001 of its node");

    /* The relays say their names again to a daemon that has restarted. */
    daemon_kill(&the_daemon);
    int waiting = knock(FAR, NEAR, 0);
    adopt(launch(NULL));
    EXPECT(waiting, "n", 2);

    visit(near_host);
    assert_denied(knock(NEAR, NEAR, OTHER_USER), "it is user 61001, who");
    EXPECT(knock(NEAR, NEAR, 0), "n", 3);
    relay_stop(&far_relay);
}
END_TEST

/* The refusal takes the 3 s that a node's relay has to appear. */
START_TEST(a_host_is_admitted_only_if_it_is_allowed_or_a_node_of_the_job)
{
    start("10.77.0.128/25");
    CLI(0, "job", "create", "other");
    vouch("other");

    int unvouched = knock(FAR, NEAR, 0);
    EXPECT(knock(STRANGER, NEAR, OTHER_USER), "n", 1);
    assert_denied(unvouched, "no node of the job has that address");
    assert_contains(node.relay.process->err, "--torch-store each-node");
    assert_contains(node.relay.process->err, "--allow");
    relay_stop(&far_relay);
}
END_TEST

START_TEST(a_range_does_not_admit_the_other_users_of_the_ports_own_host)
{
    start("10.77.0.0/24");
    visit(near_host);
    assert_denied(knock(NEAR, NEAR, OTHER_USER), "it is user 61001, who");
    relay_stop(&far_relay);
}
END_TEST

START_TEST(the_refusal_behind_address_translation_names_the_way_out)
{
    start(NULL);
    vouch("default");
    if (!try_script("nft 'add table ip t; "
                    "add chain ip t c { type nat hook postrouting priority 100; }; "
                    "add rule ip t c ip protocol tcp snat to " FAR ":2000-3000'"))
        skip_test("nft cannot translate addresses");
    assert_denied(knock(STRANGER, NEAR, 0), "has no such connection");
    assert_contains(node.relay.process->err, "--torch-store each-node");
    relay_stop(&far_relay);
}
END_TEST

void add_peer_tests(Suite *suite)
{
    add_node_test(suite, another_user_of_the_node_is_refused, 1);
    add_node_test(suite, only_the_jobs_user_is_admitted_from_either_host, 1);
    add_node_test(suite, a_host_is_admitted_only_if_it_is_allowed_or_a_node_of_the_job, 1);
    add_node_test(suite, a_range_does_not_admit_the_other_users_of_the_ports_own_host, 1);
    add_node_test(suite, the_refusal_behind_address_translation_names_the_way_out, 1);
}

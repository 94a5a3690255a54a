/* SPDX-License-Identifier: MIT */
/* Hosts with networks of their own: the addresses at which they meet, and who gets in. */
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/integration/run/cluster.h"
#include "tests/lib/syscalls.h"

/* A host's address is this prefix, followed by the host's number plus one. */
#define SUBNET "10.77.0."
#define STRANGER "61002"

enum {
    HEAD = 2 /* The last host, which has the daemon and the switch. */
};

static int namespaces[HEAD + 1];
static struct daemon rdzvd;
static const char *key_file, *local_endpoint, *go_file;

/* Programs that the test starts from now on run on that host. */
static void enter(int host)
{
    ck_assert_int_eq(setns(namespaces[host], CLONE_NEWNET), 0);
}

static void make_hosts(void)
{
    if (geteuid() != 0 ||
        !try_script("unshare --net sh -ec 'ip link add type bridge; ip link add type veth;"
                    "nft add table ip t'"))
        skip_test("only root can be another user, and hosts need namespaces, a bridge and nft");

    for (int host = HEAD; host >= 0; host--) {
        ck_assert_int_eq(unshare(CLONE_NEWNET), 0);
        namespaces[host] = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
        ck_assert(try_script(
            host == HEAD ? "ip link add eth0 type bridge"
                         : formatted("ip link add eth0 type veth peer cable%d netns /proc/%d/fd/%d",
                                     host, getpid(), namespaces[HEAD])));
        ck_assert(try_script(formatted("ip link set lo up; ip address add " SUBNET
                                       "%d/24 dev eth0; ip link set eth0 up",
                                       host + 1)));
    }
    enter(HEAD);
    ck_assert(try_script("for cable in cable0 cable1; do ip link set $cable master eth0 up; done"));

    key_file = new_key();
    local_endpoint = formatted("unix:%s", temp_path("socket"));
    rdzvd = daemon_start(ARGS("--key-file", key_file, "--listen",
                              formatted(SUBNET "%d:0", HEAD + 1), "--listen", local_endpoint));
}

static void end_hosts(void)
{
    daemon_stop(&rdzvd);
}

/* Each rank adds through the port, prints its address, and waits for finish(). */
static const char *new_script(void)
{
    go_file = temp_path("go");
    return formatted("bash -c '%s' && echo master $MASTER_ADDR $MASTER_PORT && "
                     "until [ -e %s ]; do sleep 0.02; done",
                     TORCH_ADD, go_file);
}

static void finish(struct cluster *cluster)
{
    write_file(go_file, "", 0);
    cluster_finish(cluster, 0);
}

/* A node on the daemon's host uses its Unix socket. The others have only the job's token. */
static struct cluster start_on(int first_host, int second_host, const char *flag)
{
    enter(HEAD);

    struct cluster cluster = {
        .size = 2,
        .flags = ARGS("--torch", "--token-file", token_file_of_job(&rdzvd, key_file)),
        .script = new_script(),
    };
    for (int node = 0; node < 2; node++) {
        int host = node == 0 ? first_host : second_host;

        enter(host);
        cluster.endpoint = host == HEAD ? local_endpoint : rdzvd.endpoint;
        cluster_start_node(&cluster, node, flag);
    }
    cluster.flags = NULL;
    return cluster;
}

/* Waits until both nodes' ranks have used one port, and returns "ADDRESS PORT". */
static const char *master_of(struct cluster *cluster)
{
    const char *master = process_wait_line(cluster->node[0], "master ");

    ck_assert_str_eq(process_wait_line(cluster->node[1], "master "), master);
    return master;
}

/* @p user is a number. The connection itself must succeed, so that a refusal is the port's. */
static bool admits(const char *master, int host, const char *user)
{
    static const char script[] = "read -r MASTER_ADDR MASTER_PORT <<<$0; " TORCH_ADD;

    enter(host);

    struct process *client =
        process_run(ARGS("setpriv", "--reuid", user, "bash", "-c", script, master), NULL);
    bool admitted = client->status == 0;
    assert_contains(client->out, "connected\n");
    process_free(client);
    return admitted;
}

START_TEST(master_addr_is_an_address_of_node_0_wherever_the_daemon_is)
{
    static const int placements[][2] = {{1, 0}, {HEAD, 0}, {1, HEAD}};

    for (size_t i = 0; i < ARRAY_SIZE(placements); i++) {
        struct cluster cluster = start_on(placements[i][0], placements[i][1], NULL);

        assert_contains(master_of(&cluster), formatted(SUBNET "%d ", placements[i][0] + 1));
        finish(&cluster);
    }
}
END_TEST

START_TEST(node_0_may_serve_on_every_ipv6_address)
{
    struct cluster cluster = {
        .size = 2,
        .endpoint = "[::]:29300",
        .flags = ARGS("--torch", "--serve", "--token-file", key_file),
        .script = new_script(),
    };

    if (access("/proc/sys/net/ipv6", F_OK) != 0)
        skip_test("the kernel has no IPv6");
    for (int node = 0; node < 2; node++) {
        enter(node);
        ck_assert(try_script(formatted("ip address add fd77::%d/64 dev eth0 nodad", node + 1)));
        cluster_start_node(&cluster, node, NULL);
        cluster.endpoint = "[fd77::1]:29300";
    }
    assert_contains(master_of(&cluster), "fd77::1 ");
    finish(&cluster);
}
END_TEST

/* Each host has a name and a file of names of its own. They share a home folder, and no key yet. */
static struct process *launch_on(int host, const char *names, const char *const flags[3])
{
    static const char *home;
    const char *script =
        "mount --bind \"$0\" /etc/hosts; echo hosts: files >\"$0.nss\";"
        "mount --bind \"$0.nss\" /etc/nsswitch.conf; hostname $1; shift; exec \"$@\"";

    home = home ? home : temp_folder();
    enter(host);
    return process_start(
        ARGS("unshare", "--mount", "--uts", "sh", "-ec", script, names, host ? "b" : "a", RDZV_RUN,
             "-n1", "--nodes=2", "--torch", flags[0], flags[1], flags[2], "sh", "-c",
             "echo $MASTER_ADDR ${GLOO_SOCKET_IFNAME-unset}"),
        &(struct process_options){
            .env = ARGS(formatted("HOME=%s", home), "XDG_CONFIG_HOME", "GLOO_SOCKET_IFNAME")});
}

static struct process *serve_on(int host, const char *names, const char *flag)
{
    return launch_on(host, names, ARGS("--serve", "-ea", flag));
}

static const char *names_file(const char *lines)
{
    const char *path = temp_path("hosts");

    write_file(path, lines, strlen(lines));
    return path;
}

/* As on Debian, node a's name is loopback to itself. Node b's means nothing. */
START_TEST(nodes_need_no_key_no_job_no_numbers_and_no_good_names)
{
    struct process *nodes[] = {
        serve_on(0, names_file("127.0.1.1 a\n"), _i ? "--node-rank=0" : "--"),
        serve_on(1, names_file(SUBNET "1 a\n"), _i ? "--node-rank=1" : "--"),
    };

    for (int node = 0; node < 2; node++) {
        assert_exits(nodes[node], 0);
        assert_contains(nodes[node]->out, " eth0\n");
        ck_assert_str_eq(nodes[node]->err, "");
        process_free(nodes[node]);
    }
}
END_TEST

START_TEST(as_under_torchrun_node_0_may_call_itself_localhost)
{
    const char *names = names_file("127.0.0.1 localhost\n" SUBNET "1 a\n");
    struct process *nodes[] = {
        launch_on(0, names, ARGS("--master-addr=localhost", "--node-rank=0", "--")),
        launch_on(1, names, ARGS("--master-addr=a", "--node-rank=1", "--")),
    };

    for (int node = 0; node < 2; node++) {
        assert_exits(nodes[node], 0);
        assert_contains(nodes[node]->out, SUBNET "1 ");
        process_free(nodes[node]);
    }
}
END_TEST

START_TEST(the_node_that_serves_waits_for_its_name)
{
    static const char lines[] = SUBNET "1 a\n" SUBNET "2 b\n";
    const char *late = names_file("");
    struct process *first = serve_on(0, late, "--node-rank=0");

    process_wait_line(first, "waiting for the name");
    write_file(late, lines, strlen(lines));

    struct process *second = serve_on(1, names_file(lines), "--node-rank=1");
    assert_exits(first, 0);
    assert_exits(second, 0);
    ck_assert_str_eq(second->out, SUBNET "1 unset\n");
    process_free(first);
    process_free(second);
}
END_TEST

START_TEST(serving_at_another_hosts_address_is_refused_with_advice)
{
    struct process *node = serve_on(0, names_file(SUBNET "2 a\n"), "--node-rank=0");

    assert_exits(node, 125);
    assert_contains(node->err, "a is not an address of this node");
    assert_contains(node->err, "--endpoint 0.0.0.0:29300");
    process_free(node);
}
END_TEST

START_TEST(only_the_jobs_user_on_the_jobs_nodes_gets_in)
{
    struct cluster cluster = start_on(0, 1, NULL);
    const char *master = master_of(&cluster);
    for (int host = 0; host < 2; host++) {
        ck_assert(admits(master, host, "0"));
        ck_assert(!admits(master, host, STRANGER));
    }
    ck_assert(!admits(master, HEAD, "0"));
    finish(&cluster);

    cluster = start_on(0, 1, "--torch-store=each-node");
    master = master_of(&cluster);
    for (int host = 0; host < 2; host++) {
        ck_assert(admits(master, host, "0"));
        ck_assert(!admits(master, host, STRANGER));
    }
    finish(&cluster);
}
END_TEST

static const struct {
    const char *hook, *rule, *message;
} obstacles[] = {
    {"nat hook postrouting", "snat to " SUBNET "99", "address translation"},
    {"filter hook output", "reject with tcp reset", "Connection refused"},
};

START_TEST(an_obstacle_between_the_nodes_is_named_with_the_way_round_it)
{
    enter(1);
    ck_assert(try_script(formatted("ip address add " SUBNET "99/24 dev eth0; nft 'add table ip t;"
                                   "add chain ip t c { type %s priority 0; };"
                                   "add rule ip t c ip daddr " SUBNET "1 ip protocol tcp %s'",
                                   obstacles[_i].hook, obstacles[_i].rule)));

    struct cluster cluster = start_on(0, 1, NULL);
    const char *report = cluster_finish(&cluster, 125);
    assert_contains(report, "rdzv-run: node 1 (");
    assert_contains(report, obstacles[_i].message);
    assert_contains(report, "--torch-store each-node");

    cluster = start_on(0, 1, "--torch-store=each-node");
    assert_contains(master_of(&cluster), "127.0.0.1 ");
    finish(&cluster);
}
END_TEST

START_TEST(where_the_kernel_cannot_say_a_node_vouches_only_if_its_users_are_trusted)
{
    remove_netlink();

    struct cluster cluster = start_on(0, 1, NULL);
    process_wait_line(cluster.node[1], "set RDZV_INSECURE=1");
    cluster_finish(&cluster, 125);

    setenv("RDZV_INSECURE", "1", 1);
    cluster = start_on(0, 1, NULL);
    assert_contains(master_of(&cluster), SUBNET "1 ");
    finish(&cluster);
}
END_TEST

/* The first range is a single host. The second is wider than the subnet, and has no route. */
START_TEST(allow_admits_other_hosts_to_a_launch_with_no_daemon)
{
    static const char *const ranges[] = {SUBNET "2", "10.77.0.0/16"};

    for (size_t i = 0; i < ARRAY_SIZE(ranges); i++) {
        enter(0);

        struct cluster cluster = {.size = 1};
        cluster.node[0] =
            process_start(LAUNCH(new_script(), "-n1", "--torch", "--allow", ranges[i]), NULL);

        const char *master = process_wait_line(cluster.node[0], "master ");
        assert_contains(master, SUBNET "1 ");
        ck_assert(admits(master, 1, "0"));
        ck_assert(admits(master, HEAD, "0") == (i == 1));
        finish(&cluster);
    }

    enter(0);

    struct process *run =
        process_run(LAUNCH("true", "-n1", "--torch", "--allow=192.0.2.0/24"), NULL);
    assert_exits(run, 125);
    assert_contains(run->err, "--allow: this node has no route to 192.0.2.0/24");
    process_free(run);

    /* This host's only IPv6 address is link-local, and useless to a program on another host. */
    run = process_run(
        LAUNCH("echo master $MASTER_ADDR", "-n1", "--torch", "--allow=::/0", "--allow=0.0.0.0/0"),
        NULL);
    assert_exits(run, 0);
    assert_contains(run->out, "master " SUBNET "1\n");
    process_free(run);
}
END_TEST

void add_host_tests(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "hosts");

    tcase_add_checked_fixture(tcase, make_hosts, end_hosts);
    tcase_add_test(tcase, master_addr_is_an_address_of_node_0_wherever_the_daemon_is);
    tcase_add_test(tcase, node_0_may_serve_on_every_ipv6_address);
    tcase_add_loop_test(tcase, nodes_need_no_key_no_job_no_numbers_and_no_good_names, 0, 2);
    tcase_add_test(tcase, as_under_torchrun_node_0_may_call_itself_localhost);
    tcase_add_test(tcase, the_node_that_serves_waits_for_its_name);
    tcase_add_test(tcase, serving_at_another_hosts_address_is_refused_with_advice);
    tcase_add_test(tcase, only_the_jobs_user_on_the_jobs_nodes_gets_in);
    tcase_add_loop_test(tcase, an_obstacle_between_the_nodes_is_named_with_the_way_round_it, 0,
                        ARRAY_SIZE(obstacles));
    tcase_add_test(tcase, where_the_kernel_cannot_say_a_node_vouches_only_if_its_users_are_trusted);
    tcase_add_test(tcase, allow_admits_other_hosts_to_a_launch_with_no_daemon);
}

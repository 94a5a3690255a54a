/* SPDX-License-Identifier: MIT */
/* Realistic network set-ups: a communicator works on each, or its error says what is wrong. */
#include "tests/integration/coll/host.h"

#ifdef HAVE_LIBFABRIC
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/gpu/cases/batch.h"
#include "tests/gpu/cases/hosts.h"

/* nft's commands for packets that come from hosts 0 to 2, and so not from the daemon. */
#define FIREWALL(rules)                                                                           \
    "nft 'add table ip site; add chain ip site in { type filter hook input priority 0; }; " rules \
    "'"
#define RULE(text) "add rule ip site in ip saddr " HOSTS_SUBNET "1-" HOSTS_SUBNET "3 " text "; "

#define FAST_ADDRESS(address) "ip address add " address " dev fast0"
#define PORTS(low, high) "FI_TCP_PORT_LOW_RANGE=" #low, "FI_TCP_PORT_HIGH_RANGE=" #high

enum {
    TIMEOUT_MS = 8000,
    SHORT_TIMEOUT_MS = 4000, /* For calls that have to wait it out. */
    FIREWALL_MEMORY_S = 3,
    FEWEST_DESCRIPTORS = 6, /* No provider makes do with fewer. */
};

/* Hosts 0 and 1 have a second link, fast0, with no addresses and another number at each end. */
static const struct site {
    const char *scripts[2], *variables[3];
    enum rdzv_status status;
    const char *cause;
} sites[] = {
    {.scripts = {FAST_ADDRESS("fe80::1/64 nodad"), FAST_ADDRESS("fe80::2/64 nodad")},
     .variables = {"FI_TCP_IFACE=fast0"}},
    {.scripts = {FAST_ADDRESS("fd00::1/64 nodad") "; " FAST_ADDRESS("10.79.0.1/24"),
                 FAST_ADDRESS("fd00::2/64 nodad")},
     .variables = {"FI_TCP_IFACE=fast0"}},
    {.scripts = {FAST_ADDRESS("10.79.0.1/24"), FAST_ADDRESS("fd00::2/64 nodad")},
     .variables = {"FI_TCP_IFACE=fast0"},
     .status = RDZV_ERR_NETWORK,
     .cause = "the interface of rank 1 has only IPv6, and that of rank 0 only IPv4"},
    {.scripts = {FAST_ADDRESS("10.79.0.1/24"), FAST_ADDRESS("10.80.0.1/24")},
     .variables = {"FI_TCP_IFACE=fast0"},
     .status = RDZV_ERR_NETWORK,
     .cause = "add a route between the nodes"},
    {.variables = {"FI_TCP_IFACE=eht0"},
     .status = RDZV_ERR_INVALID,
     .cause = "but no interface of that name has an address"},

    /* It passes packets, but is not yet "running", like a link that has just come up. */
    {.scripts = {"ip link set eth0 mode dormant state dormant"}},

    {.scripts = {FIREWALL(RULE("tcp flags syn / syn,ack tcp dport != 4000-4003 reject")),
                 FIREWALL(RULE("tcp flags syn / syn,ack tcp dport != 4000-4003 reject"))},
     .variables = {PORTS(4000, 4003)}},
    {.scripts = {FIREWALL(RULE("ip protocol tcp reject with tcp reset"))},
     .status = RDZV_ERR_NETWORK,
     .cause = "let the firewall pass"},
    {.scripts = {FIREWALL(RULE("drop"))},
     .status = RDZV_ERR_NETWORK,
     .cause = "let the firewall pass"},
};

static void add_fast_link(struct hosts *hosts)
{
    hosts_script(hosts, 0,
                 formatted("ip link add name fast0 index 40 type veth "
                           "peer name fast0 index 50 netns /proc/%d/fd/%d",
                           (int)getpid(), hosts->namespaces[1]));
    for (int host = 0; host < 2; host++)
        hosts_script(hosts, host, "ip link set fast0 addrgenmode none; ip link set fast0 up");
}

static void try_the_site(struct rank *self)
{
    const struct site *site = &sites[self->settings.argument];
    struct rdzv_comm_options options = comm_options(self);
    enum rdzv_status status = rdzv_comm_new(self->world, &options, &self->comm);

    /* A rank that finds a mistake in its own settings aborts the others with it. */
    if (site->status == RDZV_ERR_INVALID && status == RDZV_ERR_ABORTED)
        status = site->status;
    expect_error(status, site->status, site->cause);
    if (status == RDZV_OK)
        run_mixed_trials(self, 20);
}

START_TEST(a_network_works_or_its_fault_is_named)
{
    const struct site *site = &sites[_i];
    struct hosts hosts = hosts_make_with_firewalls();

    add_fast_link(&hosts);
    for (int host = 0; host < 2; host++)
        hosts_script(&hosts, host, site->scripts[host] ? site->scripts[host] : "true");
    hosts_start(&hosts, "01", try_the_site,
                (struct settings){.no_comm = true, .timeout_ms = TIMEOUT_MS, .argument = _i},
                site->variables);
    hosts_finish(&hosts);
}
END_TEST

static void run_out_of_descriptors(struct rank *self)
{
    struct rdzv_comm_options options = comm_options(self);
    struct rlimit limit, low;

    /* The first communicator has loaded libfabric, which takes descriptors of its own. */
    expect_ok(rdzv_comm_free(self->comm));
    expect(getrlimit(RLIMIT_NOFILE, &limit) == 0);

    int lowest_free = dup(STDIN_FILENO);
    expect(lowest_free >= 0 && close(lowest_free) == 0);
    low = (struct rlimit){(rlim_t)(lowest_free + self->settings.argument), limit.rlim_max};
    expect(self->rank != 1 || setrlimit(RLIMIT_NOFILE, &low) == 0);

    enum rdzv_status status = rdzv_comm_new(self->world, &options, &self->comm);
    if (status == RDZV_OK)
        status = rdzv_barrier(self->comm, NULL);
    expect(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    expect(status != RDZV_OK || self->settings.argument >= FEWEST_DESCRIPTORS);
    if (status != RDZV_OK && !strstr(rdzv_errmsg(), "ulimit -n"))
        rank_fail(__FILE__, __LINE__, "the limit is not blamed: %s", rdzv_errmsg());
    daemon_barrier(self);
}

START_TEST(a_low_limit_on_descriptors_is_blamed_and_not_the_firewall)
{
    job_run(run_out_of_descriptors,
            (struct settings){.size = 3, .nodes = 3, .timeout_ms = TIMEOUT_MS, .argument = _i},
            NULL);
}
END_TEST

static void call_on_cue(struct rank *self)
{
    printf("ready\n");
    await_cue();
    expect_error(rdzv_barrier(self->comm, NULL), RDZV_ERR_NETWORK, "cannot connect with rank");
    daemon_barrier(self);
}

/* Nobody is lost, so a program that shrinks on PEER_LOST would get the same ranks for ever. */
START_TEST(nodes_that_cannot_reach_each_other_all_get_the_same_distinct_status)
{
    struct hosts hosts = hosts_make_with_firewalls();
    const char *cue = temp_path("cue");

    hosts_start(&hosts, "0120", call_on_cue, (struct settings){.timeout_ms = TIMEOUT_MS},
                ARGS(cue_variable(cue)));
    job_await(&hosts.ranks, "ready");
    hosts_script(&hosts, 2, FIREWALL(RULE("ip protocol tcp reject with tcp reset")));
    give_cue(cue);
    hosts_finish(&hosts);
}
END_TEST

static void call_again_on_cue(struct rank *self)
{
    expect_ok(rdzv_barrier(self->comm, NULL));
    printf("ready\n");
    await_cue();
    expect_error(rdzv_barrier(self->comm, NULL), RDZV_ERR_NETWORK, "has had no answer");
    daemon_barrier(self);
}

START_TEST(a_link_that_goes_silent_is_blamed_and_not_the_rank_behind_it)
{
    struct hosts hosts = hosts_make_with_firewalls();
    const char *cue = temp_path("cue");

    hosts_start(&hosts, "01", call_again_on_cue, (struct settings){.timeout_ms = SHORT_TIMEOUT_MS},
                ARGS(cue_variable(cue)));
    job_await(&hosts.ranks, "ready");
    for (int host = 0; host < 2; host++)
        hosts_script(&hosts, host, FIREWALL(RULE("drop")));
    give_cue(cue);
    hosts_finish(&hosts);
}
END_TEST

static void broadcast_more_than_time_allows(struct rank *self)
{
    const size_t size = 64 << 20;
    char *bytes = calloc(1, size);

    expect(bytes);

    enum rdzv_status status = rdzv_broadcast(self->comm, bytes, bytes, size, 0, NULL);
    if ((status != RDZV_ERR_TIMEOUT && status != RDZV_ERR_ABORTED) ||
        !strstr(rdzv_errmsg(), "timed out"))
        rank_fail(__FILE__, __LINE__, "it is not a timeout: %s", rdzv_errmsg());
    daemon_barrier(self);
    free(bytes);
}

START_TEST(a_slow_link_is_not_taken_for_a_broken_one)
{
    struct hosts hosts = hosts_make_with_firewalls();

    hosts_script(&hosts, 0, "tc qdisc add dev eth0 root tbf rate 80mbit burst 32k latency 20ms");
    hosts_start(&hosts, "01", broadcast_more_than_time_allows,
                (struct settings){.timeout_ms = SHORT_TIMEOUT_MS}, NULL);
    hosts_finish(&hosts);
}
END_TEST

static void pause_between_calls(struct rank *self)
{
    run_mixed_trials(self, 5);
    sleep(FIREWALL_MEMORY_S + 1);
    run_mixed_trials(self, 5);
}

START_TEST(idle_connections_outlive_a_firewall_that_forgets_them)
{
    const char *stateful = formatted(
        FIREWALL(
            "add set ip site known { type inet_service . inet_service; flags dynamic, timeout; "
            "timeout %ds; }; " RULE("tcp flags syn update @known { tcp sport . tcp dport } accept")
                RULE("tcp sport . tcp dport @known update @known { tcp sport . tcp dport } accept")
                    RULE("drop")),
        FIREWALL_MEMORY_S);
    struct hosts hosts = hosts_make_with_firewalls();

    /* Whoever has such a firewall needs heartbeats that are closer than its memory is long. */
    hosts_script(&hosts, 0, stateful);
    hosts_script(&hosts, 1, stateful);
    hosts_start(&hosts, "01", pause_between_calls, (struct settings){.timeout_ms = TIMEOUT_MS},
                ARGS(formatted("RDZV_PEER_TIMEOUT=%ds", 2 * FIREWALL_MEMORY_S)));
    hosts_finish(&hosts);
}
END_TEST

static void send_to_a_dead_rank(struct rank *self)
{
    char bytes[2][8] = {"strange"};
    struct rdzv_request *request;

    printf("ready\n");
    await_cue();

    /* While it waits, the provider notices that the old connection has ended. */
    expect_ok(rdzv_irecv(self->comm, bytes[1], 1, 1, 0, &request));
    expect(rdzv_request_wait(&request, 100, NULL) != RDZV_OK);
    expect(rdzv_all_gather(self->comm, bytes[0], bytes, sizeof(bytes[0]), NULL) != RDZV_OK);
}

static void work_until_after_the_cue(struct rank *self)
{
    printf("ready\n");
    for (int32_t cued = false; !cued; usleep(5000)) {
        cued = has_cue();
        expect_ok(rdzv_all_reduce(self->comm, &cued, &cued, 1, RDZV_INT32, RDZV_MAX, NULL));
    }
    run_mixed_trials(self, 50);
}

/* Rank 0 of the first job does not hear of its peer's death, as if it had been suspended. */
START_TEST(a_message_for_a_dead_rank_does_not_harm_the_job_that_has_its_port)
{
    struct hosts hosts = hosts_make_with_firewalls();
    const char *first_cue = temp_path("cue"), *second_cue = temp_path("cue");

    hosts_start(&hosts, "01", send_to_a_dead_rank, (struct settings){0},
                ARGS(PORTS(4000, 4001), "FI_PROVIDER=tcp", cue_variable(first_cue)));
    job_await(&hosts.ranks, "ready");
    hosts_script(&hosts, HEAD, "ip route add blackhole " HOSTS_SUBNET "1");
    ranks_kill(&hosts.ranks, 1);

    struct hosts second = hosts;
    second.daemon = daemon_start(
        ARGS("--key-file", hosts.key_file, "--listen", formatted(HOSTS_SUBNET "%d:0", HEAD + 1)));
    hosts_start(&second, "21", work_until_after_the_cue, (struct settings){0},
                ARGS(PORTS(4000, 4001), "FI_PROVIDER=tcp", cue_variable(second_cue)));
    job_await(&second.ranks, "ready");
    give_cue(first_cue);
    hosts_script(&hosts, 1,
                 "until ss -Htni state established dst " HOSTS_SUBNET "1 | "
                 "grep -Eq 'bytes_received:[0-9]{3}'; do sleep 0.02; done");
    give_cue(second_cue);
    hosts_finish(&second);
    ranks_kill(&hosts.ranks, 0);
    hosts_finish(&hosts);
}
END_TEST

void add_network_cases(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "networks");

    tcase_add_loop_test(tcase, a_low_limit_on_descriptors_is_blamed_and_not_the_firewall, 0, 18);
    tcase_add_loop_test(tcase, a_network_works_or_its_fault_is_named, 0, ARRAY_SIZE(sites));
    tcase_add_test(tcase, nodes_that_cannot_reach_each_other_all_get_the_same_distinct_status);
    tcase_add_test(tcase, a_link_that_goes_silent_is_blamed_and_not_the_rank_behind_it);
    tcase_add_test(tcase, a_slow_link_is_not_taken_for_a_broken_one);
    tcase_add_test(tcase, idle_connections_outlive_a_firewall_that_forgets_them);
    tcase_add_test(tcase, a_message_for_a_dead_rank_does_not_harm_the_job_that_has_its_port);
}
#endif

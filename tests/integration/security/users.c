/* SPDX-License-Identifier: MIT */
/* Local users: their rights on the Unix socket, their quotas, and their PyTorch ports. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/fsuid.h>
#include <unistd.h>

#include "daemon/proto/torch.h"
#include "tests/integration/security/site.h"

#define assert_denied(program) assert_complains(program, 5, "denied")

START_TEST(another_user_on_the_socket_is_refused)
{
    site_start(NULL);

    const char *exports = output_of(user_cli(ALICE, "job", "create", "a"));
    assert_prints(user_cli(ALICE, "-j", "a", "set", "secret", "kept"), 0, "");

    assert_complains(user_cli(BOB, "-j", "a", "get", "secret"), 5, "user 61002 may not enter");
    assert_denied(user_cli(BOB, "-j", "a", "set", "secret", "x"));
    assert_denied(user_cli(BOB, "set", "in-default", "x"));
    for (const char *const *verb = ARGS("create", "env", "show", "abort", "reset", "destroy");
         *verb; verb++) {
        assert_denied(user_cli(BOB, "job", *verb, "a"));
        assert_denied(user_cli(BOB, "job", *verb, "default"));
    }

    ck_assert_str_eq(output_of(user_cli(ALICE, "job", "create", "a")), exports);
    assert_prints(token_cli(exported(exports, "RDZV_TOKEN"), "-j", "a", "get", "secret"), 0,
                  "kept");
    assert_prints(user_cli(ALICE, "job", "destroy", "a"), 0, "");
}
END_TEST

START_TEST(a_user_sees_and_makes_only_jobs_of_their_own)
{
    site_start(NULL);
    output_of(user_cli(ALICE, "job", "create", "of-alice"));
    output_of(user_cli(BOB, "job", "create", "of-bob"));

    const char *seen = output_of(user_cli(BOB, "jobs"));
    assert_contains(seen, "of-bob");
    ck_assert(!strstr(seen, "of-alice") && !strstr(seen, "default"));
    assert_contains(output_of(admin_cli("jobs")), "of-alice");

    assert_denied(user_cli(BOB, "job", "create", "gift", "--owner", "61001"));
    assert_complains(user_cli(BOB, "-j", "typo", "set", "k", "v"), 1, "there is no job");
    assert_complains(admin_cli("job", "create", "of-bob", "--owner", "61001"), 7, "not its owner");
    assert_complains(admin_cli("job", "create", "of-bob"), 7, "belongs to user 61002");
    output_of(admin_cli("job", "create", "of-bob", "--owner", "61002"));
}
END_TEST

START_TEST(only_admins_make_and_remove_slurms_jobs)
{
    site_start(NULL);
    assert_denied(user_cli(ALICE, "job", "create", "slurm-1"));
    output_of(admin_cli("job", "create", "slurm-1", "--owner", "61001"));
    assert_prints(user_cli(ALICE, "-j", "slurm-1", "add", "n", "1"), 0, "1\n");
    assert_denied(user_cli(ALICE, "job", "destroy", "slurm-1"));
}
END_TEST

START_TEST(the_admin_group_counts_as_primary_and_as_supplementary)
{
    site_start(ARGS("--admin-group", "61100"));

    const char *const *add = ARGS(the_site_cli(), "-e", the_site.socket, "add", "n", "1");
    assert_prints(start_as(BOB, OPERATORS, BOB, add, NULL), 0, "1\n");
    assert_prints(start_as(BOB, BOB, OPERATORS, add, NULL), 0, "2\n");
    assert_denied(start_as(BOB, BOB, ALICE, add, NULL));
    assert_denied(start_as(BOB, 0, 0, add, NULL));
}
END_TEST

START_TEST(root_may_lend_the_key_to_a_group)
{
    site_start(NULL);

    const char *lent = formatted("%s/lent.key", the_site.folder);
    const char *const *add =
        ARGS(the_site_cli(), "-e", the_daemon.endpoint, "--token-file", lent, "add", "n", "1");
    output_of(
        process_start(ARGS("install", "-m", "0440", "-g", "61100", the_site.key_file, lent), NULL));
    assert_prints(start_as(BOB, BOB, OPERATORS, add, NULL), 0, "1\n");
    ck_assert_int_eq(chown(lent, ALICE, OPERATORS), 0);
    assert_complains(start_as(BOB, BOB, OPERATORS, add, NULL), 2, "chmod 600");
}
END_TEST

START_TEST(a_users_jobs_and_ports_are_counted_and_others_are_not_hurt)
{
    site_start(ARGS("--max-owner-jobs", "2", "--max-owner-ports", "1"));
    output_of(user_cli(ALICE, "job", "create", "a1", "--torch"));
    assert_complains(user_cli(ALICE, "job", "create", "a2", "--torch"), 7, "max-owner-ports");
    assert_complains(user_cli(ALICE, "job", "env", "a2"), 1, "there is no job");
    output_of(user_cli(ALICE, "job", "create", "a2"));
    assert_complains(user_cli(ALICE, "job", "create", "a3"), 7, "max-owner-jobs");
    output_of(user_cli(ALICE, "job", "create", "a1", "--torch"));

    output_of(user_cli(BOB, "job", "create", "b1", "--torch"));
    output_of(admin_cli("job", "create", "slurm-1", "--owner", "61001"));
    output_of(admin_cli("job", "destroy", "slurm-1"));
    output_of(user_cli(ALICE, "job", "destroy", "a1"));
    assert_complains(user_cli(ALICE, "job", "create", "a3", "--torch"), 7, "open or resting");
    output_of(user_cli(ALICE, "job", "create", "a3"));
}
END_TEST

START_TEST(a_port_that_has_rested_no_longer_counts)
{
    site_start(ARGS("--max-owner-ports", "1", "--torch-port-rest", "0"));
    for (int i = 0; i < 2; i++) {
        output_of(user_cli(ALICE, "job", "create", "a", "--torch"));
        output_of(user_cli(ALICE, "job", "destroy", "a"));
    }
}
END_TEST

/* The kernel reports a socket's user as whoever created it. */
static int dial_as(uid_t user, const char *source, const char *exports)
{
    struct sockaddr_in from = {.sin_family = AF_INET};
    struct sockaddr_in to = {
        .sin_family = AF_INET,
        .sin_port = htons((uint16_t)strtol(exported(exports, "MASTER_PORT"), NULL, 10))};

    setfsuid(user);

    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    setfsuid(0);
    ck_assert_int_eq(inet_pton(AF_INET, source, &from.sin_addr), 1);
    ck_assert_int_eq(inet_pton(AF_INET, exported(exports, "MASTER_ADDR"), &to.sin_addr), 1);
    ck_assert_int_eq(bind(fd, (struct sockaddr *)&from, sizeof(from)), 0);
    ck_assert_int_eq(connect(fd, (struct sockaddr *)&to, sizeof(to)), 0);
    return fd;
}

static bool answers_a_ping(int fd)
{
    static const char ping[] = TORCH_GREETING "\x0d"
                                              "ping";
    char answer[4];
    bool answered = raw_write(fd, ping, sizeof(ping) - 1) &&
                    recv(fd, answer, sizeof(answer), MSG_WAITALL) == sizeof(answer);

    close(fd);
    return answered;
}

static bool torch_port_admits(const char *exports, uid_t user)
{
    return answers_a_ping(dial_as(user, "127.0.0.1", exports));
}

START_TEST(a_pytorch_port_admits_its_owner_and_only_from_the_listed_addresses)
{
    site_start(NULL);

    const char *own = output_of(user_cli(ALICE, "job", "create", "own", "--torch"));
    ck_assert(torch_port_admits(own, ALICE));
    ck_assert(torch_port_admits(own, 0));
    ck_assert(!torch_port_admits(own, BOB));
    process_wait_line(the_daemon.process, "it is user 61002, who does not own the job");

    const char *near =
        output_of(user_cli(ALICE, "job", "create", "near", "--torch", "--allow", "127.0.0.0/8"));
    ck_assert(torch_port_admits(near, ALICE));
    ck_assert(!torch_port_admits(near, BOB));
    ck_assert(!torch_port_admits(
        output_of(user_cli(ALICE, "job", "create", "far", "--torch", "--allow", "192.0.2.0/24")),
        ALICE));
}
END_TEST

START_TEST(pytorch_ports_without_a_key_admit_the_daemons_user_and_root)
{
    const char *const *command =
        ARGS(shared_program(RDZVD), "--listen", "127.0.0.1:0", "--torch-ports", "any",
             "--torch-listen", "127.0.0.1:0", "--torch-allow", "127.0.0.1");

    the_daemon.process = start_as(ALICE, ALICE, ALICE, command, NULL);
    the_site.socket = process_wait_line(the_daemon.process, "listening on ");

    const char *ports[] = {
        output_of(user_cli(ALICE, "job", "env", "default")),
        output_of(user_cli(ALICE, "job", "create", "plain", "--torch")),
        output_of(user_cli(ALICE, "job", "create", "listed", "--torch", "--allow", "127.0.0.1")),
    };
    for (size_t i = 0; i < ARRAY_SIZE(ports); i++) {
        ck_assert(torch_port_admits(ports[i], ALICE));
        ck_assert(torch_port_admits(ports[i], 0));
        ck_assert(!torch_port_admits(ports[i], BOB));
    }
}
END_TEST

START_TEST(insecure_opens_a_pytorch_port_unless_there_is_a_key_or_own_user_only)
{
    the_daemon = daemon_start(ARGS("--insecure", "--torch-ports", "any"));
    ck_assert(torch_port_admits(
        output_of(cli_start("-e", the_daemon.endpoint, "job", "create", "a", "--torch")), BOB));
    daemon_stop(&the_daemon);

    the_daemon = daemon_start(ARGS("--insecure", "--own-user-only", "--torch-ports", "any"));
    ck_assert(!torch_port_admits(
        output_of(cli_start("-e", the_daemon.endpoint, "job", "create", "a", "--torch")), BOB));
    daemon_stop(&the_daemon);

    site_start(ARGS("--insecure"));
    ck_assert(!torch_port_admits(output_of(admin_cli("job", "create", "a", "--torch")), BOB));
}
END_TEST

START_TEST(a_peer_at_any_of_this_hosts_addresses_is_local)
{
    static const char set_up[] = "ip link set lo up && ip address add 192.0.2.1/32 dev lo && "
                                 "ip address add 192.0.2.2/32 dev lo";

    if (unshare(CLONE_NEWNET) != 0)
        skip_test("no network namespace can be made");
    output_of(process_start(ARGS("sh", "-c", set_up), NULL));
    site_start(ARGS("--listen", "192.0.2.1:0", "--advertise", "192.0.2.1"));

    const char *exports =
        output_of(user_cli(ALICE, "job", "create", "a", "--torch", "--allow", "192.0.2.0/24"));
    for (const char *const *source = ARGS("192.0.2.1", "192.0.2.2"); *source; source++) {
        ck_assert(answers_a_ping(dial_as(ALICE, *source, exports)));
        ck_assert(!answers_a_ping(dial_as(BOB, *source, exports)));
    }

    daemon_hold(&the_daemon);
    close(dial_as(ALICE, "192.0.2.2", exports));

    int fd = dial_as(BOB, "192.0.2.2", exports);
    ck_assert(raw_write(fd, TORCH_GREETING, TORCH_GREETING_SIZE));
    close(fd);
    daemon_let_go(&the_daemon);
    process_wait_line(the_daemon.process, "it hung up before");
    /* Alice only checked that the port is open, which is nothing to warn of. */
    ck_assert_ptr_null(strstr(strstr(the_daemon.process->err, "hung up") + 1, "hung up"));
}
END_TEST

/* Start the site at 192.0.2.1, and move this process to the host 192.0.2.2, which is returned. */
static struct process *go_to_another_host(void)
{
    static const char here[] =
        "ip link set lo up && ip link add name a type veth peer name b netns $0 && "
        "ip address add 192.0.2.1/24 dev a && ip link set dev a up";
    static const char there[] = "ip address add 192.0.2.2/24 dev b && ip link set dev b up";

    if (unshare(CLONE_NEWNET) != 0)
        skip_test("no network namespace can be made");

    struct process *host =
        process_start(ARGS("unshare", "--net", "sh", "-c", "echo up; exec sleep 600"), NULL);
    process_wait_line(host, "up");
    output_of(process_start(ARGS("sh", "-c", here, formatted("%d", (int)host->pid)), NULL));
    site_start(ARGS("--listen", "192.0.2.1:0", "--advertise", "192.0.2.1"));

    int network = open(formatted("/proc/%d/ns/net", (int)host->pid), O_RDONLY | O_CLOEXEC);
    ck_assert_int_eq(setns(network, CLONE_NEWNET), 0);
    output_of(process_start(ARGS("sh", "-c", there), NULL));
    return host;
}

START_TEST(another_host_is_admitted_by_its_address_alone)
{
    struct process *host = go_to_another_host();
    const char *listed =
        output_of(admin_cli("job", "create", "a", "--torch", "--allow", "192.0.2.2"));
    const char *other =
        output_of(admin_cli("job", "create", "b", "--torch", "--allow", "192.0.2.3"));
    ck_assert(answers_a_ping(dial_as(BOB, "192.0.2.2", listed)));
    ck_assert(!answers_a_ping(dial_as(0, "192.0.2.2", other)));
    process_free(host);
}
END_TEST

/* Over TCP, with the cluster key, the daemon cannot tell whose job it is. */
START_TEST(rdzv_run_owns_the_port_that_it_opens)
{
    static const char rank[] =
        "echo \"export MASTER_ADDR='$MASTER_ADDR' export MASTER_PORT='$MASTER_PORT'\"; "
        "exec \"$0\" wait never";

    site_start(NULL);
    for (const char *const *endpoint = ARGS(the_daemon.endpoint, the_site.socket); *endpoint;
         endpoint++) {
        struct process *launcher =
            start_as(ALICE, ALICE, ALICE,
                     ARGS(shared_program(RDZV_RUN), "-n", "1", "-e", *endpoint, "--torch",
                          "--no-relay", "sh", "-c", rank, the_site_cli()),
                     ARGS(formatted("RDZV_TOKEN=%s", first_line(the_site.key_file))));
        process_wait_line(launcher, "MASTER_PORT");
        ck_assert(torch_port_admits(launcher->out, ALICE));
        ck_assert(!torch_port_admits(launcher->out, BOB));
        process_free(launcher);
    }
}
END_TEST

static void assert_launcher_names_no_owner(const char *endpoint, const char *flag,
                                           const char *variable)
{
    static const char rank[] = "\"$0\" job show \"$RDZV_JOB\" --json | tr -d ' '";

    assert_contains(
        output_of(start_as(ALICE, ALICE, ALICE,
                           ARGS(shared_program(RDZV_RUN), "-n1", "--torch", "--no-relay", "-e",
                                endpoint, flag, "sh", "-c", rank, the_site_cli()),
                           ARGS(variable))),
        "\"owner\":null");
}

/* A container's user ID is somebody else's on the daemon's host, and an owner has quotas. */
START_TEST(rdzv_run_names_no_owner_from_another_host_or_for_its_own_daemon)
{
    struct process *host = go_to_another_host();

    assert_launcher_names_no_owner(
        formatted("192.0.2.1%s",
                  strrchr(process_wait_line(the_daemon.process, "on 192.0.2.1"), ':')),
        "--", formatted("RDZV_TOKEN=%s", first_line(the_site.key_file)));
    output_of(process_start(ARGS("ip", "link", "set", "lo", "up"), NULL));
    assert_launcher_names_no_owner("127.0.0.1:0", "--serve", NULL);
    process_free(host);
}
END_TEST

START_TEST(a_member_of_the_admin_group_gets_into_the_port_that_they_opened)
{
    site_start(ARGS("--admin-group", "61100"));

    const char *const *create =
        ARGS(the_site_cli(), "-e", the_site.socket, "job", "create", "a", "--torch");
    const char *exports = output_of(start_as(BOB, BOB, OPERATORS, create, NULL));
    ck_assert(torch_port_admits(exports, BOB));
    ck_assert(!torch_port_admits(exports, ALICE));
    ck_assert_str_eq(output_of(start_as(BOB, BOB, OPERATORS, create, NULL)), exports);
}
END_TEST

void add_user_tests(Suite *suite)
{
    add_root_case(
        suite, "users",
        TESTS(another_user_on_the_socket_is_refused, a_user_sees_and_makes_only_jobs_of_their_own,
              only_admins_make_and_remove_slurms_jobs,
              the_admin_group_counts_as_primary_and_as_supplementary,
              root_may_lend_the_key_to_a_group,
              a_users_jobs_and_ports_are_counted_and_others_are_not_hurt,
              a_port_that_has_rested_no_longer_counts,
              a_pytorch_port_admits_its_owner_and_only_from_the_listed_addresses,
              pytorch_ports_without_a_key_admit_the_daemons_user_and_root,
              insecure_opens_a_pytorch_port_unless_there_is_a_key_or_own_user_only,
              a_peer_at_any_of_this_hosts_addresses_is_local,
              another_host_is_admitted_by_its_address_alone, rdzv_run_owns_the_port_that_it_opens,
              rdzv_run_names_no_owner_from_another_host_or_for_its_own_daemon,
              a_member_of_the_admin_group_gets_into_the_port_that_they_opened));
}

/* SPDX-License-Identifier: MIT */
/* Node 0 of an elastic job dies or stalls while node 1 probes its port for PyTorch. */
#include <stdlib.h>
#include <sys/stat.h>

#include "tests/integration/run/launch.h"
#include "tests/lib/daemon.h"

static struct daemon rdzvd;
static const char *folder;

/* It passes the launcher's commands on to the real relay, but vouch only once "go" exists. */
static const char slow_relay[] =
    "#!/bin/sh\n"
    "while read -r command; do\n"
    "    case $command in *vouch*)\n"
    "        echo held >&2\n"
    "        while [ ! -e $FOLDER/go ] && kill -0 $PPID; do sleep 0.01; done\n"
    "    esac\n"
    "    printf '%s\\n' \"$command\"\n"
    "done | $RELAY \"$@\"\n";

struct pair {
    struct process *first, *second;
    pid_t first_relay;
};

static struct process *start_node(const char *launcher)
{
    static const char script[] = "echo node $GROUP_RANK of $GROUP_WORLD_SIZE;"
                                 "until [ -e $FOLDER/done ]; do sleep 0.05; done";
    const struct process_options options = {.env =
                                                ARGS(rdzvd.variable, formatted("FOLDER=%s", folder),
                                                     formatted("RELAY=%s", RDZV_RELAY))};

    return process_start(
        ARGS(launcher, "-n1", "-jtrain", "--torch", "--nodes=1:2", "sh", "-c", script), &options);
}

static void wait_for_verdict(const char *pattern)
{
    ck_assert(try_script(formatted("until %s -e %s job show train | grep '%s'; do sleep 0.01; done",
                                   STORE_CLI, rdzvd.endpoint, pattern)));
}

static void create_file(const char *name)
{
    write_file(formatted("%s/%s", folder, name), "", 0);
}

/* Returns once node 0 waits for the result of node 1's probe, which has yet to begin. */
static struct pair start_pair(const char *resume_grace)
{
    struct pair pair;

    rdzvd = daemon_start(ARGS("--resume-grace", resume_grace));
    folder = temp_folder();

    const char *relay = formatted("%s/rdzv-relay", folder);
    write_file(relay, slow_relay, strlen(slow_relay));
    ck_assert_int_eq(chmod(relay, 0700), 0);
    ck_assert(try_script(formatted("cp %s %s", RDZV_RUN, folder)));

    pair.first = start_node(RDZV_RUN);
    wait_for_verdict("1 wait");
    pair.first_relay = first_child(pair.first->pid);
    pair.second = start_node(formatted("%s/rdzv-run", folder));
    process_wait_line(pair.second, "held");
    wait_for_verdict("rank 1 ([^)]*) has not entered it");
    return pair;
}

static void finish_pair(const struct pair *pair, int first_status)
{
    create_file("done");
    assert_exits(pair->first, first_status);
    assert_exits(pair->second, 0);
    ck_assert_ptr_null(strstr(pair->second->err, "cannot use node 0's port"));
    process_free(pair->first);
    process_free(pair->second);
    daemon_stop(&rdzvd);
}

/* The grace lets node 1 find the port closed before the daemon has lost node 0. */
START_TEST(a_port_that_died_with_node_0_costs_no_other_node)
{
    struct pair pair = start_pair("2s");

    process_signal(pair.first, SIGKILL);
    wait_until_gone(pair.first_relay);
    create_file("go");
    process_wait_line(pair.second, "node 0 of 1");
    assert_contains(pair.second->err, "lost node 0 (");
    finish_pair(&pair, 128 + SIGKILL);
}
END_TEST

/* The grace lets node 0 connect again without its relay, however slow the machine is. */
START_TEST(a_port_that_died_with_the_relay_of_node_0_costs_no_other_node)
{
    struct pair pair = start_pair("30s");

    ck_assert_int_eq(kill(pair.first_relay, SIGKILL), 0);
    create_file("go");
    process_wait_line(pair.second, "node 0 of 1");
    assert_contains(pair.second->err,
                    formatted("rdzv-run: node 0 (%s): rdzv-relay (pid %d) was killed", host_name(),
                              pair.first_relay));
    finish_pair(&pair, 125);
}
END_TEST

START_TEST(a_stall_of_node_0_that_outlasts_the_probe_costs_no_node)
{
    if (!getenv("RDZV_TEST_FULL"))
        skip_test("it waits out a long limit: set RDZV_TEST_FULL=1");

    struct pair pair = start_pair("30s");

    ck_assert_int_eq(kill(pair.first_relay, SIGSTOP), 0);
    create_file("go");
    wait_for_verdict("rank 0 ([^)]*) has not entered it");
    ck_assert_int_eq(kill(pair.first_relay, SIGCONT), 0);
    process_wait_line(pair.second, "node 1 of 2");
    finish_pair(&pair, 0);
}
END_TEST

void add_probing_tests(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "probing");

    tcase_add_test(tcase, a_port_that_died_with_node_0_costs_no_other_node);
    tcase_add_test(tcase, a_port_that_died_with_the_relay_of_node_0_costs_no_other_node);
    tcase_add_test(tcase, a_stall_of_node_0_that_outlasts_the_probe_costs_no_node);
}

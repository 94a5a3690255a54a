/* SPDX-License-Identifier: MIT */
/* Child jobs, as the holder of their parent's token makes and sees them through store-cli. */
#include <signal.h>

#include "tests/integration/security/site.h"

#define new_child(token, parent, ...) \
    token_cli(token, "job", "create", parent, "--child", __VA_ARGS__)

START_TEST(a_token_makes_children_that_outlast_an_upgrade_and_end_with_their_parent)
{
    site_start(NULL);

    const char *token = create_job("a");
    const char *exports = output_of(new_child(token, "a", "--torch"));
    const char *of_child = exported(exports, "RDZV_TOKEN");

    ck_assert_str_eq(exported(exports, "RDZV_JOB"), "a.1");
    ck_assert_str_eq(output_of(token_cli(token, "job", "create", "a.1")), exports);
    assert_prints(token_cli(token, "-j", "a.1", "add", "n", "1"), 0, "1\n");

    ck_assert_int_eq(kill(the_daemon.process->pid, SIGUSR2), 0);
    process_wait_line(the_daemon.process, "upgrading in place");
    ck_assert_str_eq(output_of(token_cli(token, "job", "env", "a.1")), exports);
    assert_prints(token_cli(of_child, "add", "n", "1"), 0, "2\n");
    assert_complains(token_cli(of_child, "-j", "a", "get", "n"), 5, "may not enter");
    assert_complains(token_cli(token, "-j", "a.2", "get", "n"), 1, "there is no job \"a.2\"");
    ck_assert_str_eq(exported(output_of(new_child(token, "a", "--ttl=1h")), "RDZV_JOB"), "a.2");

    assert_prints(admin_cli("job", "destroy", "a"), 0, "");
    assert_complains(token_cli(of_child, "get", "n"), 5, "this token's job is gone");
    ck_assert_int_eq(status_field("jobs"), 1);
}
END_TEST

START_TEST(the_parents_name_shows_and_aborts_what_waits_in_a_child)
{
    site_start(NULL);

    const char *token = create_job("a");
    create_job("a.1");
    output_of(new_child(token, "a", "--ttl=1h"));

    struct process *rank =
        token_cli(token, "-j", "a.2", "barrier", "epoch", "--rank=1", "--size=2");
    const char *report;
    do
        report = output_of(token_cli(token, "job", "show", "a"));
    while (!strstr(report, "job a.2: group \"epoch\": forming"));
    assert_contains(report, "\njob a: waiting");
    assert_contains(report, "\njob a.2: waiting, child of a");
    assert_contains(report, "in join");

    const char *list = output_of(admin_cli("jobs"));
    const char *parent = strstr(list, "\na "), *child = strstr(list, "\n  a.2 ");
    ck_assert_msg(parent && parent < child && child < strstr(list, "\na.1 "), "%s", list);

    assert_prints(token_cli(token, "job", "abort", "a", "enough"), 0, "");
    assert_complains(rank, 6, "enough");
    assert_contains(output_of(token_cli(token, "job", "show", "a")), "in join");
}
END_TEST

/* No owner's quota covers this job, and a port that is given back is not free for a while. */
START_TEST(a_token_cannot_use_up_the_ports_by_giving_them_back)
{
    site_start(ARGS("--max-owner-ports", "2"));

    const char *token = create_job("a");
    output_of(new_child(token, "a", "--torch"));
    output_of(new_child(token, "a", "--torch"));
    assert_prints(token_cli(token, "job", "destroy", "a.1"), 0, "");
    assert_complains(new_child(token, "a", "--torch"), 7, "max-owner-ports");
    assert_contains(output_of(new_child(create_job("b"), "b", "--torch")), "MASTER_PORT");
}
END_TEST

void add_child_tests(Suite *suite)
{
    add_site_case(suite, "children",
                  TESTS(a_token_makes_children_that_outlast_an_upgrade_and_end_with_their_parent,
                        the_parents_name_shows_and_aborts_what_waits_in_a_child,
                        a_token_cannot_use_up_the_ports_by_giving_them_back));
}

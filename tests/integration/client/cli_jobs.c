/* SPDX-License-Identifier: MIT */
/* store-cli's commands about the daemon and its jobs. */
#include <jansson.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/integration/client/cli.h"
#include "tests/integration/client/raw.h"

/* The result lives until the test ends. */
static const char *output_of(struct process *process)
{
    assert_exits(process, 0);

    const char *output = formatted("%s", process->out);
    process_free(process);
    return output;
}

static json_t *json_of(struct process *process)
{
    json_t *json = json_loads(output_of(process), 0, NULL);

    ck_assert_ptr_nonnull(json);
    return json;
}

START_TEST(create_prints_variables_that_lead_to_the_job)
{
    static const char script[] = "eval \"$(\"$0\" job create train --owner root --ttl 2h "
                                 "--peer-timeout never --resume-grace 3s)\" && \"$0\" set a b";
    json_int_t ttl_ms;
    json_int_t grace_ms;
    json_int_t owner;

    assert_prints(process_start(ARGS("sh", "-c", script, STORE_CLI), NULL), 0, "");
    assert_cli("b", "-j", "train", "get", "a");

    const char *exports = output_of(cli_start("job", "env", "train"));
    assert_contains(exports, "export RDZV_JOB='train'\n");
    assert_contains(exports, formatted("export RDZV_ENDPOINT='%s'\n", the_daemon.endpoint));

    json_t *report = json_of(cli_start("job", "show", "train", "--json"));
    ck_assert_int_eq(json_unpack(report, "{sIsIsIsn}", "owner", &owner, "ttl_ms", &ttl_ms,
                                 "resume_grace_ms", &grace_ms, "peer_timeout_ms"),
                     0);
    ck_assert_int_eq(owner, 0);
    ck_assert_int_eq(ttl_ms, 7200000);
    ck_assert_int_eq(grace_ms, 3000);
    json_decref(report);
    await_report("train", "ttl 2h, peer-timeout never, resume-grace 3s");
    await_report("train", "owner root");
    assert_cli_fails(2, "no user", "job", "create", "other", "--owner", "no such user");

    assert_cli("", "job", "destroy", "train");
    assert_cli_fails(1, "train", "job", "show", "train");
}
END_TEST

START_TEST(status_counts_all_jobs_and_jobs_lists_them_in_order)
{
    enum {
        JOBS = 600
    };
    json_int_t count;

    for (int i = 0; i < JOBS; i++) {
        setenv("RDZV_JOB", formatted("job-%d", i), 1);
        rdzv_client_free(connected_client());
    }

    json_t *json = json_of(cli_start("--json", "status"));
    ck_assert_int_eq(json_unpack(json, "{sI}", "jobs", &count), 0);
    ck_assert_int_eq(count, JOBS + 1);
    json_decref(json);
    assert_contains(output_of(cli_start("status")), "version       " PACKAGE_VERSION "\n");

    json = json_of(cli_start("--json", "jobs"));
    json_t *jobs = json_object_get(json, "jobs");
    ck_assert_uint_eq(json_array_size(jobs), JOBS + 1);
    for (size_t i = 0; i < JOBS; i++) {
        json_t *name = json_object_get(json_array_get(jobs, i + 1), "name"); /* After "default". */

        ck_assert_str_eq(json_string_value(name), formatted("job-%zu", i));
    }
    json_decref(json);

    const char *table = output_of(cli_start("jobs"));
    assert_contains(table, "NAME     OWNER  AGE");
    assert_contains(table, "\njob-599  ");
}
END_TEST

START_TEST(show_says_who_waits_for_what_in_plain_text)
{
    struct process *barrier = cli_start("barrier", "gate\033", "--rank", "1", "--size", "3");
    struct process *wait = cli_start("wait", "\033[2Jkey");

    await_report("default", "\"\\x1b[2Jkey\"");
    await_report("default", "forming");

    const char *report = output_of(cli_start("job", "show", "default"));
    ck_assert_ptr_null(strchr(report, '\033'));
    assert_contains(formatted("%.*s", (int)strcspn(report, "\n"), report), "ranks 0,2");
    assert_contains(report, "group \"gate\\x1b\": forming, size 3");
    assert_contains(report, formatted(" %d  connected", (int)barrier->pid));
    assert_contains(report, formatted(" %d  wait", (int)wait->pid));
    process_free(barrier);
    process_free(wait);
}
END_TEST

START_TEST(abort_fails_waits_until_reset_and_keeps_the_evidence)
{
    struct process *wait = cli_start("wait", "evidence");

    assert_cli("", "set", "a", "b");
    await_report("default", "\"evidence\"");
    assert_cli("", "job", "abort", "default", "bad node");
    assert_complains(wait, 6, "bad node");
    assert_cli_fails(6, "bad node", "barrier", "b", "--rank", "0", "--size", "1");
    assert_contains(strstr(output_of(cli_start("job", "show", "default")), "before the abort"),
                    "\"evidence\"");

    assert_cli("", "job", "reset", "default");
    assert_cli("", "keys");
    assert_cli("", "barrier", "b", "--rank", "0", "--size", "1");
}
END_TEST

START_TEST(reset_needs_force_to_expel_clients)
{
    struct rdzv_client *client = connected_client();
    struct rdzv_group *group = join(client, NULL, 0, 1);
    struct process *wait = cli_start("wait", "never");

    await_report("default", "\"never\"");
    assert_cli_fails(7, "--force", "job", "reset", "default");
    assert_ok(rdzv_group_barrier(group, 0));
    assert_cli("", "job", "reset", "default", "--force");
    assert_complains(wait, 6, "reset");
    assert_fails(rdzv_set(client, rdzv_str("a"), rdzv_str("")), RDZV_ERR_ABORTED, "reset");
    assert_fails(rdzv_group_status(group), RDZV_ERR_ABORTED, "reset");
    rdzv_client_free(client);
}
END_TEST

START_TEST(exports_stay_text_whatever_the_daemon_says)
{
    static const char script[] =
        "eval \"$(\"$0\" -e \"$1\" job env a)\" && printf %s \"$RDZV_JOB\"";
    static const char answer[] = "{\"env\": {\"RDZV_JOB\": \"a'$(echo b)`\", \"X;echo\": \"c\"}}";
    struct listener listener = raw_listen();
    struct process *shell =
        process_start(ARGS("sh", "-c", script, STORE_CLI, listener.endpoint), NULL);
    int fd = raw_accept_client(&listener);

    raw_read_request(fd);
    raw_send_welcome(fd, RDZV_NEVER, 0);
    raw_send_reply(
        fd, &(struct rdzv_wire_reply){.id = raw_read_request(fd).id, .body = rdzv_str(answer)});
    assert_prints(shell, 0, "a'$(echo b)`");
    close(fd);
}
END_TEST

void add_cli_job_tests(Suite *suite)
{
    add_daemon_case(suite, "cli_jobs",
                    TESTS(create_prints_variables_that_lead_to_the_job,
                          status_counts_all_jobs_and_jobs_lists_them_in_order,
                          show_says_who_waits_for_what_in_plain_text,
                          abort_fails_waits_until_reset_and_keeps_the_evidence,
                          reset_needs_force_to_expel_clients,
                          exports_stay_text_whatever_the_daemon_says));
}

/* SPDX-License-Identifier: MIT */
/* The Slurm hook, run with the variables that Slurm documents. tests/system/slurm uses Slurm. */
#include <sys/stat.h>
#include <unistd.h>

#include "tests/integration/security/site.h"

static const char *the_hook;

static void start_cluster(void)
{
    site_start(NULL);
    the_site_cli();

    const char *folder = the_site.folder;
    const char *script = output_of(process_start(
        ARGS("sed", formatted("s|@[a-z]*dir@|%s|g", folder), source_path("systemd/slurm-hook.in")),
        NULL));
    const char *settings = formatted("head_socket=%s\nendpoint=%s\ntoken_dir=%s/tokens\ntimeout=0\n"
                                     "logger() { :; }\n",
                                     the_site.socket, the_daemon.endpoint, folder);
    const char *settings_path = formatted("%s/slurm-hook.conf", folder);

    the_hook = formatted("%s/slurm-hook", folder);
    write_file(the_hook, script, strlen(script));
    write_file(settings_path, settings, strlen(settings));
    ck_assert(chmod(the_hook, 0644) == 0 && chmod(settings_path, 0644) == 0);
    assert_cli("", "keygen", "--node", formatted("%s/node.token", folder), "--token-file",
               the_site.key_file);
}

#define HOOK_VARIABLES(context, job, owner, extra)                                         \
    ARGS(formatted("SLURM_SCRIPT_CONTEXT=%s", context), formatted("SLURM_JOB_ID=%s", job), \
         formatted("SLURM_JOB_UID=%u", (unsigned)(owner)), extra)

static struct process *hook(const char *context, const char *job, const char *variable)
{
    return process_start(
        ARGS("sh", the_hook),
        &(struct process_options){.env = HOOK_VARIABLES(context, job, geteuid(), variable)});
}

static void run_quietly(const char *context, uid_t owner)
{
    struct process *run =
        process_run(ARGS("sh", the_hook),
                    &(struct process_options){.env = HOOK_VARIABLES(context, "7", owner, NULL)});

    ck_assert_str_eq(run->err, "");
    assert_prints(run, 0, "");
}

static const char *token_path(void)
{
    return formatted("%s/tokens/slurm-7.token", the_site.folder);
}

static const char *task_lines(void)
{
    return formatted(
        "unset RDZV_JOB\nunset RDZV_ENDPOINT\nunset RDZV_TOKEN\nunset RDZV_TOKEN_FILE\n"
        "export RDZV_JOB=slurm-7\nexport RDZV_ENDPOINT=%s\nexport RDZV_TOKEN_FILE=%s\n",
        the_daemon.endpoint, token_path());
}

START_TEST(a_job_and_its_token_last_from_prolog_to_epilog)
{
    start_cluster();

    const char *leftover = create_job("slurm-7");
    run_quietly("prolog_slurmctld", geteuid());
    run_quietly("prolog_slurmd", geteuid());
    assert_prints(hook("prolog_task", "7", NULL), 0, task_lines());

    const char *token = first_line(token_path());
    const char *report = output_of(token_cli(token, "job", "show", "slurm-7", "--json"));
    assert_contains(report, formatted("\"owner\": %u", geteuid()));
    assert_contains(report, "\"ttl_ms\": null");
    assert_complains(token_cli(leftover, "-j", "slurm-7", "add", "n", "1"), 5, "is gone");
    assert_contains(output_of(token_cli(token, "job", "create", "slurm-7", "--child")),
                    "slurm-7.1");

    for (int repeat = 0; repeat < 2; repeat++) {
        run_quietly("epilog_slurmd", geteuid());
        run_quietly("epilog_slurmctld", geteuid());
    }
    ck_assert_int_ne(access(token_path(), F_OK), 0);
    ck_assert_int_eq(status_field("jobs"), 1);
    assert_complains(token_cli(token, "-j", "slurm-7", "add", "n", "1"), 5, "is gone");
}
END_TEST

START_TEST(a_task_keeps_its_users_choice_but_not_another_jobs)
{
    start_cluster();
    run_quietly("prolog_slurmctld", geteuid());
    run_quietly("prolog_slurmd", geteuid());
    assert_prints(hook("prolog_task", "7", "RDZV_JOB=mine"), 0, "");
    assert_prints(hook("prolog_task", "7", "RDZV_JOB=slurm-7"), 0, "");
    assert_prints(hook("prolog_task", "7", "RDZV_JOB=slurm-7.1"), 0, "");
    assert_prints(hook("prolog_task", "7", "RDZV_JOB=slurm-6.1"), 0, task_lines());
    assert_prints(hook("prolog_task", "7", "RDZV_JOB=slurm-6"), 0, task_lines());
    ck_assert_ptr_null(strstr(output_of(hook("prolog_task", "8", "RDZV_JOB=slurm-7")), "export"));
}
END_TEST

START_TEST(components_share_their_leaders_job_and_a_node)
{
    static const char leader[] = "SLURM_HET_JOB_ID=7";

    start_cluster();

    struct process *waiting = hook("prolog_slurmctld", "8", leader);
    assert_prints(hook("prolog_slurmctld", "7", leader), 0, "");
    assert_prints(waiting, 0, "");
    ck_assert_ptr_null(strstr(output_of(admin_cli("jobs")), "slurm-8"));

    assert_prints(hook("prolog_slurmd", "8", leader), 0, "");
    assert_prints(hook("prolog_task", "7", "SLURM_HET_JOB_ID=3"), 0, task_lines());

    assert_prints(hook("prolog_slurmd", "7", leader), 0, "");
    assert_prints(hook("epilog_slurmd", "8", leader), 0, "");
    assert_prints(hook("epilog_slurmctld", "8", leader), 0, "");
    assert_prints(token_cli(first_line(token_path()), "-j", "slurm-7", "add", "n", "1"), 0, "1\n");

    assert_prints(hook("epilog_slurmd", "7", leader), 0, "");
    ck_assert_int_eq(rmdir(formatted("%s/tokens", the_site.folder)), 0);
}
END_TEST

START_TEST(an_absent_daemon_is_reported_and_fails_no_hook)
{
    start_cluster();
    ck_assert_int_eq(unlink(the_site.socket + strlen("unix:")), 0);
    assert_complains(hook("prolog_slurmctld", "7", NULL), 0, "prolog_slurmctld of slurm-7: ");
    assert_complains(hook("prolog_slurmd", "7", NULL), 0, "there is no job \"slurm-7\"");
    ck_assert_ptr_null(strstr(output_of(hook("prolog_task", "7", NULL)), "export"));
    assert_complains(hook("epilog_slurmctld", "7", NULL), 0, "epilog_slurmctld of slurm-7: ");

    assert_complains(hook("prolog_slurmd", "../7", NULL), 2, "a number in SLURM_JOB_ID");
    assert_complains(hook("", "7", NULL), 2, "SLURM_SCRIPT_CONTEXT");
}
END_TEST

START_TEST(only_the_jobs_user_gets_its_token)
{
    start_cluster();
    run_quietly("prolog_slurmctld", ALICE);
    run_quietly("prolog_slurmd", ALICE);

    const char *const *task = HOOK_VARIABLES("prolog_task", "7", ALICE, NULL);
    const char *const *add = ARGS(the_site_cli(), "-e", the_daemon.endpoint, "-j", "slurm-7",
                                  "--token-file", token_path(), "add", "n", "1");
    assert_prints(start_as(ALICE, ALICE, ALICE, ARGS("sh", the_hook), task), 0, task_lines());
    assert_prints(start_as(ALICE, ALICE, ALICE, add, NULL), 0, "1\n");
    ck_assert_ptr_null(
        strstr(output_of(start_as(BOB, ALICE, ALICE, ARGS("sh", the_hook), task)), "export"));
    assert_complains(start_as(BOB, ALICE, ALICE, add, NULL), 2, "Permission denied");
}
END_TEST

START_TEST(with_a_credential_the_head_node_reaches_whichever_daemon_is_active)
{
    start_cluster();
    ck_assert(try_script(formatted(
        "printf '%%s\\n' head_socket=unix:@absent head_credential=%s endpoint=no..name,%s "
        ">>%s/slurm-hook.conf",
        the_site.key_file, the_daemon.endpoint, the_site.folder)));
    run_quietly("prolog_slurmctld", geteuid());
    run_quietly("prolog_slurmd", geteuid());
    assert_prints(hook("prolog_task", "7", NULL), 0, task_lines());
    run_quietly("epilog_slurmctld", geteuid());
    ck_assert_int_eq(status_field("jobs"), 1);
}
END_TEST

void add_slurm_tests(Suite *suite)
{
    add_site_case(suite, "slurm",
                  TESTS(a_job_and_its_token_last_from_prolog_to_epilog,
                        a_task_keeps_its_users_choice_but_not_another_jobs,
                        components_share_their_leaders_job_and_a_node,
                        with_a_credential_the_head_node_reaches_whichever_daemon_is_active,
                        an_absent_daemon_is_reported_and_fails_no_hook));
    add_root_case(suite, "slurm_users", TESTS(only_the_jobs_user_gets_its_token));
}

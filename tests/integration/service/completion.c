/* SPDX-License-Identifier: MIT */
/* What bash offers after a partial command. */
#include <unistd.h>

#include "tests/integration/service/fixture.h"

struct line {
    const char *typed, *offered;
};

static const struct line cli_lines[] = {
    {"jo", "jobs job"},
    {"-t 5s --json p", "push pop"},
    {"job ", "create env show log abort reset destroy"},
    {"job show tr", "train"},
    {"job log --by-host tr", "train"},
    {"job log --since y", "yesterday"},
    {"get -j d", "default"},
    {"job create ", ""},
    {"get key --w", "--wait"},
    {"set key --w", ""},
    {"job reset train --f", "--force"},
    {"job show train --f", ""},
    {"job create --child new --c", "--child"},
    {"--token-file 'my key' job sh", "show"},
    {"--js", "--json"},
    {"job create new --owner roo", "root"},
};

static const struct line launcher_lines[] = {
    {"--hang", "--hang-timeout"},
    {"--nproc_per", "--nproc-per-node"},
    {"--logs", ""},
    {"-n ", "gpu cpu auto"},
    {"--nproc_per_node=g", "gpu"},
    {"-n4 --label --bind n", "none numa"},
    {"--nodes 2:4 --torch --torch-store e", "each-node"},
    {"--max-restarts ", ""},
    {"-j tr", "train"},
    {"--log-dir /de", "/dev"},
    {"--log-dir a\\ /de", ""},
    {"--log-dir '/de", "/dev"},
    {"--health-check \"check all\" --hang", "--hang-timeout"},
    {"-n 2 /dev/nul", "/dev/null"},
    {"-n 2 -- --hang", ""},
    {"-n 2 --standalone train.py --hang", ""},
};

/* store-cli lies beside the program, as it does once they are installed. */
static void check_lines(const char *name, const struct line *lines, size_t count)
{
    static const char script[] =
        "source \"$0\"; COMP_LINE=$3 COMP_POINT=${#3}; \"_${1//-/_}\" \"$2\"; "
        "echo -n \"${COMPREPLY[*]}\"";
    const char *bin = temp_folder();
    struct daemon daemon = daemon_start(NULL);
    struct process *create =
        process_run(ARGS(STORE_CLI, "-e", daemon.endpoint, "job", "create", "train"), NULL);

    assert_exits(create, 0);
    process_free(create);
    ck_assert_int_eq(symlink(STORE_CLI, formatted("%s/store-cli", bin)), 0);
    ck_assert_int_eq(symlink(RDZV_RUN, formatted("%s/rdzv-run", bin)), 0);
    for (size_t i = 0; i < count; i++) {
        struct process *bash = process_run(
            ARGS("bash", "-c", script, source_path(formatted("tools/%s/completion/%s", name, name)),
                 name, formatted("%s/%s", bin, name),
                 formatted("%s -e %s %s", name, daemon.endpoint, lines[i].typed)),
            NULL);

        ck_assert_msg(strcmp(bash->out, lines[i].offered) == 0 && bash->err_size == 0,
                      "after \"%s\": \"%s\" %s", lines[i].typed, bash->out, bash->err);
        process_free(bash);
    }
    daemon_stop(&daemon);
}

START_TEST(commands_options_and_jobs_are_completed)
{
    check_lines("store-cli", cli_lines, ARRAY_SIZE(cli_lines));
}
END_TEST

START_TEST(the_launchers_flags_values_and_program_are_completed)
{
    check_lines("rdzv-run", launcher_lines, ARRAY_SIZE(launcher_lines));
}
END_TEST

/* The completion's list of switches is the one thing that it does not take from the help. */
START_TEST(the_completion_knows_which_of_the_launchers_flags_take_a_value)
{
    static const char script[] =
        "source \"$0\"; program=$1; for flag in $(_rdzv_run_flags); do "
        "  [[ $(\"$program\" \"$flag\" 2>&1) == *'needs a value'* ]]; parser=$?; "
        "  _rdzv_run_takes_a_value \"$flag\"; (($? == parser)) && echo -n . || echo \"$flag\"; "
        "done";
    struct process *bash = process_run(
        ARGS("bash", "-c", script, source_path("tools/rdzv-run/completion/rdzv-run"), RDZV_RUN),
        NULL);

    ck_assert_msg(strspn(bash->out, ".") > 40 && !strchr(bash->out, '-'), "%s", bash->out);
    process_free(bash);
}
END_TEST

void add_completion_tests(TCase *tcase)
{
    tcase_add_test(tcase, commands_options_and_jobs_are_completed);
    tcase_add_test(tcase, the_launchers_flags_values_and_program_are_completed);
    tcase_add_test(tcase, the_completion_knows_which_of_the_launchers_flags_take_a_value);
}

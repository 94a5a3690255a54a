/* SPDX-License-Identifier: MIT */
/* What bash offers after a partial store-cli command. */
#include "tests/integration/service/fixture.h"

static const struct {
    const char *typed, *offered;
} lines[] = {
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
    {"--js", "--json"},
    {"job create new --owner roo", "root"},
};

START_TEST(commands_options_and_jobs_are_completed)
{
    static const char script[] = "source \"$0\"; COMP_LINE=$2 COMP_POINT=${#2}; _store_cli \"$1\"; "
                                 "echo -n \"${COMPREPLY[*]}\"";
    struct daemon daemon = daemon_start(NULL);
    struct process *create =
        process_run(ARGS(STORE_CLI, "-e", daemon.endpoint, "job", "create", "train"), NULL);

    assert_exits(create, 0);
    process_free(create);
    for (size_t i = 0; i < ARRAY_SIZE(lines); i++) {
        struct process *bash = process_run(
            ARGS("bash", "-c", script, source_path("tools/store-cli/completion/store-cli"),
                 STORE_CLI, formatted("store-cli -e %s %s", daemon.endpoint, lines[i].typed)),
            NULL);

        ck_assert_msg(strcmp(bash->out, lines[i].offered) == 0 && bash->err_size == 0,
                      "after \"%s\": \"%s\" %s", lines[i].typed, bash->out, bash->err);
        process_free(bash);
    }
    daemon_stop(&daemon);
}
END_TEST

void add_completion_tests(TCase *tcase)
{
    tcase_add_test(tcase, commands_options_and_jobs_are_completed);
}

/* SPDX-License-Identifier: MIT */
/* Runs Check suites the same way in every test program. */
#include "tests/lib/suite.h"

#include <fnmatch.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/lib/files.h"
#include "tests/lib/ranks.h"

enum {
    HANG_SECONDS = 120,
    EXIT_SKIPPED = 77,
};

/*
 * A test inherits the runner's handlers, which signal its whole process group. They would also run
 * in a child that the test signals before that child has called exec.
 */
static void drop_the_runners_handlers(void)
{
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
}

TCase *suite_add_case(Suite *suite, const char *name)
{
    TCase *tcase = tcase_create(name);

    tcase_set_timeout(tcase, HANG_SECONDS);
    tcase_add_checked_fixture(tcase, drop_the_runners_handlers, NULL);
    suite_add_tcase(suite, tcase);
    return tcase;
}

static bool affects_the_product(const char *variable)
{
    static const char *const patterns[] = {
        "RDZV_*",   "RANK=*",          "WORLD_SIZE=*",    "LOCAL_RANK=*", "LOCAL_WORLD_SIZE=*",
        "MASTER_*", "TORCHELASTIC_*",  "GROUP_*",         "OMPI_*",       "PMI_*",
        "PMIX_*",   "SLURM_*",         "NOTIFY_SOCKET=*", "LISTEN_*",     "JOURNAL_STREAM=*",
        "PET_*",    "TORCH_ELASTIC_*",
    };

    for (size_t i = 0; i < ARRAY_SIZE(patterns); i++) {
        if (fnmatch(patterns[i], variable, 0) == 0)
            return fnmatch("RDZV_TEST_*", variable, 0) != 0;
    }
    return false;
}

/* The tests may themselves run inside a job, whose daemon and ranks are none of their business. */
static void scrub_environment(void)
{
    char **kept = environ;

    for (char **variable = environ; *variable; variable++) {
        if (!affects_the_product(*variable))
            *kept++ = *variable;
    }
    *kept = NULL;
}

struct totals {
    int passed, failures, errors, skipped;
};

static struct totals count_results(SRunner *runner)
{
    TestResult **results = srunner_results(runner);
    struct totals totals = {0};

    for (int i = 0; i < srunner_ntests_run(runner); i++) {
        if (tr_rtype(results[i]) == CK_PASS)
            totals.passed++;
        else if (tr_rtype(results[i]) == CK_ERROR)
            totals.errors++;
        else if (strncmp(tr_msg(results[i]), SKIPPED_PREFIX, strlen(SKIPPED_PREFIX)) == 0)
            totals.skipped++;
        else
            totals.failures++;
    }
    free(results);
    return totals;
}

/*
 * Check knows no skipped test and would report a failure, so its log is shown instead, with an S
 * where it has an F. Only the log has each test's name and iteration.
 */
static void print_log(const char *path)
{
    const char *verbosity = getenv("CK_VERBOSITY");
    bool verbose = verbosity && strcmp(verbosity, "verbose") == 0;
    char *log = read_file(path, NULL), *rest = log;

    for (char *line; (line = strsep(&rest, "\n")) && fnmatch("Results for all*", line, 0) != 0;) {
        if (fnmatch("*:F:*: " SKIPPED_PREFIX "*", line, 0) == 0)
            strstr(line, ":F:")[1] = 'S';
        if (verbose || fnmatch("*:P:*: Passed", line, 0) != 0)
            puts(line);
    }
    free(log);
}

static int run_cases(SRunner *runner)
{
    scrub_environment();
    temp_root_create();
    srunner_set_log(runner, formatted("%s/check.log", temp_root()));
    srunner_run_all(runner, CK_SILENT);

    struct totals totals = count_results(runner);
    int failed = totals.failures + totals.errors, checks = totals.passed + failed;

    print_log(srunner_log_fname(runner));
    printf("%d%%: Checks: %d, Failures: %d, Errors: %d, Skipped: %d\n",
           100 * totals.passed / MAX(checks, 1), checks, totals.failures, totals.errors,
           totals.skipped);
    if (failed > 0)
        process_print_leftovers();
    temp_root_remove();

    if (checks > 0)
        return failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
    if (totals.skipped > 0)
        return EXIT_SKIPPED;
    puts("No test was selected: CK_RUN_CASE or CK_RUN_SUITE names nothing in this program.");
    return EXIT_FAILURE;
}

int suite_run(Suite *suite)
{
    SRunner *runner = srunner_create(suite);
    int status = rank_is_this_process() ? rank_main() : run_cases(runner);

    srunner_free(runner);
    return status;
}

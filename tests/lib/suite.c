/* SPDX-License-Identifier: MIT */
/* Runs Check suites the same way in every test program. */
#include "tests/lib/suite.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/lib/files.h"
#include "tests/lib/ranks.h"

enum {
    HANG_SECONDS = 120
};

TCase *suite_add_case(Suite *suite, const char *name)
{
    TCase *tcase = tcase_create(name);

    tcase_set_timeout(tcase, HANG_SECONDS);
    suite_add_tcase(suite, tcase);
    return tcase;
}

static bool affects_the_product(const char *variable)
{
    static const char *const patterns[] = {
        "RDZV_*",
        "RANK=*",
        "WORLD_SIZE=*",
        "LOCAL_RANK=*",
        "LOCAL_WORLD_SIZE=*",
        "MASTER_*",
        "TORCHELASTIC_*",
        "OMPI_COMM_*",
        "PMI_*",
        "PMIX_*",
        "SLURM_*",
        "NOTIFY_SOCKET=*",
        "LISTEN_*",
        "JOURNAL_STREAM=*",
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

static int run_cases(SRunner *runner)
{
    scrub_environment();
    temp_root_create();
    srunner_run_all(runner, CK_ENV);

    int failed = srunner_ntests_failed(runner);
    if (failed > 0)
        process_print_leftovers();
    temp_root_remove();
    return failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

int suite_run(Suite *suite)
{
    SRunner *runner = srunner_create(suite);
    int status = rank_is_this_process() ? rank_main() : run_cases(runner);

    srunner_free(runner);
    return status;
}

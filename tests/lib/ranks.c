/* SPDX-License-Identifier: MIT */
/* A function is named to a new process by its distance from rank_main(), which never changes. */
#include "tests/lib/ranks.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/lib/files.h"
#include "tests/lib/suite.h"

#define FUNCTION_VARIABLE "RDZV_TEST_RANK_FUNCTION"

enum {
    VARIABLES_MAX = 64
};

const char *rank_program(void)
{
    char path[PATH_MAX];
    ssize_t length = readlink("/proc/self/exe", path, sizeof(path));

    ck_assert_int_gt(length, 0);
    return formatted("%.*s", (int)length, path);
}

const char *rank_variable(rank_fn *function)
{
    return formatted(FUNCTION_VARIABLE "=%" PRIdPTR, (intptr_t)function - (intptr_t)rank_main);
}

struct process *rank_start(rank_fn *function, int rank, int size, const char *endpoint,
                           const char *const *env)
{
    const char *variables[VARIABLES_MAX] = {
        rank_variable(function),
        formatted("RDZV_RANK=%d", rank),
        formatted("RDZV_SIZE=%d", size),
        endpoint ? formatted("RDZV_ENDPOINT=%s", endpoint) : "RDZV_ENDPOINT",
    };

    for (size_t count = 4; env && *env; env++) {
        ck_assert_uint_lt(count, VARIABLES_MAX - 1);
        variables[count++] = *env;
    }
    return process_start(ARGS(rank_program()), &(struct process_options){.env = variables});
}

struct ranks ranks_start(rank_fn *function, int size, const char *endpoint, const char *const *env)
{
    struct ranks ranks = {.size = size};

    ck_assert_int_le(size, RANKS_MAX);
    for (int rank = 0; rank < size; rank++)
        ranks.process[rank] = rank_start(function, rank, size, endpoint, env);
    return ranks;
}

/* Looks at every rank, so that the one that failed is reported and not one that waits for it. */
static bool any_running(struct ranks *ranks)
{
    bool any = false;

    for (int rank = 0; rank < ranks->size; rank++) {
        struct process *process = ranks->process[rank];

        if (!process)
            continue;
        if (process_running(process))
            any = true;
        else if (process->status != 0)
            ck_abort_msg("rank %d ended with status %d:\n%.1500s", rank, process->status,
                         process->err);
    }
    return any;
}

void ranks_finish(struct ranks *ranks)
{
    uint64_t deadline = rdzv_now_ms() + PROCESS_WAIT_MS;

    while (any_running(ranks)) {
        if (rdzv_now_ms() > deadline)
            ck_abort_msg("some ranks never ended");
        usleep(5000);
    }
    for (int rank = 0; rank < ranks->size; rank++)
        ranks_kill(ranks, rank);
}

void ranks_kill(struct ranks *ranks, int rank)
{
    process_free(ranks->process[rank]);
    ranks->process[rank] = NULL;
}

void ranks_run(rank_fn *function, int size, const char *endpoint, const char *const *env)
{
    struct ranks ranks = ranks_start(function, size, endpoint, env);

    ranks_finish(&ranks);
}

bool rank_is_this_process(void)
{
    return getenv(FUNCTION_VARIABLE) != NULL;
}

static intptr_t number_variable(const char *name)
{
    const char *text = getenv(name);

    return text ? (intptr_t)strtoll(text, NULL, 10) : -1;
}

START_TEST(rank_body)
{
    rank_fn *function = (rank_fn *)((intptr_t)rank_main + number_variable(FUNCTION_VARIABLE));

    function((int)number_variable("RDZV_RANK"), (int)number_variable("RDZV_SIZE"));
}
END_TEST

int rank_main(void)
{
    Suite *suite = suite_create("rank");
    SRunner *runner = srunner_create(suite);

    setvbuf(stdout, NULL, _IOLBF, 0);
    tcase_add_test(suite_add_case(suite, "rank"), rank_body);
    srunner_set_fork_status(runner, CK_NOFORK);
    srunner_run_all(runner, CK_SILENT);
    if (srunner_ntests_failed(runner) == 0) {
        srunner_free(runner);
        return EXIT_SUCCESS;
    }

    TestResult *failure = srunner_failures(runner)[0];
    fprintf(stderr, "%s:%d: %s\n", tr_lfile(failure), tr_lno(failure), tr_msg(failure));
    /* What the interrupted function still holds is no leak worth reporting. */
    _exit(EXIT_FAILURE);
}

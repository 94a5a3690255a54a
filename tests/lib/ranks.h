/* SPDX-License-Identifier: MIT */
/*
 * Runs a function of the test program as the ranks of a job, each in a process of its own.
 *
 * A rank is a fresh run of the program, since ThreadSanitizer forbids threads after a threaded
 * fork. So it shares no memory with its test: pass what it needs in the environment. It has
 * RDZV_ENDPOINT, RDZV_RANK and RDZV_SIZE set, may use Check's assertions on its main thread, and
 * exits 0 if they hold. Its standard output is line-buffered, for process_wait_line().
 */
#pragma once

#include "tests/lib/process.h"

enum {
    RANKS_MAX = 64
};

typedef void rank_fn(int rank, int size);

struct ranks {
    int size;
    struct process *process[RANKS_MAX];
};

/** Start one rank. @p env is NULL, or changes as in struct process_options, which come last. */
struct process *rank_start(rank_fn *function, int rank, int size, const char *endpoint,
                           const char *const *env);

struct ranks ranks_start(rank_fn *function, int size, const char *endpoint, const char *const *env);

/** Require that every rank exits 0, except those given to ranks_kill(), and release them all. */
void ranks_finish(struct ranks *ranks);

/** Kill one rank with SIGKILL, and release it. */
void ranks_kill(struct ranks *ranks, int rank);

/** ranks_start() and ranks_finish(). */
void ranks_run(rank_fn *function, int size, const char *endpoint, const char *const *env);

/** To start ranks with a launcher instead: the program, and "NAME=value" for its environment. */
const char *rank_program(void);
const char *rank_variable(rank_fn *function);

/** For the suite's runner: whether this process is a rank, and its main function if so. */
bool rank_is_this_process(void);
int rank_main(void);

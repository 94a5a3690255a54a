/* SPDX-License-Identifier: MIT */
/* Runs a function, the "body", on each rank of a communicator: processes, threads, or both. */
#pragma once

#include <rdzv/coll.h>

#include "common/util.h"
#include "tests/lib/daemon.h"
#include "tests/lib/files.h"
#include "tests/lib/ranks.h"
#include "tests/lib/sanitizer.h"
#include "tests/lib/suite.h"

enum {
    JOB_SIZE_MAX = 8
};

/** How a job's ranks are set up. Zero selects each field's default. */
struct settings {
    int size;
    int threads;     /* Ranks in each process. The last process may have fewer. */
    int nodes;       /* Ranks are assigned round-robin to this many pretend nodes. */
    bool real_nodes; /* Ignore nodes, and let the library detect them. */
    enum rdzv_transport transport;
    int64_t timeout_ms; /* The communicator's. */
    int64_t resume_grace_ms;
    bool default_staging; /* Otherwise staging is so small that modest sizes take many rounds. */
    bool one_gpu;
    bool no_comm; /* The body makes its own communicator. */
    int argument; /* For the body to interpret. */
};

struct rank {
    struct settings settings;
    int rank, size;
    struct rdzv_client *client;
    struct rdzv_group *world;
    struct rdzv_comm *comm; /* Freed after the body, unless the body sets it to NULL. */
    struct CUstream_st *stream;
    int device;
    bool can_reduce; /* False on CUDA if NCCL would see two ranks on one GPU. */
};

typedef void body_fn(struct rank *self);

/** Start the job's processes. @p env is NULL, or more variables for the ranks. */
struct ranks job_start(const struct daemon *daemon, body_fn *body, struct settings settings,
                       const char *const *env);

/** Start just one of the job's processes, so that it can have variables of its own. */
struct process *job_start_process(const struct daemon *daemon, body_fn *body,
                                  struct settings settings, int process, const char *const *env);

/** Start a daemon and the job, and require that all ends well. */
void job_run(body_fn *body, struct settings settings, const char *const *env);

/** Wait until each process has printed a line with @p text. */
void job_await(const struct ranks *ranks, const char *text);

/** Whether RDZV_TEST_FULL asks for the cases that are too slow for every run. */
bool is_full_run(void);

/** The options that the rank's settings ask for. */
struct rdzv_comm_options comm_options(const struct rank *self);

/** A barrier of all ranks that goes through the daemon, and not through the communicator. */
void daemon_barrier(struct rank *self);

/** Whether this thread's calls are interrupted as soon as they wait. */
void set_interrupted(bool interrupted);

/* Check's assertions are for one thread only, so ranks use these. A failure ends the process. */

_Noreturn void rank_fail(const char *file, int line, const char *format, ...) PRINTF_LIKE(3);

void check_outcome(const char *file, int line, enum rdzv_status status, enum rdzv_status expected,
                   const char *text);

#define expect(condition) \
    ((condition) ? (void)0 : rank_fail(__FILE__, __LINE__, "expected %s", #condition))

#define expect_ok(call) check_outcome(__FILE__, __LINE__, call, RDZV_OK, NULL)

/** Require that the call fails with @p status, and that its error message contains @p text. */
#define expect_error(call, status, text) check_outcome(__FILE__, __LINE__, call, status, text)

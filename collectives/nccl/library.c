/* SPDX-License-Identifier: MIT */
/* Loads libnccl.so.2, and finds which calls its version has. */
#include "collectives/nccl/library.h"

#include <pthread.h>
#include <stdio.h>

#include "common/error.h"

#define LIBRARY "libnccl.so.2"

struct rdzv_nccl_calls rdzv_nccl;

static pthread_once_t load_once = PTHREAD_ONCE_INIT;
static char load_problem[RDZV_ERRMSG_MAX / 2];

static void load_newer_calls(void *library)
{
    static const struct {
        struct rdzv_symbol symbol;
        int since;
    } calls[] = {
        {{"ncclCommInitRankScalable", &rdzv_nccl.init_scalable}, NCCL_VERSION(2, 23, 0)},
        {{"ncclAlltoAll", &rdzv_nccl.all_to_all}, NCCL_VERSION(2, 28, 3)},
        {{"ncclGather", &rdzv_nccl.gather}, NCCL_VERSION(2, 28, 3)},
        {{"ncclScatter", &rdzv_nccl.scatter}, NCCL_VERSION(2, 28, 3)},
    };

    for (size_t i = 0; i < ARRAY_SIZE(calls); i++) {
        if (rdzv_nccl.version >= calls[i].since)
            rdzv_load_symbols(library, &calls[i].symbol, 1);
    }
}

static void load(void)
{
#define SYMBOL(call) {#call, &rdzv_nccl.call},
    static const struct rdzv_symbol symbols[] = {RDZV_NCCL_CALLS(SYMBOL)};

    /* If the process has already loaded this soname, from any path, dlopen() returns that copy. */
    void *library = dlopen(LIBRARY, RTLD_NOW);
    if (!library) {
        snprintf(load_problem, sizeof(load_problem),
                 "cannot load NCCL (%s): install it, or add its folder to LD_LIBRARY_PATH",
                 dlerror());
        return;
    }

    /* Versions before 2.14 have no non-blocking communicators, so they cannot be aborted safely. */
    if (rdzv_load_symbols(library, symbols, ARRAY_SIZE(symbols)) ||
        rdzv_nccl.ncclGetVersion(&rdzv_nccl.version) != ncclSuccess ||
        rdzv_nccl.version < NCCL_VERSION(2, 14, 0))
        snprintf(load_problem, sizeof(load_problem),
                 LIBRARY " is too old: install NCCL 2.14 or later");
    else
        load_newer_calls(library);
}

enum rdzv_status rdzv_nccl_load(void)
{
    pthread_once(&load_once, load);
    return load_problem[0] ? rdzv_fail(RDZV_ERR_UNSUPPORTED, "%s", load_problem) : RDZV_OK;
}

enum rdzv_status rdzv_nccl_check(ncclResult_t result, const char *call)
{
    if (result == ncclSuccess || result == ncclInProgress)
        return RDZV_OK;

    const char *last = rdzv_nccl.ncclGetLastError(NULL);
    return rdzv_fail(RDZV_ERR_GPU, "%s failed: %s%s%.300s", call,
                     rdzv_nccl.ncclGetErrorString(result), last && *last ? "; " : "",
                     last ? last : "");
}

ncclResult_t rdzv_nccl_state(ncclComm_t comm)
{
    ncclResult_t state = ncclSuccess;
    ncclResult_t result = rdzv_nccl.ncclCommGetAsyncError(comm, &state);
    int size;

    if (result != ncclSuccess || state != ncclSuccess)
        return result == ncclSuccess ? state : result;

    /*
     * Up to NCCL 2.25, a finished call leaves its job in the caller's thread-local storage until
     * the next call other than a poll. By then this thread may be gone, so make such a call now.
     */
    return rdzv_nccl.ncclCommCount(comm, &size);
}

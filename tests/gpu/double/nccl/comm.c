/* SPDX-License-Identifier: MIT */
/* A communicator's state: who is inside it, what is in progress, and its end. */
#include "tests/gpu/double/nccl/comm.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    POLL_US = 1000
};

static _Thread_local char last_error[256];

int loaded_version(void)
{
    return double_setting("GPU_DOUBLE_NCCL_VERSION", NCCL_VERSION_CODE, INT_MAX);
}

void require_version(const char *call, int since)
{
    if (since > 0 && loaded_version() < since)
        double_fatal(call, "this NCCL (version %d) does not have the call", loaded_version());
}

ncclResult_t fail(ncclResult_t result, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(last_error, sizeof(last_error), format, arguments);
    va_end(arguments);
    return result;
}

ncclResult_t planted_result(const char *call)
{
    return double_call_fails(call) ? fail(ncclSystemError, "%s was set to fail", call)
                                   : ncclSuccess;
}

static void claim(const char *call, ncclComm_t comm)
{
    if (!comm)
        double_fatal(call, "the communicator is NULL");
    if (atomic_exchange(&comm->in_call, true))
        double_fatal(call, "another thread is inside this communicator");
    if (comm->closing)
        double_fatal(call, "the communicator was already aborted or destroyed");
}

/*
 * These versions keep a non-blocking call's job in its caller's thread-local memory, and clear it
 * away not when it is polled but in the communicator's next call, on whichever thread that is.
 */
static bool keeps_jobs_in_threads(void)
{
    return loaded_version() >= NCCL_VERSION(2, 19, 0) && loaded_version() < NCCL_VERSION(2, 26, 0);
}

static void clear_job(const char *call, ncclComm_t comm)
{
    if (comm->job_thread != 0 && comm->job_thread != (pid_t)syscall(SYS_gettid))
        double_fatal(call, "the last call's job is still in another thread's memory");
    comm->job_thread = 0;
}

ncclResult_t comm_enter(const char *call, ncclComm_t comm)
{
    claim(call, comm);
    if (comm->state == ncclSuccess)
        clear_job(call, comm);
    if (comm->state == ncclInProgress)
        return fail(ncclInvalidArgument, "%s: the communicator's last call is in progress", call);
    return comm->state == ncclSuccess ? planted_result(call) : comm->state;
}

ncclResult_t comm_leave(ncclComm_t comm, ncclResult_t result)
{
    comm->in_call = false;
    return result;
}

ncclResult_t comm_start(ncclComm_t comm, ncclResult_t (*step)(ncclComm_t comm))
{
    comm->step = step;
    comm->state = ncclInProgress;
    comm->idle_polls = 1;
    comm->job_thread = !comm->blocking && keeps_jobs_in_threads() ? (pid_t)syscall(SYS_gettid) : 0;
    while (comm->blocking && (comm->state = step(comm)) == ncclInProgress)
        usleep(POLL_US);
    return comm->state;
}

static void close_one(ncclComm_t comm)
{
    check_name(comm);
    comm->closing = true;
    ring_doorbell(comm, comm->rank);
    double_await(comm->last_kernel);
    while (comm->graphs > 0)
        usleep(POLL_US);

    pthread_mutex_lock(&comm->running);
    munmap(comm->segment, segment_size(comm->size));
    pthread_mutex_unlock(&comm->running);

    retire_ids(comm);
    free(comm->batch);
    double_object_destroy(&comm->object);
}

void comm_close(ncclComm_t comm)
{
    if (comm->child)
        close_one(comm->child);
    close_one(comm);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    claim(__func__, comm);
    if (planted_result(__func__) != ncclSuccess)
        comm->state = ncclSystemError;
    if (comm->stalled)
        comm->state = ncclRemoteError;
    if (comm->state == ncclInProgress && comm->idle_polls > 0)
        comm->idle_polls--;
    else if (comm->state == ncclInProgress)
        comm->state = comm->step(comm);
    *asyncError = comm->state;
    return comm_leave(comm, ncclSuccess);
}

/** From NCCL 2.32, finalize is a barrier among the ranks of a host. */
static bool host_is_finalizing(ncclComm_t comm)
{
    struct member *members = comm->segment->members, *self = &members[comm->rank];

    self->finalizing = true;
    for (int rank = 0; self->version >= NCCL_VERSION(2, 32, 0) && rank < comm->size; rank++) {
        if (members[rank].host_hash == self->host_hash && !members[rank].finalizing)
            return false;
    }
    return true;
}

static ncclResult_t step_finalize(ncclComm_t comm)
{
    return double_is_reached(comm->last_kernel) && comm->graphs == 0 && host_is_finalizing(comm)
               ? ncclSuccess
               : ncclInProgress;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    require_version(__func__, NCCL_VERSION(2, 14, 0));

    ncclResult_t result = comm_enter(__func__, comm);
    if (result == ncclSuccess && comm->finalized)
        result = fail(ncclInvalidArgument, "the communicator was already finalized");
    if (result == ncclSuccess) {
        comm->finalized = true;
        result = comm_start(comm, step_finalize);
    }
    return comm_leave(comm, result);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    if (!comm)
        return ncclSuccess;

    ncclResult_t result = comm_enter(__func__, comm);
    if (result == ncclSuccess) {
        double_await(comm->last_kernel);
        comm_close(comm);
    }
    return comm_leave(comm, result);
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    if (!comm)
        return ncclSuccess;
    claim(__func__, comm);
    comm->segment->members[comm->rank].aborted =
        double_setting("GPU_DOUBLE_NCCL_ABORT_FREES_PEERS", 0, 1);
    comm_close(comm);
    return comm_leave(comm, ncclSuccess);
}

static ncclResult_t query(const char *call, ncclComm_t comm, size_t offset, int *out)
{
    ncclResult_t result = comm_enter(call, comm);

    if (result == ncclSuccess)
        *out = *(const int *)((const char *)comm + offset);
    return comm_leave(comm, result);
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count)
{
    return query(__func__, comm, offsetof(struct ncclComm, size), count);
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank)
{
    return query(__func__, comm, offsetof(struct ncclComm, rank), rank);
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device)
{
    return query(__func__, comm, offsetof(struct ncclComm, binding.device), device);
}

ncclResult_t ncclGetVersion(int *version)
{
    *version = loaded_version();
    return ncclSuccess;
}

const char *ncclGetLastError(ncclComm_t comm)
{
    (void)comm;
    require_version(__func__, NCCL_VERSION(2, 13, 0));
    return last_error;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    static const char *const texts[] = {
        [ncclSuccess] = "no error",
        [ncclUnhandledCudaError] = "unhandled cuda error",
        [ncclSystemError] = "unhandled system error",
        [ncclInternalError] = "internal error",
        [ncclInvalidArgument] = "invalid argument",
        [ncclInvalidUsage] = "invalid usage",
        [ncclRemoteError] = "remote error",
        [ncclInProgress] = "operation in progress",
    };

    return result < ARRAY_SIZE(texts) ? texts[result] : "unknown result code";
}

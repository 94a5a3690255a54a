/* SPDX-License-Identifier: MIT */
/* NCCL, loaded with dlopen() on first use. rdzv_nccl is valid once rdzv_nccl_load() succeeds. */
#pragma once

#include <nccl.h>

#include "common/loader.h"

#define RDZV_NCCL_CALLS(X)    \
    X(ncclGetVersion)         \
    X(ncclGetUniqueId)        \
    X(ncclGetErrorString)     \
    X(ncclGetLastError)       \
    X(ncclCommInitRankConfig) \
    X(ncclCommGetAsyncError)  \
    X(ncclCommCount)          \
    X(ncclCommFinalize)       \
    X(ncclCommDestroy)        \
    X(ncclCommAbort)          \
    X(ncclGroupStart)         \
    X(ncclGroupEnd)           \
    X(ncclSend)               \
    X(ncclRecv)               \
    X(ncclBroadcast)          \
    X(ncclAllGather)          \
    X(ncclAllReduce)          \
    X(ncclReduce)             \
    X(ncclReduceScatter)

struct rdzv_nccl_calls {
    RDZV_NCCL_CALLS(RDZV_CALL_MEMBER)
    int version;

    /* NULL if the library is too old. The types are spelled out, since older headers lack them. */
    ncclResult_t (*init_scalable)(ncclComm_t *comm, int size, int rank, int id_count,
                                  ncclUniqueId *ids, ncclConfig_t *config);
    ncclResult_t (*all_to_all)(const void *send, void *recv, size_t count, ncclDataType_t type,
                               ncclComm_t comm, cudaStream_t stream);
    ncclResult_t (*gather)(const void *send, void *recv, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream);
    ncclResult_t (*scatter)(const void *send, void *recv, size_t count, ncclDataType_t type,
                            int root, ncclComm_t comm, cudaStream_t stream);
};

extern struct rdzv_nccl_calls rdzv_nccl;

/** Use the libnccl.so.2 that the process has, or else the one that the loader finds. */
enum rdzv_status rdzv_nccl_load(void);

/** Turn the result of @p call into a status and a message. ncclInProgress is not an error. */
enum rdzv_status rdzv_nccl_check(ncclResult_t result, const char *call);

/**
 * Return a communicator's state: ncclSuccess, ncclInProgress or its error. A thread that makes an
 * NCCL call must poll this until the call has finished, even if the call returned ncclSuccess.
 */
ncclResult_t rdzv_nccl_state(ncclComm_t comm);

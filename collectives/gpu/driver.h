/* SPDX-License-Identifier: MIT */
/* The CUDA driver, loaded on first use. rdzv_cuda is valid once rdzv_cuda_available() succeeds. */
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include "collectives/gpu/detect.h"
#include "common/loader.h"

#define RDZV_CUDA_CALLS(X)               \
    X(cuInit)                            \
    X(cuDriverGetVersion)                \
    X(cuGetErrorName)                    \
    X(cuDeviceGet)                       \
    X(cuDeviceGetCount)                  \
    X(cuDeviceGetAttribute)              \
    X(cuDeviceGetUuid)                   \
    X(cuDeviceCanAccessPeer)             \
    X(cuDevicePrimaryCtxRetain)          \
    X(cuDevicePrimaryCtxRelease)         \
    X(cuCtxGetCurrent)                   \
    X(cuCtxGetDevice)                    \
    X(cuCtxPushCurrent)                  \
    X(cuCtxPopCurrent)                   \
    X(cuCtxEnablePeerAccess)             \
    X(cuMemAlloc)                        \
    X(cuMemFree)                         \
    X(cuMemGetAddressRange)              \
    X(cuMemHostRegister)                 \
    X(cuMemHostUnregister)               \
    X(cuMemHostGetDevicePointer)         \
    X(cuPointerGetAttributes)            \
    X(cuIpcGetMemHandle)                 \
    X(cuIpcOpenMemHandle)                \
    X(cuIpcCloseMemHandle)               \
    X(cuMemcpyDtoDAsync)                 \
    X(cuStreamCreate)                    \
    X(cuStreamDestroy)                   \
    X(cuStreamGetCtx)                    \
    X(cuStreamQuery)                     \
    X(cuStreamIsCapturing)               \
    X(cuStreamWaitEvent)                 \
    X(cuStreamBatchMemOp)                \
    X(cuThreadExchangeStreamCaptureMode) \
    X(cuEventCreate)                     \
    X(cuEventDestroy)                    \
    X(cuEventRecord)                     \
    X(cuEventQuery)

#define RDZV_CUDA_BATCH_VERSION 12080

struct rdzv_cuda_calls {
    RDZV_CUDA_CALLS(RDZV_CALL_MEMBER)
#if CUDA_VERSION >= RDZV_CUDA_BATCH_VERSION
    /* The signature of CUDA 12.8, which later drivers keep. NULL with an earlier driver. */
    PFN_cuMemcpyBatchAsync_v12080 copy_batch;
#endif
};

extern struct rdzv_cuda_calls rdzv_cuda;

/** Turn the result of the driver function named @p call into a status and a message. */
enum rdzv_status rdzv_cuda_check(CUresult result, const char *call);

/** Whether @p result is a sticky error, after which nothing runs in the context any more. */
bool rdzv_cuda_is_sticky(CUresult result);

#define RDZV_CUDA(call, ...) rdzv_cuda_check(rdzv_cuda.call(__VA_ARGS__), #call)

static inline CUdeviceptr rdzv_device_address(const void *pointer)
{
    return (CUdeviceptr)(uintptr_t)pointer;
}

static inline void *rdzv_device_pointer(CUdeviceptr address)
{
    return (void *)(uintptr_t)address;
}

/** A device, with a reference to its primary context. */
struct rdzv_gpu {
    CUdevice device;
    CUcontext context; /* NULL if there is no reference. */
    CUuuid uuid;       /* The same in every process, unlike the device's ordinal. */
};

/** Retain the calling thread's current device. Call rdzv_gpu_release() even if this fails. */
enum rdzv_status rdzv_gpu_acquire(struct rdzv_gpu *gpu);
void rdzv_gpu_release(struct rdzv_gpu *gpu);

/**
 * Make the context current, and set the thread's capture mode to relaxed. Otherwise a capture of
 * any stream, on any thread, would make our queries and frees fail, and be invalidated by them.
 * @param mode Receives the thread's previous mode, for rdzv_gpu_pop().
 */
enum rdzv_status rdzv_gpu_push(const struct rdzv_gpu *gpu, CUstreamCaptureMode *mode);
void rdzv_gpu_pop(CUstreamCaptureMode mode);

/** What cuPointerGetAttributes() reports about an address. */
struct rdzv_pointer_info {
    bool on_device; /* In a GPU's own memory. */
    bool managed;
    bool exportable; /* From cuMemAlloc(), so that it can have an IPC handle. */
    int device;
    CUcontext context;  /* NULL for memory that belongs to no context. */
    uint64_t buffer_id; /* Never reused, unlike an address. 0 if nothing is allocated there. */
};

enum rdzv_status rdzv_pointer_query(const void *pointer, struct rdzv_pointer_info *info);

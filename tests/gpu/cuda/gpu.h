/* SPDX-License-Identifier: MIT */
/* The driver as the GPU suite uses it: whichever libcuda.so.1 the loader finds, real or double. */
#pragma once

#include <cuda.h>

#include "common/loader.h"
#include "tests/gpu/cases/cases.h"

#define GPU_CALLS(X)                 \
    X(cuInit)                        \
    X(cuDeviceGetCount)              \
    X(cuDeviceGetName)               \
    X(cuDevicePrimaryCtxRetain)      \
    X(cuDevicePrimaryCtxRelease)     \
    X(cuCtxGetCurrent)               \
    X(cuCtxSetCurrent)               \
    X(cuMemAlloc)                    \
    X(cuMemAllocManaged)             \
    X(cuMemAllocAsync)               \
    X(cuMemFree)                     \
    X(cuMemFreeAsync)                \
    X(cuMemGetAllocationGranularity) \
    X(cuMemAddressReserve)           \
    X(cuMemAddressFree)              \
    X(cuMemCreate)                   \
    X(cuMemRelease)                  \
    X(cuMemMap)                      \
    X(cuMemUnmap)                    \
    X(cuMemSetAccess)                \
    X(cuMemHostAlloc)                \
    X(cuMemFreeHost)                 \
    X(cuMemHostGetDevicePointer)     \
    X(cuMemcpyDtoDAsync)             \
    X(cuMemcpyHtoDAsync)             \
    X(cuMemcpyDtoHAsync)             \
    X(cuStreamCreate)                \
    X(cuStreamDestroy)               \
    X(cuStreamQuery)                 \
    X(cuStreamSynchronize)           \
    X(cuStreamWaitValue32)           \
    X(cuStreamBeginCapture)          \
    X(cuStreamEndCapture)            \
    X(cuGraphInstantiate)            \
    X(cuGraphLaunch)                 \
    X(cuGraphDestroy)                \
    X(cuGraphExecDestroy)

struct gpu {
    GPU_CALLS(RDZV_CALL_MEMBER)
    int count;
    bool is_double;
};

extern struct gpu gpu;

/** Fill in the above. Returns whether there is a device. */
bool gpu_load(void);

#define CUDA(call, ...) gpu_check(__FILE__, __LINE__, #call, gpu.call(__VA_ARGS__))
void gpu_check(const char *file, int line, const char *call, CUresult result);

static inline CUdeviceptr address_of(const void *pointer)
{
    return (CUdeviceptr)(uintptr_t)pointer;
}

/** Holds up a stream, as a long kernel would, until the host opens it. */
struct gate {
    _Atomic uint32_t *word;
};

/** Make it before any stream is held up: allocating may wait for them all. */
struct gate gate_new(void);
void gate_block(struct gate gate, CUstream stream);
void gate_open(struct gate gate);
void gate_free(struct gate gate);

/** Require that the stream runs dry soon. */
void expect_drained(CUstream stream);

/* Cases that need the double's knobs are added only when it is there. */
void add_routing_cases(Suite *suite);
void add_stream_cases(Suite *suite);
void add_nccl_cases(Suite *suite);
void add_host_cases(Suite *suite);

/* SPDX-License-Identifier: MIT */
/* Loads the driver, and gives the shared cases GPU memory. */
#include "tests/gpu/cuda/gpu.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/gpu/cases/memory.h"

enum {
    DRAIN_MS = 10000
};

const enum rdzv_memory memory_kind = RDZV_MEMORY_CUDA;
struct gpu gpu;

bool gpu_load(void)
{
#define SYMBOL(call) {RDZV_SYMBOL_NAME(call), &gpu.call},
    static const struct rdzv_symbol symbols[] = {GPU_CALLS(SYMBOL)};
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    char name[128];

    if (!library || rdzv_load_symbols(library, symbols, ARRAY_SIZE(symbols)) ||
        gpu.cuInit(0) != CUDA_SUCCESS || gpu.cuDeviceGetCount(&gpu.count) != CUDA_SUCCESS ||
        gpu.count == 0)
        return false;
    CUDA(cuDeviceGetName, name, sizeof(name), 0);
    gpu.is_double = strcmp(name, "GPU test double") == 0;
    return true;
}

void gpu_check(const char *file, int line, const char *call, CUresult result)
{
    if (result != CUDA_SUCCESS)
        rank_fail(file, line, "%s failed with %d", call, (int)result);
}

bool memory_is_quick(int ranks)
{
    return gpu.is_double || gpu.count >= ranks;
}

static int gpus_of(const struct settings *settings)
{
    return settings->one_gpu ? 1 : gpu.count;
}

/* NCCL lets processes share a GPU if it takes them for different hosts, which talk over sockets. */
void memory_start_process(int process, const struct settings *settings)
{
    char host[32];

    expect(gpu_load());
    if (settings->one_gpu || settings->size <= gpu.count)
        return;
    snprintf(host, sizeof(host), "rdzv-test-%d", process);
    setenv("NCCL_HOSTID", host, 1);
    setenv("NCCL_NET", "Socket", 1);
    setenv("NCCL_P2P_DISABLE", "1", 1);
    setenv("NCCL_SHM_DISABLE", "1", 1);
}

void memory_attach(struct rank *self)
{
    const struct settings *settings = &self->settings;
    CUcontext context;

    self->device = self->rank % gpus_of(settings);
    self->can_reduce = settings->one_gpu ? self->size == 1 : settings->threads <= gpu.count;
    CUDA(cuDevicePrimaryCtxRetain, &context, self->device);
    CUDA(cuCtxSetCurrent, context);
    CUDA(cuStreamCreate, &self->stream, CU_STREAM_NON_BLOCKING);
}

/* After a peer's death the context may be dead too, so these may fail. */
void memory_detach(struct rank *self)
{
    gpu.cuStreamDestroy(self->stream);
    gpu.cuCtxSetCurrent(NULL);
    gpu.cuDevicePrimaryCtxRelease(self->device);
}

void *memory_alloc(size_t size)
{
    CUdeviceptr address;

    CUDA(cuMemAlloc, &address, size);
    return (void *)(uintptr_t)address;
}

void memory_free(void *memory)
{
    CUDA(cuMemFree, address_of(memory));
}

void memory_copy(struct rank *self, void *to, const void *from, size_t size)
{
    CUDA(cuMemcpyDtoDAsync, address_of(to), address_of(from), size, self->stream);
}

void memory_upload(struct rank *self, void *to, const void *host, size_t size)
{
    CUDA(cuMemcpyHtoDAsync, address_of(to), host, size, self->stream);
    CUDA(cuStreamSynchronize, self->stream);
}

void memory_download(struct rank *self, void *host, const void *from, size_t size)
{
    CUDA(cuMemcpyDtoHAsync, host, address_of(from), size, self->stream);
    CUDA(cuStreamSynchronize, self->stream);
}

struct gate gate_new(void)
{
    void *word;

    CUDA(cuMemHostAlloc, &word, sizeof(uint32_t), CU_MEMHOSTALLOC_DEVICEMAP);

    struct gate gate = {word};
    atomic_store(gate.word, 0);
    return gate;
}

void gate_block(struct gate gate, CUstream stream)
{
    CUdeviceptr address;

    CUDA(cuMemHostGetDevicePointer, &address, (void *)gate.word, 0);
    CUDA(cuStreamWaitValue32, stream, address, 1, CU_STREAM_WAIT_VALUE_GEQ);
}

void gate_open(struct gate gate)
{
    atomic_store(gate.word, 1);
}

void gate_free(struct gate gate)
{
    CUDA(cuMemFreeHost, (void *)gate.word);
}

void expect_drained(CUstream stream)
{
    uint64_t deadline = rdzv_now_ms() + DRAIN_MS;

    while (gpu.cuStreamQuery(stream) == CUDA_ERROR_NOT_READY) {
        if (rdzv_now_ms() > deadline)
            rank_fail(__FILE__, __LINE__, "the stream is stuck");
        usleep(1000);
    }
}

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
#include "tests/gpu/cases/trial.h"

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
    gpu.can_steer = gpu.is_double && !getenv("RDZV_TEST_NO_STEERING");
    return true;
}

void gpu_check(const char *file, int line, const char *call, CUresult result)
{
    if (result != CUDA_SUCCESS)
        rank_fail(file, line, "%s failed with %d", call, (int)result);
}

bool memory_is_quick(int processes)
{
    return gpu.can_steer || gpu.count >= processes;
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

int *numbers_window(struct rank *self)
{
    int *numbers;

    expect_ok(rdzv_window_alloc(self->comm, 3 * sizeof(int), (void **)&numbers));
    memory_copy(self, &numbers[0], &numbers[1], sizeof(int));
    expect_ok(rdzv_broadcast(self->comm, &numbers[0], &numbers[1], sizeof(int), 0, self->stream));
    expect_ok(rdzv_comm_wait(self->comm, self->stream, RDZV_DEFAULT_TIMEOUT));
    memory_upload(self, numbers, (int[]){0, 1, 2}, 3 * sizeof(int));
    return numbers;
}

enum rdzv_transport all_to_all_in(struct rank *self, void *image, size_t count)
{
    struct trial trial = {.operation = ALL_TO_ALL, .count = count, .seed = count};
    size_t size = trial_image_size(&trial, self->size);
    char *host = malloc(size);

    expect(host);
    trial_fill(&trial, self->rank, self->size, host);
    memory_upload(self, image, host, size);
    expect_ok(trial_call(&trial, self->comm, image, self->stream));
    expect_ok(rdzv_comm_wait(self->comm, self->stream, RDZV_DEFAULT_TIMEOUT));
    memory_download(self, host, image, size);
    trial_check(&trial, self->rank, self->size, host);
    free(host);
    return rdzv_comm_last_transport(self->comm);
}

void capture_nccl_call(struct rank *self)
{
    void *buffer = memory_alloc(1);
    CUgraph graph;

    CUDA(cuStreamBeginCapture, self->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    expect_ok(rdzv_all_reduce(self->comm, buffer, buffer, 1, RDZV_INT8, RDZV_SUM, self->stream));
    CUDA(cuStreamEndCapture, self->stream, &graph);
}

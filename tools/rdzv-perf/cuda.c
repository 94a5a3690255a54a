/* SPDX-License-Identifier: MIT */
/* Buffers and a stream on a GPU. The driver is loaded on demand, so none is needed to start. */
#include "common/error.h"
#include "common/loader.h"
#include "tools/rdzv-perf/device.h"

#ifdef HAVE_CUDA

#include <cuda.h>
#include <stdio.h>

/* clang-format off */
#define DRIVER_CALLS(X)                                                                       \
    X(cuInit) X(cuGetErrorName) X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName)         \
    X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) X(cuCtxSetCurrent)               \
    X(cuStreamCreate) X(cuStreamDestroy) X(cuMemAlloc) X(cuMemFree) X(cuMemcpyHtoDAsync)      \
    X(cuMemcpyDtoHAsync)
/* clang-format on */

#define AS_SYMBOL(name) {RDZV_SYMBOL_NAME(name), &driver.name},

static struct {
    DRIVER_CALLS(RDZV_CALL_MEMBER)
} driver;

static const struct rdzv_symbol symbols[] = {DRIVER_CALLS(AS_SYMBOL)};

static CUdevice gpu;
static CUstream stream;

static enum rdzv_status load_driver(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);

    if (!library)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED, "no CUDA driver (%s): try --memory host", dlerror());

    const char *missing = rdzv_load_symbols(library, symbols, ARRAY_SIZE(symbols));
    if (missing)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED, "the CUDA driver lacks %s: update it", missing);
    return RDZV_OK;
}

static enum rdzv_status check(CUresult result, const char *action)
{
    const char *name = NULL;

    if (result == CUDA_SUCCESS)
        return RDZV_OK;

    /* The toolkit's stub has no names for errors. */
    if (result == CUDA_ERROR_STUB_LIBRARY)
        name = "libcuda.so.1 is the toolkit's stub, not a driver";
    else
        driver.cuGetErrorName(result, &name);
    return rdzv_fail(RDZV_ERR_GPU, "cannot %s: %s (%d)", action, name ? name : "CUDA error",
                     result);
}

static enum rdzv_status allocate(size_t size, void **out)
{
    CUdeviceptr buffer = 0;
    CUresult result = driver.cuMemAlloc(&buffer, size);

    *out = (void *)(uintptr_t)buffer;
    return check(result, "allocate a buffer on the GPU");
}

static void release(void *buffer)
{
    if (buffer)
        driver.cuMemFree((uintptr_t)buffer);
}

static enum rdzv_status upload(void *to, const void *from, size_t size)
{
    return check(driver.cuMemcpyHtoDAsync((uintptr_t)to, from, size, stream), "copy to the GPU");
}

static enum rdzv_status download(void *to, const void *from, size_t size)
{
    return check(driver.cuMemcpyDtoHAsync(to, (uintptr_t)from, size, stream), "copy from the GPU");
}

static void close_gpu(void)
{
    if (stream)
        driver.cuStreamDestroy(stream);
    driver.cuCtxSetCurrent(NULL);
    driver.cuDevicePrimaryCtxRelease(gpu);
}

static CUresult pick_gpu(int local_rank, struct device *device)
{
    char model[64] = "";
    int count = 0;
    CUresult result = driver.cuInit(0);

    if (result == CUDA_SUCCESS)
        result = driver.cuDeviceGetCount(&count);
    if (result != CUDA_SUCCESS)
        return result;
    if (count == 0)
        return CUDA_ERROR_NO_DEVICE;

    result = driver.cuDeviceGet(&gpu, local_rank % count);
    if (result == CUDA_SUCCESS)
        result = driver.cuDeviceGetName(model, sizeof(model), gpu);
    snprintf(device->name, sizeof(device->name), "GPU %d of %d, %s", local_rank % count, count,
             model);
    return result;
}

static CUresult start_gpu(void)
{
    CUcontext context;
    CUresult result = driver.cuDevicePrimaryCtxRetain(&context, gpu);

    if (result != CUDA_SUCCESS)
        return result;
    result = driver.cuCtxSetCurrent(context);
    if (result == CUDA_SUCCESS)
        result = driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    if (result != CUDA_SUCCESS)
        close_gpu();
    return result;
}

enum rdzv_status cuda_device_open(int local_rank, struct device *out)
{
    struct device device = {
        .allocate = allocate,
        .release = release,
        .upload = upload,
        .download = download,
        .close = close_gpu,
    };
    enum rdzv_status status = load_driver();

    if (status == RDZV_OK)
        status = check(pick_gpu(local_rank, &device), "find a GPU");
    if (status == RDZV_OK)
        status = check(start_gpu(), "use the GPU");
    if (status == RDZV_OK) {
        device.stream = stream;
        *out = device;
    }
    return status;
}

#else

enum rdzv_status cuda_device_open(int local_rank, struct device *out)
{
    (void)local_rank;
    (void)out;
    return rdzv_fail(RDZV_ERR_UNSUPPORTED, "this rdzv-perf was built without CUDA");
}

#endif

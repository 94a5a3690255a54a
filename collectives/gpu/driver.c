/* SPDX-License-Identifier: MIT */
/* Loads libcuda.so.1, and wraps its errors, pointer queries and primary contexts. */
#include "collectives/gpu/driver.h"

#include <pthread.h>
#include <stdio.h>

#include "common/error.h"

#define LIBRARY "libcuda.so.1"

/* From CUDA 11.7 on, stream memory operations need no option of the kernel module. */
enum {
    DRIVER_VERSION_MIN = 11070
};

struct rdzv_cuda_calls rdzv_cuda;

static pthread_once_t load_once = PTHREAD_ONCE_INIT;
static char load_problem[RDZV_ERRMSG_MAX / 2];

static void load(void)
{
#define SYMBOL(call) {RDZV_SYMBOL_NAME(call), &rdzv_cuda.call},
    static const struct rdzv_symbol symbols[] = {RDZV_CUDA_CALLS(SYMBOL)};
    void *library = dlopen(LIBRARY, RTLD_NOW);

    if (!library) {
        snprintf(load_problem, sizeof(load_problem), "cannot load the CUDA driver: %s", dlerror());
        return;
    }

    const char *missing = rdzv_load_symbols(library, symbols, ARRAY_SIZE(symbols));
    if (missing)
        snprintf(load_problem, sizeof(load_problem),
                 LIBRARY " has no %s: install a driver for CUDA 11.7 or later", missing);

#if CUDA_VERSION >= RDZV_CUDA_BATCH_VERSION
    static const struct rdzv_symbol optional = {"cuMemcpyBatchAsync", &rdzv_cuda.copy_batch};
    int version = 0;

    if (!missing && rdzv_cuda.cuDriverGetVersion(&version) == CUDA_SUCCESS &&
        version >= RDZV_CUDA_BATCH_VERSION)
        rdzv_load_symbols(library, &optional, 1);
#endif
}

static const char *error_name(CUresult result)
{
    const char *name = NULL;

    /* The toolkit's stub library fails cuGetErrorName() with this error too. */
    if (result == CUDA_ERROR_STUB_LIBRARY)
        return "CUDA_ERROR_STUB_LIBRARY";
    return rdzv_cuda.cuGetErrorName(result, &name) == CUDA_SUCCESS ? name : "an unknown error";
}

enum rdzv_status rdzv_cuda_check(CUresult result, const char *call)
{
    if (result == CUDA_SUCCESS)
        return RDZV_OK;
    return rdzv_fail(result == CUDA_ERROR_OUT_OF_MEMORY ? RDZV_ERR_NOMEM : RDZV_ERR_GPU,
                     "%s failed with %s (%d)", call, error_name(result), (int)result);
}

bool rdzv_cuda_is_sticky(CUresult result)
{
    switch ((int)result) {
    case CUDA_ERROR_DEINITIALIZED:
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case 226: /* CUDA_ERROR_CONTAINED, which older headers lack. */
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case 721: /* CUDA_ERROR_TENSOR_MEMORY_LEAK, likewise. */
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE:
        return true;
    default:
        return false;
    }
}

enum rdzv_status rdzv_cuda_available(void)
{
    int version = 0;

    pthread_once(&load_once, load);
    if (load_problem[0])
        return rdzv_fail(RDZV_ERR_UNSUPPORTED, "%s", load_problem);
    if (RDZV_CUDA(cuInit, 0) != RDZV_OK || RDZV_CUDA(cuDriverGetVersion, &version) != RDZV_OK)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED, "no usable GPU: %s", rdzv_errmsg());
    if (version < DRIVER_VERSION_MIN)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED,
                         "the driver is for CUDA %d.%d: install one for 11.7 or later",
                         version / 1000, version % 1000 / 10);
    return RDZV_OK;
}

bool rdzv_cuda_in_use(void)
{
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_NOLOAD);

    if (!library)
        return false;
    pthread_once(&load_once, load);
    dlclose(library);
    return !load_problem[0];
}

static CUresult query_pointer(const void *pointer, struct rdzv_pointer_info *info)
{
    CUpointer_attribute names[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_CONTEXT,
        CU_POINTER_ATTRIBUTE_BUFFER_ID,
    };
    unsigned type = 0, managed = 0, exportable = 0;
    int device = 0;
    CUcontext context = NULL;
    unsigned long long buffer_id = 0;
    void *values[] = {&type, &managed, &exportable, &device, &context, &buffer_id};
    CUresult result = rdzv_cuda.cuPointerGetAttributes(ARRAY_SIZE(names), names, values,
                                                       rdzv_device_address(pointer));

    *info = (struct rdzv_pointer_info){
        .on_device = type == CU_MEMORYTYPE_DEVICE && !managed,
        .managed = managed,
        .exportable = exportable && !managed,
        .device = device,
        .context = context,
        .buffer_id = buffer_id,
    };
    return result;
}

enum rdzv_status rdzv_pointer_query(const void *pointer, struct rdzv_pointer_info *info)
{
    return rdzv_cuda_check(query_pointer(pointer, info), "cuPointerGetAttributes");
}

bool rdzv_cuda_owns(const void *pointer)
{
    struct rdzv_pointer_info info;

    /* The query fails if the program has not initialised CUDA, and we must not initialise it. */
    return query_pointer(pointer, &info) == CUDA_SUCCESS && info.on_device;
}

enum rdzv_status rdzv_gpu_acquire(struct rdzv_gpu *gpu)
{
    CUcontext current = NULL, primary = NULL;
    enum rdzv_status status = rdzv_cuda_available();

    gpu->context = NULL;
    if (status == RDZV_OK)
        status = RDZV_CUDA(cuCtxGetCurrent, &current);
    if (status == RDZV_OK && !current)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "this thread has no current GPU: call cudaSetDevice() first");
    if (status == RDZV_OK)
        status = RDZV_CUDA(cuCtxGetDevice, &gpu->device);
    if (status == RDZV_OK)
        status = RDZV_CUDA(cuDeviceGetUuid, &gpu->uuid, gpu->device);
    if (status == RDZV_OK)
        status = RDZV_CUDA(cuDevicePrimaryCtxRetain, &primary, gpu->device);
    if (status != RDZV_OK)
        return status;

    gpu->context = primary;
    if (primary != current)
        return rdzv_fail(RDZV_ERR_INVALID, "this thread's context is not its GPU's primary one: "
                                           "call cudaSetDevice() first");
    return RDZV_OK;
}

void rdzv_gpu_release(struct rdzv_gpu *gpu)
{
    if (gpu->context)
        rdzv_cuda.cuDevicePrimaryCtxRelease(gpu->device);
    gpu->context = NULL;
}

enum rdzv_status rdzv_gpu_push(const struct rdzv_gpu *gpu, CUstreamCaptureMode *mode)
{
    CUcontext popped;
    enum rdzv_status status = RDZV_CUDA(cuCtxPushCurrent, gpu->context);

    if (status != RDZV_OK)
        return status;
    *mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    status = RDZV_CUDA(cuThreadExchangeStreamCaptureMode, mode);
    if (status != RDZV_OK)
        rdzv_cuda.cuCtxPopCurrent(&popped);
    return status;
}

void rdzv_gpu_pop(CUstreamCaptureMode mode)
{
    CUcontext popped;

    rdzv_cuda.cuThreadExchangeStreamCaptureMode(&mode);
    rdzv_cuda.cuCtxPopCurrent(&popped);
}

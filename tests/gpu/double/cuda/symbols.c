/* SPDX-License-Identifier: MIT */
/* Look-up of calls by driver version, obsolete symbols that trap, and the names of errors. */
#include "tests/gpu/double/cuda/driver.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

/* The calls that cuda.h renames, each with the version that brought its present form. */
/* clang-format off */
#define RENAMED_CALLS(X)                                                                           \
    X(cuCtxCreate, 12050) X(cuCtxDestroy, 4000) X(cuCtxPopCurrent, 4000) X(cuCtxPushCurrent, 4000) \
    X(cuDeviceGetUuid, 11040) X(cuDevicePrimaryCtxRelease, 11000) X(cuEventDestroy, 4000)          \
    X(cuGetProcAddress, 12000) X(cuGraphInstantiate, 11040) X(cuIpcOpenMemHandle, 11000)           \
    X(cuMemAlloc, 3020) X(cuMemFree, 3020) X(cuMemGetAddressRange, 3020)                           \
    X(cuMemHostGetDevicePointer, 3020) X(cuMemHostRegister, 6050)                                  \
    X(cuMemcpyDtoD, 3020) X(cuMemcpyDtoDAsync, 3020) X(cuMemcpyDtoH, 3020)                         \
    X(cuMemcpyDtoHAsync, 3020) X(cuMemcpyHtoD, 3020) X(cuMemcpyHtoDAsync, 3020)                    \
    X(cuMemsetD8, 3020) X(cuStreamBatchMemOp, 11070)                                               \
    X(cuStreamBeginCapture, 10010) X(cuStreamDestroy, 4000) X(cuStreamWaitValue32, 11070)          \
    X(cuStreamWaitValue64, 11070) X(cuStreamWriteValue32, 11070) X(cuStreamWriteValue64, 11070)
/* clang-format on */

#define TEXT_OF(name) #name
#define AS_ROW(name, version) {#name, TEXT_OF(name), version},
#define AS_TRAP(name, version)                                                       \
    void obsolete_##name(void) __asm__(#name);                                       \
    void obsolete_##name(void)                                                       \
    {                                                                                \
        double_fatal(#name, "this symbol is obsolete: ask for " TEXT_OF(name) "()"); \
    }

static const struct renamed_call {
    const char *name;
    const char *symbol;
    int since;
} renamed_calls[] = {{"cuMemcpyBatchAsync", "cuMemcpyBatchAsync_v2", 13000}, /* Both forms work. */
                     {"cuMemcpyBatchAsync", "cuMemcpyBatchAsync", 12080},
                     RENAMED_CALLS(AS_ROW)};

/* Older headers leave some of these names alone, and there they are the real thing. */
#if CUDA_VERSION >= 13000
RENAMED_CALLS(AS_TRAP)
#endif

#define ERROR_NAME(code) \
    {                    \
        code, #code      \
    }

static const struct {
    CUresult code;
    const char *name;
} error_names[] = {
    ERROR_NAME(CUDA_SUCCESS),
    ERROR_NAME(CUDA_ERROR_INVALID_VALUE),
    ERROR_NAME(CUDA_ERROR_OUT_OF_MEMORY),
    ERROR_NAME(CUDA_ERROR_NOT_INITIALIZED),
    ERROR_NAME(CUDA_ERROR_NO_DEVICE),
    ERROR_NAME(CUDA_ERROR_INVALID_DEVICE),
    ERROR_NAME(CUDA_ERROR_INVALID_CONTEXT),
    ERROR_NAME(CUDA_ERROR_ALREADY_MAPPED),
    ERROR_NAME(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED),
    ERROR_NAME(CUDA_ERROR_CONTAINED),
    ERROR_NAME(CUDA_ERROR_INVALID_HANDLE),
    ERROR_NAME(CUDA_ERROR_ILLEGAL_STATE),
    ERROR_NAME(CUDA_ERROR_NOT_FOUND),
    ERROR_NAME(CUDA_ERROR_NOT_READY),
    ERROR_NAME(CUDA_ERROR_ILLEGAL_ADDRESS),
    ERROR_NAME(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED),
    ERROR_NAME(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED),
    ERROR_NAME(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED),
    ERROR_NAME(CUDA_ERROR_NOT_SUPPORTED),
    ERROR_NAME(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED),
    ERROR_NAME(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED),
    ERROR_NAME(CUDA_ERROR_STREAM_CAPTURE_ISOLATION),
    ERROR_NAME(CUDA_ERROR_CAPTURED_EVENT),
    ERROR_NAME(CUDA_ERROR_UNKNOWN),
};

bool symbol_matches(const char *pattern, const char *symbol)
{
    char name[64];

    snprintf(name, sizeof(name), "%.*s", (int)strcspn(symbol, "_"), symbol);
    return fnmatch(pattern, name, 0) == 0;
}

bool symbol_is_available(const char *symbol)
{
    for (size_t i = 0; i < ARRAY_SIZE(renamed_calls); i++) {
        const struct renamed_call *call = &renamed_calls[i];

        if (call->since > settings.version && strcmp(call->symbol, symbol) == 0)
            return false;
    }
    return !settings.hidden[0] || !symbol_matches(settings.hidden, symbol);
}

static const char *symbol_in_version(const char *name, int version)
{
    for (size_t i = 0; i < ARRAY_SIZE(renamed_calls); i++) {
        const struct renamed_call *call = &renamed_calls[i];

        if (call->since <= version && strcmp(call->name, name) == 0)
            return call->symbol;
    }
    return name;
}

static void *find_own_symbol(const char *symbol)
{
    void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);

    if (!self)
        double_fatal("dlopen", "%s", dlerror());
    void *address = dlsym(self, symbol);
    dlclose(self);
    return address;
}

CUresult cuGetProcAddress(const char *symbol, void **pfn, int cudaVersion, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *symbolStatus)
{
    CALL_STATUS status = enter(__func__, NEED_NOTHING);
    if (status != CUDA_SUCCESS)
        return status;
    if (cudaVersion > settings.version)
        return CUDA_ERROR_INVALID_VALUE;
    if (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
        double_fatal(this_call, "the double has no per-thread variants");

    bool is_base_name = !strchr(symbol, '_');
    symbol = symbol_in_version(symbol, cudaVersion);
    *pfn = is_base_name && symbol_is_available(symbol) ? find_own_symbol(symbol) : NULL;
    if (symbolStatus)
        *symbolStatus = *pfn ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **pStr)
{
    *pStr = NULL;
    for (size_t i = 0; i < ARRAY_SIZE(error_names); i++) {
        if (error_names[i].code == error)
            *pStr = error_names[i].name;
    }
    return *pStr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
    return cuGetErrorName(error, pStr);
}

/* SPDX-License-Identifier: MIT */
/* NCCL's own memory and windows. They change nothing about how the double moves data. */
#include "tests/gpu/double/nccl/comm.h"

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
ncclResult_t ncclMemAlloc(void **ptr, size_t size)
{
    CUdeviceptr address = 0;
    CUresult status = cuMemAlloc(&address, size);

    *ptr = (void *)(uintptr_t)address;
    return status ? fail(ncclUnhandledCudaError, "CUDA error %d", status) : ncclSuccess;
}

ncclResult_t ncclMemFree(void *ptr)
{
    CUresult status = cuMemFree((uintptr_t)ptr);

    return status ? fail(ncclUnhandledCudaError, "CUDA error %d", status) : ncclSuccess;
}

ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *buff, size_t size, ncclWindow_t *win,
                                    int winFlags)
{
    require_version(__func__, NCCL_VERSION(2, 27, 0));
    (void)winFlags;

    ncclResult_t result = comm_enter(__func__, comm);
    if (result == ncclSuccess) {
        double_resolve(__func__, comm->binding.context, buff, size);
        *win = double_object_new(__func__, sizeof(struct object));
    }
    return comm_leave(comm, result);
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t win)
{
    ncclResult_t result = comm_enter(__func__, comm);

    if (result == ncclSuccess)
        double_object_destroy((struct object *)win);
    return comm_leave(comm, result);
}
#endif

/* SPDX-License-Identifier: MIT */
/* Allocating and freeing memory, and registering the host's. */
#include "tests/gpu/double/cuda/driver.h"

#include <string.h>

#define MAX_ALLOCATION ((size_t)8 << 30)

enum {
    JUNK = 0xa5
};

CUresult memory_allocate(enum region_kind kind, size_t size, CUdeviceptr *address)
{
    if (size == 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (size > MAX_ALLOCATION)
        return CUDA_ERROR_OUT_OF_MEMORY;

    struct share share = double_share_create(size);
    struct region *region = region_new(kind, double_share_map(share.fd, size), size);
    region->share = share;
    memset(region->bytes, JUNK, size);
    *address = region->address;
    return CUDA_SUCCESS;
}

static struct region *allocation_at(CUdeviceptr address)
{
    struct region *region = region_at(address);

    if (!region || region->address != address || region->kind >= REGION_VIRTUAL)
        double_fatal(this_call, "%#llx is not the start of a live allocation", address);
    return region;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize)
{
    CALL_STATUS status = enter(__func__, NEED_NO_CAPTURE);
    return status == CUDA_SUCCESS ? memory_allocate(REGION_PLAIN, bytesize, dptr) : status;
}

CUresult cuMemAllocManaged(CUdeviceptr *dptr, size_t bytesize, unsigned flags)
{
    CALL_STATUS status = enter(__func__, NEED_NO_CAPTURE);
    if (status != CUDA_SUCCESS)
        return status;
    if (flags != CU_MEM_ATTACH_GLOBAL && flags != CU_MEM_ATTACH_HOST)
        return CUDA_ERROR_INVALID_VALUE;
    return memory_allocate(REGION_MANAGED, bytesize, dptr);
}

CUresult cuMemAllocAsync(CUdeviceptr *dptr, size_t bytesize, CUstream stream)
{
    CALL_STATUS status = enter_stream(__func__, &stream);
    return status == CUDA_SUCCESS ? memory_allocate(REGION_POOL, bytesize, dptr) : status;
}

CUresult cuMemFree(CUdeviceptr dptr)
{
    CALL_STATUS status = enter(__func__, NEED_NO_CAPTURE);
    if (status != CUDA_SUCCESS || dptr == 0)
        return status;

    struct region *region = allocation_at(dptr);
    region_settle(region);
    if (region_is_imported_elsewhere(region))
        double_fatal(this_call, "another process still has the memory at %#llx open", dptr);
    region_destroy(region);
    return CUDA_SUCCESS;
}

static void run_free(const struct work *work, CUcontext context)
{
    struct region *region = work->spans[0].region;

    (void)context;
    if (region->pending > 1)
        double_fatal(work->call, "queued work still uses the memory at %#llx", region->address);
    region_destroy(region);
}

CUresult cuMemFreeAsync(CUdeviceptr dptr, CUstream stream)
{
    CALL_STATUS status = enter_stream(__func__, &stream);
    if (status != CUDA_SUCCESS)
        return status;

    struct region *region = allocation_at(dptr);
    if (region->kind != REGION_POOL)
        return CUDA_ERROR_NOT_SUPPORTED;

    struct work *work = work_new(run_free, 1);
    work->spans[0].region = region;
    region->object.creator = NULL;
    stream_submit(stream, work);
    return CUDA_SUCCESS;
}

static CUresult allocate_pinned(void **out, size_t size)
{
    CUdeviceptr address;
    CUresult status = memory_allocate(REGION_PINNED, size, &address);

    if (status == CUDA_SUCCESS) {
        struct region *region = region_at(address);

        /* With unified addressing, memory that the driver pins is always portable and mapped. */
        region->host_flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
        *out = region->bytes;
    }
    return status;
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned Flags)
{
    CALL_STATUS status = enter(__func__, NEED_NO_CAPTURE);
    (void)Flags;
    return status == CUDA_SUCCESS ? allocate_pinned(pp, bytesize) : status;
}

CUresult cuMemHostRegister(void *p, size_t bytesize, unsigned Flags)
{
    CALL_STATUS status = enter(__func__, NEED_NO_CAPTURE);
    if (status != CUDA_SUCCESS)
        return status;
    if (!settings.attributes[CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED])
        return CUDA_ERROR_NOT_SUPPORTED;
    if (!p || bytesize == 0 || region_at((uintptr_t)p))
        return CUDA_ERROR_INVALID_VALUE;
    if (region_of_host(p, bytesize))
        return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    region_new(REGION_REGISTERED, p, bytesize)->host_flags = Flags;
    return CUDA_SUCCESS;
}

static CUresult release_host(void *bytes, enum region_kind kind, CUresult if_unknown)
{
    struct region *region = region_of_host(bytes, 1);

    if (!region || region->bytes != bytes || region->kind != kind)
        return if_unknown;
    region_settle(region);
    region_destroy(region);
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *p)
{
    CALL_STATUS status = enter(__func__, NEED_NO_CAPTURE);
    if (status != CUDA_SUCCESS)
        return status;
    return release_host(p, REGION_PINNED, CUDA_ERROR_INVALID_VALUE);
}

CUresult cuMemHostUnregister(void *p)
{
    CALL_STATUS status = enter(__func__, NEED_NO_CAPTURE);
    if (status != CUDA_SUCCESS)
        return status;
    return release_host(p, REGION_REGISTERED, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

/* SPDX-License-Identifier: MIT */
/*
 * Virtual memory management. A reservation is one region, which holds the bytes as well, so a
 * handle can be mapped only once. Its granules say what is mapped, and which devices may use it.
 */
#include "tests/gpu/double/cuda/driver.h"

#include <stdlib.h>

enum {
    GRANULE_SIZE = 2 << 20
};

struct physical {
    struct object object;
    size_t size;
    bool was_mapped;
};

struct granule {
    CUdeviceptr start; /* of its mapping; 0 if there is none */
    size_t size;
    unsigned devices; /* a bit for each that has access */
};

static struct granule *granule_at(const struct region *region, CUdeviceptr address)
{
    return &region->granules[(address - region->address) / GRANULE_SIZE];
}

bool virtual_mapping(const struct region *region, CUdeviceptr address, CUdeviceptr *start,
                     size_t *size)
{
    const struct granule *granule = granule_at(region, address);

    *start = granule->start;
    *size = granule->size;
    return granule->start != 0;
}

bool virtual_is_accessible(const struct region *region, CUdevice device, CUdeviceptr address,
                           size_t size)
{
    const struct granule *last = granule_at(region, address + size - 1);

    for (const struct granule *at = granule_at(region, address); at <= last; at++) {
        if (!(at->devices >> device & 1))
            return false;
    }
    return true;
}

/** The reservation that holds a range of whole granules, which are all mapped or all not. */
static struct region *reservation_of(CUdeviceptr address, size_t size, bool mapped)
{
    struct region *region = region_at(address);

    if (!region || region->kind != REGION_VIRTUAL || size == 0 || (address | size) % GRANULE_SIZE ||
        size > region->address + region->size - address)
        return NULL;
    for (size_t done = 0; done < size; done += GRANULE_SIZE) {
        if ((granule_at(region, address + done)->start != 0) != mapped)
            return NULL;
    }
    return region;
}

static void set_granules(struct region *region, CUdeviceptr address, size_t size,
                         struct granule value)
{
    for (size_t done = 0; done < size; done += GRANULE_SIZE)
        *granule_at(region, address + done) = value;
}

static struct physical *physical_of(CUmemGenericAllocationHandle handle)
{
    struct physical *physical = (struct physical *)(uintptr_t)handle;

    object_check(physical, "allocation handle");
    return physical;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *prop,
                                       CUmemAllocationGranularity_flags option)
{
    CALL_STATUS status = enter(__func__, NEED_INIT);
    (void)prop;
    (void)option;
    if (status == CUDA_SUCCESS)
        *granularity = GRANULE_SIZE;
    return status;
}

CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr addr,
                             unsigned long long flags)
{
    CALL_STATUS status = enter(__func__, NEED_CONTEXT);
    (void)addr; /* It is only a hint. */
    if (status != CUDA_SUCCESS)
        return status;
    if (size % GRANULE_SIZE || alignment > GRANULE_SIZE || flags != 0)
        return CUDA_ERROR_INVALID_VALUE;

    CUresult result = memory_allocate(REGION_VIRTUAL, size, ptr);
    if (result == CUDA_SUCCESS)
        region_at(*ptr)->granules = double_allocate(size / GRANULE_SIZE * sizeof(struct granule));
    return result;
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size)
{
    CALL_STATUS status = enter(__func__, NEED_INIT);
    if (status != CUDA_SUCCESS)
        return status;

    struct region *region = reservation_of(ptr, size, false);
    if (!region || region->size != size)
        return CUDA_ERROR_INVALID_VALUE;
    free(region->granules);
    region_destroy(region);
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *prop, unsigned long long flags)
{
    CALL_STATUS status = enter(__func__, NEED_CONTEXT);
    if (status != CUDA_SUCCESS)
        return status;
    if (size == 0 || size % GRANULE_SIZE || flags != 0 ||
        prop->type != CU_MEM_ALLOCATION_TYPE_PINNED)
        return CUDA_ERROR_INVALID_VALUE;
    if (prop->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
        prop->location.id != context_current()->device)
        double_fatal(this_call, "the double makes memory only on the current device");

    struct physical *physical = object_new(sizeof(*physical), NULL);
    physical->size = size;
    *handle = (uintptr_t)physical;
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    CALL_STATUS status = enter(__func__, NEED_INIT);
    if (status == CUDA_SUCCESS)
        physical_of(handle)->object.dead = true;
    return status;
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    CALL_STATUS status = enter(__func__, NEED_INIT);
    if (status != CUDA_SUCCESS)
        return status;

    struct physical *physical = physical_of(handle);
    struct region *region = reservation_of(ptr, size, false);
    if (!region || size > physical->size || offset != 0 || flags != 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (physical->was_mapped)
        double_fatal(this_call, "the double maps a handle only once");
    physical->was_mapped = true;
    set_granules(region, ptr, size, (struct granule){.start = ptr, .size = size});
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr ptr, size_t size)
{
    CALL_STATUS status = enter(__func__, NEED_CONTEXT);
    if (status != CUDA_SUCCESS)
        return status;

    struct region *region = reservation_of(ptr, size, true);
    if (!region)
        return CUDA_ERROR_INVALID_VALUE;

    const struct granule *last = granule_at(region, ptr + size - 1);
    if (granule_at(region, ptr)->start != ptr || last->start + last->size != ptr + size)
        return CUDA_ERROR_INVALID_VALUE;
    region_settle(region);
    set_granules(region, ptr, size, (struct granule){0});
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *desc, size_t count)
{
    CALL_STATUS status = enter(__func__, NEED_INIT);
    if (status != CUDA_SUCCESS)
        return status;

    struct region *region = reservation_of(ptr, size, true);
    if (!region)
        return CUDA_ERROR_INVALID_VALUE;
    for (const CUmemAccessDesc *at = desc; at < desc + count; at++) {
        if (!device_exists(at->location.id))
            return CUDA_ERROR_INVALID_DEVICE;
        if (at->flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
            double_fatal(this_call, "the double grants only reading and writing together");
        for (size_t done = 0; done < size; done += GRANULE_SIZE)
            granule_at(region, ptr + done)->devices |= 1U << at->location.id;
    }
    return CUDA_SUCCESS;
}

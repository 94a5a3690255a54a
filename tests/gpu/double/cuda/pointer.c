/* SPDX-License-Identifier: MIT */
/* Answers questions about a pointer. */
#include "tests/gpu/double/cuda/driver.h"

#include <string.h>

/** What is known of a pointer. All zeroes for ordinary host memory, but for the ordinal. */
struct facts {
    CUcontext context;
    CUdeviceptr device_pointer;
    void *host_pointer;
    CUdeviceptr range_start;
    size_t range_size;
    unsigned long long buffer_id;
    unsigned memory_type;
    int ordinal;
    unsigned is_managed;
    unsigned is_exportable;
};

#define FACT(attribute, member)                                           \
    {                                                                     \
        CU_POINTER_ATTRIBUTE_##attribute, offsetof(struct facts, member), \
            sizeof(__typeof__(((struct facts *)0)->member))               \
    }

static const struct {
    CUpointer_attribute attribute;
    size_t offset;
    size_t size;
} fields[] = {
    FACT(CONTEXT, context),           FACT(DEVICE_POINTER, device_pointer),
    FACT(HOST_POINTER, host_pointer), FACT(RANGE_START_ADDR, range_start),
    FACT(RANGE_SIZE, range_size),     FACT(BUFFER_ID, buffer_id),
    FACT(MEMORY_TYPE, memory_type),   FACT(DEVICE_ORDINAL, ordinal),
    FACT(IS_MANAGED, is_managed),     FACT(IS_LEGACY_CUDA_IPC_CAPABLE, is_exportable),
};

static struct facts facts_of(CUdeviceptr pointer)
{
    const struct region *region = region_at(pointer);
    CUdeviceptr start = region ? region->address : 0;

    if (!region) {
        region = region_of_host((void *)(uintptr_t)pointer, 1);
        if (!region)
            return (struct facts){.ordinal = CU_DEVICE_INVALID};
        start = (uintptr_t)region->bytes;
    }

    CUdeviceptr range_start = start;
    size_t range_size = region->size;
    if (region->kind == REGION_VIRTUAL &&
        !virtual_mapping(region, pointer, &range_start, &range_size))
        return (struct facts){.ordinal = CU_DEVICE_INVALID};

    bool has_context = region->kind != REGION_POOL && region->kind != REGION_VIRTUAL;
    bool is_host = region_is_host(region);
    bool is_managed = region->kind == REGION_MANAGED;
    return (struct facts){
        .context = has_context ? region->object.context : NULL,
        .device_pointer = region->address + (pointer - start),
        .host_pointer = is_host || is_managed ? region->bytes + (pointer - start) : NULL,
        .range_start = range_start,
        .range_size = range_size,
        .buffer_id = region->buffer_id,
        .memory_type = is_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
        .ordinal = region->object.context->device,
        .is_managed = is_managed,
        .is_exportable = region->kind == REGION_PLAIN,
    };
}

static void copy_fact(void *out, CUpointer_attribute attribute, const struct facts *facts)
{
    for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
        if (fields[i].attribute == attribute) {
            memcpy(out, (const char *)facts + fields[i].offset, fields[i].size);
            return;
        }
    }
    double_fatal(this_call, "the double does not have pointer attribute %d", attribute);
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr ptr)
{
    CALL_STATUS status = enter(__func__, NEED_INIT);
    if (status != CUDA_SUCCESS)
        return status;

    struct facts facts = facts_of(ptr);
    if (facts.memory_type == 0)
        return CUDA_ERROR_INVALID_VALUE;
    copy_fact(data, attribute, &facts);
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned numAttributes, CUpointer_attribute *attributes,
                                void **data, CUdeviceptr ptr)
{
    CALL_STATUS status = enter(__func__, NEED_INIT);
    if (status != CUDA_SUCCESS)
        return status;

    struct facts facts = facts_of(ptr);
    for (unsigned i = 0; i < numAttributes; i++)
        copy_fact(data[i], attributes[i], &facts);
    return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr *pbase, size_t *psize, CUdeviceptr dptr)
{
    CALL_STATUS status = enter(__func__, NEED_CONTEXT);
    if (status != CUDA_SUCCESS)
        return status;

    struct facts facts = facts_of(dptr);
    if (!region_at(dptr) || facts.memory_type == 0)
        return CUDA_ERROR_NOT_FOUND;
    if (pbase)
        *pbase = facts.range_start;
    if (psize)
        *psize = facts.range_size;
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *pdptr, void *p, unsigned Flags)
{
    CALL_STATUS status = enter(__func__, NEED_CONTEXT);
    if (status != CUDA_SUCCESS)
        return status;

    const struct region *region = region_of_host(p, 1);
    if (Flags != 0 || !region || !(region->host_flags & CU_MEMHOSTREGISTER_DEVICEMAP))
        return CUDA_ERROR_INVALID_VALUE;
    *pdptr = region->address + ((char *)p - region->bytes);
    return CUDA_SUCCESS;
}

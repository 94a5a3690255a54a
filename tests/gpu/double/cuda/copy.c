/* SPDX-License-Identifier: MIT */
/* Copies and fills. They touch memory when their turn comes, not when they are submitted. */
#include "tests/gpu/double/cuda/driver.h"

#include <stdlib.h>
#include <string.h>

enum {
    PIECE_SIZE = 64 << 10
};

/* Last piece first, so that seeing the start of a buffer arrive proves nothing about the rest. */
static void run_copy(const struct work *work, CUcontext context)
{
    const struct span *to = &work->spans[0];
    const struct span *from = &work->spans[1];

    (void)context;
    for (size_t left = to->size; left > 0;) {
        size_t piece = MIN(left, PIECE_SIZE);

        left -= piece;
        memcpy(to->bytes + left, from->bytes + left, piece);
        driver_unlock();
        driver_lock();
    }
}

static void run_fill(const struct work *work, CUcontext context)
{
    const struct span *to = &work->spans[0];
    uint32_t word = work->value;

    (void)context;
    if (work->width == 1) {
        memset(to->bytes, (int)word, to->size);
        return;
    }
    for (size_t done = 0; done < to->size; done += sizeof(word))
        memcpy(to->bytes + done, &word, sizeof(word));
}

static struct span device_span(CUdeviceptr address, size_t size)
{
    return span_resolve(context_current(), address, size);
}

static struct span host_span(const void *bytes, size_t size)
{
    const struct region *device = region_at((uintptr_t)bytes);
    struct region *pinned = region_of_host(bytes, 1);

    if (device && device->kind != REGION_MANAGED)
        double_fatal(this_call, "%p is a device address, where a host address is needed", bytes);
    if (pinned)
        return device_span(pinned->address + ((const char *)bytes - pinned->bytes), size);
    return (struct span){NULL, (char *)bytes, size};
}

static struct span any_span(CUdeviceptr address, size_t size)
{
    return region_at(address) ? device_span(address, size)
                              : host_span((void *)(uintptr_t)address, size);
}

/** A copy between device buffers may use a kernel, and loading one may wait for the device. */
static void load_copy_kernel(CUcontext context)
{
    if (settings.lazy_loading && !context->has_copied)
        context_drain(context);
    context->has_copied = true;
}

static bool is_on_device(struct span span)
{
    return span.region && !region_is_host(span.region);
}

static CUresult copy(CUstream stream, struct span to, struct span from)
{
    if (to.size == 0)
        return CUDA_SUCCESS;
    if ((uintptr_t)to.bytes < (uintptr_t)from.bytes + from.size &&
        (uintptr_t)from.bytes < (uintptr_t)to.bytes + to.size)
        double_fatal(this_call, "the source and the destination overlap");
    if (is_on_device(to) && is_on_device(from))
        load_copy_kernel(stream->object.context);

    struct work *work = work_new(run_copy, 2);
    work->spans[0] = to;
    work->spans[1] = from;
    stream_submit(stream, work);

    /* A copy from pageable memory only might wait, so here it does not. */
    return !to.region && !stream->capture ? stream_drain(stream) : CUDA_SUCCESS;
}

/** The calls without "Async" use the legacy stream, and wait only if the host's memory is in it. */
static CUresult copy_on_legacy_stream(struct span to, struct span from)
{
    CUstream stream = context_current()->legacy_stream;
    CUresult status = copy(stream, to, from);
    bool has_host = !is_on_device(to) || !is_on_device(from);

    return status == CUDA_SUCCESS && has_host ? stream_drain(stream) : status;
}

CUresult cuMemcpyHtoD(CUdeviceptr dst, const void *src, size_t size)
{
    CALL_STATUS status = enter(__func__, NEED_NO_CAPTURE);
    if (status != CUDA_SUCCESS)
        return status;
    return copy_on_legacy_stream(device_span(dst, size), host_span(src, size));
}

CUresult cuMemcpyDtoH(void *dst, CUdeviceptr src, size_t size)
{
    CALL_STATUS status = enter(__func__, NEED_NO_CAPTURE);
    if (status != CUDA_SUCCESS)
        return status;
    return copy_on_legacy_stream(host_span(dst, size), device_span(src, size));
}

CUresult cuMemcpyDtoD(CUdeviceptr dst, CUdeviceptr src, size_t size)
{
    CALL_STATUS status = enter(__func__, NEED_NO_CAPTURE);
    if (status != CUDA_SUCCESS)
        return status;
    return copy_on_legacy_stream(device_span(dst, size), device_span(src, size));
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dst, const void *src, size_t size, CUstream stream)
{
    CALL_STATUS status = enter_stream(__func__, &stream);
    if (status != CUDA_SUCCESS)
        return status;
    return copy(stream, device_span(dst, size), host_span(src, size));
}

CUresult cuMemcpyDtoHAsync(void *dst, CUdeviceptr src, size_t size, CUstream stream)
{
    CALL_STATUS status = enter_stream(__func__, &stream);
    if (status != CUDA_SUCCESS)
        return status;
    return copy(stream, host_span(dst, size), device_span(src, size));
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream)
{
    CALL_STATUS status = enter_stream(__func__, &stream);
    if (status != CUDA_SUCCESS)
        return status;
    return copy(stream, device_span(dst, size), device_span(src, size));
}

#if CUDA_VERSION >= 13000
static size_t *shuffled_indices(size_t count)
{
    size_t *order = double_allocate(count * sizeof(*order));

    for (size_t i = 0; i < count; i++) {
        size_t other = driver_random(i + 1);

        order[i] = order[other];
        order[other] = i;
    }
    return order;
}

static CUresult copy_batch(const char *call, const CUdeviceptr *dsts, const CUdeviceptr *srcs,
                           const size_t *sizes, size_t count, const CUmemcpyAttributes *attrs,
                           const size_t *attrsIdxs, size_t numAttrs, CUstream stream)
{
    CALL_STATUS status = enter_stream(call, &stream);
    if (status == CUDA_SUCCESS && stream->capture)
        status = capture_forbid(stream);
    if (status != CUDA_SUCCESS)
        return status;
    if (stream == context_current()->legacy_stream || numAttrs == 0 || numAttrs > count ||
        attrsIdxs[0] != 0)
        return CUDA_ERROR_INVALID_VALUE;
    for (size_t i = 0; i < numAttrs; i++) {
        if (attrs[i].srcAccessOrder == CU_MEMCPY_SRC_ACCESS_ORDER_INVALID)
            return CUDA_ERROR_INVALID_VALUE;
    }

    size_t *order = shuffled_indices(count);
    for (size_t turn = 0; turn < count && status == CUDA_SUCCESS; turn++) {
        size_t i = order[turn];

        status = copy(stream, any_span(dsts[i], sizes[i]), any_span(srcs[i], sizes[i]));
    }
    free(order);
    return status;
}

CUresult cuMemcpyBatchAsync(CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes, size_t count,
                            CUmemcpyAttributes *attrs, size_t *attrsIdxs, size_t numAttrs,
                            CUstream stream)
{
    return copy_batch(__func__, dsts, srcs, sizes, count, attrs, attrsIdxs, numAttrs, stream);
}

/* The form of CUDA 12.8, under the name that cuda.h has since taken for a macro. */
CUresult copy_batch_12080(const CUdeviceptr *dsts, const CUdeviceptr *srcs, const size_t *sizes,
                          size_t count, const CUmemcpyAttributes *attrs, const size_t *attrsIdxs,
                          size_t numAttrs, size_t *failIdx,
                          CUstream stream) __asm__("cuMemcpyBatchAsync");

CUresult copy_batch_12080(const CUdeviceptr *dsts, const CUdeviceptr *srcs, const size_t *sizes,
                          size_t count, const CUmemcpyAttributes *attrs, const size_t *attrsIdxs,
                          size_t numAttrs, size_t *failIdx, CUstream stream)
{
    *failIdx = SIZE_MAX;
    return copy_batch("cuMemcpyBatchAsync", dsts, srcs, sizes, count, attrs, attrsIdxs, numAttrs,
                      stream);
}
#endif

static CUresult fill(const char *call, CUstream stream, CUdeviceptr address, uint32_t value,
                     size_t count, unsigned width)
{
    CALL_STATUS status = enter_stream(call, &stream);
    if (status != CUDA_SUCCESS || count == 0)
        return status;
    if (address % width != 0 || count > SIZE_MAX / width)
        return CUDA_ERROR_INVALID_VALUE;

    struct work *work = work_new(run_fill, 1);
    work->spans[0] = device_span(address, count * width);
    work->value = value;
    work->width = width;
    stream_submit(stream, work);
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8(CUdeviceptr dst, unsigned char uc, size_t N)
{
    return fill(__func__, CU_STREAM_LEGACY, dst, uc, N, sizeof(uc));
}

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char uc, size_t N, CUstream stream)
{
    return fill(__func__, stream, dst, uc, N, sizeof(uc));
}

CUresult cuMemsetD32Async(CUdeviceptr dst, unsigned ui, size_t N, CUstream stream)
{
    return fill(__func__, stream, dst, ui, N, sizeof(ui));
}

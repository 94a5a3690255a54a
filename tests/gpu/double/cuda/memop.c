/* SPDX-License-Identifier: MIT */
/* Stream memory operations: writing a word, and sleeping until one has a value. */
#include "tests/gpu/double/cuda/driver.h"

enum {
    MAX_BATCH = 255,
    COMPARISON_MASK = 0x3
};

struct memop {
    void (*run)(const struct work *work, CUcontext context);
    size_t width;
    CUdeviceptr address;
    uint64_t value;
    unsigned flags;
};

static uint64_t load(const struct work *work)
{
    const void *word = work->spans[0].bytes;

    if (work->width == sizeof(uint32_t))
        return __atomic_load_n((const uint32_t *)word, __ATOMIC_SEQ_CST);
    return __atomic_load_n((const uint64_t *)word, __ATOMIC_SEQ_CST);
}

static bool is_satisfied(const struct work *work, uint64_t seen)
{
    /* Shifted to the top, 32-bit values wrap around and compare as 64-bit ones do. */
    unsigned shift = 64 - 8 * work->width;

    switch (work->flags & COMPARISON_MASK) {
    case CU_STREAM_WAIT_VALUE_GEQ:
        return (int64_t)((seen - work->value) << shift) >= 0;
    case CU_STREAM_WAIT_VALUE_EQ:
        return seen == work->value;
    case CU_STREAM_WAIT_VALUE_AND:
        return (seen & work->value) != 0;
    default:
        return ~(seen | work->value) << shift != 0;
    }
}

static void run_wait(const struct work *work, CUcontext context)
{
    for (;;) {
        uint64_t seen = load(work);

        if (is_satisfied(work, seen) || context->error != CUDA_SUCCESS)
            return;
        driver_unlock();
        double_sleep_on(work->spans[0].bytes, (uint32_t)seen);
        driver_lock();
    }
}

static void run_write(const struct work *work, CUcontext context)
{
    void *word = work->spans[0].bytes;

    (void)context;
    if (work->width == sizeof(uint32_t))
        __atomic_store_n((uint32_t *)word, work->value, __ATOMIC_SEQ_CST);
    else
        __atomic_store_n((uint64_t *)word, work->value, __ATOMIC_SEQ_CST);
    double_wake(word);
}

static CUresult check(const struct memop *op)
{
    unsigned known_flags = op->run == run_wait ? COMPARISON_MASK | CU_STREAM_WAIT_VALUE_FLUSH : 0;
    const struct region *region = region_at(op->address);

    if (!op->run || op->flags & ~known_flags)
        return CUDA_ERROR_INVALID_VALUE;
    if (op->flags & CU_STREAM_WAIT_VALUE_FLUSH &&
        !settings.attributes[CU_DEVICE_ATTRIBUTE_CAN_FLUSH_REMOTE_WRITES])
        return CUDA_ERROR_NOT_SUPPORTED;
    if (op->width == sizeof(uint64_t) &&
        !settings.attributes[CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS])
        return CUDA_ERROR_NOT_SUPPORTED;
    if (op->address % op->width != 0 || (region && region->kind == REGION_MANAGED))
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

static void submit(CUstream stream, const struct memop *op)
{
    struct work *work = work_new(op->run, 1);

    work->spans[0] = span_resolve(context_current(), op->address, op->width);
    work->width = op->width;
    work->value = op->value;
    work->flags = op->flags;
    stream_submit(stream, work);
}

static CUresult single(const char *call, CUstream stream, struct memop op)
{
    CALL_STATUS status = enter_stream(call, &stream);
    if (status == CUDA_SUCCESS)
        status = check(&op);
    if (status == CUDA_SUCCESS)
        submit(stream, &op);
    return status;
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr addr, cuuint32_t value, unsigned flags)
{
    return single(__func__, stream, (struct memop){run_wait, sizeof(value), addr, value, flags});
}

CUresult cuStreamWaitValue64(CUstream stream, CUdeviceptr addr, cuuint64_t value, unsigned flags)
{
    return single(__func__, stream, (struct memop){run_wait, sizeof(value), addr, value, flags});
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr addr, cuuint32_t value, unsigned flags)
{
    return single(__func__, stream, (struct memop){run_write, sizeof(value), addr, value, flags});
}

CUresult cuStreamWriteValue64(CUstream stream, CUdeviceptr addr, cuuint64_t value, unsigned flags)
{
    return single(__func__, stream, (struct memop){run_write, sizeof(value), addr, value, flags});
}

/** An operation that the double does not have gets no function, which check() refuses. */
static struct memop from_batch(const CUstreamBatchMemOpParams *params)
{
    const struct CUstreamMemOpWaitValueParams_st *wait = &params->waitValue;
    const struct CUstreamMemOpWriteValueParams_st *write = &params->writeValue;

    switch (params->operation) {
    case CU_STREAM_MEM_OP_WAIT_VALUE_32:
        return (struct memop){run_wait, 4, wait->address, wait->value, wait->flags};
    case CU_STREAM_MEM_OP_WAIT_VALUE_64:
        return (struct memop){run_wait, 8, wait->address, wait->value64, wait->flags};
    case CU_STREAM_MEM_OP_WRITE_VALUE_32:
        return (struct memop){run_write, 4, write->address, write->value, write->flags};
    case CU_STREAM_MEM_OP_WRITE_VALUE_64:
        return (struct memop){run_write, 8, write->address, write->value64, write->flags};
    default:
        return (struct memop){0};
    }
}

CUresult cuStreamBatchMemOp(CUstream stream, unsigned count, CUstreamBatchMemOpParams *paramArray,
                            unsigned flags)
{
    CALL_STATUS status = enter_stream(__func__, &stream);
    if (status != CUDA_SUCCESS)
        return status;
    if (count == 0 || count > MAX_BATCH || flags != 0)
        return CUDA_ERROR_INVALID_VALUE;

    struct memop ops[MAX_BATCH];
    for (unsigned i = 0; i < count && status == CUDA_SUCCESS; i++) {
        ops[i] = from_batch(&paramArray[i]);
        status = check(&ops[i]);
    }
    for (unsigned i = 0; i < count && status == CUDA_SUCCESS; i++)
        submit(stream, &ops[i]);
    return status;
}

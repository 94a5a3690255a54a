/* SPDX-License-Identifier: MIT */
/* Runs code in stream order: the NCCL double's kernels, and empty ones for PTX. */
#include "tests/gpu/double/cuda/driver.h"

#include <string.h>

static void run_function(const struct work *work, CUcontext context)
{
    (void)context;
    driver_unlock();
    work->function(work->data);
    driver_lock();
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    CALL_STATUS status = enter(__func__, NEED_NO_CAPTURE);
    (void)image;
    if (status == CUDA_SUCCESS)
        *module = object_new(sizeof(struct object), context_current());
    return status;
}

CUresult cuModuleUnload(CUmodule hmod)
{
    CALL_STATUS status = enter(__func__, NEED_NO_CAPTURE);
    if (status == CUDA_SUCCESS) {
        object_check(hmod, "module");
        ((struct object *)hmod)->dead = true;
    }
    return status;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name)
{
    CALL_STATUS status = enter(__func__, NEED_CONTEXT);
    (void)name;
    *hfunc = (CUfunction)hmod;
    return status;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra)
{
    CALL_STATUS status = enter_stream(__func__, &hStream);
    (void)sharedMemBytes, (void)kernelParams, (void)extra;
    if (status != CUDA_SUCCESS)
        return status;
    object_check(f, "module");
    if (!gridDimX || !gridDimY || !gridDimZ || !blockDimX || !blockDimY || !blockDimZ)
        return CUDA_ERROR_INVALID_VALUE;
    stream_submit(hStream, work_new(run_nothing, 0));
    return CUDA_SUCCESS;
}

bool double_bind(const char *call, struct binding *out)
{
    driver_lock();
    this_call = call;
    bool has_gpu = driver_init() == CUDA_SUCCESS;
    if (has_gpu) {
        CUcontext current = context_current();
        CUdevice device = current ? current->device : 0;
        /* Like the runtime, keep the primary context for good. */
        CUcontext primary = context_primary(device);

        *out =
            (struct binding){current ? current : primary, device, settings.gpu_of_device[device]};
    }
    driver_unlock();
    return has_gpu;
}

struct span double_resolve(const char *call, CUcontext context, const void *pointer, size_t size)
{
    driver_lock();
    this_call = call;
    struct span span = span_resolve(context, (uintptr_t)pointer, size);
    driver_unlock();
    return span;
}

CUresult double_launch(CUcontext context, CUstream handle, const struct kernel *kernel,
                       struct mark *last)
{
    driver_lock();
    this_call = kernel->call;
    trace("kernel", this_call);
    CUstream stream = stream_resolve(handle, context);
    if (stream->object.context != context)
        double_fatal(this_call, "the stream and the communicator belong to different contexts");

    struct work *work = work_new(run_function, kernel->span_count);
    work->function = kernel->run;
    work->data = kernel->data;
    work->owns_data = true;
    memcpy(work->spans, kernel->spans, kernel->span_count * sizeof(struct span));

    if (stream->capture) {
        work->graphs = kernel->graphs;
        ++*work->graphs;
    } else {
        stream_submit_wait(stream, *last);
    }
    stream_submit(stream, work);
    if (!stream->capture)
        *last = stream_mark(stream);

    CUresult status = context->error;
    driver_unlock();
    return status;
}

void double_await(struct mark mark)
{
    driver_lock();
    mark_await(mark);
    driver_unlock();
}

bool double_is_reached(struct mark mark)
{
    driver_lock();
    bool is_reached = mark_is_reached(mark);
    driver_unlock();
    return is_reached;
}

void *double_object_new(const char *call, size_t size)
{
    driver_lock();
    this_call = call;
    void *object = object_new(size, NULL);
    driver_unlock();
    return object;
}

void double_object_destroy(struct object *object)
{
    driver_lock();
    object->dead = true;
    driver_unlock();
}

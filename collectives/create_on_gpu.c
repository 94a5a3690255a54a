/* SPDX-License-Identifier: MIT */
/* Makes a communicator on a GPU that is named. Frameworks need not make their GPU current. */
#include "client/private.h"
#include "collectives/core/private.h"
#include "collectives/gpu/driver.h"
#include "common/error.h"

static enum rdzv_status retain(int ordinal, struct rdzv_gpu *gpu)
{
    int count = 0;
    enum rdzv_status status = rdzv_cuda_available();

    if (status == RDZV_OK)
        status = RDZV_CUDA(cuDeviceGetCount, &count);
    if (status == RDZV_OK && (ordinal < 0 || ordinal >= count))
        return rdzv_fail(RDZV_ERR_INVALID, "the device is %d, but the visible GPUs are 0 to %d",
                         ordinal, count - 1);
    if (status == RDZV_OK)
        status = RDZV_CUDA(cuDeviceGet, &gpu->device, ordinal);
    if (status == RDZV_OK)
        status = RDZV_CUDA(cuDevicePrimaryCtxRetain, &gpu->context, gpu->device);
    return status;
}

enum rdzv_status rdzv_comm_new_on(struct rdzv_group *group, const struct rdzv_comm_options *options,
                                  int device, struct rdzv_comm **out)
{
    struct rdzv_gpu gpu = {0};
    CUstreamCaptureMode mode;
    enum rdzv_status status = retain(device, &gpu);

    *out = NULL;
    if (status == RDZV_OK)
        status = rdzv_gpu_push(&gpu, &mode);
    if (status == RDZV_OK) {
        status = rdzv_comm_new(group, options, out);
        rdzv_gpu_pop(mode);
    } else {
        struct rdzv_failure failure = *rdzv_thread_failure();

        rdzv_group_refuse(group, failure.message);
        rdzv_set_errmsg("create a communicator: %s", failure.message);
    }
    rdzv_gpu_release(&gpu);
    return status;
}

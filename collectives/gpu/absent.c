/* SPDX-License-Identifier: MIT */
/* Stubs for the CUDA and NCCL code, in a build without CUDA. */
#include "collectives/core/private.h"
#include "collectives/gpu/detect.h"
#include "common/error.h"

enum rdzv_status rdzv_cuda_available(void)
{
    return rdzv_fail(RDZV_ERR_UNSUPPORTED, "this librdzv-coll was built without CUDA: configure it "
                                           "with --with-cuda and --with-nccl");
}

bool rdzv_cuda_in_use(void)
{
    return false;
}

bool rdzv_cuda_owns(const void *pointer)
{
    (void)pointer;
    return false;
}

enum rdzv_status rdzv_comm_new_on(struct rdzv_group *group, const struct rdzv_comm_options *options,
                                  int device, struct rdzv_comm **out)
{
    (void)device;
    return rdzv_comm_new(group, options, out);
}

enum rdzv_status rdzv_nccl_unique_id(struct rdzv_group *group, int64_t timeout_ms, void *id)
{
    (void)group, (void)timeout_ms, (void)id;
    return rdzv_cuda_available();
}

enum rdzv_status rdzv_nccl_comm_init(struct rdzv_group *group,
                                     const struct rdzv_nccl_options *options, struct ncclComm **out)
{
    (void)group, (void)options;
    if (out)
        *out = NULL;
    return rdzv_cuda_available();
}

/* SPDX-License-Identifier: MIT */
/* An ordinary NCCL program, with no MPI. rdzv makes the communicator, and then stays out of it. */
#include <cuda.h>
#include <nccl.h>
#include <rdzv/coll.h>
#include <stdio.h>
#include <stdlib.h>

static void check(enum rdzv_status status)
{
    if (status == RDZV_OK)
        return;
    fprintf(stderr, "%s\n", rdzv_errmsg());
    exit(EXIT_FAILURE);
}

static void check_cuda(CUresult result)
{
    const char *text = "unknown error";

    if (result == CUDA_SUCCESS)
        return;
    cuGetErrorString(result, &text);
    fprintf(stderr, "CUDA: %s\n", text);
    exit(EXIT_FAILURE);
}

static void check_nccl(ncclResult_t result)
{
    if (result == ncclSuccess)
        return;
    fprintf(stderr, "NCCL: %s\n", ncclGetErrorString(result));
    exit(EXIT_FAILURE);
}

/* What cudaSetDevice() does, in the driver's API. */
static CUdevice use_gpu(int ordinal)
{
    CUdevice device;
    CUcontext context;

    check_cuda(cuInit(0));
    check_cuda(cuDeviceGet(&device, ordinal));
    check_cuda(cuDevicePrimaryCtxRetain(&context, device));
    check_cuda(cuCtxSetCurrent(context));
    return device;
}

static int sum_over_ranks(ncclComm_t nccl, int value)
{
    union {
        CUdeviceptr address;
        void *pointer;
    } buffer;

    check_cuda(cuMemAlloc(&buffer.address, sizeof(value)));
    check_cuda(cuMemcpyHtoD(buffer.address, &value, sizeof(value)));
    check_nccl(ncclAllReduce(buffer.pointer, buffer.pointer, 1, ncclInt, ncclSum, nccl, NULL));
    check_cuda(cuMemcpyDtoH(&value, buffer.address, sizeof(value)));
    check_cuda(cuMemFree(buffer.address));
    return value;
}

int main(void)
{
    struct rdzv_client *client;
    struct rdzv_group *world;
    ncclComm_t nccl;

    check(rdzv_client_new(NULL, &client));
    check(rdzv_group_join(client, NULL, &world));
    CUdevice device = use_gpu(rdzv_group_local_rank(world));

    /* In place of ncclGetUniqueId(), MPI_Bcast() and ncclCommInitRank(), and with a deadline. */
    check(rdzv_nccl_comm_init(world, NULL, &nccl));

    int rank = rdzv_group_rank(world);
    printf("rank %d: the ranks add up to %d\n", rank, sum_over_ranks(nccl, rank));

    check_nccl(ncclCommDestroy(nccl));
    check_cuda(cuDevicePrimaryCtxRelease(device));
    check(rdzv_group_leave(world));
    rdzv_client_free(client);
    return EXIT_SUCCESS;
}

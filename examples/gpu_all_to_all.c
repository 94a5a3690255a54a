/* SPDX-License-Identifier: MIT */
/*
 * The whole job on CUDA. The ranks meet, swap an NCCL ID and the IPC handles of their own buffers,
 * and then copy straight from each other's GPU memory.
 */
#include <cuda.h>
#include <rdzv/coll.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    COUNT = 1 << 18 /* The words that each rank sends to each rank. */
};
static const size_t share = COUNT * sizeof(unsigned);

static void check(enum rdzv_status status)
{
    if (status == RDZV_OK)
        return;
    fprintf(stderr, "%s\n", rdzv_errmsg());
    exit(EXIT_FAILURE);
}

static void check_cuda(CUresult result)
{
    if (result == CUDA_SUCCESS)
        return;
    fprintf(stderr, "CUDA failed with error %d\n", (int)result);
    exit(EXIT_FAILURE);
}

/* A different word for every pair of ranks. */
static unsigned word(int from, int to)
{
    return (unsigned)from << 16 | (unsigned)to;
}

static size_t count_wrong(CUdeviceptr recv, int rank, int size)
{
    static unsigned part[COUNT];
    size_t wrong = 0;

    for (int from = 0; from < size; from++) {
        check_cuda(cuMemcpyDtoH(part, recv + from * share, share));
        for (int i = 0; i < COUNT; i++)
            wrong += part[i] != word(from, rank);
    }
    return wrong;
}

static size_t exchange(struct rdzv_comm *comm)
{
    int rank = rdzv_comm_rank(comm), size = rdzv_comm_size(comm);
    CUdeviceptr send, recv;
    CUstream stream;

    check_cuda(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    check_cuda(cuMemAlloc(&send, size * share));
    check_cuda(cuMemAlloc(&recv, size * share));

    /* This swaps the IPC handles: afterwards, every rank of the node maps every send buffer. */
    check(rdzv_window_register(comm, (void *)(uintptr_t)send, size * share));

    for (int to = 0; to < size; to++)
        check_cuda(cuMemsetD32Async(send + to * share, word(rank, to), COUNT, stream));
    check(rdzv_all_to_all(comm, (void *)(uintptr_t)send, (void *)(uintptr_t)recv, share, stream));
    check(rdzv_comm_wait(comm, stream, RDZV_DEFAULT_TIMEOUT));
    size_t wrong = count_wrong(recv, rank, size);

    /* The peers have to unmap the buffer before it may be freed. */
    check(rdzv_window_free(comm, (void *)(uintptr_t)send));
    check_cuda(cuMemFree(send));
    check_cuda(cuMemFree(recv));
    check_cuda(cuStreamDestroy(stream));
    return wrong;
}

int main(void)
{
    struct rdzv_comm_options options = RDZV_COMM_OPTIONS_INIT;
    struct rdzv_client *client;
    struct rdzv_group *world;
    struct rdzv_comm *comm;
    unsigned char id[RDZV_NCCL_ID_SIZE];
    unsigned checksum = 0;
    CUcontext context;
    CUdevice device;
    int gpus;

    check(rdzv_client_new(NULL, &client));
    check(rdzv_group_join(client, NULL, &world));

    /* What cudaSetDevice() does. Ranks share GPUs if there are too few. */
    check_cuda(cuInit(0));
    check_cuda(cuDeviceGetCount(&gpus));
    check_cuda(cuDeviceGet(&device, rdzv_group_local_rank(world) % gpus));
    check_cuda(cuDevicePrimaryCtxRetain(&context, device));
    check_cuda(cuCtxSetCurrent(context));

    /* A program that calls NCCL itself passes this to ncclCommInitRank(). */
    check(rdzv_nccl_unique_id(world, RDZV_DEFAULT_TIMEOUT, id));
    for (size_t i = 0; i < sizeof(id); i++)
        checksum = checksum * 31 + id[i];

    options.memory = RDZV_MEMORY_CUDA;
    options.transport = RDZV_TRANSPORT_MEMCPY;
    check(rdzv_comm_new(world, &options, &comm));
    size_t wrong = exchange(comm);
    printf("rank %d on GPU %d: %zu wrong words by %s, NCCL ID %08x\n", rdzv_comm_rank(comm), device,
           wrong, rdzv_transport_name(rdzv_comm_last_transport(comm)), checksum);

    check(rdzv_comm_free(comm));
    check_cuda(cuDevicePrimaryCtxRelease(device));
    check(rdzv_group_leave(world));
    rdzv_client_free(client);
    return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

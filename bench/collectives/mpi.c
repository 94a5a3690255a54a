/* SPDX-License-Identifier: MIT */
/* The benchmark's calls, made with MPI, whose default error handler ends the job. */
#include <mpi.h>

#include "bench/collectives/library.h"

struct job library_start(void)
{
    struct job job;

    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job.size);
    return job;
}

void library_stop(void)
{
    MPI_Finalize();
}

void *library_window(size_t size)
{
    void *memory;

    MPI_Alloc_mem((MPI_Aint)size, MPI_INFO_NULL, &memory);
    return memory;
}

void library_all_to_all(const float *send, float *recv, size_t count_per_rank)
{
    int count = (int)count_per_rank;

    MPI_Alltoall(send, count, MPI_FLOAT, recv, count, MPI_FLOAT, MPI_COMM_WORLD);
}

void library_sum(const float *send, float *recv, size_t count)
{
    MPI_Allreduce(send, recv, (int)count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

void library_one_part(const float *send, float *recv, size_t count)
{
    int sent[RANKS_MAX] = {0}, received[RANKS_MAX] = {0}, offsets[RANKS_MAX] = {0}, rank;

    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    sent[1] = rank == 0 ? (int)count : 0;
    received[0] = rank == 1 ? (int)count : 0;
    MPI_Alltoallv(send, sent, offsets, MPI_FLOAT, recv, received, offsets, MPI_FLOAT,
                  MPI_COMM_WORLD);
}

double library_max(double value)
{
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return value;
}

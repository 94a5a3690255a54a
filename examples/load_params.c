/* SPDX-License-Identifier: MIT */
/*
 * Loads a model's parameters onto all ranks, while only rank 0 can see the files. A matrix whose
 * rows divide evenly is scattered, and any other tensor is broadcast.
 */
#include <rdzv/coll.h>
#include <stdio.h>
#include <stdlib.h>

#include "tensor_cache.h"

static void check(enum rdzv_status status)
{
    if (status == RDZV_OK)
        return;
    fprintf(stderr, "%s\n", rdzv_errmsg());
    exit(EXIT_FAILURE);
}

/* Fails the other ranks' calls with @p reason, so that every log tells the real cause. */
_Noreturn static void fail_everywhere(struct rdzv_comm *comm, const char *reason)
{
    rdzv_comm_abort(comm, reason);
    fprintf(stderr, "%s\n", reason);
    exit(EXIT_FAILURE);
}

/* Stands in for handing a parameter to the model. */
static void use(int rank, const char *name, const unsigned char *bytes, size_t size)
{
    unsigned checksum = 0;

    for (size_t i = 0; i < size; i++)
        checksum = checksum * 31 + bytes[i];
    printf("rank %d: %s has %zu bytes, checksum %08x\n", rank, name, size, checksum);
    fflush(stdout);
}

static void load_tensor(struct rdzv_comm *comm, struct tensor_cache *cache, size_t index,
                        void *staging)
{
    int rank = rdzv_comm_rank(comm);
    size_t ranks = (size_t)rdzv_comm_size(comm);
    struct tensor tensor = {0};

    if (index < cache->count) {
        tensor = cache->tensors[index];
        if (!tensor_cache_read(cache, &tensor, staging))
            fail_everywhere(comm, cache->error);
    }
    check(rdzv_broadcast(comm, &tensor, &tensor, sizeof(tensor), 0, NULL));

    bool sharded = tensor.rows > 0 && tensor.rows % ranks == 0 && tensor.size % ranks == 0;
    size_t size = sharded ? tensor.size / ranks : tensor.size;
    unsigned char *mine = malloc(size > 0 ? size : 1);
    if (!mine)
        fail_everywhere(comm, "out of memory");

    /* Once either returns, all ranks have read the staging buffer, and it can be filled again. */
    if (sharded)
        check(rdzv_scatter(comm, staging, mine, size, 0, NULL));
    else
        check(rdzv_broadcast(comm, staging, mine, size, 0, NULL));
    use(rank, tensor.name, mine, size);
    free(mine);
}

static void load(struct rdzv_comm *comm, const char *folder)
{
    struct tensor_cache cache = {0}; /* Stays empty on the other ranks. */
    size_t largest = 0;
    void *staging;

    if (rdzv_comm_rank(comm) == 0 && !tensor_cache_open(&cache, folder))
        fail_everywhere(comm, cache.error);
    for (size_t i = 0; i < cache.count; i++)
        if (cache.tensors[i].size > largest)
            largest = cache.tensors[i].size;

    /* A window, which the node's other ranks read directly. Theirs have no bytes. */
    check(rdzv_window_alloc(comm, largest, &staging));

    size_t count = cache.count;
    check(rdzv_broadcast(comm, &count, &count, sizeof(count), 0, NULL));
    for (size_t i = 0; i < count; i++)
        load_tensor(comm, &cache, i, staging);

    check(rdzv_window_free(comm, staging));
    free(cache.tensors);
}

int main(int argc, char **argv)
{
    struct rdzv_client *client;
    struct rdzv_group *world;
    struct rdzv_comm *comm;

    if (argc != 2) {
        fprintf(stderr, "usage: load-params FOLDER\n");
        return 2;
    }
    check(rdzv_client_new(NULL, &client));
    check(rdzv_group_join(client, NULL, &world));
    check(rdzv_comm_new(world, NULL, &comm));

    load(comm, argv[1]);

    check(rdzv_comm_free(comm));
    check(rdzv_group_leave(world));
    rdzv_client_free(client);
    return EXIT_SUCCESS;
}

/* SPDX-License-Identifier: MIT */
/*
 * Finds a failed communicator that blocks another. A rank's communicators share its streams and
 * context, and a failed one blocks those streams until the program is told. That can stall the work
 * of a healthy communicator, and the freeing of its memory.
 */
#include "collectives/cuda/registry.h"

#include "collectives/cuda/state.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, rdzv_registry_entry) all = LIST_HEAD_INITIALIZER(all);

void rdzv_registry_add(struct rdzv_comm *comm)
{
    struct rdzv_registry_entry *self = &rdzv_cuda_of(comm)->entry;

    pthread_mutex_lock(&lock);
    *self = (struct rdzv_registry_entry){.comm = comm, .creator = pthread_self()};
    LIST_INSERT_HEAD(&all, self, link);
    pthread_mutex_unlock(&lock);
}

void rdzv_registry_remove(struct rdzv_comm *comm)
{
    struct rdzv_registry_entry *self = &rdzv_cuda_of(comm)->entry;

    pthread_mutex_lock(&lock);
    if (self->comm)
        LIST_REMOVE(self, link);
    self->comm = NULL;
    pthread_mutex_unlock(&lock);
}

/* Ranks may share a client and a GPU, but never a thread. */
static bool have_same_rank(const struct rdzv_comm *a, const struct rdzv_comm *b)
{
    const struct rdzv_cuda_state *first = rdzv_cuda_of(a), *second = rdzv_cuda_of(b);

    return a != b && a->client == b->client && first->gpu.context == second->gpu.context &&
           pthread_equal(first->entry.creator, second->entry.creator);
}

static bool holds_streams(const struct rdzv_comm *comm)
{
    return rdzv_comm_has_failed(comm) && !atomic_load(&comm->told) &&
           rdzv_cuda.cuEventQuery(rdzv_cuda_of(comm)->done) == CUDA_ERROR_NOT_READY;
}

enum rdzv_status rdzv_registry_check(struct rdzv_comm *comm, bool tell)
{
    enum rdzv_status status = RDZV_OK;
    const struct rdzv_registry_entry *other;

    pthread_mutex_lock(&lock);
    LIST_FOREACH (other, &all, link) {
        if (have_same_rank(comm, other->comm) && holds_streams(other->comm))
            status = tell ? rdzv_comm_tell(other->comm, RDZV_OK) : rdzv_comm_failure(other->comm);
    }
    pthread_mutex_unlock(&lock);
    if (status == RDZV_OK)
        return RDZV_OK;
    return rdzv_fail(status, "another communicator of this rank has failed%s: %s",
                     tell ? "" : ", and blocks its streams until you abort or free it",
                     rdzv_errmsg());
}

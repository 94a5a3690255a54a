/* SPDX-License-Identifier: MIT */
/* Unique IDs, and the calls that make communicators. An ID is the file that the ranks share. */
#include "tests/gpu/double/nccl/comm.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CONFIG_MAGIC 0xcafebeef

struct own_id {
    struct own_id *next;
    struct share share;
};

static pthread_mutex_t own_ids_lock = PTHREAD_MUTEX_INITIALIZER;
static struct own_id *own_ids;

size_t segment_size(int ranks)
{
    return sizeof(struct segment) + sizeof(struct fifo) * ranks * ranks;
}

static struct share id_new(void)
{
    struct own_id *id = double_allocate(sizeof(*id));
    /* The file is sparse: only the FIFOs in use cost memory. */
    struct share share = double_share_create(segment_size(MAX_RANKS));

    id->share = share;
    pthread_mutex_lock(&own_ids_lock);
    id->next = own_ids;
    own_ids = id;
    pthread_mutex_unlock(&own_ids_lock);
    return share;
}

static void id_retire(const struct share *share)
{
    pthread_mutex_lock(&own_ids_lock);
    for (struct own_id **link = &own_ids; *link; link = &(*link)->next) {
        struct own_id *id = *link;

        if (id->share.token == share->token) {
            *link = id->next;
            close(id->share.fd);
            free(id);
            break;
        }
    }
    pthread_mutex_unlock(&own_ids_lock);
}

void retire_ids(ncclComm_t comm)
{
    while (comm->id_count > 0)
        id_retire(&comm->ids[--comm->id_count]);
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    ncclResult_t result = planted_result(__func__);
    if (result != ncclSuccess)
        return result;

    /* At the far end, so that an ID which was cut short is useless. */
    struct share share = id_new();
    memset(uniqueId, 0, sizeof(*uniqueId));
    memcpy(uniqueId->internal + sizeof(*uniqueId) - sizeof(share), &share, sizeof(share));
    return ncclSuccess;
}

static uint64_t hash_of(const void *bytes, size_t size)
{
    uint64_t hash = 0;

    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3;
    return hash;
}

/** Map the first ID's file, provided that every ID is still good. */
static struct segment *open_segment(const struct share *ids, int id_count, int size)
{
    struct segment *segment = NULL;

    for (int i = id_count - 1; i >= 0; i--) {
        int fd = double_share_open(&ids[i]);

        if (fd < 0)
            return NULL;
        if (i == 0)
            segment = double_share_map(fd, segment_size(size));
        close(fd);
    }
    return segment;
}

static void announce(const char *call, ncclComm_t comm)
{
    struct member *self = &comm->segment->members[comm->rank];
    const char *host = getenv("NCCL_HOSTID");

    if (atomic_exchange(&self->claimed, true))
        double_fatal(call, "this ID was already used by a rank %d", comm->rank);
    self->size = comm->size;
    self->version = loaded_version();
    self->gpu = comm->binding.gpu;
    self->host_hash = host ? hash_of(host, strlen(host)) : 0;
    self->ids_hash = hash_of(comm->ids, comm->id_count * sizeof(struct share));
    self->joined = true;
}

/** A communicator that has announced itself to its peers, or NULL. */
static ncclComm_t comm_new(const char *call, struct binding binding, int rank, int size,
                           const struct share *ids, int id_count)
{
    struct segment *segment = open_segment(ids, id_count, size);
    if (!segment) {
        fail(ncclSystemError, "the unique ID is used up, or the process that made it is gone");
        return NULL;
    }

    ncclComm_t comm = double_object_new(call, sizeof(*comm));
    comm->binding = binding;
    comm->rank = rank;
    comm->size = size;
    comm->segment = segment;
    comm->id_count = id_count;
    memcpy(comm->ids, ids, id_count * sizeof(*ids));
    comm->random = (uint64_t)double_setting("GPU_DOUBLE_SEED", 1, INT_MAX) + rank;
    pthread_mutex_init(&comm->running, NULL);
    announce(call, comm);
    return comm;
}

static ncclResult_t check_pair(const struct member *members, int a, int b)
{
    if (members[a].version != members[b].version)
        return fail(ncclInvalidUsage, "rank %d runs NCCL %d and rank %d runs %d", a,
                    members[a].version, b, members[b].version);
    if (members[a].gpu == members[b].gpu && members[a].host_hash == members[b].host_hash)
        return fail(ncclInvalidUsage, "duplicate GPU: ranks %d and %d share one", a, b);
    return ncclSuccess;
}

static ncclResult_t step_join(ncclComm_t comm)
{
    const struct member *members = comm->segment->members;
    const struct member *self = &members[comm->rank];
    ncclResult_t result = ncclSuccess;

    for (int rank = 0; rank < comm->size; rank++) {
        if (!members[rank].joined)
            return ncclInProgress;
        if (members[rank].size != self->size || members[rank].ids_hash != self->ids_hash)
            double_fatal(comm->object.creator, "ranks %d and %d disagree on the size or the IDs",
                         rank, comm->rank);
    }
    retire_ids(comm);
    for (int b = 1; b < comm->size; b++) {
        for (int a = 0; a < b && result == ncclSuccess; a++)
            result = check_pair(members, a, b);
    }
    return result;
}

/** Leaves @p blocking alone unless the configuration sets it. */
static ncclResult_t read_config(const ncclConfig_t *config, bool *blocking)
{
    if (!config)
        return ncclSuccess;
    if (config->size < offsetof(ncclConfig_t, blocking) + sizeof(int) ||
        config->magic != CONFIG_MAGIC)
        return fail(ncclInvalidArgument, "the config did not come from NCCL_CONFIG_INITIALIZER");
    if (config->blocking == NCCL_CONFIG_UNDEF_INT)
        return ncclSuccess;
    if (config->blocking != 0 && config->blocking != 1)
        return fail(ncclInvalidArgument, "the config's blocking is %d", config->blocking);
    *blocking = config->blocking;
    return ncclSuccess;
}

static void borrow_name(ncclComm_t comm, const ncclConfig_t *config)
{
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
    if (config && config->size > offsetof(ncclConfig_t, commName) && config->commName) {
        comm->name = config->commName;
        comm->name_hash = hash_of(comm->name, strlen(comm->name));
    }
#else
    (void)comm;
    (void)config;
#endif
}

void check_name(ncclComm_t comm)
{
    if (comm->name && hash_of(comm->name, strlen(comm->name)) != comm->name_hash)
        double_fatal(comm->object.creator, "the config's commName was changed or freed");
}

static ncclResult_t check_init(const char *call, int size, int rank, int id_count)
{
    refuse_in_group(call);
    if (size > MAX_RANKS)
        double_fatal(call, "%d ranks: the double has room for %d", size, MAX_RANKS);
    if (rank < 0 || rank >= size || id_count < 1 || id_count > size)
        return fail(ncclInvalidArgument, "rank %d of %d, with %d IDs", rank, size, id_count);
    return planted_result(call);
}

static ncclResult_t init(const char *call, ncclComm_t *out, int size, int rank,
                         const ncclUniqueId *unique_ids, int id_count, const ncclConfig_t *config)
{
    struct binding binding;
    if (!double_bind(call, &binding))
        return fail(ncclUnhandledCudaError, "there is no CUDA device");

    bool blocking = true;
    ncclResult_t result = check_init(call, size, rank, id_count);
    if (result == ncclSuccess)
        result = read_config(config, &blocking);
    if (result != ncclSuccess)
        return result;

    struct share ids[MAX_RANKS];
    for (int i = 0; i < id_count; i++)
        memcpy(&ids[i], (const char *)&unique_ids[i + 1] - sizeof(ids[i]), sizeof(ids[i]));
    ncclComm_t comm = comm_new(call, binding, rank, size, ids, id_count);
    if (!comm)
        return ncclSystemError;

    comm->blocking = blocking;
    borrow_name(comm, config);
    result = comm_start(comm, step_join);
    if (result == ncclSuccess || result == ncclInProgress)
        *out = comm;
    else
        comm_close(comm);
    return result;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank)
{
    return init(__func__, comm, nranks, rank, &commId, 1, NULL);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config)
{
    require_version(__func__, NCCL_VERSION(2, 14, 0));
    return init(__func__, comm, nranks, rank, &commId, 1, config);
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 23, 0)
ncclResult_t ncclCommInitRankScalable(ncclComm_t *newcomm, int nranks, int myrank, int nId,
                                      ncclUniqueId *commIds, ncclConfig_t *config)
{
    require_version(__func__, NCCL_VERSION(2, 23, 0));
    return init(__func__, newcomm, nranks, myrank, commIds, nId, config);
}
#endif

static ncclResult_t step_join_child(ncclComm_t parent)
{
    ncclResult_t result = step_join(parent->child);

    if (result == ncclSuccess) {
        *parent->child_out = parent->child;
        parent->child = NULL;
        retire_ids(parent);
    }
    return result;
}

static const struct split_args *split_args_of(ncclComm_t parent, int rank)
{
    struct member *members = parent->segment->members;

    return &members[rank].split_args[members[parent->rank].splits % 2];
}

/** Every rank brings an ID with its colour and key, and a colour uses that of its lowest rank. */
static ncclResult_t step_split(ncclComm_t parent)
{
    const struct member *members = parent->segment->members;
    const struct split_args *mine = split_args_of(parent, parent->rank);
    const struct share *id = NULL;
    int rank = 0;
    int size = 0;

    for (int other = 0; other < parent->size; other++) {
        if (members[other].splits < members[parent->rank].splits)
            return ncclInProgress;

        const struct split_args *args = split_args_of(parent, other);
        if (args->color != mine->color)
            continue;
        if (size++ == 0)
            id = &args->id;
        rank += args->key < mine->key || (args->key == mine->key && other < parent->rank);
    }
    if (mine->color == NCCL_SPLIT_NOCOLOR || !id) {
        retire_ids(parent);
        return ncclSuccess;
    }

    parent->child = comm_new("ncclCommSplit", parent->binding, rank, size, id, 1);
    if (!parent->child)
        return ncclSystemError;
    parent->child->blocking = parent->child_blocking;
    return comm_start(parent, step_join_child);
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *newcomm,
                           ncclConfig_t *config)
{
    require_version(__func__, NCCL_VERSION(2, 18, 0));
    refuse_in_group(__func__);

    ncclResult_t result = comm_enter(__func__, comm);
    if (result != ncclSuccess)
        return comm_leave(comm, result);
    comm->child_blocking = comm->blocking;
    result = read_config(config, &comm->child_blocking);
    if (result != ncclSuccess)
        return comm_leave(comm, result);

    struct member *self = &comm->segment->members[comm->rank];
    comm->ids[0] = id_new();
    comm->id_count = 1;
    self->split_args[(self->splits + 1) % 2] = (struct split_args){color, key, comm->ids[0]};
    self->splits++;

    *newcomm = NCCL_COMM_NULL;
    comm->child_out = newcomm;
    return comm_leave(comm, comm_start(comm, step_split));
}

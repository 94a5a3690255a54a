/* SPDX-License-Identifier: MIT */
/*
 * The insides of the NCCL double. A communicator is a file that its ranks share, with a one-message
 * FIFO for each ordered pair. It has no thread: slow calls advance when they are polled.
 */
#pragma once

#include "tests/gpu/double/cuda/kernel.h"
#include "tests/gpu/double/cuda/settings.h"
#include "tests/gpu/double/cuda/shared.h"

#include <nccl.h>
#include <pthread.h>
#include <stdatomic.h>

enum {
    MAX_RANKS = 64,
    CHUNK_SIZE = 128 << 10
};

enum operation {
    ALL_REDUCE,
    REDUCE,
    REDUCE_SCATTER,
    ALL_GATHER,
    BROADCAST,
    ALL_TO_ALL,
    GATHER,
    SCATTER,
    SEND,
    RECV
};

/** Who passes data to whom in an operation. */
struct shape {
    const char *name;
    int since;
    enum flow {
        EVERY_PAIR,
        TO_ROOT,
        FROM_ROOT
    } flow;
    bool send_has_shares; /* the buffer holds a share for each rank */
    bool recv_has_shares;
    bool reduces;
};

extern const struct shape shapes[];

/** What ranks must agree on. It travels with every chunk. */
struct label {
    enum operation operation;
    ncclDataType_t type;
    ncclRedOp_t reduction;
    int root; /* the peer, in a send or a receive */
    size_t count;
};

struct call {
    struct label label;
    struct span send;
    struct span recv;
};

/** The calls of one group on one communicator, which run as one kernel. */
struct batch {
    ncclComm_t comm;
    CUstream stream;
    size_t count;
    struct call calls[];
};

struct fifo {
    atomic_bool full;
    struct label label;
    char chunk[CHUNK_SIZE];
};

struct member {
    atomic_uint doorbell;
    atomic_bool claimed;
    atomic_bool joined; /* publishes the five fields below */
    int size;
    int version;
    int gpu;
    uint64_t host_hash;
    uint64_t ids_hash;
    atomic_bool finalizing;
    atomic_bool aborted;
    atomic_uint splits; /* publishes split_args; no rank gets two splits ahead of another */
    struct split_args {
        int color;
        int key;
        struct share id;
    } split_args[2];
};

struct segment {
    struct member members[MAX_RANKS];
    struct fifo fifos[]; /* at sender * size + receiver */
};

struct ncclComm {
    struct object object;
    struct binding binding;
    int rank;
    int size;
    bool blocking;
    bool finalized;
    const char *name; /* borrowed from the config for good, as in NCCL */
    uint64_t name_hash;
    struct share ids[MAX_RANKS];
    int id_count;

    atomic_bool in_call;
    atomic_bool closing;
    atomic_bool stalled;     /* a kernel has met a network error */
    pthread_mutex_t running; /* held by a kernel, and to unmap the segment */
    struct segment *segment;
    struct mark last_kernel;
    atomic_uint graphs; /* captured kernels that are still alive */
    uint64_t launches;
    uint64_t random;

    /* The call in progress, and what it works with. */
    ncclResult_t (*step)(ncclComm_t comm);
    ncclResult_t state;
    int idle_polls;
    pid_t job_thread; /* the thread whose own memory it still points to, or 0 */
    struct batch *batch;
    ncclComm_t child;
    ncclComm_t *child_out;
    bool child_blocking;
};

/* comm.c */

int loaded_version(void);
void require_version(const char *call, int since);

/** Set the text of ncclGetLastError(), and return @p result. */
ncclResult_t fail(ncclResult_t result, const char *format, ...) PRINTF_LIKE(2);
ncclResult_t planted_result(const char *call);

/** Claim @p comm for this thread, or refuse if it is not ready. Always follow with comm_leave(). */
ncclResult_t comm_enter(const char *call, ncclComm_t comm);
ncclResult_t comm_leave(ncclComm_t comm, ncclResult_t result);

/** Repeat @p step while it is in progress: now if @p comm is blocking, else once per poll. */
ncclResult_t comm_start(ncclComm_t comm, ncclResult_t (*step)(ncclComm_t comm));
void comm_close(ncclComm_t comm);

/* init.c */

size_t segment_size(int ranks);

/** Abort if the text of the communicator's name has not lasted. */
void check_name(ncclComm_t comm);

/** Close those of the communicator's IDs that this process made, so that none is used again. */
void retire_ids(ncclComm_t comm);

/* enqueue.c */

void refuse_in_group(const char *call);

/* transfer.c */

void batch_run(void *data);
void ring_doorbell(ncclComm_t comm, int rank);

/* reduce.c */

/** 0 for a type that the double does not have. */
size_t type_size(ncclDataType_t type);

/** Reduce @p ranks arrays, which lie one after another at @p inputs. */
void reduce(void *output, const char *inputs, int ranks, const struct label *label);

/* SPDX-License-Identifier: MIT */
/* The operations' patterns, and the names of types, reductions, kinds of memory and transports. */
#include "collectives/core/call.h"

const struct rdzv_pattern rdzv_patterns[RDZV_COLL_COUNT] = {
    [RDZV_COLL_BARRIER] = {.name = "barrier"},
    [RDZV_COLL_BROADCAST] = {.name = "broadcast", .from_root = true},
    [RDZV_COLL_SCATTER] = {.name = "scatter", .from_root = true, .send_shares = true},
    [RDZV_COLL_GATHER] = {.name = "gather", .to_root = true, .recv_shares = true},
    [RDZV_COLL_ALL_GATHER] = {.name = "all-gather", .recv_shares = true},
    [RDZV_COLL_ALL_TO_ALL] = {.name = "all-to-all", .send_shares = true, .recv_shares = true},
    [RDZV_COLL_ALL_TO_ALLV] = {.name = "all-to-allv", .variable_size = true, .send_shares = true},
    [RDZV_COLL_PERMUTE] = {.name = "permute", .variable_size = true},
    [RDZV_COLL_SENDRECV] = {.name = "sendrecv", .variable_size = true},
    [RDZV_COLL_ALL_REDUCE] = {.name = "all-reduce", .reduces = true},
    [RDZV_COLL_REDUCE] = {.name = "reduce", .reduces = true, .to_root = true},
    [RDZV_COLL_REDUCE_SCATTER] = {.name = "reduce-scatter", .reduces = true, .send_shares = true},
    [RDZV_COLL_SPLIT] = {.name = "split"},
    [RDZV_COLL_WINDOW_ALLOC] = {.name = "window-alloc"},
    [RDZV_COLL_WINDOW_REGISTER] = {.name = "window-register"},
    [RDZV_COLL_WINDOW_FREE] = {.name = "window-free"},
};

static const struct {
    const char *name;
    size_t size;
} types[] = {
    [RDZV_INT8] = {"int8", 1},       [RDZV_UINT8] = {"uint8", 1},
    [RDZV_INT32] = {"int32", 4},     [RDZV_UINT32] = {"uint32", 4},
    [RDZV_INT64] = {"int64", 8},     [RDZV_UINT64] = {"uint64", 8},
    [RDZV_FLOAT16] = {"float16", 2}, [RDZV_FLOAT32] = {"float32", 4},
    [RDZV_FLOAT64] = {"float64", 8}, [RDZV_BFLOAT16] = {"bfloat16", 2},
};

size_t rdzv_type_size(enum rdzv_type type)
{
    return (size_t)type < ARRAY_SIZE(types) ? types[type].size : 0;
}

const char *rdzv_type_name(enum rdzv_type type)
{
    return (size_t)type < ARRAY_SIZE(types) ? types[type].name : NULL;
}

const char *rdzv_reduction_name(enum rdzv_reduction reduction)
{
    static const char *const names[] = {
        [RDZV_SUM] = "sum", [RDZV_PROD] = "prod", [RDZV_MAX] = "max",
        [RDZV_MIN] = "min", [RDZV_AVG] = "avg",
    };

    return (size_t)reduction < ARRAY_SIZE(names) ? names[reduction] : NULL;
}

const char *rdzv_memory_name(enum rdzv_memory memory)
{
    static const char *const names[] = {[RDZV_MEMORY_HOST] = "host", [RDZV_MEMORY_CUDA] = "cuda"};

    return (size_t)memory < ARRAY_SIZE(names) ? names[memory] : NULL;
}

const char *rdzv_transport_name(enum rdzv_transport transport)
{
    static const char *const names[] = {
        [RDZV_TRANSPORT_AUTO] = "auto",
        [RDZV_TRANSPORT_MEMCPY] = "memcpy",
        [RDZV_TRANSPORT_NCCL] = "nccl",
    };

    return (size_t)transport < ARRAY_SIZE(names) ? names[transport] : NULL;
}

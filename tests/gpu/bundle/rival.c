/* SPDX-License-Identifier: MIT */
/* Runs the operations of rdzv-perf on NCCL itself. */
#include "tests/gpu/bundle/rival.h"

#include "common/error.h"
#include "common/loader.h"

#define HAS_COPY_ENGINES (NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 3))

/* clang-format off */
#define OLD_CALLS(X)                                                                        \
    X(ncclGetErrorString) X(ncclCommDestroy) X(ncclGroupStart) X(ncclGroupEnd) X(ncclSend)  \
    X(ncclRecv) X(ncclBroadcast) X(ncclAllGather) X(ncclAllReduce) X(ncclReduce)            \
    X(ncclReduceScatter)

#if HAS_COPY_ENGINES
#define NEW_CALLS(X)                                                                        \
    X(ncclAlltoAll) X(ncclGather) X(ncclScatter) X(ncclMemAlloc) X(ncclMemFree)             \
    X(ncclCommWindowRegister) X(ncclCommWindowDeregister)
#else
#define NEW_CALLS(X)
#endif
/* clang-format on */

#define AS_SYMBOL(call) {#call, &nccl.call},
#define NCCL(call, ...) check(nccl.call(__VA_ARGS__), #call)

static struct {
    OLD_CALLS(RDZV_CALL_MEMBER)
    NEW_CALLS(RDZV_CALL_MEMBER)
    bool has_new_calls;
} nccl;

/* An operation's call has no argument for it. */
static ncclComm_t current;

static enum rdzv_status check(ncclResult_t result, const char *call)
{
    if (result == ncclSuccess)
        return RDZV_OK;
    return rdzv_fail(RDZV_ERR_GPU, "%s failed: %s", call, nccl.ncclGetErrorString(result));
}

static enum rdzv_status load(void)
{
    static const struct rdzv_symbol symbols[] = {OLD_CALLS(AS_SYMBOL) NEW_CALLS(AS_SYMBOL)};
    void *library = dlopen("libnccl.so.2", RTLD_NOW);

    if (!library)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED, "cannot load NCCL: %s", dlerror());

    const char *missing = rdzv_load_symbols(library, symbols, ARRAY_SIZE(symbols));
    nccl.has_new_calls = !missing;

    /* They are loaded in order, and this is the last of the old ones. */
    if (!nccl.ncclReduceScatter)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED, "NCCL has no %s: use a newer one", missing);
    return RDZV_OK;
}

static bool is(const struct operation *operation, const char *name)
{
    return strcmp(operation->name, name) == 0;
}

static enum rdzv_status exchange(const struct plan *plan, ncclDataType_t type, cudaStream_t stream)
{
    size_t element = rdzv_type_size(plan->options->type);
    enum rdzv_status status = check(nccl.ncclGroupStart(), "ncclGroupStart");
    struct plan peers = *plan;

    for (peers.rank = 0; peers.rank < plan->ranks && status == RDZV_OK; peers.rank++) {
        struct part sent = plan_part(&peers, plan->rank), received = plan_part(plan, peers.rank);

        if (sent.count > 0)
            status = NCCL(ncclSend, (char *)plan->send + sent.from * element, sent.count, type,
                          peers.rank, current, stream);
        if (received.count > 0 && status == RDZV_OK)
            status = NCCL(ncclRecv, (char *)plan->recv + received.to * element, received.count,
                          type, peers.rank, current, stream);
    }
    return status == RDZV_OK ? check(nccl.ncclGroupEnd(), "ncclGroupEnd") : status;
}

static enum rdzv_status call(struct rdzv_comm *unused, const struct plan *plan,
                             struct CUstream_st *stream)
{
    const struct operation *operation = plan->options->operation;
    ncclDataType_t type = (ncclDataType_t)plan->options->type;
    ncclRedOp_t op = (ncclRedOp_t)plan->options->reduction;
    void *send = plan->send, *recv = plan->recv;
    int root = plan->options->root;
    size_t count = plan->share;

    (void)unused;
    if (is(operation, "all-reduce"))
        return NCCL(ncclAllReduce, send, recv, count, type, op, current, stream);
    if (is(operation, "reduce"))
        return NCCL(ncclReduce, send, recv, count, type, op, root, current, stream);
    if (is(operation, "reduce-scatter"))
        return NCCL(ncclReduceScatter, send, recv, count, type, op, current, stream);
    if (is(operation, "broadcast"))
        return NCCL(ncclBroadcast, send, recv, count, type, root, current, stream);
    if (is(operation, "all-gather"))
        return NCCL(ncclAllGather, send, recv, count, type, current, stream);
#if HAS_COPY_ENGINES
    if (is(operation, "all-to-all") && nccl.has_new_calls)
        return NCCL(ncclAlltoAll, send, recv, count, type, current, stream);
    if (is(operation, "gather") && nccl.has_new_calls)
        return NCCL(ncclGather, send, recv, count, type, root, current, stream);
    if (is(operation, "scatter") && nccl.has_new_calls)
        return NCCL(ncclScatter, send, recv, count, type, root, current, stream);
#endif
    return exchange(plan, type, stream);
}

enum rdzv_status rival_open(struct rival *rival, const struct rig *rig)
{
    enum rdzv_status status = load();

    *rival = (struct rival){.send = rig->send, .recv = rig->recv};
    return status == RDZV_OK ? rdzv_nccl_comm_init(rig->group, NULL, &rival->nccl) : status;
}

#if HAS_COPY_ENGINES
static enum rdzv_status add_window(ncclComm_t comm, size_t size, void **buffer, void **out)
{
    ncclWindow_t window = NULL;
    enum rdzv_status status = NCCL(ncclMemAlloc, buffer, size);

    if (status == RDZV_OK)
        status =
            NCCL(ncclCommWindowRegister, comm, *buffer, size, &window, NCCL_WIN_COLL_SYMMETRIC);
    *out = window;
    return status;
}

static enum rdzv_status remove_window(ncclComm_t comm, void *buffer, void *window)
{
    enum rdzv_status status = window ? NCCL(ncclCommWindowDeregister, comm, window) : RDZV_OK;

    return status == RDZV_OK ? NCCL(ncclMemFree, buffer) : status;
}
#endif

/* NCCL takes its copy engines only with this policy, and both buffers in symmetric windows. */
enum rdzv_status rival_open_copy_engines(struct rival *rival, const struct rig *rig)
{
    enum rdzv_status status = load();

    *rival = (struct rival){0};
#if HAS_COPY_ENGINES
    struct rdzv_nccl_options options = RDZV_NCCL_OPTIONS_INIT;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    size_t size = rig->plan.options->max_bytes;

    if (status != RDZV_OK || !nccl.has_new_calls)
        return status;
    config.CTAPolicy = NCCL_CTA_POLICY_ZERO;
    options.config = &config;
    rival->owns_buffers = true;
    status = rdzv_nccl_comm_init(rig->group, &options, &rival->nccl);
    if (status == RDZV_OK)
        status = add_window(rival->nccl, size, &rival->send, &rival->windows[0]);
    if (status == RDZV_OK)
        status = add_window(rival->nccl, size, &rival->recv, &rival->windows[1]);
#else
    (void)rig;
#endif
    return status;
}

enum rdzv_status rival_close(struct rival *rival)
{
    enum rdzv_status status = RDZV_OK;

#if HAS_COPY_ENGINES
    if (rival->owns_buffers)
        status = remove_window(rival->nccl, rival->send, rival->windows[0]);
    if (rival->owns_buffers && status == RDZV_OK)
        status = remove_window(rival->nccl, rival->recv, rival->windows[1]);
#endif
    return status == RDZV_OK && rival->nccl ? NCCL(ncclCommDestroy, rival->nccl) : status;
}

bool rival_copies(const struct operation *operation)
{
    return !operation->reduces && (operation->send_has_shares || operation->recv_has_shares);
}

enum rdzv_status rival_measure(const struct rival *rival, const struct rig *rig,
                               struct measurement *out)
{
    struct options options = *rig->plan.options;
    struct operation operation = *options.operation;
    struct rig borrowed = *rig;

    operation.call = call;
    options.operation = &operation;
    borrowed.plan.options = &options;
    borrowed.send = rival->send;
    borrowed.recv = rival->recv;
    current = rival->nccl;
    return measure(&borrowed, false, out);
}

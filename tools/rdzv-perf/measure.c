/* SPDX-License-Identifier: MIT */
/* Sets the buffers up, times the calls, and checks what arrived. */
#include "tools/rdzv-perf/measure.h"

#include <stdlib.h>
#include <time.h>

#include "common/util.h"
#include "tools/rdzv-perf/pattern.h"

/** Ranks exchange their results through the daemon, and not through the collectives under test. */
struct rank_result {
    double time_us;
    uint64_t wrong;
};

static enum rdzv_status allocate_buffers(struct rig *rig, const struct options *options)
{
    size_t size = MAX(options->max_bytes, 1);
    enum rdzv_status status = options->plain_buffers
                                  ? rig->device.allocate(size, &rig->send)
                                  : rdzv_window_alloc(rig->comm, size, &rig->send);

    if (status == RDZV_OK)
        status = rig->device.allocate(size, &rig->recv);
    if (status == RDZV_OK)
        status = host_device.allocate(size, &rig->scratch);
    if (status == RDZV_OK)
        status = host_device.allocate(rig->plan.ranks * sizeof(struct rank_result), &rig->gathered);
    return status;
}

enum rdzv_status rig_open(struct rig *rig, struct rdzv_group *group, const struct options *options)
{
    struct rdzv_comm_options comm_options = RDZV_COMM_OPTIONS_INIT;

    comm_options.memory = options->memory;
    comm_options.transport = options->transport;
    *rig = (struct rig){.group = group, .device = host_device};

    enum rdzv_status status =
        plan_init(&rig->plan, options, rdzv_group_rank(group), rdzv_group_size(group));
    if (status == RDZV_OK && options->memory == RDZV_MEMORY_CUDA)
        status = cuda_device_open(rdzv_group_local_rank(group), &rig->device);
    if (status == RDZV_OK)
        status = rdzv_comm_new(group, &comm_options, &rig->comm);
    return status == RDZV_OK ? allocate_buffers(rig, options) : status;
}

enum rdzv_status rig_close(struct rig *rig)
{
    /* This goes first, since it waits for the calls that use the buffers. It frees the window. */
    enum rdzv_status status = rdzv_comm_free(rig->comm);

    if (rig->plan.options->plain_buffers)
        rig->device.release(rig->send);
    rig->device.release(rig->recv);
    free(rig->scratch);
    free(rig->gathered);
    if (rig->device.close)
        rig->device.close();
    plan_free(&rig->plan);
    return status;
}

static double now_us(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static enum rdzv_status synchronize(struct rig *rig, enum rdzv_status status)
{
    if (status != RDZV_OK)
        return status;
    return rdzv_comm_wait(rig->comm, rig->device.stream, RDZV_DEFAULT_TIMEOUT);
}

static enum rdzv_status barrier(struct rig *rig)
{
    return synchronize(rig, rdzv_barrier(rig->comm, rig->device.stream));
}

static enum rdzv_status repeat(struct rig *rig, int times)
{
    enum rdzv_status status = RDZV_OK;

    for (int i = 0; i < times && status == RDZV_OK; i++)
        status = rig->plan.options->operation->call(rig->comm, &rig->plan, rig->device.stream);
    return synchronize(rig, status);
}

static size_t in_bytes(const struct plan *plan, size_t count)
{
    return count * rdzv_type_size(plan->options->type);
}

/* Upload the input last, because for an in-place call it may lie within the output. */
static enum rdzv_status prepare(struct rig *rig)
{
    const struct plan *plan = &rig->plan;

    pattern_poison(plan, rig->scratch);
    enum rdzv_status status =
        rig->device.upload(plan->recv, rig->scratch, in_bytes(plan, plan_recv_count(plan)));

    /* An upload may still be reading the scratch buffer when it returns. */
    status = synchronize(rig, status);
    if (status != RDZV_OK)
        return status;

    pattern_fill(plan, rig->scratch);
    status = rig->device.upload(plan->send, rig->scratch, in_bytes(plan, plan_send_count(plan)));
    return status == RDZV_OK ? barrier(rig) : status;
}

static enum rdzv_status verify(struct rig *rig, uint64_t *wrong)
{
    const struct plan *plan = &rig->plan;
    size_t size = in_bytes(plan, plan_recv_count(plan));
    enum rdzv_status status =
        synchronize(rig, rig->device.download(rig->scratch, plan->recv, size));

    if (status == RDZV_OK)
        *wrong = pattern_count_wrong(plan, rig->scratch);
    return status;
}

static enum rdzv_status time_calls(struct rig *rig, double *time_us)
{
    const struct options *options = rig->plan.options;
    enum rdzv_status status = repeat(rig, options->warmup);

    if (status == RDZV_OK)
        status = barrier(rig);
    if (status != RDZV_OK)
        return status;

    double start = now_us();
    status = repeat(rig, options->iterations);
    *time_us = (now_us() - start) / options->iterations;
    return status;
}

/* An in-place call may overwrite its input, so its first result is checked, and not its last. */
static enum rdzv_status measure_this_rank(struct rig *rig, bool in_place, struct rank_result *mine)
{
    plan_set_buffers(&rig->plan, rig->send, in_place ? rig->send : rig->recv);

    enum rdzv_status status = prepare(rig);
    if (status == RDZV_OK && in_place)
        status = repeat(rig, 1);
    if (status == RDZV_OK && in_place)
        status = verify(rig, &mine->wrong);
    if (status == RDZV_OK)
        status = time_calls(rig, &mine->time_us);
    if (status == RDZV_OK && !in_place)
        status = verify(rig, &mine->wrong);
    return status;
}

enum rdzv_status measure(struct rig *rig, bool in_place, struct measurement *out)
{
    struct rank_result mine = {0};
    struct rank_result *all = rig->gathered;
    enum rdzv_status status = measure_this_rank(rig, in_place, &mine);

    if (status == RDZV_OK)
        status = rdzv_group_all_gather(rig->group, &mine, all, sizeof(mine), RDZV_DEFAULT_TIMEOUT);
    if (status != RDZV_OK)
        return status;

    *out = (struct measurement){.transport = rdzv_comm_last_transport(rig->comm)};
    for (int rank = 0; rank < rig->plan.ranks; rank++) {
        out->time_us += all[rank].time_us / rig->plan.ranks;
        out->wrong += all[rank].wrong;
    }
    return RDZV_OK;
}

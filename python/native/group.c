/* SPDX-License-Identifier: MIT */
/* Groups, and their rounds. */
#include <rdzv/coll.h>

#include "client/private.h"
#include "common/error.h"
#include "python/native/call.h"

static enum rdzv_status release(void *group, const char *reason, bool *in_use)
{
    (void)in_use;
    if (!reason)
        return rdzv_group_leave(group);
    rdzv_group_resign(group, reason);
    return RDZV_OK;
}

const struct handle_kind group_kind = {"group", release};

FUNCTION(group_join)
{
    struct rdzv_group_options options = RDZV_GROUP_OPTIONS_INIT;
    struct call call = {0};
    struct rdzv_group *group;

    if (!PyArg_ParseTuple(arguments, "O&zzziiLLL", to_client, &call.handle, &options.name,
                          &options.attempt, &options.node, &options.rank, &options.group_size,
                          &options.timeout_ms, &options.peer_timeout_ms,
                          &options.resume_grace_ms) ||
        !call_begin_making(&call, &group_kind, call.handle))
        return NULL;

    enum rdzv_status status = rdzv_group_join(call.handle->pointer, &options, &group);
    return call_end_making(&call, status, group);
}

/* Returns the rank, the size, the node, the number of nodes, the local rank and the local size. */
FUNCTION(group_describe)
{
    struct handle *handle;

    if (!PyArg_ParseTuple(arguments, "O&", to_group, &handle) || !handle_acquire(handle, false))
        return NULL;

    const struct rdzv_group *group = handle->pointer;
    PyObject *result = Py_BuildValue("iiiiii", rdzv_group_rank(group), rdzv_group_size(group),
                                     rdzv_group_node(group), rdzv_group_node_count(group),
                                     rdzv_group_local_rank(group), rdzv_group_local_size(group));
    handle_put(handle, false);
    return result;
}

/* Fills in an array of the group's size in ints, at the given address. */
FUNCTION(group_old_ranks)
{
    struct call call = {0};
    void *ranks;

    if (!PyArg_ParseTuple(arguments, "O&O&", to_group, &call.handle, to_pointer, &ranks) ||
        !call_begin(&call))
        return NULL;
    return call_end_none(&call, rdzv_group_old_ranks(call.handle->pointer, ranks));
}

/* The daemon turns away a value that is too large without counting this rank's turn. */
static enum rdzv_status refuse_if_turned_away(struct rdzv_group *group, enum rdzv_status status)
{
    if (status != RDZV_ERR_LIMIT || rdzv_last_failure())
        return status;

    const struct rdzv_failure failure = *rdzv_thread_failure();
    rdzv_group_refuse(group, failure.message);
    return rdzv_fail(status, "%s", failure.message);
}

FUNCTION(group_barrier)
{
    struct call call = {.takes_turn = true};
    long long timeout_ms;

    if (!PyArg_ParseTuple(arguments, "O&L", to_group, &call.handle, &timeout_ms) ||
        !call_begin(&call))
        return NULL;
    return call_end_none(&call, rdzv_group_barrier(call.handle->pointer, timeout_ms));
}

FUNCTION(group_broadcast)
{
    struct call call = {.takes_turn = true};
    struct rdzv_bytes mine;
    struct rdzv_value value = {0};
    int root;
    long long timeout_ms;

    if (!PyArg_ParseTuple(arguments, "O&O&iL", to_group, &call.handle, to_bytes, &mine, &root,
                          &timeout_ms) ||
        !call_begin(&call))
        return NULL;

    struct rdzv_group *group = call.handle->pointer;
    enum rdzv_status status = rdzv_group_broadcastv(group, mine, root, timeout_ms, &value);
    return call_end_value(&call, refuse_if_turned_away(group, status), &value);
}

/* A root of -1 stands for all ranks. */
FUNCTION(group_gather)
{
    struct call call = {.takes_turn = true};
    struct rdzv_bytes mine;
    struct rdzv_value *all;
    int root;
    long long timeout_ms;

    if (!PyArg_ParseTuple(arguments, "O&O&iL", to_group, &call.handle, to_bytes, &mine, &root,
                          &timeout_ms) ||
        !call_begin(&call))
        return NULL;

    struct rdzv_group *group = call.handle->pointer;
    enum rdzv_status status = root == -1 ? rdzv_group_all_gatherv(group, mine, timeout_ms, &all)
                                         : rdzv_group_gatherv(group, mine, root, timeout_ms, &all);
    return call_end_values(&call, refuse_if_turned_away(group, status), all,
                           (size_t)rdzv_group_size(group));
}

FUNCTION(group_nccl_unique_id)
{
    struct call call = {.takes_turn = true};
    char id[RDZV_NCCL_ID_SIZE];
    long long timeout_ms;

    if (!PyArg_ParseTuple(arguments, "O&L", to_group, &call.handle, &timeout_ms) ||
        !call_begin(&call) ||
        !call_end(&call, rdzv_nccl_unique_id(call.handle->pointer, timeout_ms, id)))
        return NULL;
    return PyBytes_FromStringAndSize(id, sizeof(id));
}

FUNCTION(group_split)
{
    struct call call = {.takes_turn = true};
    struct rdzv_group *group;
    int color, key;
    long long timeout_ms;

    if (!PyArg_ParseTuple(arguments, "O&iiL", to_group, &call.handle, &color, &key, &timeout_ms) ||
        !call_begin_making(&call, &group_kind, call.handle->parent))
        return NULL;

    enum rdzv_status status =
        rdzv_group_split(call.handle->pointer, color, key, timeout_ms, &group);
    return call_end_making(&call, status, group);
}

FUNCTION(group_shrink)
{
    struct call call = {.drives = true};
    struct rdzv_group *group;
    long long timeout_ms;

    if (!PyArg_ParseTuple(arguments, "O&L", to_group, &call.handle, &timeout_ms) ||
        !call_begin_making(&call, &group_kind, call.handle->parent))
        return NULL;

    enum rdzv_status status = rdzv_group_shrink(call.handle->pointer, timeout_ms, &group);
    return call_end_making(&call, status, group);
}

FUNCTION(group_refuse)
{
    struct call call = {.takes_turn = true};
    const char *reason;

    if (!PyArg_ParseTuple(arguments, "O&y", to_group, &call.handle, &reason) || !call_begin(&call))
        return NULL;
    return call_end_none(&call, rdzv_group_refuse(call.handle->pointer, reason));
}

FUNCTION(group_abort)
{
    struct call call = {0};
    const char *reason;

    if (!PyArg_ParseTuple(arguments, "O&y", to_group, &call.handle, &reason) || !call_begin(&call))
        return NULL;
    return call_end_none(&call, rdzv_group_abort(call.handle->pointer, *reason ? reason : NULL));
}

FUNCTION(group_status)
{
    struct call call = {0};

    if (!PyArg_ParseTuple(arguments, "O&", to_group, &call.handle) || !call_begin(&call))
        return NULL;
    return call_end_none(&call, rdzv_group_status(call.handle->pointer));
}

PyMethodDef group_functions[] = {
    EXPORT(group_join),
    EXPORT(group_describe),
    EXPORT(group_old_ranks),
    EXPORT(group_barrier),
    EXPORT(group_broadcast),
    EXPORT(group_gather),
    EXPORT(group_nccl_unique_id),
    EXPORT(group_split),
    EXPORT(group_shrink),
    EXPORT(group_refuse),
    EXPORT(group_abort),
    EXPORT(group_status),
    {0},
};

/* SPDX-License-Identifier: MIT */
/* The reports of torchrun's agent on its workers. */
#include "inspect/observer.h"

#include "python/native/call.h"

static enum rdzv_status release(void *observer, const char *reason, bool *in_use)
{
    (void)reason, (void)in_use;
    rdzv_observer_free(observer);
    return RDZV_OK;
}

static const struct handle_kind observer_kind = {"observer", release};

/* The pids are an array's bytes. The observer ends with the client, which is yet to connect. */
FUNCTION(observer_new)
{
    struct call call = {0};
    struct rdzv_observer *observer;
    struct rdzv_bytes pids;
    unsigned first_rank;

    if (!PyArg_ParseTuple(arguments, "O&IO&", to_client, &call.handle, &first_rank, to_bytes,
                          &pids) ||
        !call_begin_making(&call, &observer_kind, call.handle))
        return NULL;

    enum rdzv_status status =
        rdzv_observer_new(first_rank, pids.data, pids.size / sizeof(pid_t), &observer);
    if (status == RDZV_OK)
        rdzv_observer_attach(observer, call.handle->pointer);
    return call_end_making(&call, status, observer);
}

PyMethodDef observer_functions[] = {EXPORT(observer_new), {0}};

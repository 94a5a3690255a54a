/* SPDX-License-Identifier: MIT */
/* What a launcher needs beyond the public API, for the entry points of PyTorch. */
#include <unistd.h>

#include "client/admin.h"
#include "client/elastic.h"
#include "client/environment.h"
#include "common/node_address.h"
#include "common/peer.h"
#include "common/user_key.h"
#include "python/native/call.h"
#include "python/native/client.h"
#include "python/native/errors.h"

/* Returns the rank, the size and the attempt tag; or None if no launcher's variable is set. */
FUNCTION(launcher_find)
{
    struct rdzv_join_config config;
    char host[RDZV_LABEL_MAX + 1] = "";

    (void)arguments;
    rdzv_find_launchers(&config.launchers);
    if (config.launchers.count == 0)
        Py_RETURN_NONE;
    if (gethostname(host, sizeof(host) - 1) != 0)
        return PyErr_SetFromErrno(PyExc_OSError);

    enum rdzv_status status = rdzv_configure_join(NULL, host, &config);
    if (status != RDZV_OK)
        return raise_status(status);
    return Py_BuildValue("iIy", config.join.rank, config.join.size, config.join.attempt.data);
}

/* Returns whether the credential that the variables give for that endpoint is a job's token. */
FUNCTION(launcher_has_job_token)
{
    struct rdzv_client_options options = RDZV_CLIENT_OPTIONS_INIT;
    struct rdzv_client_config config;

    if (!PyArg_ParseTuple(arguments, "s", &options.endpoint))
        return NULL;

    enum rdzv_status status = rdzv_configure_client(&options, false, &config);
    bool is_of_a_job = config.token.kind == RDZV_TOKEN_JOB;

    explicit_bzero(&config.token, sizeof(config.token));
    return status == RDZV_OK ? PyBool_FromLong(is_of_a_job) : raise_status(status);
}

FUNCTION(launcher_user_key)
{
    const char *unique;
    char path[PATH_MAX];

    if (!PyArg_ParseTuple(arguments, "s", &unique))
        return NULL;

    enum rdzv_status status = rdzv_user_key_obtain(unique, path);
    return status == RDZV_OK ? PyUnicode_DecodeFSDefault(path) : raise_status(status);
}

FUNCTION(launcher_connect)
{
    struct call call = {0};
    long long timeout_ms;

    if (!PyArg_ParseTuple(arguments, "O&L", to_client, &call.handle, &timeout_ms) ||
        !call_begin(&call))
        return NULL;
    return call_end_none(&call, rdzv_client_connect_within(call.handle->pointer, timeout_ms));
}

/* Python asks launcher_gave_up() instead. */
static void on_outage(void *context, bool was_refused)
{
    (void)context, (void)was_refused;
}

FUNCTION(launcher_limit_outage)
{
    struct call call = {0};
    long long limit_ms;
    int refusal_is_final;

    if (!PyArg_ParseTuple(arguments, "O&Lp", to_client, &call.handle, &limit_ms,
                          &refusal_is_final) ||
        !call_begin(&call))
        return NULL;

    struct rdzv_outage_limit limit = {.ms = (uint64_t)limit_ms,
                                      .refusal_is_final = refusal_is_final,
                                      .on_exceeded = limit_ms == RDZV_FOREVER ? NULL : on_outage};
    rdzv_client_limit_outage(call.handle->pointer, limit);
    return call_end_none(&call, RDZV_OK);
}

FUNCTION(launcher_gave_up)
{
    struct handle *client;

    if (!PyArg_ParseTuple(arguments, "O&", to_client, &client) || !handle_acquire(client, false))
        return NULL;

    bool is_cancelled = rdzv_client_is_cancelled(client->pointer);
    handle_put(client, false);
    return PyBool_FromLong(is_cancelled);
}

/* Closes the handle of a group, and hands over the group itself. None gives NULL. */
static bool take_group(PyObject *object, struct rdzv_group **out)
{
    struct handle *handle;

    *out = NULL;
    if (object == Py_None)
        return true;
    if (!to_group(object, &handle) || !handle_acquire(handle, true))
        return false;
    if (handle->calls == 1) {
        *out = handle->pointer;
        handle->pointer = NULL;
        handle->is_closed = true;
    }
    handle_put(handle, true);
    return *out || raise_message(RDZV_ERR_INVALID, "the previous group is in another call");
}

/* Returns the new group, or None and the result of a job that has ended, which is text. */
FUNCTION(launcher_join_elastic)
{
    struct rdzv_elastic_options options = {0};
    struct call call = {0};
    struct rdzv_group *previous, *group;
    struct rdzv_value result;
    PyObject *previous_handle;
    long long last_call_ms, timeout_ms;
    int may_be_spare;

    if (!PyArg_ParseTuple(arguments, "O&OyyyiiLLp", to_client, &call.handle, &previous_handle,
                          &options.name, &options.attempt, &options.terms, &options.min,
                          &options.max, &last_call_ms, &timeout_ms, &may_be_spare) ||
        !take_group(previous_handle, &previous) ||
        !call_begin_making(&call, &group_kind, call.handle))
        return NULL;
    options.last_call_ms = (uint64_t)last_call_ms;
    options.timeout_ms = (uint64_t)timeout_ms;
    options.may_be_spare = may_be_spare;

    enum rdzv_status status =
        rdzv_group_join_elastic(call.handle->pointer, &options, previous, &group, &result);
    PyObject *made = call_end_making(&call, status, group);
    PyObject *pair = made ? Py_BuildValue("Ny", made, result.data) : NULL;

    rdzv_value_free(&result);
    return pair;
}

FUNCTION(launcher_end_elastic)
{
    struct call call = {0};
    struct rdzv_bytes result;

    if (!PyArg_ParseTuple(arguments, "O&O&", to_group, &call.handle, to_bytes, &result) ||
        !call_begin(&call))
        return NULL;
    return call_end_none(&call, rdzv_group_end_elastic(call.handle->pointer, result));
}

/* A client that enters no job, and may only make the calls below. */
FUNCTION(launcher_admin_new)
{
    struct rdzv_client_options options = RDZV_CLIENT_OPTIONS_INIT;

    if (!PyArg_ParseTuple(arguments, "szsL", &options.endpoint, &options.token_file, &options.relay,
                          &options.timeout_ms))
        return NULL;
    return (PyObject *)client_handle_new(rdzv_admin_new, &options);
}

/* Returns the answer's JSON. */
static PyObject *call_admin(struct handle *admin, const struct rdzv_wire_request *request)
{
    struct call call = {.handle = admin};
    struct rdzv_value json = {0};

    if (!call_begin(&call))
        return NULL;
    return call_end_value(&call, rdzv_admin_call(admin->pointer, request, &json), &json);
}

/* The options are a tuple of NAME=VALUE. */
FUNCTION(launcher_job_create)
{
    struct rdzv_wire_request request = {.op = RDZV_OP_JOB_CREATE};
    struct rdzv_buffer items = {0};
    struct rdzv_bytes item;
    struct handle *admin;
    PyObject *options, *answer = NULL;

    if (!PyArg_ParseTuple(arguments, "O&O&O!", to_client, &admin, to_bytes, &request.key,
                          &PyTuple_Type, &options))
        return NULL;
    for (; request.items.count < PyTuple_Size(options); request.items.count++) {
        if (!to_bytes(PyTuple_GetItem(options, request.items.count), &item))
            goto free_items;
        rdzv_item_encode(&items, item);
    }
    request.items.encoded = rdzv_mem(items.data, items.size);
    answer = items.failed ? PyErr_NoMemory() : call_admin(admin, &request);
free_items:
    rdzv_buffer_free(&items);
    return answer;
}

static PyObject *call_about_job(PyObject *arguments, struct rdzv_wire_request request)
{
    struct handle *admin;

    if (!PyArg_ParseTuple(arguments, "O&O&", to_client, &admin, to_bytes, &request.key))
        return NULL;
    return call_admin(admin, &request);
}

FUNCTION(launcher_job_show)
{
    return call_about_job(arguments, (struct rdzv_wire_request){.op = RDZV_OP_JOB_SHOW});
}

FUNCTION(launcher_job_destroy)
{
    return call_about_job(arguments, (struct rdzv_wire_request){.op = RDZV_OP_JOB_DESTROY});
}

FUNCTION(launcher_job_outcome)
{
    struct rdzv_wire_request request = {.op = RDZV_OP_JOB_OUTCOME};
    struct handle *admin;
    int outcome, exit_status;

    if (!PyArg_ParseTuple(arguments, "O&O&iiO&O&i", to_client, &admin, to_bytes, &request.key,
                          &outcome, &exit_status, to_bytes, &request.value, to_bytes,
                          &request.culprit.host, &request.culprit.rank))
        return NULL;
    request.number = outcome;
    request.second_number = exit_status;
    request.value.size = MIN(request.value.size, RDZV_OUTCOME_MESSAGE_MAX);
    return call_admin(admin, &request);
}

static PyObject *from_address(const struct rdzv_sockaddr *sockaddr)
{
    struct rdzv_address address;

    rdzv_address_from_sockaddr(sockaddr, &address);
    return PyUnicode_FromString(address.host);
}

/* This end of the connection to the daemon, or None if no other host has that address. */
FUNCTION(launcher_source)
{
    struct call call = {0};
    struct rdzv_sockaddr source;

    if (!PyArg_ParseTuple(arguments, "O&", to_client, &call.handle) || !call_begin(&call))
        return NULL;
    rdzv_client_source(call.handle->pointer, &source);
    if (!call_end(&call, RDZV_OK))
        return NULL;
    if ((source.any.sa_family != AF_INET && source.any.sa_family != AF_INET6) ||
        rdzv_is_loopback(&source))
        Py_RETURN_NONE;
    return from_address(&source);
}

static PyObject *look_up(PyObject *arguments, bool (*find)(const char *, struct rdzv_sockaddr *))
{
    struct wait wait = {0};
    struct rdzv_sockaddr found;
    const char *host;

    if (!PyArg_ParseTuple(arguments, "s", &host))
        return NULL;
    wait_begin(&wait);
    bool is_found = find(host, &found);
    if (!wait_end(&wait))
        return NULL;
    return is_found ? from_address(&found) : Py_NewRef(Py_None);
}

FUNCTION(launcher_route_towards)
{
    return look_up(arguments, rdzv_route_towards);
}

FUNCTION(launcher_resolve_beyond_loopback)
{
    return look_up(arguments, rdzv_resolve_beyond_loopback);
}

/* Returns the interface that leads to a host, or "" if Gloo needs to be told none. */
FUNCTION(launcher_gloo_interface)
{
    struct wait wait = {0};
    struct rdzv_sockaddr own;
    const char *own_name, *host;
    char name[IF_NAMESIZE] = "";

    if (!PyArg_ParseTuple(arguments, "ss", &own_name, &host))
        return NULL;
    wait_begin(&wait);
    if (rdzv_route_towards(host, &own) && !rdzv_is_loopback(&own))
        rdzv_find_gloo_interface(own_name, own, name);
    return wait_end(&wait) ? PyUnicode_DecodeFSDefault(name) : NULL;
}

PyMethodDef launcher_functions[] = {
    EXPORT(launcher_find),           EXPORT(launcher_has_job_token),
    EXPORT(launcher_user_key),       EXPORT(launcher_connect),
    EXPORT(launcher_limit_outage),   EXPORT(launcher_gave_up),
    EXPORT(launcher_join_elastic),   EXPORT(launcher_end_elastic),
    EXPORT(launcher_admin_new),      EXPORT(launcher_job_create),
    EXPORT(launcher_job_show),       EXPORT(launcher_job_destroy),
    EXPORT(launcher_job_outcome),    EXPORT(launcher_source),
    EXPORT(launcher_route_towards),  EXPORT(launcher_resolve_beyond_loopback),
    EXPORT(launcher_gloo_interface), {0},
};

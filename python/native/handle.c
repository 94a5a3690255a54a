/* SPDX-License-Identifier: MIT */
/* Closes handles, and releases each after its calls and its children. */
#include "python/native/handle.h"

#include <pthread.h>

#include "python/native/errors.h"

/* How long a release waits for a silent daemon if nobody asked for it, or if that is hopeless. */
enum {
    UNASKED_LIMIT_MS = 5000,
    HOPELESS_LIMIT_MS = 1,
};

_Thread_local bool is_in_callback;

static PyTypeObject *handle_type;
static struct handle_list clients, servers;
static unsigned forks;
static bool is_exiting;

struct handle *handle_new(const struct handle_kind *kind, struct handle *parent)
{
    struct handle_list *roots = kind == &server_kind ? &servers : &clients;
    struct handle_list *siblings = parent ? &parent->children : roots;
    struct handle *handle = (struct handle *)PyType_GenericAlloc(handle_type, 0);

    if (!handle)
        return NULL;
    handle->kind = kind;
    handle->forks = forks;
    handle->parent = (struct handle *)Py_XNewRef((PyObject *)parent);
    LIST_INSERT_HEAD(siblings, handle, sibling);
    return handle;
}

struct handle *handle_of(PyObject *object, const struct handle_kind *kind)
{
    if (Py_IS_TYPE(object, handle_type) && ((struct handle *)object)->kind == kind)
        return (struct handle *)object;
    PyErr_Format(PyExc_TypeError, "expected a %s, not %R", kind->name, object);
    return NULL;
}

int to_client(PyObject *object, void *out)
{
    return (*(struct handle **)out = handle_of(object, &client_kind)) != NULL;
}

int to_group(PyObject *object, void *out)
{
    return (*(struct handle **)out = handle_of(object, &group_kind)) != NULL;
}

int to_comm(PyObject *object, void *out)
{
    return (*(struct handle **)out = handle_of(object, &comm_kind)) != NULL;
}

static bool is_inherited(const struct handle *handle)
{
    return handle->forks != forks;
}

static bool is_due(const struct handle *handle)
{
    return handle->is_closed && !handle->is_released && handle->calls == 0 &&
           LIST_EMPTY(&handle->children);
}

static void empty(PyObject **dict)
{
    PyObject *type, *value, *traceback;

    PyErr_Fetch(&type, &value, &traceback);
    if (*dict)
        PyDict_Clear(*dict);
    Py_CLEAR(*dict);
    PyErr_Restore(type, value, traceback);
}

static bool is_unanswered(enum rdzv_status status)
{
    return status == RDZV_ERR_UNREACHABLE || status == RDZV_ERR_OUTCOME_UNKNOWN ||
           status == RDZV_ERR_CANCELLED;
}

static bool has_lost_daemon(const struct handle *client)
{
    return client && (client->was_unanswered || (client->server && client->server->is_closed));
}

/* With a reason, the libraries limit their own waits, and allow for what a GPU needs. */
static uint64_t release_limit_ms(const struct handle *handle, bool is_asked)
{
    if (has_lost_daemon(handle->parent))
        return HOPELESS_LIMIT_MS;
    return is_asked || handle->reason[0] ? 0 : UNASKED_LIMIT_MS;
}

/* Only whoever asked for the release, and is not leaving by an exception, hears of its failure. */
static bool release_pointer(struct handle *handle, bool is_asked)
{
    const char *reason = handle->reason[0] ? handle->reason : NULL;
    bool reports = is_asked && !reason && !has_lost_daemon(handle->parent);
    struct wait wait = {.limit_ms = release_limit_ms(handle, is_asked)};
    void *pointer = handle->pointer;
    bool in_use = false;

    handle->pointer = NULL;
    empty(&handle->window_refs);
    wait_begin(&wait);
    enum rdzv_status status = handle->kind->release(pointer, reason, &in_use);
    bool succeeded = wait_end(&wait);

    /* If its siblings are next, they need not each find that out. */
    if (handle->parent && (handle->parent->is_closed || is_exiting) &&
        (!succeeded || is_unanswered(status)))
        handle->parent->was_unanswered = true;
    if (in_use)
        handle->retained = NULL;
    if (succeeded && reports && status != RDZV_OK)
        return raise_status(status) != NULL;
    if (succeeded && in_use)
        return PyErr_WarnFormat(PyExc_ResourceWarning, 1, "rdzv: %s", rdzv_errmsg()) == 0;
    return succeeded;
}

static void release_unasked(struct handle *handle);

static bool release(struct handle *handle, bool is_asked)
{
    struct handle *parent = handle->parent;

    handle->is_released = true;
    bool succeeded = !handle->pointer || is_inherited(handle) || release_pointer(handle, is_asked);

    LIST_REMOVE(handle, sibling);
    handle->parent = NULL;
    empty(&handle->window_refs);
    empty(&handle->retained);
    Py_CLEAR(handle->server);
    if (parent)
        release_unasked(parent);
    Py_XDECREF((PyObject *)parent);
    return succeeded;
}

/* For a release that falls to somebody with other business. A Ctrl-C in it is raised again. */
static void release_unasked(struct handle *handle)
{
    PyObject *type, *value, *traceback;

    if (!is_due(handle))
        return;
    PyErr_Fetch(&type, &value, &traceback);
    if (!release(handle, false)) {
        if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt))
            PyErr_SetInterrupt();
        else
            PyErr_WriteUnraisable(NULL);
    }
    PyErr_Restore(type, value, traceback);
}

static void mark_closed(struct handle *handle, const char *reason)
{
    struct handle *child;

    if (handle->is_closed)
        return;
    handle->is_closed = true;
    snprintf(handle->reason, sizeof(handle->reason), "%s", reason);
    LIST_FOREACH (child, &handle->children, sibling)
        mark_closed(child, reason);
}

/* A release lets other threads run and change the list, so each search starts afresh. */
static struct handle *first_due(const struct handle_list *list)
{
    struct handle *handle;

    LIST_FOREACH (handle, list, sibling) {
        if (is_due(handle))
            return (struct handle *)Py_NewRef((PyObject *)handle);
    }
    return NULL;
}

static bool close_handle(struct handle *handle, const char *reason, bool is_asked)
{
    bool succeeded = true;

    mark_closed(handle, reason);
    for (struct handle *child; (child = first_due(&handle->children));) {
        if (succeeded)
            succeeded = release(child, is_asked);
        else
            release_unasked(child);
        Py_DECREF((PyObject *)child);
    }
    return is_due(handle) ? release(handle, is_asked) : succeeded;
}

static bool refuse(const struct handle *handle, const char *problem)
{
    char message[128];

    snprintf(message, sizeof(message), "the %s %s", handle->kind->name, problem);
    raise_message(RDZV_ERR_INVALID, message);
    return false;
}

bool handle_acquire(struct handle *handle, bool drives)
{
    if (is_inherited(handle))
        return refuse(handle, "does not survive fork(): make a new one in this process");
    if (handle->is_closed)
        return refuse(handle, "is closed");
    if (drives && handle->is_driven)
        return refuse(handle, "is in another call: one thread at a time may use it");
    handle->is_driven |= drives;
    handle->calls++;
    return true;
}

void handle_put(struct handle *handle, bool drove)
{
    handle->is_driven &= !drove;
    handle->calls--;
    release_unasked(handle);
}

/* Calls and children hold references, so there are none of either. */
static void deallocate(PyObject *object)
{
    struct handle *handle = (struct handle *)object;

    handle->is_closed = true;
    release_unasked(handle);
    PyObject_Free(object);
    Py_DECREF((PyObject *)handle_type);
}

FUNCTION(handle_close)
{
    PyObject *object;
    const char *reason;

    if (!PyArg_ParseTuple(arguments, "O!y", handle_type, &object, &reason))
        return NULL;
    if (is_in_callback)
        return raise_message(RDZV_ERR_INVALID, "a failure's callback cannot close anything");
    return close_handle((struct handle *)object, reason, true) ? Py_NewRef(Py_None) : NULL;
}

FUNCTION(handle_is_closed)
{
    struct handle *handle;

    if (!PyArg_ParseTuple(arguments, "O!", handle_type, &handle))
        return NULL;
    return PyBool_FromLong(handle->is_closed || is_inherited(handle));
}

FUNCTION(handle_turns)
{
    struct handle *handle;

    if (!PyArg_ParseTuple(arguments, "O!", handle_type, &handle))
        return NULL;
    return PyLong_FromUnsignedLong(handle->turns);
}

/* Children have no children, so an idle handle can be released at once. */
static struct handle *first_idle(const struct handle_list *list)
{
    struct handle *handle, *found = NULL;

    LIST_FOREACH (handle, list, sibling) {
        if (!LIST_EMPTY(&handle->children))
            found = first_idle(&handle->children);
        else if (!handle->is_closed && handle->calls == 0)
            found = (struct handle *)Py_NewRef((PyObject *)handle);
        if (found)
            break;
    }
    return found;
}

/* For the program's exit. Cancelling a daemon thread's call would only make it print an error. */
FUNCTION(close_idle_handles)
{
    const char *reason;
    bool succeeded = true;

    if (!PyArg_ParseTuple(arguments, "y", &reason))
        return NULL;
    is_exiting = true;
    while (succeeded) {
        struct handle *handle = first_idle(&clients);

        if (!handle && !(handle = first_idle(&servers)))
            break;
        succeeded = close_handle(handle, reason, false);
        Py_DECREF((PyObject *)handle);
    }
    return succeeded ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef handle_functions[] = {
    EXPORT(handle_close),
    EXPORT(handle_is_closed),
    EXPORT(handle_turns),
    EXPORT(close_idle_handles),
    {0},
};

static void count_fork(void)
{
    forks++;
}

bool handles_init(PyObject *module)
{
    PyType_Slot slots[] = {{Py_tp_dealloc, deallocate}, {0}};
    PyType_Spec spec = {
        .name = "rdzv._native.Handle",
        .basicsize = sizeof(struct handle),
        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
        .slots = slots,
    };

    if (pthread_atfork(NULL, NULL, count_fork) != 0) {
        PyErr_NoMemory();
        return false;
    }
    handle_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return handle_type && PyModule_AddType(module, handle_type) == 0;
}

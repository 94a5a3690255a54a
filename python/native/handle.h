/* SPDX-License-Identifier: MIT */
/*
 * A Python object that owns a client, a group, a communicator or a server.
 *
 * Any thread, and any signal handler, may close a handle at any time. That closes its children and
 * cancels its calls, and whoever is the last to use it then releases it. So closing never waits for
 * another call. The GIL guards every field.
 */
#pragma once

#include <sys/queue.h>

#include "python/native/wait.h"

struct handle_kind {
    const char *name;

    /**
     * Runs without the GIL.
     * @param reason The exception that has ended the handle's use, or NULL.
     * @param in_use Set if what the handle has retained must never be let go.
     */
    enum rdzv_status (*release)(void *pointer, const char *reason, bool *in_use);
};

extern const struct handle_kind client_kind, group_kind, comm_kind, server_kind;

struct handle {
    PyObject ob_base;
    const struct handle_kind *kind;
    void *pointer; /* NULL before the call that makes it has ended, and once released. */

    /* A communicator's dicts, which are emptied just before its release, and after it. */
    PyObject *window_refs, *retained;

    /* A client's: the daemon, if that is in this process; and whether a child failed to leave. */
    struct handle *server;
    bool was_unanswered;

    struct handle *parent; /* A reference, until this is released. NULL for a client or a server. */
    LIST_HEAD(handle_list, handle) children; /* Newest first. */
    LIST_ENTRY(handle) sibling;

    atomic_bool is_closed;
    bool is_released;
    char reason[256]; /* Why it was closed; empty for a normal end. */
    int calls;        /* In progress. */
    bool is_driven;   /* By a call that excludes others like it. */
    unsigned turns;   /* The rounds or collectives that it has entered. */
    unsigned forks;   /* How many had led to the process that made it. */
};

/** Set on the library's thread while it runs a Python callback, which must close nothing. */
extern _Thread_local bool is_in_callback;

bool handles_init(PyObject *module);

/** A handle whose pointer a call has yet to fill in. @p parent may be NULL. */
struct handle *handle_new(const struct handle_kind *kind, struct handle *parent);

/** @p object as a handle of that kind, or NULL with a TypeError. */
struct handle *handle_of(PyObject *object, const struct handle_kind *kind);

/* Converters for "O&", into a struct handle *. */
int to_client(PyObject *object, void *out);
int to_group(PyObject *object, void *out);
int to_comm(PyObject *object, void *out);

/** Count a call. False, with an exception, if the handle is closed, forked or already driven. */
bool handle_acquire(struct handle *handle, bool drives);

/** The end of that call. It may release the handle, and preserves the current exception. */
void handle_put(struct handle *handle, bool drove);

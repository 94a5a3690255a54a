/* SPDX-License-Identifier: MIT */
/*
 * A stretch of C code that runs without the GIL, and that the libraries can be told to cut short.
 * On the main thread it runs Python's signal handlers as it waits, and ends if one raises.
 */
#pragma once

#include <stdatomic.h>

#include "python/native/module.h"

struct wait {
    /* These also end it. Set them before it begins, or leave them zero. */
    const atomic_bool *stop_flags[2];
    uint64_t limit_ms;

    PyThreadState *thread;
    struct rdzv_interrupt outer; /* Of the call that a signal handler has interrupted, if any. */
    uint64_t began_ms, signals_checked_ms;
    PyObject *raised[3]; /* From a signal handler, as PyErr_Fetch() gives it. */
};

void wait_begin(struct wait *wait);

/** Take the GIL again. False if a signal handler has raised, whose exception is then set. */
bool wait_end(struct wait *wait);

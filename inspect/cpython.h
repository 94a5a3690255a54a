/* SPDX-License-Identifier: MIT */
/* Finds CPython in a process, and learns where its version keeps what a stack is made of. */
#pragma once

#include <rdzv/rdzv.h>

#include "inspect/memory.h"

/** Offsets in bytes. A comment names CPython's struct, and the members are named after its own. */
struct rdzv_cpython_layout {
    uint64_t interpreters_head;                  /* _PyRuntimeState */
    uint64_t next_interpreter, threads_head;     /* PyInterpreterState */
    uint64_t next_thread, interp, thread_frame;  /* PyThreadState */
    uint64_t cframe_frame;                       /* _PyCFrame, which 3.11 and 3.12 go through */
    uint64_t previous, code, instruction, owner; /* _PyInterpreterFrame, or 3.10's PyFrameObject */
    uint64_t generator;                          /* 3.10's PyFrameObject */
    uint64_t filename, name, linetable, firstlineno, bytecode; /* PyCodeObject */
    uint64_t type;                                             /* PyObject */
    uint64_t bytes_size, bytes_data;                           /* PyBytesObject */
    uint64_t state, length, ascii_end, compact_end;            /* PyUnicodeObject and its bases */
    unsigned kind_bit; /* Where the bit field "kind" begins in a string's state. */
};

struct rdzv_cpython {
    pid_t pid;
    unsigned minor;              /* 13 for 3.13. */
    uint64_t runtime, code_type; /* The addresses of _PyRuntime and PyCode_Type. */
    struct rdzv_cpython_layout layout;
};

/** @return RDZV_ERR_UNSUPPORTED, RDZV_ERR_DENIED, or RDZV_ERR_NOT_FOUND if the process is gone. */
enum rdzv_status rdzv_cpython_find(pid_t pid, struct rdzv_cpython *out);

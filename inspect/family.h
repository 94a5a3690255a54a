/* SPDX-License-Identifier: MIT */
/* Lists a process and its descendants, without taking any lock that they may hold. */
#pragma once

#include "common/proc.h"

enum {
    RDZV_FAMILY_MAX = 256
};

struct rdzv_relative {
    pid_t pid;
    struct rdzv_process_stat stat;
    char program[32]; /* The start of its executable's name, without the folder; may be empty. */
};

/** In breadth-first order, so the process itself is the first, and the furthest are left out. */
struct rdzv_family {
    size_t count; /* 0 if the process is gone. */
    struct rdzv_relative members[RDZV_FAMILY_MAX];
};

void rdzv_family_list(pid_t pid, struct rdzv_family *out);

/** Judging by its executable's name. */
bool rdzv_relative_is_python(const struct rdzv_relative *relative);

/* SPDX-License-Identifier: MIT */
/* Finds the user's own rdzv-run processes on this machine that have a daemon inside. */
#pragma once

#include <rdzv/rdzv.h>
#include <sys/types.h>

struct launch {
    pid_t pid;
    char endpoint[64];
    char command[256];     /* Escaped, and cut short if need be. */
    bool is_stopped;       /* As by Ctrl-Z, so that its daemon cannot answer. */
    bool has_default_port; /* It also serves on the TCP port of the default endpoint. */
};

struct launches {
    struct launch *items; /* Release it with free(), after a failure too. */
    size_t count;
};

/** Sorted by pid. It connects to nothing. Without /proc it finds none. */
enum rdzv_status launches_find(struct launches *out);

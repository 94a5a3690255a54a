/* SPDX-License-Identifier: MIT */
/* Reads about processes in /proc. Nothing here allocates, so it is safe after fork. */
#pragma once

#include <dirent.h>
#include <stdalign.h>
#include <stdbool.h>
#include <sys/types.h>

/** Read the start of /proc/PID/NAME, and end it with a NUL. Returns its length; 0 on failure. */
size_t rdzv_read_process_file(pid_t pid, const char *name, char *out, size_t capacity);

struct rdzv_process_stat {
    char state; /* Of the main thread: the letter that ps shows. */
    pid_t parent;
    long threads;
};

/** Returns false if @p pid is gone or hidden. */
bool rdzv_read_process_stat(pid_t pid, struct rdzv_process_stat *out);

/** 0 at the top of the tree, and -1 if @p pid is gone or hidden. */
pid_t rdzv_parent_of(pid_t pid);

struct rdzv_pid_list {
    alignas(struct dirent64) char entries[16384];
    ssize_t size, offset;
    int folder;
};

/** List the processes in "/proc", or the threads in "/proc/PID/task". Read it to its end. */
void rdzv_pid_list_open(struct rdzv_pid_list *list, const char *folder);

/** Returns 0 at the end, where it closes the list. */
pid_t rdzv_pid_list_next(struct rdzv_pid_list *list);

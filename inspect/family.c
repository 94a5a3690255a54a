/* SPDX-License-Identifier: MIT */
/* Walks down the process tree. Reading a command line would wait for its process's memory lock. */
#include "inspect/family.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/text.h"
#include "common/util.h"

static void add(struct rdzv_family *family, pid_t pid)
{
    char link[64], path[PATH_MAX];

    if (family->count == RDZV_FAMILY_MAX)
        return;

    struct rdzv_relative *relative = &family->members[family->count];
    if (!rdzv_read_process_stat(pid, &relative->stat))
        return;
    snprintf(link, sizeof(link), "/proc/%d/exe", (int)pid);
    ssize_t length = readlink(link, path, sizeof(path) - 1);
    path[MAX(length, 0)] = '\0';

    const char *slash = strrchr(path, '/');
    snprintf(relative->program, sizeof(relative->program), "%.31s", slash ? slash + 1 : "");
    relative->pid = pid;
    family->count++;
}

/* The kernel lists a child under the thread that started it. */
static void add_listed_children(struct rdzv_family *family, pid_t parent)
{
    struct rdzv_pid_list threads;
    char path[64], text[4096], *end;
    pid_t thread, child;

    snprintf(path, sizeof(path), "/proc/%d/task", (int)parent);
    for (rdzv_pid_list_open(&threads, path); (thread = rdzv_pid_list_next(&threads));) {
        snprintf(path, sizeof(path), "task/%d/children", (int)thread);
        rdzv_read_process_file(parent, path, text, sizeof(text));
        for (char *next = text; (child = (pid_t)strtol(next, &end, 10)) > 0 && *end; next = end)
            add(family, child);
    }
}

/* For kernels without those lists: one pass over all processes for each generation. */
static void add_found_children(struct rdzv_family *family, size_t first, size_t end)
{
    struct rdzv_pid_list all;
    pid_t pid;

    for (rdzv_pid_list_open(&all, "/proc"); (pid = rdzv_pid_list_next(&all));) {
        pid_t parent = rdzv_parent_of(pid);

        for (size_t i = first; i < end; i++) {
            if (family->members[i].pid == parent)
                add(family, pid);
        }
    }
}

void rdzv_family_list(pid_t pid, struct rdzv_family *out)
{
    bool has_lists = access("/proc/thread-self/children", R_OK) == 0;

    out->count = 0;
    add(out, pid);
    for (size_t first = 0, end; first < (end = out->count); first = end) {
        if (!has_lists)
            add_found_children(out, first, end);
        for (size_t i = first; has_lists && i < end; i++)
            add_listed_children(out, out->members[i].pid);
    }
}

bool rdzv_relative_is_python(const struct rdzv_relative *relative)
{
    return rdzv_starts_with(rdzv_str(relative->program), rdzv_str("python"));
}

/* SPDX-License-Identifier: MIT */
/* Finds descendants through /proc. */
#include "tools/rdzv-run/descendants.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdalign.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/ancestry.h"

enum {
    TRIES = 4,
    PAUSE_US = 2000,
};

pid_t child_leading_to(pid_t pid, pid_t ancestor)
{
    for (int tries = 0; tries < TRIES; tries++) {
        pid_t child = pid, parent;

        while ((parent = rdzv_parent_of(child)) > 0 && parent != ancestor)
            child = parent;
        if (parent == ancestor)
            return child;
        /* Retry only if a process on the way up has just died, which reparents its children. */
        if (parent == 0 || child == pid)
            break;
    }
    return 0;
}

/* readdir() allocates, and glibc has no getdents64() before 2.30. */
struct process_list {
    alignas(struct dirent64) char entries[16384];
    ssize_t size, offset;
    int folder;
};

static void list_open(struct process_list *list)
{
    list->size = list->offset = 0;
    list->folder = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

/* Returns 0 at the end, where it closes the list. */
static pid_t list_next(struct process_list *list)
{
    pid_t pid = 0;

    while (list->folder >= 0 && pid <= 0) {
        if (list->offset == list->size) {
            list->offset = 0;
            list->size =
                syscall(SYS_getdents64, list->folder, list->entries, sizeof(list->entries));
        }
        if (list->size <= 0) {
            close(list->folder);
            break;
        }

        const struct dirent64 *entry = (const void *)(list->entries + list->offset);
        pid = (pid_t)strtol(entry->d_name, NULL, 10);
        list->offset += entry->d_reclen;
    }
    return pid;
}

void children_visit(void (*visit)(pid_t child))
{
    struct process_list list;
    pid_t self = getpid(), pid;

    for (list_open(&list); (pid = list_next(&list));) {
        if (rdzv_parent_of(pid) == self)
            visit(pid);
    }
}

int descendants_signal(int signal, pid_t spared)
{
    struct process_list list;
    pid_t self = getpid(), pid;
    int reached = 0;

    for (list_open(&list); (pid = list_next(&list));)
        reached += pid != spared && child_leading_to(pid, self) && kill(pid, signal) == 0;
    return reached;
}

static bool children_remain(void)
{
    pid_t reaped;

    while ((reaped = waitpid(-1, NULL, WNOHANG)) > 0)
        continue;
    return reaped == 0;
}

void descendants_kill(pid_t spared)
{
    /* Repeat, since a process may fork while /proc is being read. */
    while (children_remain() && descendants_signal(SIGKILL, spared) > 0)
        usleep(PAUSE_US);
}

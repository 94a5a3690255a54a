/* SPDX-License-Identifier: MIT */
/* Finds descendants through /proc. */
#include "tools/rdzv-run/descendants.h"

#include <signal.h>
#include <stdbool.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/proc.h"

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

void children_visit(void (*visit)(pid_t child))
{
    struct rdzv_pid_list list;
    pid_t self = getpid(), pid;

    for (rdzv_pid_list_open(&list, "/proc"); (pid = rdzv_pid_list_next(&list));) {
        if (rdzv_parent_of(pid) == self)
            visit(pid);
    }
}

int descendants_signal(int signal, pid_t spared)
{
    struct rdzv_pid_list list;
    pid_t self = getpid(), pid;
    int reached = 0;

    for (rdzv_pid_list_open(&list, "/proc"); (pid = rdzv_pid_list_next(&list));)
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

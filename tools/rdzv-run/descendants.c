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

int descendants_signal(int signal, pid_t spared)
{
    alignas(struct dirent64) char entries[16384];
    int folder = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    pid_t self = getpid();
    int reached = 0;
    ssize_t size;

    if (folder < 0)
        return 0;
    /* readdir() allocates, and glibc has no getdents64() before 2.30. */
    while ((size = syscall(SYS_getdents64, folder, entries, sizeof(entries))) > 0) {
        for (ssize_t offset = 0; offset < size;) {
            const struct dirent64 *entry = (const void *)(entries + offset);
            pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

            if (pid > 0 && pid != spared && child_leading_to(pid, self) && kill(pid, signal) == 0)
                reached++;
            offset += entry->d_reclen;
        }
    }
    close(folder);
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

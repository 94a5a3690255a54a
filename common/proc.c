/* SPDX-License-Identifier: MIT */
/* Opens and parses the files of /proc. */
#include "common/proc.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/util.h"

/* Counted from 1, as in proc(5). */
enum {
    STAT_STATE = 3,
    STAT_PARENT = 4,
    STAT_THREADS = 20,
};

size_t rdzv_read_process_file(pid_t pid, const char *name, char *out, size_t capacity)
{
    char path[64];
    ssize_t length = 0;

    snprintf(path, sizeof(path), "/proc/%d/%s", (int)pid, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        length = read(fd, out, capacity - 1);
        close(fd);
    }
    length = MAX(length, 0);
    out[length] = '\0';
    return (size_t)length;
}

/* The line begins "PID (NAME) STATE PARENT", and the name may hold any character. */
bool rdzv_read_process_stat(pid_t pid, struct rdzv_process_stat *out)
{
    char line[512];

    rdzv_read_process_file(pid, "stat", line, sizeof(line));
    const char *space = strrchr(line, ')');
    for (int field = STAT_STATE; space && (space = strchr(space + 1, ' ')); field++) {
        if (field == STAT_STATE) {
            out->state = space[1];
        } else if (field == STAT_PARENT) {
            out->parent = (pid_t)strtol(space, NULL, 10);
        } else if (field == STAT_THREADS) {
            out->threads = strtol(space, NULL, 10);
            return true;
        }
    }
    return false;
}

pid_t rdzv_parent_of(pid_t pid)
{
    struct rdzv_process_stat stat;

    return rdzv_read_process_stat(pid, &stat) ? stat.parent : -1;
}

void rdzv_pid_list_open(struct rdzv_pid_list *list, const char *folder)
{
    list->size = list->offset = 0;
    list->folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

/* readdir() allocates, and glibc has no getdents64() before 2.30. */
pid_t rdzv_pid_list_next(struct rdzv_pid_list *list)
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

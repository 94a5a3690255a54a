/* SPDX-License-Identifier: MIT */
/* Looks through /proc/self/fd for libfabric's descriptors. */
#include "collectives/fabric/cloexec.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/error.h"

#define FOLDER "/proc/self/fd"

/** The next descriptor without FD_CLOEXEC, or -1. */
static int next_inheritable(DIR *folder, const char **name)
{
    for (const struct dirent *entry; (entry = readdir(folder));) {
        char *end;
        int fd = (int)strtol(entry->d_name, &end, 10);

        *name = entry->d_name;
        if (*end == '\0' && fcntl(fd, F_GETFD) == 0)
            return fd;
    }
    return -1;
}

/* Files and pipes are left alone: another thread may be opening one for a child to inherit. */
static bool is_socket_or_epoll(DIR *folder, const char *name)
{
    char target[32] = "";

    return readlinkat(dirfd(folder), name, target, sizeof(target) - 1) > 0 &&
           (strstr(target, "socket:") == target || strcmp(target, "anon_inode:[eventpoll]") == 0);
}

static int compare_descriptors(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

/** @return NULL if out of memory. The list is sorted, because the kernel's is. */
static int *list_inheritable(DIR *folder, size_t *count)
{
    const char *name;
    size_t capacity = 1;

    while (next_inheritable(folder, &name) >= 0)
        capacity++;
    rewinddir(folder);

    int *list = malloc(capacity * sizeof(*list)), fd;
    for (*count = 0; list && *count < capacity && (fd = next_inheritable(folder, &name)) >= 0;)
        list[(*count)++] = fd;
    rewinddir(folder);
    return list;
}

enum rdzv_status rdzv_cloexec_during(enum rdzv_status (*open)(void *context), void *context)
{
    DIR *folder = opendir(FOLDER);
    const char *name;
    size_t count;

    if (!folder)
        return rdzv_fail_errno("cannot read " FOLDER);

    int *before = list_inheritable(folder, &count);
    enum rdzv_status status = before ? open(context) : rdzv_fail_nomem("a list of descriptors");
    for (int fd; before && (fd = next_inheritable(folder, &name)) >= 0;) {
        if (!bsearch(&fd, before, count, sizeof(fd), compare_descriptors) &&
            is_socket_or_epoll(folder, name))
            fcntl(fd, F_SETFD, FD_CLOEXEC);
    }
    free(before);
    closedir(folder);
    return status;
}

void rdzv_cloexec_connections(bool (*is_listener)(const struct rdzv_sockaddr *end,
                                                  const void *context),
                              const void *context)
{
    DIR *folder = opendir(FOLDER);
    const char *name;

    /* This fails only if no descriptor is free. The caller retries periodically. */
    if (!folder)
        return;
    for (int fd; (fd = next_inheritable(folder, &name)) >= 0;) {
        struct rdzv_sockaddr near = {.size = sizeof(near.v6)};

        if (getsockname(fd, &near.any, &near.size) != 0 || near.size > sizeof(near.v6))
            continue;

        /* Unlike getpeername(), this works while the socket is still connecting. */
        struct rdzv_sockaddr far = {.size = near.size};
        if (is_listener(&near, context) ||
            (getsockopt(fd, SOL_SOCKET, SO_PEERNAME, &far.any, &far.size) == 0 &&
             is_listener(&far, context)))
            fcntl(fd, F_SETFD, FD_CLOEXEC);
    }
    closedir(folder);
}

int rdzv_copy_listener(const struct rdzv_sockaddr *address)
{
    DIR *folder = opendir(FOLDER);
    int copy = -1;

    for (const struct dirent *entry; folder && copy < 0 && (entry = readdir(folder));) {
        struct rdzv_sockaddr near = {.size = sizeof(near.v6)};
        int fd = (int)strtol(entry->d_name, NULL, 10), listens = 0;

        if (getsockname(fd, &near.any, &near.size) == 0 && rdzv_sockaddr_equal(&near, address) &&
            getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof(listens)}) ==
                0 &&
            listens)
            copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    }
    if (folder)
        closedir(folder);
    return copy;
}

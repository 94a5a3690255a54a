/* SPDX-License-Identifier: MIT */
/* A socket file outlives its listener, and only a refused connection shows that it is stale. */
#include "common/socket_file.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

const char *rdzv_socket_file(const struct rdzv_sockaddr *address)
{
    bool has_file = address->any.sa_family == AF_UNIX && address->local.sun_path[0] != '\0';

    return has_file ? address->local.sun_path : NULL;
}

void rdzv_socket_file_remove_stale(const struct rdzv_sockaddr *address)
{
    const char *path = rdzv_socket_file(address);
    struct stat file;

    if (!path || lstat(path, &file) != 0 || !S_ISSOCK(file.st_mode))
        return;

    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return;
    if (connect(probe, &address->any, address->size) != 0 && errno == ECONNREFUSED)
        unlink(path);
    close(probe);
}

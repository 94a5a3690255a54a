/* SPDX-License-Identifier: MIT */
/* Makes the relative path of a Unix socket absolute. */
#include "common/path.h"

#include <stdio.h>
#include <unistd.h>

enum {
    SOCKET_PATH_SIZE = sizeof((struct sockaddr_un){0}.sun_path)
};

bool rdzv_address_is_relative(const struct rdzv_address *address)
{
    return address->is_unix && address->host[0] != '/' && address->host[0] != '@';
}

void rdzv_address_prepend(struct rdzv_address *address, const char *folder)
{
    char path[SOCKET_PATH_SIZE];
    int length =
        snprintf(path, sizeof(path), "%s/%s", strcmp(folder, "/") ? folder : "", address->host);

    if (length > 0 && length < SOCKET_PATH_SIZE)
        memcpy(address->host, path, (size_t)length + 1);
}

void rdzv_address_make_absolute(struct rdzv_address *address)
{
    char folder[SOCKET_PATH_SIZE];

    if (rdzv_address_is_relative(address) && getcwd(folder, sizeof(folder)) &&
        access(folder, X_OK) == 0)
        rdzv_address_prepend(address, folder);
}

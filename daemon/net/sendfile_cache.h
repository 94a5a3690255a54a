/* SPDX-License-Identifier: MIT */
/*
 * An all-gather's answer goes to every rank, and send() would copy it into fresh kernel memory for
 * each. The cache holds one such answer in a file in memory, whose pages all the sockets share.
 */
#pragma once

#include <sys/types.h>

#include "daemon/base/blob.h"

/** All zeroes is an empty cache. */
struct sendfile_cache {
    struct blob *blob;
    int fd; /* -1 if the file could not be made. */
};

/** Take a reference to @p blob, which may be NULL, if it is worth caching and there is room. */
void sendfile_cache_offer(struct sendfile_cache *cache, struct blob *blob);

/** Whether @p bytes lie in the cached blob. */
bool sendfile_cache_holds(const struct sendfile_cache *cache, const void *bytes);

/** Like send(), for such bytes. It may raise SIGPIPE. */
ssize_t sendfile_cache_send(const struct sendfile_cache *cache, int socket, const void *bytes,
                            size_t size);

/** Let go of a blob that few still want. Sockets keep the pages that they have yet to send. */
void sendfile_cache_tidy(struct sendfile_cache *cache);

void sendfile_cache_clear(struct sendfile_cache *cache);

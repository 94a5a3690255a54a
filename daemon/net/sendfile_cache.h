/* SPDX-License-Identifier: MIT */
/*
 * Zero-copy sends of a reply that goes to many ranks, as an all-gather's does. send() would copy it
 * for each socket. The cache keeps one such reply in a memfd, whose pages sendfile(2) shares.
 */
#pragma once

#include <sys/types.h>

#include "daemon/base/blob.h"

/** All zeroes is an empty cache. */
struct sendfile_cache {
    struct blob *blob;
    int fd; /* The memfd, or -1 if it could not be created. */
};

/** Cache @p blob, which may be NULL, if it is large and widely shared and the cache is empty. */
void sendfile_cache_offer(struct sendfile_cache *cache, struct blob *blob);

/** Whether @p bytes lie in the cached blob. */
bool sendfile_cache_holds(const struct sendfile_cache *cache, const void *bytes);

/** Like send(), for bytes in the cached blob. It may raise SIGPIPE. */
ssize_t sendfile_cache_send(const struct sendfile_cache *cache, int socket, const void *bytes,
                            size_t size);

/** Evict the blob if it has few references left. Sockets keep the pages that they still need. */
void sendfile_cache_tidy(struct sendfile_cache *cache);

void sendfile_cache_clear(struct sendfile_cache *cache);

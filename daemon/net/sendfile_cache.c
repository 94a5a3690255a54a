/* SPDX-License-Identifier: MIT */
/* Each memfd is written once and never reused, since sockets may send its pages at any time. */
#include "daemon/net/sendfile_cache.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/descriptor.h"
#include "common/io.h"

enum {
    FEWEST_REFERENCES = 16,
    SMALLEST_SIZE = 64 * 1024,
    LARGEST_SIZE = 16 * 1024 * 1024, /* The copy blocks the loop, and no quota covers it. */
};

void sendfile_cache_offer(struct sendfile_cache *cache, struct blob *blob)
{
    if (cache->blob || !blob || blob->references < FEWEST_REFERENCES ||
        blob->size < SMALLEST_SIZE || blob->size > LARGEST_SIZE)
        return;

    cache->blob = blob_ref(blob);
    cache->fd =
        rdzv_reserve_standard_descriptors() ? memfd_create("rdzv-sendfile-cache", MFD_CLOEXEC) : -1;
    if (cache->fd >= 0 && !rdzv_write_all(cache->fd, blob->data, blob->size)) {
        close(cache->fd);
        cache->fd = -1;
    }
}

static size_t offset_of(const struct sendfile_cache *cache, const void *bytes)
{
    return (uintptr_t)bytes - (uintptr_t)cache->blob->data;
}

bool sendfile_cache_holds(const struct sendfile_cache *cache, const void *bytes)
{
    return cache->blob && cache->fd >= 0 && offset_of(cache, bytes) < cache->blob->size;
}

ssize_t sendfile_cache_send(const struct sendfile_cache *cache, int socket, const void *bytes,
                            size_t size)
{
    off_t offset = (off_t)offset_of(cache, bytes);
    ssize_t sent = sendfile(socket, cache->fd, &offset, size);

    /* These errors mean that sendfile() is unusable, as in a sandbox that forbids it. */
    if (sent < 0 && (errno == EPERM || errno == ENOSYS || errno == EINVAL || errno == ENOMEM))
        return send(socket, bytes, size, MSG_NOSIGNAL);
    return sent;
}

void sendfile_cache_tidy(struct sendfile_cache *cache)
{
    if (cache->blob && cache->blob->references < FEWEST_REFERENCES)
        sendfile_cache_clear(cache);
}

void sendfile_cache_clear(struct sendfile_cache *cache)
{
    if (cache->blob && cache->fd >= 0)
        close(cache->fd);
    blob_unref(cache->blob);
    cache->blob = NULL;
}

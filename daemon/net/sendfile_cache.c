/* SPDX-License-Identifier: MIT */
/* A file is written once and never reused, since the kernel may send from it at any later time. */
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
    LARGEST_SIZE = 16 * 1024 * 1024, /* The copy holds up the loop, and no job pays for it. */
};

void spool_offer(struct spool *spool, struct blob *blob)
{
    if (spool->blob || !blob || blob->references < FEWEST_REFERENCES ||
        blob->size < SMALLEST_SIZE || blob->size > LARGEST_SIZE)
        return;

    spool->blob = blob_ref(blob);
    spool->fd = rdzv_reserve_standard_descriptors() ? memfd_create("rdzv-spool", MFD_CLOEXEC) : -1;
    if (spool->fd >= 0 && !rdzv_write_all(spool->fd, blob->data, blob->size)) {
        close(spool->fd);
        spool->fd = -1;
    }
}

static size_t offset_of(const struct spool *spool, const void *bytes)
{
    return (uintptr_t)bytes - (uintptr_t)spool->blob->data;
}

bool spool_holds(const struct spool *spool, const void *bytes)
{
    return spool->blob && spool->fd >= 0 && offset_of(spool, bytes) < spool->blob->size;
}

ssize_t spool_send(const struct spool *spool, int socket, const void *bytes, size_t size)
{
    off_t offset = (off_t)offset_of(spool, bytes);
    ssize_t sent = sendfile(socket, spool->fd, &offset, size);

    /* These are about the call and not the socket, as under a sandbox that forbids it. */
    if (sent < 0 && (errno == EPERM || errno == ENOSYS || errno == EINVAL || errno == ENOMEM))
        return send(socket, bytes, size, MSG_NOSIGNAL);
    return sent;
}

void spool_tidy(struct spool *spool)
{
    if (spool->blob && spool->blob->references < FEWEST_REFERENCES)
        spool_clear(spool);
}

void spool_clear(struct spool *spool)
{
    if (spool->blob && spool->fd >= 0)
        close(spool->fd);
    blob_unref(spool->blob);
    spool->blob = NULL;
}

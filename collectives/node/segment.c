/* SPDX-License-Identifier: MIT */
/* Creates and maps the segment, and allocates and frees its pages. */
#include "collectives/node/segment.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "common/error.h"
#include "common/memory_headroom.h"

enum {
    /* A signal undoes a whole fallocate(), so a long one might never finish under a profiler. */
    RESERVE_STEP = 2 << 20,

    /* A margin for page tables, and for what other ranks are reserving at the same time. */
    SPARE_MEMORY = 16 << 20,
};

enum rdzv_status rdzv_segment_create(size_t size, struct rdzv_stop_check stop,
                                     struct rdzv_descriptor *segment)
{
    if (!rdzv_descriptor_adopt(segment, memfd_create("rdzv", MFD_CLOEXEC)))
        return rdzv_fail_errno("cannot create shared memory");
    return rdzv_segment_reserve(segment->fd, 0, size, stop);
}

void *rdzv_segment_map(int segment, uint64_t offset, size_t size)
{
    void *mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, segment, (off_t)offset);

    if (mapping != MAP_FAILED && madvise(mapping, size, MADV_DONTFORK) == 0)
        return mapping;
    rdzv_set_errmsg_errno("cannot map %zu bytes of shared memory", size);
    if (mapping != MAP_FAILED)
        munmap(mapping, size);
    return NULL;
}

/** Allocating more memory than is left would not fail, but would invoke the OOM killer. */
static enum rdzv_status check_headroom(size_t needed)
{
    struct rdzv_memory_headroom room = rdzv_memory_headroom();

    if (room.bytes >= needed + MIN(needed, SPARE_MEMORY))
        return RDZV_OK;
    return rdzv_fail(RDZV_ERR_NOMEM,
                     "this rank lacks %zu bytes of shared memory, and %s has only %" PRIu64
                     " left: use less, or give the job more memory",
                     needed, room.is_cgroup ? "its memory cgroup" : "the node", room.bytes);
}

enum rdzv_status rdzv_segment_reserve(int segment, uint64_t offset, size_t size,
                                      struct rdzv_stop_check stop)
{
    enum rdzv_status status = RDZV_OK;
    struct rlimit limit;

    /* Growing past this limit would raise SIGXFSZ. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + size > limit.rlim_cur)
        return rdzv_fail(RDZV_ERR_NOMEM,
                         "the node needs %" PRIu64 " bytes of shared memory, but the file size "
                         "limit is %" PRIu64 ": raise it with ulimit -f",
                         offset + size, (uint64_t)limit.rlim_cur);

    for (size_t done = 0; done < size && status == RDZV_OK;) {
        size_t step = MIN(size - done, RESERVE_STEP);

        if (done > 0)
            status = stop.check(stop.context);

        /* Check at every step, since the node's other ranks may be drawing on the same memory. */
        if (status != RDZV_OK || (status = check_headroom(size - done)) != RDZV_OK)
            break;
        if (fallocate(segment, 0, (off_t)(offset + done), (off_t)step) == 0) {
            done += step;
        } else if (errno != EINTR) {
            rdzv_set_errmsg_errno("cannot reserve %zu bytes of shared memory", size);
            status = RDZV_ERR_NOMEM;
        }
    }
    if (status != RDZV_OK)
        rdzv_segment_discard(segment, offset, size);
    return status;
}

void rdzv_segment_discard(int segment, uint64_t offset, size_t size)
{
    /* Should this fail, the memory is still freed along with the file. */
    (void)fallocate(segment, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
                    (off_t)size);
}

enum rdzv_status rdzv_segment_unshare(void *mapping, size_t size, size_t kept_offset,
                                      size_t kept_size)
{
    enum rdzv_status status = check_headroom(kept_size);

    if (status != RDZV_OK)
        return status;

    char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (copy != MAP_FAILED) {
        memcpy(copy + kept_offset, (char *)mapping + kept_offset, kept_size);
        if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, mapping) != MAP_FAILED)
            return RDZV_OK;
    }
    rdzv_set_errmsg_errno("cannot copy %zu bytes of a window that are still in use", kept_size);
    if (copy != MAP_FAILED)
        munmap(copy, size);
    return RDZV_ERR_NOMEM;
}

void rdzv_segment_map_privately(int segment, uint64_t offset, size_t size, void *mapping)
{
    /* In two steps, so that a failure leaves the shared mapping, which is still valid. */
    void *private = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, segment,
                         (off_t)offset);

    if (private != MAP_FAILED &&
        mremap(private, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, mapping) == MAP_FAILED)
        munmap(private, size);
}

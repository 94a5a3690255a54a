/* SPDX-License-Identifier: MIT */
/* Creates the node's shared memory, and grows and shrinks it. */
#include "collectives/segment.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/error.h"

/* A signal undoes a whole fallocate(), so a long one might never finish under a profiler. */
enum {
    RESERVE_STEP = 2 << 20
};

enum rdzv_status rdzv_segment_create(size_t size, int *segment)
{
    *segment = memfd_create("rdzv", MFD_CLOEXEC);
    if (*segment < 0)
        return rdzv_fail_errno("cannot create shared memory");
    return rdzv_segment_reserve(*segment, 0, size);
}

enum rdzv_status rdzv_segment_reserve(int segment, uint64_t offset, size_t size)
{
    struct rlimit limit;

    /* Growing past this limit would raise SIGXFSZ. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + size > limit.rlim_cur)
        return rdzv_fail(RDZV_ERR_NOMEM,
                         "the node needs %" PRIu64 " bytes of shared memory, but the file size "
                         "limit is %" PRIu64 ": raise it with ulimit -f",
                         offset + size, (uint64_t)limit.rlim_cur);

    for (size_t done = 0; done < size;) {
        size_t step = MIN(size - done, RESERVE_STEP);

        if (fallocate(segment, 0, (off_t)(offset + done), (off_t)step) == 0) {
            done += step;
        } else if (errno != EINTR) {
            rdzv_set_errmsg_errno("cannot reserve %zu bytes of shared memory", size);
            rdzv_segment_discard(segment, offset, size);
            return RDZV_ERR_NOMEM;
        }
    }
    return RDZV_OK;
}

void rdzv_segment_discard(int segment, uint64_t offset, size_t size)
{
    /* Should this fail, the memory is still freed along with the file. */
    (void)fallocate(segment, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
                    (off_t)size);
}

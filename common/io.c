/* SPDX-License-Identifier: MIT */
/* Loops around read(), write() and getrandom(). */
#include "common/io.h"

#include <errno.h>
#include <sys/random.h>
#include <unistd.h>

#include "common/util.h"

bool rdzv_write_all(int fd, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = write(fd, (const uint8_t *)bytes + done, size - done);

        if (count >= 0)
            done += (size_t)count;
        else if (errno != EINTR)
            return false;
    }
    return true;
}

bool rdzv_read_to_end(int fd, size_t limit, struct rdzv_buffer *out)
{
    enum {
        STEP = 64 * 1024
    };

    while (out->size <= limit) {
        if (!rdzv_buffer_reserve(out, STEP)) {
            errno = ENOMEM;
            return false;
        }

        /* One byte beyond the limit shows that there is more. */
        size_t room = MIN(out->capacity - out->size - 1, limit - out->size) + 1;
        ssize_t count = read(fd, out->data + out->size, room);
        if (count == 0)
            return true;
        if (count > 0)
            out->size += (size_t)count;
        else if (errno != EINTR)
            return false;
    }
    errno = EFBIG;
    return false;
}

bool rdzv_random_bytes(void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = getrandom((uint8_t *)bytes + done, size - done, 0);

        if (count >= 0)
            done += (size_t)count;
        else if (errno != EINTR)
            return false;
    }
    return true;
}

/* SPDX-License-Identifier: MIT */
/* Shares memfds through /proc, so that an exporter needs no thread to hand them out. */
#include "tests/gpu/double/cuda/shared.h"

#include "tests/gpu/double/cuda/settings.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    NAME_SIZE = 64
};

static char *file_name(char name[NAME_SIZE], const struct share *share)
{
    snprintf(name, NAME_SIZE, "gpu-double-%016" PRIx64, share->token);
    return name;
}

struct share double_share_create(size_t size)
{
    struct share share = {.pid = getpid()};
    char name[NAME_SIZE];

    if (getrandom(&share.token, sizeof(share.token), 0) < 0)
        double_fatal("getrandom", "%s", strerror(errno));
    share.fd = memfd_create(file_name(name, &share), MFD_CLOEXEC);
    if (share.fd < 0 || ftruncate(share.fd, (off_t)size) != 0)
        double_fatal("memfd_create", "%zu bytes: %s", size, strerror(errno));
    return share;
}

int double_share_open(const struct share *share)
{
    char path[NAME_SIZE];
    char name[NAME_SIZE];
    char target[NAME_SIZE] = "";

    snprintf(path, sizeof(path), "/proc/%d/fd/%d", share->pid, share->fd);
    if (readlink(path, target, sizeof(target) - 1) < 0 || !strstr(target, file_name(name, share)))
        return -1;
    return open(path, O_RDWR | O_CLOEXEC);
}

void *double_share_map(int fd, size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (memory == MAP_FAILED)
        double_fatal("mmap", "%zu bytes: %s", size, strerror(errno));
    return memory;
}

void double_sleep_on(const void *word, uint32_t seen)
{
    /* The limit is for stores by the CPU, which wake nobody. */
    const struct timespec limit = {.tv_nsec = 10L * 1000 * 1000};

    syscall(SYS_futex, word, FUTEX_WAIT, seen, &limit, NULL, 0);
}

void double_wake(const void *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

/* SPDX-License-Identifier: MIT */
/* Fault injection, preloaded into rdzvd. A fault lasts while its file is in RDZV_TEST_FAULTS. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    SLOW_LEASE_US = 1200 * 1000 /* Longer than the lease. */
};

static const char *path_of(char path[PATH_MAX], const char *name)
{
    snprintf(path, PATH_MAX, "%s/%s", getenv("RDZV_TEST_FAULTS"), name);
    return path;
}

static bool has_fault(const char *name)
{
    char path[PATH_MAX];

    return access(path_of(path, name), F_OK) == 0;
}

static void hang_during(const char *name)
{
    char path[PATH_MAX];

    if (has_fault(name))
        close(creat(path_of(path, "hanging"), 0600));
    while (has_fault(name))
        usleep(1000);
}

/* Tells the live journal from journal.new, which is written at once into unused space. */
static bool is_the_journal(int fd)
{
    char link[64];
    char path[PATH_MAX] = "";

    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof(path) - 1) > 0 && strcmp(basename(path), "journal") == 0;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved. */
int fdatasync(int fd)
{
    hang_during("sync-hangs");
    if (has_fault("sync-fails") || has_fault("syncs-find-no-space") ||
        (has_fault("appends-find-no-space") && is_the_journal(fd))) {
        errno = has_fault("sync-fails") ? EIO : ENOSPC;
        return -1;
    }
    return (int)syscall(SYS_fdatasync, fd);
}

/* The daemon calls fsync() only on folders. */
int fsync(int fd)
{
    hang_during("folder-sync-hangs");
    return (int)syscall(SYS_fsync, fd);
}

/* The daemon calls utimensat() only to renew its lease. */
int utimensat(int folder, const char *name, const struct timespec times[2], int flags)
{
    hang_during("lease-hangs");
    if (has_fault("lease-is-slow"))
        usleep(SLOW_LEASE_US);
    if (has_fault("lease-always-renews"))
        return 0;
    return (int)syscall(SYS_utimensat, folder, name, times, flags);
}

int fallocate(int fd, int mode, off_t offset, off_t size)
{
    if (!has_fault("allocating-fails"))
        return (int)syscall(SYS_fallocate, fd, mode, offset, size);
    errno = EIO;
    return -1;
}

int flock(int fd, int operation)
{
    hang_during("locks-hang");
    return has_fault("flock-is-local") ? 0 : (int)syscall(SYS_flock, fd, operation);
}

/* A rename that seems to fail still happens, as when only the storage's answer is lost. */
int renameat(int from_folder, const char *from, int to_folder, const char *to)
{
    bool publishes = strcmp(to, "journal") == 0;

    if (publishes)
        hang_during("publishing-hangs");

    int result = (int)syscall(SYS_renameat2, from_folder, from, to_folder, to, 0);
    if (result != 0 || !publishes || !has_fault("rename-seems-to-fail"))
        return result;
    errno = EIO;
    return -1;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

/* Fails as it would for a large daemon under vm.overcommit_memory = 2. */
pid_t fork(void)
{
    pid_t (*next)(void);

    if (has_fault("fork-fails")) {
        errno = ENOMEM;
        return -1;
    }
    *(void **)&next = dlsym(RTLD_NEXT, "fork");
    return next();
}

/* SPDX-License-Identifier: MIT */
/*
 * A cache may answer any call that only reads. So a renewal changes a file, and the listing that
 * must be fresh follows a change to that folder.
 */
#include "daemon/journal/term.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/io.h"
#include "common/text.h"

#define TERM_PREFIX "term."
#define LEASE_FILE "lease"

enum {
    /* For clocks that run at different rates. It also outlasts FUSE's caches, of one second. */
    LEASE_MARGIN_MS = LEASE_MS / 4
};

static bool is_gone(int error)
{
    return error == ENOENT || error == ESTALE;
}

typedef bool remove_fn(int folder, const char *name, void *context);

/* Sets errno on failure. An entry that somebody else has removed meanwhile is no failure. */
static bool remove_entries(int parent, const char *name, remove_fn *remove_entry, void *context)
{
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *folder = fd >= 0 ? fdopendir(fd) : NULL;
    const struct dirent *entry;

    if (!folder && fd >= 0)
        close(fd);
    if (!folder)
        return false;
    for (errno = 0; (entry = readdir(folder)); errno = 0) {
        bool is_dot = strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0;

        if (!is_dot && !remove_entry(fd, entry->d_name, context) && !is_gone(errno))
            break;
    }

    int error = errno;
    closedir(folder);
    errno = error;
    return !error;
}

static bool remove_file(int folder, const char *name, void *context)
{
    (void)context;
    return unlinkat(folder, name, 0) == 0;
}

struct sweep {
    const char *own; /* The term to keep, or "". */
    bool found_any;
};

/* The term's daemon may be creating a file. Then this fails, and the caller tries again later. */
static bool remove_other_term(int folder, const char *name, void *context)
{
    struct sweep *sweep = context;

    if (!rdzv_starts_with(rdzv_str(name), rdzv_str(TERM_PREFIX)) || strcmp(name, sweep->own) == 0)
        return true;
    sweep->found_any = true;
    return remove_entries(folder, name, remove_file, NULL) &&
           unlinkat(folder, name, AT_REMOVEDIR) == 0;
}

static enum rdzv_status end_other_terms(int folder, const char *name, struct sweep *sweep)
{
    return remove_entries(folder, ".", remove_other_term, sweep)
               ? RDZV_OK
               : rdzv_fail_errno("remove %s/" TERM_PREFIX "*, of an earlier daemon", name);
}

enum rdzv_status term_end_all(int folder, const char *name, bool *had_any)
{
    struct sweep sweep = {.own = ""};
    enum rdzv_status status = end_other_terms(folder, name, &sweep);

    *had_any = sweep.found_any;
    return status;
}

/* Returns the subfolder's descriptor, or -1 with errno. */
static int create_term(int folder, const char *own)
{
    int term = mkdirat(folder, own, S_IRWXU) == 0
                   ? openat(folder, own, O_RDONLY | O_DIRECTORY | O_CLOEXEC)
                   : -1;

    /* The file is not kept open, so that the storage forgets it as soon as it is removed. */
    int lease = term < 0 ? -1
                         : openat(term, LEASE_FILE, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                  S_IRUSR | S_IWUSR);
    if (lease >= 0 && close(lease) == 0)
        return term;

    int error = errno;
    if (term >= 0)
        close(term);
    errno = error;
    return -1;
}

/*
 * The first sweep makes room on a full disk. The second one excludes: of two daemons that each
 * create a term and then look for others, at least one ends the other's.
 */
enum rdzv_status term_begin(int folder, const char *name, int *out)
{
    char own[sizeof(TERM_PREFIX) + 16];
    struct sweep sweep = {.own = own};
    uint64_t number;

    if (!rdzv_random_bytes(&number, sizeof(number)))
        return rdzv_fail_errno("get random bytes");
    snprintf(own, sizeof(own), TERM_PREFIX "%016" PRIx64, number);

    enum rdzv_status status = end_other_terms(folder, name, &sweep);
    if (status != RDZV_OK)
        return status;
    *out = create_term(folder, own);
    return *out >= 0 ? end_other_terms(folder, name, &sweep)
                     : rdzv_fail_errno("create a subfolder in %s", name);
}

void term_await_old_leases(void)
{
    struct timespec left = {.tv_sec = (LEASE_MS + LEASE_MARGIN_MS) / 1000,
                            .tv_nsec = (LEASE_MS + LEASE_MARGIN_MS) % 1000 * 1000000L};

    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

/* Touching a file needs no space. The lease counts from before the call, which may take long. */
bool term_renew(int term, uint64_t *lease_end_ms)
{
    uint64_t began_ms = rdzv_boot_time_ms();

    if (utimensat(term, LEASE_FILE, NULL, 0) != 0)
        return false;
    *lease_end_ms = began_ms + LEASE_MS;
    return true;
}

enum rdzv_status term_fail_renewal(void)
{
    if (is_gone(errno))
        return rdzv_fail(RDZV_ERR_SYSTEM,
                         "another rdzvd has taken over the state folder; if the two keep taking "
                         "turns, mount it so that its locks are shared between machines");
    return rdzv_fail_errno("renew the lease in the state folder");
}

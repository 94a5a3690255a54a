/* SPDX-License-Identifier: MIT */
/* Copy-on-write gives the child a consistent snapshot. The loop pauses only for the fork. */
#include "daemon/journal/compactor.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/journal/state_dir.h"
#include "daemon/net/loop.h"

/* glibc 2.28 has neither the function nor the number, though its kernel may have the call. */
#ifndef SYS_close_range
#define SYS_close_range 436
#endif

/* The child also copies the journal's new tail. Each pass leaves less to do while writes wait. */
enum {
    CATCH_UP_PASSES = 3
};

static void close_between(int first, int last)
{
    if (first > last || syscall(SYS_close_range, first, last, 0) == 0)
        return;
    for (long fd = first, end = MIN(last, sysconf(_SC_OPEN_MAX)); fd <= end; fd++)
        close((int)fd);
}

static _Noreturn void run_child(const struct compactor *compactor, struct loop *loop, int journal,
                                pid_t parent)
{
    struct compaction_result *result = compactor->shared;
    int fd = compactor->new_journal;

    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
        _exit(1);
    /* A socket that stayed open here would not close when the daemon closes it. */
    close_between(STDERR_FILENO + 1, MIN(fd, journal) - 1);
    close_between(MIN(fd, journal) + 1, MAX(fd, journal) - 1);
    close_between(MAX(fd, journal) + 1, INT_MAX);

    bool written = new_journal_write(fd, loop->core, loop, &result->snapshot_size);
    for (int pass = 0; written && pass < CATCH_UP_PASSES; pass++)
        written = new_journal_copy_tail(fd, journal, &result->copied_to) && fdatasync(fd) == 0;
    result->error = written ? 0 : errno;
    _exit(0);
}

static void forget_child(struct compactor *compactor)
{
    munmap(compactor->shared, sizeof(*compactor->shared));
    compactor->child = 0;
}

bool compactor_start(struct compactor *compactor, struct loop *loop, int folder, int journal,
                     uint64_t size)
{
    pid_t parent = getpid();
    sigset_t all;
    sigset_t before;

    compactor->new_journal = new_journal_create(folder);
    if (compactor->new_journal < 0)
        return false;
    compactor->shared = mmap(NULL, sizeof(*compactor->shared), PROT_READ | PROT_WRITE,
                             MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (compactor->shared == MAP_FAILED) {
        new_journal_discard(folder, compactor->new_journal);
        return false;
    }
    /* ECANCELED remains the result if the child is killed. */
    *compactor->shared = (struct compaction_result){.copied_to = size, .error = ECANCELED};

    /* In the child, libevent's handlers would pass its signals on to the daemon. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    compactor->child = fork();
    if (compactor->child == 0)
        run_child(compactor, loop, journal, parent);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (compactor->child > 0)
        return true;
    new_journal_discard(folder, compactor->new_journal);
    forget_child(compactor);
    return false;
}

bool compactor_poll(struct compactor *compactor, struct compaction_result *out)
{
    if (waitpid(compactor->child, NULL, WNOHANG) == 0)
        return false;
    *out = *compactor->shared;
    forget_child(compactor);
    return true;
}

void compactor_cancel(struct compactor *compactor, int folder)
{
    if (compactor->child == 0)
        return;
    kill(compactor->child, SIGKILL);
    while (waitpid(compactor->child, NULL, 0) < 0 && errno == EINTR)
        continue;
    new_journal_discard(folder, compactor->new_journal);
    forget_child(compactor);
}

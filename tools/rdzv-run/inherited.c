/* SPDX-License-Identifier: MIT */
/* Saves and restores the signal settings and the descriptor limit. */
#include "tools/rdzv-run/inherited.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/error.h"

static struct {
    sigset_t mask;
    sigset_t forwarded;
    struct sigaction on_child, on_pipe, on_user1, on_user2;
    struct rlimit files;
} inherited;

/* Otherwise one of our own descriptors would become a rank's standard stream. */
static bool fill_standard_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return false;
    }
    return true;
}

enum rdzv_status inherited_override(void)
{
    static const int candidates[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    struct sigaction action;

    if (!fill_standard_streams())
        return rdzv_fail_errno("open /dev/null");
    if (getrlimit(RLIMIT_NOFILE, &inherited.files) != 0)
        return rdzv_fail_errno("read the limit on open files");

    /* A rank costs up to three descriptors here. A limit that stays too low is named when hit. */
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){inherited.files.rlim_max, inherited.files.rlim_max});
    sigemptyset(&inherited.forwarded);
    for (size_t i = 0; i < ARRAY_SIZE(candidates); i++) {
        if (sigaction(candidates[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&inherited.forwarded, candidates[i]);
    }
    pthread_sigmask(SIG_SETMASK, NULL, &inherited.mask);
    /* With SIGCHLD ignored, the kernel would discard the ranks' statuses. */
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &inherited.on_child);
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = SIG_IGN}, &inherited.on_pipe);
    /* SIGUSR1 and SIGUSR2 must not kill us between attempts. While blocked, they still queue. */
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = SIG_IGN}, &inherited.on_user1);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = SIG_IGN}, &inherited.on_user2);
    return RDZV_OK;
}

void inherited_restore(void)
{
    setrlimit(RLIMIT_NOFILE, &inherited.files);
    sigaction(SIGCHLD, &inherited.on_child, NULL);
    sigaction(SIGPIPE, &inherited.on_pipe, NULL);
    sigaction(SIGUSR1, &inherited.on_user1, NULL);
    sigaction(SIGUSR2, &inherited.on_user2, NULL);
    pthread_sigmask(SIG_SETMASK, &inherited.mask, NULL);
}

const sigset_t *inherited_forwarded_signals(void)
{
    return &inherited.forwarded;
}

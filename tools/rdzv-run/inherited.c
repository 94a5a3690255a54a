/* SPDX-License-Identifier: MIT */
/* Saves and restores the signal settings and the descriptor limit. */
#include "tools/rdzv-run/inherited.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/error.h"
#include "tools/rdzv-run/signals.h"

static struct rlimit inherited_files;

/* Otherwise one of our own descriptors would become a rank's standard stream. */
static bool fill_standard_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return false;
    }
    return true;
}

enum rdzv_status inherited_override(const sigset_t *more_stop_signals)
{
    if (!fill_standard_streams())
        return rdzv_fail_errno("open /dev/null");
    if (getrlimit(RLIMIT_NOFILE, &inherited_files) != 0)
        return rdzv_fail_errno("read the limit on open files");

    /* A rank costs several descriptors here. A limit that stays too low is named when hit. */
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){inherited_files.rlim_max, inherited_files.rlim_max});
    signals_override(more_stop_signals);
    return RDZV_OK;
}

void inherited_restore(void)
{
    setrlimit(RLIMIT_NOFILE, &inherited_files);
    signals_restore();
}

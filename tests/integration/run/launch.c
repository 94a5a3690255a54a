/* SPDX-License-Identifier: MIT */
/* Reads what rdzv-run's ranks print. */
#include "tests/integration/run/launch.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"

int count_of(const char *text, const char *part)
{
    int count = 0;

    for (; (text = strstr(text, part)); text += strlen(part))
        count++;
    return count;
}

pid_t wait_for_pid(struct process *launcher, const char *name)
{
    pid_t pid = (pid_t)strtol(process_wait_line(launcher, formatted("%s ", name)), NULL, 10);

    ck_assert_int_gt(pid, 1);
    return pid;
}

bool process_exists(pid_t pid)
{
    return kill(pid, 0) == 0;
}

void wait_until_gone(pid_t pid)
{
    uint64_t deadline = rdzv_now_ms() + PROCESS_WAIT_MS;

    while (process_exists(pid) && rdzv_now_ms() < deadline)
        usleep(2000);
    ck_assert_msg(!process_exists(pid), "process %d was left behind", pid);
}

/* SPDX-License-Identifier: MIT */
/* Reads what rdzv-run's ranks print. */
#include "tests/integration/run/launch.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/proc.h"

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

pid_t first_child(pid_t parent)
{
    char *children = read_file(formatted("/proc/%d/task/%d/children", parent, parent), NULL);
    pid_t child = (pid_t)strtol(children, NULL, 10);

    free(children);
    ck_assert_int_gt(child, 1);
    return child;
}

/* A container's first process may never reap the orphans that it inherits. */
bool process_exists(pid_t pid)
{
    struct rdzv_process_stat stat;

    return rdzv_read_process_stat(pid, &stat) && (stat.state != 'Z' || stat.parent != 1);
}

void wait_until_gone(pid_t pid)
{
    uint64_t deadline = rdzv_now_ms() + PROCESS_WAIT_MS;

    while (process_exists(pid) && rdzv_now_ms() < deadline)
        usleep(2000);
    ck_assert_msg(!process_exists(pid), "process %d was left behind", pid);
}

const char *host_name(void)
{
    char name[256] = "";

    ck_assert_int_eq(gethostname(name, sizeof(name) - 1), 0);
    return formatted("%s", name);
}

const char *last_report(const struct process *launcher)
{
    const char *heading = strstr(launcher->err, "rdzv-run: the end of the standard error");

    ck_assert_msg(heading, "no last lines in \"%.1500s\"", launcher->err);
    return formatted("%s", heading);
}

const char *rank_1_raises_first_and_exits_last(void)
{
    return formatted(
        "cd %s; raise() { printf '[rank%%s]: %%s\\n' $RANK 'Traceback (most recent call last):' "
        ">&2;"
        "echo \"$1\" >&2; }; case $RANK in "
        "1) raise 'ValueError: the cause'; sleep 0.3; touch closed;"
        "   until [ -s pid ] && ! kill -0 $(cat pid) 2>&-; do sleep 0.01; done; sleep 0.1; exit 7;;"
        "$((WORLD_SIZE > 2 ? 2 : 0))) echo $$ >pid; until [ -e closed ]; do sleep 0.01; done;"
        "   raise 'RuntimeError: an effect'; exit 1;; esac",
        temp_folder());
}

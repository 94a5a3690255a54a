/* SPDX-License-Identifier: MIT */
/* Real processes in each state that inspect/process.c tells apart. */
#include "inspect/process.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

#include "tests/unit/stacks/cases.h"

static struct rdzv_process_view view;

static struct rdzv_process_view *look(pid_t pid)
{
    rdzv_inspect_process(pid, &view);
    return &view;
}

static pid_t printed_pid(struct process *process, const char *label)
{
    return (pid_t)strtol(process_wait_line(process, label), NULL, 10);
}

START_TEST(a_process_runs_stops_and_ends)
{
    struct process *rank = process_start(ARGS("sleep", "600"), NULL);
    pid_t pid = rank->pid;

    await(look(pid)->state == RDZV_RANK_RUNNING);
    ck_assert_int_eq(view.state, RDZV_RANK_RUNNING);
    ck_assert_int_eq(view.pid, pid);
    ck_assert_str_eq(view.note, "");

    process_suspend(rank);
    ck_assert_int_eq(look(pid)->state, RDZV_RANK_STOPPED);
    ck_assert_str_eq(view.note, "is stopped by a signal");

    process_signal(rank, SIGKILL);
    await(process_state(pid) == 'Z');
    ck_assert_int_eq(look(pid)->state, RDZV_RANK_ENDED);
    process_wait(rank);
    ck_assert_int_eq(look(pid)->state, RDZV_RANK_ENDED);
    process_free(rank);
}
END_TEST

START_TEST(the_program_is_found_behind_its_wrappers)
{
    struct process *rank =
        process_start(ARGS("sh", "-c", "sh -c 'sleep 600 & echo program $!; wait'; true"), NULL);
    pid_t program = printed_pid(rank, "program ");

    await(look(rank->pid)->pid == program);
    ck_assert_int_eq(view.pid, program);
    ck_assert_int_eq(kill(program, SIGSTOP), 0);
    await(process_state(program) == 'T');
    ck_assert_int_eq(look(rank->pid)->state, RDZV_RANK_STOPPED);
    ck_assert_int_eq(kill(program, SIGKILL), 0);
    process_free(rank);
}
END_TEST

START_TEST(a_stopped_worker_is_only_noted)
{
    struct process *rank =
        process_start(ARGS("sh", "-c", "sleep 600 & echo worker $!; exec sleep 600"), NULL);
    pid_t worker = printed_pid(rank, "worker ");

    ck_assert_int_eq(kill(worker, SIGSTOP), 0);
    await(process_state(worker) == 'T' && look(rank->pid)->pid == rank->pid && view.note[0]);
    ck_assert_int_eq(view.state, RDZV_RANK_RUNNING);
    ck_assert_str_eq(view.note,
                     formatted("has another process, pid %d, that is stopped by a signal", worker));
    ck_assert_int_eq(kill(worker, SIGKILL), 0);
    process_free(rank);
}
END_TEST

START_TEST(a_debugger_is_named)
{
    struct process *rank = process_start(ARGS("sleep", "600"), NULL);

    if (ptrace(PTRACE_SEIZE, rank->pid, NULL, NULL) != 0)
        skip_test("this machine does not allow ptrace");
    ck_assert_int_eq(ptrace(PTRACE_INTERRUPT, rank->pid, NULL, NULL), 0);
    await(process_state(rank->pid) == 't');
    ck_assert_int_eq(look(rank->pid)->state, RDZV_RANK_STOPPED);
    ck_assert_str_eq(view.note, formatted("is stopped by a debugger (pid %d)", getpid()));
    ck_assert_int_eq(ptrace(PTRACE_DETACH, rank->pid, NULL, NULL), 0);
    process_free(rank);
}
END_TEST

/* A vfork's parent sleeps uninterruptibly until the child ends, which it does with the pipe. */
START_TEST(uninterruptible_sleep_is_blocked)
{
    int release[2];
    char byte;

    ck_assert_int_eq(pipe(release), 0);
    pid_t rank = fork();
    if (rank == 0) {
        close(release[1]);
        if (syscall(SYS_clone, CLONE_VFORK | SIGCHLD, NULL, NULL, NULL, NULL) == 0)
            _exit(read(release[0], &byte, 1) != 0);
        _exit(0);
    }
    ck_assert_int_gt(rank, 0);
    await(look(rank)->state == RDZV_RANK_BLOCKED);
    ck_assert_int_eq(view.state, RDZV_RANK_BLOCKED);
    assert_contains(view.note, "is blocked in the kernel");
    close(release[1]);
    await(look(rank)->state == RDZV_RANK_ENDED);
    ck_assert_int_eq(view.state, RDZV_RANK_ENDED);
}
END_TEST

void add_process_tests(TCase *tcase)
{
    tcase_add_test(tcase, a_process_runs_stops_and_ends);
    tcase_add_test(tcase, the_program_is_found_behind_its_wrappers);
    tcase_add_test(tcase, a_stopped_worker_is_only_noted);
    tcase_add_test(tcase, a_debugger_is_named);
    tcase_add_test(tcase, uninterruptible_sleep_is_blocked);
}

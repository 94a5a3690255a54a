/* SPDX-License-Identifier: MIT */
/* Failures, signals and the terminal; and that no process is left behind. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/integration/run/launch.h"

/* A grandchild that is as hard to find and to stop as one can be: orphaned, in a new session. */
#define ESCAPE "(setsid sh -c 'trap \"\" TERM; echo escaped $$; exec sleep 100' &); "

START_TEST(a_failure_stops_the_others_gently_and_then_by_force)
{
    struct process *run = process_start(
        LAUNCH("case $RANK in 0) trap 'echo terminated; exit 9' TERM;; 1) trap '' TERM;; esac; "
               "echo rank$RANK $$; " IDLE,
               "-n", "3", "--grace", "1s"),
        NULL);
    pid_t gentle = wait_for_pid(run, "rank0"), stubborn = wait_for_pid(run, "rank1");
    pid_t victim = wait_for_pid(run, "rank2");

    ck_assert_int_eq(kill(victim, SIGKILL), 0);
    assert_exits(run, 128 + SIGKILL);
    assert_contains(run->out, "terminated\n");
    assert_contains(run->err, "killing what has not stopped within 1s");
    assert_contains(run->err, formatted("rank 2 (pid %d) was killed by signal 9", victim));
    ck_assert_int_eq(count_of(run->err, "rdzv-run: rank"), 1);
    ck_assert(!process_exists(gentle) && !process_exists(stubborn));
    process_free(run);
}
END_TEST

START_TEST(a_rank_that_succeeds_early_stops_nobody)
{
    struct process *run =
        process_run(LAUNCH("[ $RANK = 0 ] || { sleep 2.2 && echo finished; }", "-n", "2"), NULL);

    assert_exits(run, 0);
    ck_assert_str_eq(run->out, "finished\n");
    process_free(run);
}
END_TEST

static void wait_until_zombie(pid_t pid)
{
    uint64_t deadline = rdzv_now_ms() + PROCESS_WAIT_MS;

    while (process_state(pid) != 'Z') {
        ck_assert_uint_lt(rdzv_now_ms(), deadline);
        usleep(2000);
    }
}

START_TEST(failures_that_are_noticed_together_keep_their_order)
{
    struct process *run = process_start(
        LAUNCH("echo keeper $PPID; echo rank$RANK $$; exec sleep 100", "-n", "2"), NULL);
    pid_t keeper = wait_for_pid(run, "keeper");
    pid_t second = wait_for_pid(run, "rank0"), first = wait_for_pid(run, "rank1");

    kill(keeper, SIGSTOP);
    kill(first, SIGUSR1);
    wait_until_zombie(first);
    kill(second, SIGUSR2);
    wait_until_zombie(second);
    kill(keeper, SIGCONT);
    assert_exits(run, 128 + SIGUSR1);
    assert_contains(run->err, "rank 1 ");
    process_free(run);
}
END_TEST

START_TEST(what_successful_ranks_leave_running_is_stopped)
{
    struct process *run = process_run(LAUNCH(ESCAPE, "-n", "1", "--grace", "100ms"), NULL);

    assert_exits(run, 0);
    ck_assert(!process_exists(wait_for_pid(run, "escaped")));
    process_free(run);
}
END_TEST

enum {
    KILL_LAUNCHER,
    KILL_GROUP,
    KILL_SUSPENDED_LAUNCHER,
    KILL_KEEPER,
    KILL_KINDS
};

START_TEST(sigkill_leaves_no_process_behind)
{
    struct process *run =
        process_start(LAUNCH("echo keeper $PPID; echo rank $$; " ESCAPE IDLE, "-n", "1"),
                      &(struct process_options){.own_group = true});
    pid_t keeper = wait_for_pid(run, "keeper"), rank = wait_for_pid(run, "rank");
    pid_t escaped = wait_for_pid(run, "escaped");

    if (_i == KILL_SUSPENDED_LAUNCHER)
        kill(-run->pid, SIGSTOP);
    kill(_i == KILL_KEEPER ? keeper : _i == KILL_GROUP ? -run->pid : run->pid, SIGKILL);
    assert_exits(run, _i == KILL_KEEPER ? 125 : 128 + SIGKILL);
    wait_until_gone(rank);
    wait_until_gone(escaped);
    process_free(run);
}
END_TEST

static const int stop_signals[] = {SIGTERM, SIGINT, SIGHUP, SIGQUIT};

START_TEST(a_stop_signal_reaches_every_rank)
{
    const char *script =
        formatted("trap 'echo caught; exit 0' %d; echo rank$RANK $$; " IDLE, stop_signals[_i]);
    struct process *run = process_start(LAUNCH(script, "-n", "2", "--grace", "never"), NULL);

    wait_for_pid(run, "rank0");
    wait_for_pid(run, "rank1");
    process_signal(run, stop_signals[_i]);
    assert_exits(run, 0);
    ck_assert_int_eq(count_of(run->out, "caught\n"), 2);
    process_free(run);
}
END_TEST

START_TEST(a_stop_signal_blames_no_rank_and_reaches_past_a_wrapper)
{
    struct process *run = process_start(
        LAUNCH("sh -c 'echo inner $$; exec sleep 100'; true", "-n", "1", "--grace", "never"), NULL);
    pid_t inner = wait_for_pid(run, "inner");

    process_signal(run, SIGTERM);
    assert_exits(run, 128 + SIGTERM);
    ck_assert_str_eq(run->err, "");
    ck_assert(!process_exists(inner));
    process_free(run);
}
END_TEST

/* The child stands for a data loader, which a rank needs while it saves a checkpoint. */
START_TEST(a_ranks_children_are_signalled_only_once_it_has_ended)
{
    struct process *run = process_start(
        LAUNCH("[ $RANK = 0 ] || { echo other $$; exec sleep 100; };"
               "sh -c 'trap \"echo child ends; exit\" TERM; echo child $$; " IDLE "' &"
               "trap 'sleep 0.3; echo saved; exit' TERM; echo rank $$; " IDLE,
               "-n2", "--grace=never"),
        NULL);
    pid_t other = wait_for_pid(run, "other");

    wait_for_pid(run, "rank");
    wait_for_pid(run, "child");
    kill(_i ? other : run->pid, SIGTERM);
    assert_exits(run, 128 + SIGTERM);
    assert_contains(run->out, "saved\nchild ends\n");
    process_free(run);
}
END_TEST

/* The launcher shares the test's process group, so a signal to that group would end the test. */
START_TEST(a_launcher_that_is_stopped_as_it_starts_takes_nobody_with_it)
{
    for (useconds_t delay_us = 0; delay_us < 5000; delay_us = 2 * delay_us + 1) {
        struct process *run = process_start(LAUNCH("exec sleep 100", "-n1"), NULL);

        if (delay_us > 0)
            usleep(delay_us);
        process_signal(run, SIGTERM);
        assert_exits(run, 128 + SIGTERM);
        process_free(run);
    }
}
END_TEST

/* The kernel spares a container's first process every signal that it does not handle. */
START_TEST(a_containers_first_process_stops_while_it_has_no_ranks)
{
    if (!try_script("unshare --map-root-user --pid --fork true"))
        skip_test("a container needs user and PID namespaces");

    struct process *container = process_start(
        ARGS("unshare", "--map-root-user", "--pid", "--fork", "--kill-child", RDZV_RUN, "-n1", "-e",
             formatted("unix:%s", temp_path("absent")), "true"),
        NULL);
    process_wait_line(container, "waiting for the daemon");
    kill(first_child(container->pid), SIGTERM);
    assert_exits(container, 128 + SIGTERM);
    process_free(container);
}
END_TEST

START_TEST(ranks_that_ignore_a_stop_signal_are_killed)
{
    struct process *run = process_start(
        LAUNCH("trap '' TERM; echo rank $$; " IDLE, "-n", "1", "--grace", "100ms"), NULL);
    pid_t rank = wait_for_pid(run, "rank");

    process_signal(run, SIGTERM);
    assert_exits(run, 128 + SIGTERM);
    ck_assert(!process_exists(rank));
    process_free(run);
}
END_TEST

static void ignore_hangups(void)
{
    signal(SIGHUP, SIG_IGN);
}

START_TEST(user_signals_and_an_ignored_hangup_stop_nothing)
{
    struct process *run =
        process_start(LAUNCH("trap 'echo one' USR1; trap 'echo two' USR2; echo rank $$; " IDLE,
                             "-n", "1", "--grace", "0"),
                      &(struct process_options){.prepare = ignore_hangups});

    wait_for_pid(run, "rank");
    process_signal(run, SIGHUP);
    process_signal(run, SIGUSR1);
    process_wait_line(run, "one");
    process_signal(run, SIGUSR2);
    process_wait_line(run, "two");
    ck_assert_str_eq(run->err, "");
    process_free(run);
}
END_TEST

static char terminal_path[64];

static void take_terminal(void)
{
    setsid();
    dup2(open(terminal_path, O_RDWR), STDIN_FILENO);
}

static void type(int keyboard, const char *keys)
{
    ck_assert_int_eq(write(keyboard, keys, strlen(keys)), strlen(keys));
}

static int open_terminal(void)
{
    int keyboard = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);

    ck_assert(keyboard >= 0 && unlockpt(keyboard) == 0 &&
              ptsname_r(keyboard, terminal_path, sizeof(terminal_path)) == 0);
    return keyboard;
}

START_TEST(a_terminal_reaches_rank_0_and_a_second_ctrl_c_kills)
{
    int keyboard = open_terminal();
    struct process *run =
        process_start(LAUNCH("trap 'echo interrupted' INT; trap 'echo asked' USR1; "
                             "read -r word < /dev/tty; read -r more; echo heard $word $more; " IDLE,
                             "-n", "1", "--grace", "never"),
                      &(struct process_options){.prepare = take_terminal});

    type(keyboard, "hello\nagain\n");
    ck_assert_str_eq(process_wait_line(run, "heard "), "hello again");
    type(keyboard, "\003");
    process_wait_line(run, "interrupted");
    /* Signals are forwarded in order, so a copy of the interrupt would come before this. */
    process_signal(run, SIGUSR1);
    process_wait_line(run, "asked");
    ck_assert_int_eq(count_of(run->out, "interrupted"), 1);
    type(keyboard, "\003");
    assert_exits(run, 128 + SIGINT);
    process_free(run);
    close(keyboard);
}
END_TEST

START_TEST(with_torch_a_debugger_in_any_rank_has_the_keyboard)
{
    int keyboard = open_terminal();
    struct process *run = process_start(
        LAUNCH("[ $RANK = 0 ] || { read -r word; echo heard $word; }", "-n2", "--torch"),
        &(struct process_options){.prepare = take_terminal});

    type(keyboard, "continue\n");
    assert_exits(run, 0);
    ck_assert_str_eq(run->out, "heard continue\n");
    process_free(run);
    close(keyboard);
}
END_TEST

void add_stopping_tests(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "stopping");

    tcase_add_test(tcase, a_failure_stops_the_others_gently_and_then_by_force);
    tcase_add_test(tcase, a_rank_that_succeeds_early_stops_nobody);
    tcase_add_test(tcase, failures_that_are_noticed_together_keep_their_order);
    tcase_add_test(tcase, what_successful_ranks_leave_running_is_stopped);
    tcase_add_loop_test(tcase, sigkill_leaves_no_process_behind, 0, KILL_KINDS);
    tcase_add_loop_test(tcase, a_stop_signal_reaches_every_rank, 0, ARRAY_SIZE(stop_signals));
    tcase_add_test(tcase, a_stop_signal_blames_no_rank_and_reaches_past_a_wrapper);
    tcase_add_loop_test(tcase, a_ranks_children_are_signalled_only_once_it_has_ended, 0, 2);
    tcase_add_test(tcase, a_launcher_that_is_stopped_as_it_starts_takes_nobody_with_it);
    tcase_add_test(tcase, a_containers_first_process_stops_while_it_has_no_ranks);
    tcase_add_test(tcase, ranks_that_ignore_a_stop_signal_are_killed);
    tcase_add_test(tcase, user_signals_and_an_ignored_hangup_stop_nothing);
    tcase_add_test(tcase, a_terminal_reaches_rank_0_and_a_second_ctrl_c_kills);
    tcase_add_test(tcase, with_torch_a_debugger_in_any_rank_has_the_keyboard);
}

/* SPDX-License-Identifier: MIT */
/*
 * Runs programs from a test. Anything unexpected fails the test, and shows what the program wrote.
 * A program dies with the thread that started it, so a failed test leaves nothing running.
 */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <sys/types.h>

/** A list of strings that ends in NULL: ARGS(STORE_CLI, "get", "a"). */
#define ARGS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* How long any wait here lasts. Only a hang reaches it. */
enum {
    PROCESS_WAIT_MS = 60000
};

struct process_options {
    const char *const *env; /* "NAME=value" sets a variable, and "NAME" unsets it. */
    const void *input;      /* Standard input, which is otherwise empty. */
    size_t input_size;      /* 0 for the length of a string. */
    int input_fd;           /* If not 0, standard input instead. It is taken over. */
    bool own_group;         /* A process group of its own, as a shell's job has. */
    void (*prepare)(void);  /* Runs in the child just before exec, to set limits and the like. */
};

struct process {
    pid_t pid;
    bool ended;
    int status; /* Once it has ended: the exit status, or 128 plus the signal. */

    /* What it wrote, as of the last call on it. Each ends in a NUL that its size does not count. */
    char *out, *err;
    size_t out_size, err_size;

    const char *name, *out_path, *err_path;
};

/** Start argv[0], which is looked up in PATH. @p options may be NULL. */
struct process *process_start(const char *const *argv, const struct process_options *options);

/** Start a program and wait for its end. */
struct process *process_run(const char *const *argv, const struct process_options *options);

/** Bring the output up to date, and tell whether the program has yet to end. */
bool process_running(struct process *process);

/**
 * Wait for a whole line that contains @p text, on either stream.
 * @return What follows @p text on the first such line. It lives until the test ends.
 */
const char *process_wait_line(struct process *process, const char *text);

/** Wait for the program's end, and return its status. */
int process_wait(struct process *process);

/** The letter that ps shows for any process that has not been reaped. */
char process_state(pid_t pid);

/** Send a signal, unless the program has ended. */
void process_signal(struct process *process, int signal);

/** Send SIGSTOP, and wait until the program has stopped. */
void process_suspend(const struct process *process);

/** Wait for the program's end, and require that status. */
#define assert_exits(program, expected)                                            \
    do {                                                                           \
        struct process *process_ = (program);                                      \
        ck_assert_msg(process_wait(process_) == (expected),                        \
                      "%s ended with status %d, not %d:\n%.1500s", process_->name, \
                      process_->status, (int)(expected), process_->err);           \
    } while (0)

/** Run shell commands, with sbin in PATH. If they fail, a failed test shows their output. */
bool try_script(const char *script);

/** Kill the program if it still runs, and release it. Accepts NULL. */
void process_free(struct process *process);

/** For the suite's runner: print the output of every program that a test did not release. */
void process_print_leftovers(void);

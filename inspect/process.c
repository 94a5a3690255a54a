/* SPDX-License-Identifier: MIT */
/* Picks a rank's program from among its processes, and puts its state in words. */
#include "inspect/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/util.h"
#include "inspect/family.h"

enum {
    LOOKS = 5,
    PAUSE_US = 10000,
    WORDS_MAX = 160,
};

static bool is_shell(const char *program)
{
    static const char *const shells[] = {"sh",  "bash", "dash", "zsh",
                                         "ksh", "fish", "tcsh", "busybox"};

    for (size_t i = 0; i < ARRAY_SIZE(shells); i++) {
        if (strcmp(program, shells[i]) == 0)
            return true;
    }
    return false;
}

static bool has_ended(const struct rdzv_process_stat *stat)
{
    /* A main thread that has left the others running is a zombie too. */
    return (stat->state == 'Z' || stat->state == 'X') && stat->threads <= 1;
}

/* A rank that communicates has threads, which tee, time and "conda run" do not. */
static int likeness_to_a_rank(const struct rdzv_relative *relative)
{
    if (has_ended(&relative->stat))
        return -1;
    return 4 * rdzv_relative_is_python(relative) + 2 * (relative->stat.threads > 1) +
           !is_shell(relative->program);
}

/* Among equals it is the first, because a program's workers look like it. */
static const struct rdzv_relative *find_program(const struct rdzv_family *family)
{
    const struct rdzv_relative *program = family->members;

    for (size_t i = 1; i < family->count; i++) {
        if (likeness_to_a_rank(&family->members[i]) > likeness_to_a_rank(program))
            program = &family->members[i];
    }
    return program;
}

static bool is_held(const struct rdzv_relative *relative)
{
    return relative->stat.state == 'T' || relative->stat.state == 't' ||
           relative->stat.state == 'D';
}

/* A healthy process is in 'D' for each read from a disk, and in 't' for each call under strace. */
static void forget_passing_states(struct rdzv_family *family)
{
    for (int look = 1; look < LOOKS; look++) {
        bool has_paused = false;

        for (size_t i = 0; i < family->count; i++) {
            struct rdzv_relative *relative = &family->members[i];
            struct rdzv_process_stat now;

            if (!is_held(relative) || relative->stat.state == 'T')
                continue;
            if (!has_paused)
                usleep(PAUSE_US);
            has_paused = true;
            if (!rdzv_read_process_stat(relative->pid, &now) || now.state != relative->stat.state)
                relative->stat.state = 'R';
        }
    }
}

static void describe_tracer(char out[WORDS_MAX], pid_t pid)
{
    static const char field[] = "\nTracerPid:";
    char status[1024];

    rdzv_read_process_file(pid, "status", status, sizeof(status));
    const char *line = strstr(status, field);
    long tracer = line ? strtol(line + strlen(field), NULL, 10) : 0;
    if (tracer > 0)
        snprintf(out, WORDS_MAX, "is stopped by a debugger (pid %ld)", tracer);
    else
        snprintf(out, WORDS_MAX, "is stopped by a debugger");
}

static void describe_wait(char out[WORDS_MAX], pid_t pid)
{
    char function[96];

    /* A kernel that hides the function says "0". */
    if (rdzv_read_process_file(pid, "wchan", function, sizeof(function)) > 1)
        snprintf(out, WORDS_MAX, "is blocked in the kernel, in %s", function);
    else
        snprintf(out, WORDS_MAX, "is blocked in the kernel");
}

static void describe_held(char out[WORDS_MAX], const struct rdzv_relative *relative)
{
    if (relative->stat.state == 'D')
        describe_wait(out, relative->pid);
    else if (relative->stat.state == 't')
        describe_tracer(out, relative->pid);
    else
        snprintf(out, WORDS_MAX, "is stopped by a signal");
}

/* The rank still counts as running, since it may not be waiting for that process. */
static void note_held_relative(const struct rdzv_family *family, struct rdzv_process_view *out)
{
    char words[WORDS_MAX];

    /* From the end, because a worker says more than a wrapper. */
    for (size_t i = family->count; i-- > 0;) {
        if (is_held(&family->members[i])) {
            describe_held(words, &family->members[i]);
            snprintf(out->note, sizeof(out->note), "has another process, pid %d, that %s",
                     (int)family->members[i].pid, words);
            return;
        }
    }
}

void rdzv_inspect_process(pid_t pid, struct rdzv_process_view *out)
{
    struct rdzv_family family;

    *out = (struct rdzv_process_view){.state = RDZV_RANK_RUNNING, .pid = pid};
    rdzv_family_list(pid, &family);
    if (family.count == 0 || has_ended(&family.members[0].stat)) {
        out->state = RDZV_RANK_ENDED;
        snprintf(out->note, sizeof(out->note), "has ended");
        return;
    }

    const struct rdzv_relative *program = find_program(&family);
    out->pid = program->pid;
    forget_passing_states(&family);
    if (is_held(program)) {
        out->state = program->stat.state == 'D' ? RDZV_RANK_BLOCKED : RDZV_RANK_STOPPED;
        describe_held(out->note, program);
    } else {
        note_held_relative(&family, out);
    }
}

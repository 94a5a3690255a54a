/* SPDX-License-Identifier: MIT */
/*
 * Walks up the process tree in /proc. /proc/PID/environ holds the variables that a process was
 * started with, whatever it has set since.
 */
#include "client/ancestry.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/text.h"

enum {
    /* Reused process IDs could make the chain of parents a cycle. */
    DEPTH_MAX = 256
};

/* Not getpid(), because /proc may belong to an outer PID namespace. */
static pid_t own_pid(void)
{
    char text[16] = "";

    return readlink("/proc/self", text, sizeof(text) - 1) > 0 ? (pid_t)strtol(text, NULL, 10) : 0;
}

static bool has_variable(FILE *environment, const char *name, const char *value)
{
    size_t length = strlen(name);
    size_t capacity = 0;
    char *entry = NULL;
    bool found = false;

    rewind(environment);
    while (!found && getdelim(&entry, &capacity, '\0', environment) > 0)
        found = strncmp(entry, name, length) == 0 && entry[length] == '=' &&
                strcmp(entry + length + 1, value) == 0;
    free(entry);
    return found;
}

static bool was_started_with(pid_t pid, const char *const *names, size_t count)
{
    char path[64];
    bool has_all = true;

    snprintf(path, sizeof(path), "/proc/%d/environ", (int)pid);
    FILE *environment = fopen(path, "re");
    if (!environment)
        return false;
    for (size_t i = 0; has_all && i < count; i++) {
        const char *value = names[i] ? rdzv_getenv(names[i]) : NULL;

        has_all = !value || has_variable(environment, names[i], value);
    }
    fclose(environment);
    return has_all;
}

/*
 * The search goes on past an ancestor that lacks the variables, because a program that sets its
 * title overwrites its environment.
 */
struct rdzv_origin rdzv_find_origin(const char *const *names, size_t count)
{
    pid_t pid = own_pid();
    struct rdzv_origin origin = {.pid = pid, .parent = rdzv_parent_of(pid)};

    for (int depth = 1; pid > 0 && depth <= DEPTH_MAX; depth++) {
        pid_t parent = rdzv_parent_of(pid);

        if (was_started_with(pid, names, count))
            origin = (struct rdzv_origin){.depth = depth, .pid = pid, .parent = parent};
        pid = parent;
    }
    return origin;
}

char *rdzv_read_command_line(pid_t pid, char *out, size_t capacity)
{
    size_t length = rdzv_read_process_file(pid, "cmdline", out, capacity);

    for (size_t i = 0; i < length; i++) {
        if (out[i] == '\0')
            out[i] = ' ';
    }
    return out;
}

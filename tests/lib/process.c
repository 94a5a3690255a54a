/* SPDX-License-Identifier: MIT */
/* Output goes to files, so that a program never blocks on a test that is busy elsewhere. */
#include "tests/lib/process.h"

#include <check.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/lib/files.h"
#include "tests/lib/sanitizer.h"

enum {
    NAPS_TO_BLOCK = 200,
    CANNOT_RUN = 127,
    NAP_US = 2000,
    SHOWN_BYTES = 6000,
};

static bool same_name(const char *a, const char *b)
{
    size_t length = strcspn(a, "=");

    return length == strcspn(b, "=") && strncmp(a, b, length) == 0;
}

static size_t count_strings(const char *const *strings)
{
    size_t count = 0;

    while (strings && strings[count])
        count++;
    return count;
}

static bool is_named_in(const char *variable, const char *const *changes)
{
    for (; changes && *changes; changes++) {
        if (same_name(variable, *changes))
            return true;
    }
    return false;
}

/* Built before the fork: the child of a threaded process must not allocate. */
static const char **changed_environment(const char *const *changes)
{
    size_t room = count_strings((const char *const *)environ) + count_strings(changes) + 1;
    const char **result = calloc(room, sizeof(*result));
    size_t count = 0;

    if (!result)
        abort();
    for (char **variable = environ; *variable; variable++) {
        if (!is_named_in(*variable, changes) && strncmp(*variable, "CK_", 3) != 0)
            result[count++] = *variable;
    }
    for (; changes && *changes; changes++) {
        if (strchr(*changes, '=') && !is_named_in(*changes, changes + 1))
            result[count++] = *changes;
    }
    return result;
}

static int open_stream(const char *path, int flags)
{
    int fd = open(path, flags | O_CLOEXEC, 0600);

    ck_assert_msg(fd >= 0, "open %s: %s", path, strerror(errno));
    return fd;
}

static int open_input(const struct process_options *options)
{
    if (options->input_fd)
        return options->input_fd;
    if (!options->input)
        return open_stream("/dev/null", O_RDONLY);

    const char *path = temp_path("input");
    write_file(path, options->input,
               options->input_size ? options->input_size : strlen(options->input));
    return open_stream(path, O_RDONLY);
}

/* A suite that a script starts in the background inherits an ignored SIGINT and SIGQUIT. */
static void reset_signals(void)
{
    sigset_t none;

    for (int number = 1; number < SIGRTMIN; number++)
        signal(number, SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

static pid_t spawn(const char *const *argv, const struct process_options *options,
                   const int streams[3])
{
    const char **environment = changed_environment(options->env);
    pid_t parent = getpid(), pid = fork();

    if (pid == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
            _exit(CANNOT_RUN);
        if (options->own_group)
            setpgid(0, 0);
        reset_signals();
        for (int fd = 0; fd < 3; fd++)
            dup2(streams[fd], fd);
        if (options->prepare)
            options->prepare();
        execvpe(argv[0], (char *const *)argv, (char *const *)environment);
        perror(argv[0]);
        _exit(CANNOT_RUN);
    }
    free(environment);
    ck_assert_msg(pid > 0, "fork: %s", strerror(errno));
    return pid;
}

static void read_output(struct process *process)
{
    free(process->out);
    free(process->err);
    process->out = read_file(process->out_path, &process->out_size);
    process->err = read_file(process->err_path, &process->err_size);
}

struct process *process_start(const char *const *argv, const struct process_options *options)
{
    static const struct process_options defaults;
    static atomic_int started;
    struct process *process = calloc(1, sizeof(*process));
    int number = started++;

    if (!process)
        abort();
    options = options ? options : &defaults;
    process->name = formatted("%s", basename(argv[0]));

    const char *stem =
        formatted("%s/%s.%d.%03d.%s", temp_root(), tcase_name(), getpid(), number, process->name);
    process->out_path = formatted("%s.stdout", stem);
    process->err_path = formatted("%s.stderr", stem);

    int streams[] = {open_input(options),
                     open_stream(process->out_path, O_WRONLY | O_CREAT | O_APPEND),
                     open_stream(process->err_path, O_WRONLY | O_CREAT | O_APPEND)};
    process->pid = spawn(argv, options, streams);
    for (size_t i = 0; i < ARRAY_SIZE(streams); i++)
        close(streams[i]);
    read_output(process);
    return process;
}

struct process *process_run(const char *const *argv, const struct process_options *options)
{
    struct process *process = process_start(argv, options);

    process_wait(process);
    return process;
}

static bool has_ended(struct process *process)
{
    int status;

    if (!process->ended && waitpid(process->pid, &status, WNOHANG) == process->pid) {
        process->ended = true;
        process->status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
    return process->ended;
}

bool process_running(struct process *process)
{
    bool ended = has_ended(process);

    read_output(process);
    return !ended;
}

static const char *rest_of_line(const char *output, const char *text)
{
    const char *found = strstr(output, text);
    const char *rest = found ? found + strlen(text) : NULL;
    const char *end = rest ? strchr(rest, '\n') : NULL;

    return end ? formatted("%.*s", (int)(end - rest), rest) : NULL;
}

const char *process_wait_line(struct process *process, const char *text)
{
    uint64_t deadline = rdzv_now_ms() + PROCESS_WAIT_MS;

    for (;; usleep(NAP_US)) {
        bool running = process_running(process);
        const char *rest = rest_of_line(process->out, text);

        if (rest || (rest = rest_of_line(process->err, text)))
            return rest;
        if (!running)
            ck_abort_msg("%s ended with status %d and never wrote \"%s\":\n%.1500s", process->name,
                         process->status, text, process->err);
        if (rdzv_now_ms() > deadline)
            ck_abort_msg("%s never wrote \"%s\":\n%.1500s", process->name, text, process->err);
    }
}

int process_wait(struct process *process)
{
    uint64_t deadline = rdzv_now_ms() + PROCESS_WAIT_MS;

    while (!has_ended(process) && rdzv_now_ms() < deadline)
        usleep(NAP_US);
    if (process_running(process))
        ck_abort_msg("%s never ended:\n%.1500s", process->name, process->err);
    return process->status;
}

char process_state(pid_t pid)
{
    char *stat = read_file(formatted("/proc/%d/stat", pid), NULL);
    const char *name_end = strrchr(stat, ')');

    ck_assert_ptr_nonnull(name_end);
    char state = name_end[2];
    free(stat);
    return state;
}

/* ThreadSanitizer in clang 14 loses a signal that comes just before a thread first blocks. */
static void let_it_block(const struct process *process)
{
    for (int naps = 0; THREAD_SANITIZED && naps < NAPS_TO_BLOCK; naps++, usleep(NAP_US)) {
        if (!strchr("RD", process_state(process->pid)))
            return;
    }
}

void process_signal(struct process *process, int signal)
{
    if (process->ended)
        return;
    if (signal != SIGKILL)
        let_it_block(process);
    ck_assert_int_eq(kill(process->pid, signal), 0);
}

void process_suspend(const struct process *process)
{
    ck_assert_int_eq(kill(process->pid, SIGSTOP), 0);
    ck_assert_int_eq(waitpid(process->pid, NULL, WUNTRACED), process->pid);
}

void process_free(struct process *process)
{
    if (!process)
        return;
    if (!process->ended) {
        kill(process->pid, SIGKILL);
        while (waitpid(process->pid, NULL, 0) < 0 && errno == EINTR)
            continue;
    }
    unlink(process->out_path);
    unlink(process->err_path);
    free(process->out);
    free(process->err);
    free(process);
}

void process_print_leftovers(void)
{
    glob_t found;

    if (glob(formatted("%s/*.std*", temp_root()), 0, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        size_t size;
        char *output = read_file(found.gl_pathv[i], &size);

        if (size > 0)
            printf("--- %s\n%s\n", basename(found.gl_pathv[i]),
                   output + size - MIN(size, SHOWN_BYTES));
        free(output);
    }
    globfree(&found);
}

bool try_script(const char *script)
{
    struct process *shell =
        process_run(ARGS("sh", "-ec", formatted("PATH=$PATH:/usr/sbin:/sbin; %s", script)), NULL);
    bool has_worked = shell->status == 0;

    if (has_worked)
        process_free(shell);
    return has_worked;
}

/* SPDX-License-Identifier: MIT */
/* Starts, commands and stops the relay's process. */
#include "tools/rdzv-run/relay.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/io.h"
#include "common/text.h"
#include "common/units.h"
#include "tools/rdzv-run/report.h"

#define PROGRAM "rdzv-relay"

enum {
    ANSWER_MAX = 4096,
    ANSWER_TIMEOUT_MS = 30000,
    /* The relay takes up to 5 seconds to pass on the last writes. */
    EXIT_TIMEOUT_MS = 7000,
    EXIT_POLL_MS = 1,
};

/* The one beside us is of our own release, which the one on PATH need not be. */
static const char *find_program(char beside[PATH_MAX])
{
    ssize_t size = readlink("/proc/self/exe", beside, PATH_MAX - sizeof(PROGRAM));
    char *slash = size > 0 ? memrchr(beside, '/', (size_t)size) : NULL;

    if (!slash)
        return PROGRAM;
    memcpy(slash + 1, PROGRAM, sizeof(PROGRAM));
    return access(beside, X_OK) == 0 ? beside : PROGRAM;
}

/* Runs @p argv with @p stream as its standard input and output. Returns an errno value. */
static int spawn(const char *const *argv, int stream, pid_t *out)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    int error = posix_spawn_file_actions_init(&actions);

    if (error)
        return error;
    error = posix_spawnattr_init(&attributes);
    if (error)
        goto destroy_actions;
    error = posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    for (int fd = STDIN_FILENO; !error && fd <= STDOUT_FILENO; fd++)
        error = posix_spawn_file_actions_adddup2(&actions, stream, fd);
    if (!error)
        error = posix_spawnp(out, argv[0], &actions, &attributes, (char *const *)argv, environ);
    posix_spawnattr_destroy(&attributes);
destroy_actions:
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

/* Ends the relay's input, kills it if it outlasts @p patience_ms, and returns its wait status. */
static int reap(struct relay *relay, uint64_t patience_ms)
{
    uint64_t deadline_ms = rdzv_after(rdzv_now_ms(), patience_ms);
    int status = 0;
    pid_t reaped;

    rdzv_descriptor_close(&relay->control);
    while ((reaped = waitpid(relay->pid, &status, WNOHANG)) == 0 && rdzv_now_ms() < deadline_ms)
        poll(NULL, 0, EXIT_POLL_MS);
    if (reaped == 0 && kill(relay->pid, SIGKILL) == 0)
        waitpid(relay->pid, &status, 0);
    *relay = (struct relay){0};
    return status;
}

/* For a relay that has closed its output, or that hangs and gets no more time. */
static enum rdzv_status fail_for_its_end(struct relay *relay, bool hangs)
{
    pid_t pid = relay->pid;
    int status = reap(relay, hangs ? 0 : EXIT_TIMEOUT_MS);

    if (hangs)
        return rdzv_fail(RDZV_ERR_TIMEOUT, PROGRAM " (pid %d) gave no answer within %s", pid,
                         RDZV_DURATION(ANSWER_TIMEOUT_MS));
    return rdzv_fail(RDZV_ERR_SYSTEM, PROGRAM " (pid %d) %s", pid,
                     describe_end((char[END_TEXT_MAX]){0}, status));
}

/* The relay writes nothing unasked, so whatever comes belongs to this answer. */
static enum rdzv_status read_answer(struct relay *relay, json_t **out)
{
    uint64_t deadline_ms = rdzv_after(rdzv_now_ms(), ANSWER_TIMEOUT_MS);
    struct pollfd ready = {.fd = relay->control.fd, .events = POLLIN};
    char line[ANSWER_MAX];
    size_t size = 0;
    const char *error;

    *out = NULL;
    while (size < sizeof(line) && !memchr(line, '\n', size)) {
        if (poll(&ready, 1, rdzv_poll_timeout(deadline_ms)) == 0)
            return fail_for_its_end(relay, true);

        ssize_t count = recv(ready.fd, line + size, sizeof(line) - size, MSG_DONTWAIT);
        if (count > 0)
            size += (size_t)count;
        else if (count == 0 || !rdzv_should_retry())
            return fail_for_its_end(relay, false);
    }

    json_t *answer = json_loadb(line, size, 0, NULL);
    if (!answer) {
        reap(relay, 0);
        return rdzv_fail(RDZV_ERR_PROTOCOL, "cannot read what " PROGRAM " wrote: \"%s\"",
                         RDZV_ESCAPED(rdzv_mem(line, size)));
    }
    if (json_unpack(answer, "{ss}", "error", &error) != 0) {
        *out = answer;
        return RDZV_OK;
    }
    rdzv_set_errmsg("%s", error);
    json_decref(answer);
    return RDZV_ERR_INVALID;
}

static enum rdzv_status read_address(struct relay *relay)
{
    const char *address;
    json_t *answer;
    enum rdzv_status status = read_answer(relay, &answer);

    if (status == RDZV_OK && json_unpack(answer, "{ss}", "relay", &address) != 0)
        status = rdzv_fail(RDZV_ERR_PROTOCOL, PROGRAM " named no address");
    if (status == RDZV_OK)
        snprintf(relay->address, sizeof(relay->address), "%s", address);
    else if (relay->pid)
        reap(relay, 0);
    json_decref(answer);
    return status;
}

enum rdzv_status relay_start(struct relay *relay, const char *endpoint)
{
    char path[PATH_MAX];
    const char *argv[] = {find_program(path), "--control", "-e", endpoint, NULL};
    int ends[2];
    pid_t pid = 0;

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return rdzv_fail_errno("prepare to start " PROGRAM);

    int error =
        rdzv_descriptor_adopt(&relay->control, ends[0]) ? spawn(argv, ends[1], &pid) : errno;
    close(ends[1]);
    if (error) {
        rdzv_descriptor_close(&relay->control);
        return rdzv_fail(RDZV_ERR_SYSTEM,
                         "cannot run %s: %s; it belongs beside rdzv-run or on PATH, and "
                         "--no-relay does without it",
                         argv[0], strerror(error));
    }
    relay->pid = pid;
    return read_address(relay);
}

enum rdzv_status relay_ask(struct relay *relay, json_t *command, json_t **answer)
{
    struct rdzv_buffer line = {0};
    char *text = json_dumps(command, JSON_COMPACT);
    json_t *reply = NULL;
    enum rdzv_status status;

    if (text)
        rdzv_buffer_printf(&line, "%s\n", text);
    if (!text || line.failed)
        status = rdzv_fail_nomem("a command to " PROGRAM);
    else if (!relay->pid)
        status = rdzv_fail(RDZV_ERR_SYSTEM, PROGRAM " has ended");
    /* The socket is empty and has room for any command, so this cannot block. */
    else if (!rdzv_write_all(relay->control.fd, line.data, line.size))
        status = fail_for_its_end(relay, false);
    else
        status = read_answer(relay, &reply);
    if (answer)
        *answer = reply;
    else
        json_decref(reply);
    rdzv_buffer_free(&line);
    free(text);
    json_decref(command);
    return status;
}

int relay_fd(const struct relay *relay)
{
    return relay->pid ? relay->control.fd : -1;
}

bool relay_check(struct relay *relay)
{
    struct pollfd ended = {.fd = relay_fd(relay), .events = POLLIN};
    const char *if_lost = relay->if_lost;

    if (poll(&ended, 1, 0) <= 0)
        return relay->pid != 0;
    fail_for_its_end(relay, false);
    report("%s: %s", rdzv_errmsg(),
           if_lost ? if_lost : "this node's ranks now connect to the daemon directly");
    return false;
}

void relay_stop(struct relay *relay)
{
    pid_t pid = relay->pid;
    int status = pid ? reap(relay, EXIT_TIMEOUT_MS) : 0;

    if (status != 0)
        report(PROGRAM " (pid %d) %s, so the ranks' last writes may be lost", pid,
               describe_end((char[END_TEXT_MAX]){0}, status));
}

/* SPDX-License-Identifier: MIT */
/* Starts rdzv-relay, and talks to it as a launcher does. */
#include "tests/lib/relay.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/lib/files.h"
#include "tests/lib/suite.h"

enum {
    ARGUMENTS_MAX = 32,
    NAP_US = 200,
};

static int port_in(const char *json)
{
    const char *found = strstr(json, "\"port\": ");

    return found ? (int)strtol(found + strlen("\"port\": "), NULL, 10) : 0;
}

struct relay relay_start(const char *endpoint, const char *const *flags, const char *const *env)
{
    const char *argv[ARGUMENTS_MAX] = {RDZV_RELAY, "-e", endpoint};
    struct process_options options = {.env = env};
    int control[2] = {-1, -1};

    for (size_t count = 3; flags && *flags; flags++) {
        ck_assert_uint_lt(count, ARGUMENTS_MAX - 1);
        argv[count++] = *flags;
        if (strcmp(*flags, "--control") == 0) {
            ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, control), 0);
            options.input_fd = control[0];
        }
    }

    struct process *process = process_start(argv, &options);
    const char *rest = process_wait_line(process, "{\"relay\": \"");
    return (struct relay){process, formatted("%.*s", (int)strcspn(rest, "\""), rest), port_in(rest),
                          control[1]};
}

const char *relay_ask(const struct relay *relay, const char *command)
{
    struct process *process = relay->process;
    const char *line = formatted("%s\n", command);
    uint64_t deadline = rdzv_now_ms() + PROCESS_WAIT_MS;
    size_t before = process->out_size;

    ck_assert_int_eq(send(relay->control, line, strlen(line), MSG_NOSIGNAL), strlen(line));
    while (!strchr(process->out + before, '\n')) {
        usleep(NAP_US);
        ck_assert_msg(process_running(process) && rdzv_now_ms() < deadline,
                      "the relay never answered %.200s:\n%.1500s", command, process->err);
    }
    return formatted("%.*s", (int)strcspn(process->out + before, "\n"), process->out + before);
}

int relay_open_port(const struct relay *relay, const char *job, const char *host, const char *allow)
{
    const char *answer = relay_ask(
        relay, formatted("{\"do\": \"open-port\", \"job\": \"%s\", \"listen\": \"%s:0\"%s}", job,
                         host, allow ? formatted(", \"allow\": [\"%s\"]", allow) : ""));

    ck_assert_msg(port_in(answer) > 0, "no port in %s", answer);
    return port_in(answer);
}

void relay_begin_stop(struct relay *relay)
{
    if (relay->control >= 0)
        ck_assert_int_eq(shutdown(relay->control, SHUT_WR), 0);
    else
        process_signal(relay->process, SIGTERM);
}

void relay_stop(struct relay *relay)
{
    relay_begin_stop(relay);
    assert_exits(relay->process, 0);
    relay_kill(relay);
}

void relay_kill(struct relay *relay)
{
    process_free(relay->process);
    relay->process = NULL;
    if (relay->control >= 0)
        close(relay->control);
}

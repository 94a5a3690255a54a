/* SPDX-License-Identifier: MIT */
/* A launcher reads each answer before its next command, so printing one never blocks. */
#include "relay/control.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/io.h"
#include "relay/report.h"

enum {
    LINE_MAX_SIZE = 1024 * 1024
};

static enum rdzv_status open_port(struct torch_port *port, json_t *command)
{
    const char *job, *address;
    json_t *allowed = NULL;
    json_error_t error;
    enum rdzv_status status = RDZV_OK;

    if (json_unpack_ex(command, &error, 0, "{ss ss s?o}", "job", &job, "listen", &address, "allow",
                       &allowed) != 0)
        return rdzv_fail(RDZV_ERR_INVALID, "open-port: %s", RDZV_ESCAPED(rdzv_str(error.text)));
    if (allowed && !json_is_array(allowed))
        return rdzv_fail(RDZV_ERR_INVALID, "open-port: \"allow\" must be a list");
    for (size_t i = 0; status == RDZV_OK && i < json_array_size(allowed); i++) {
        const char *cidr = json_string_value(json_array_get(allowed, i));

        status = torch_port_allow(port, cidr ? cidr : "");
    }
    return status == RDZV_OK ? torch_port_open(port, job, address) : status;
}

static enum rdzv_status vouch(struct torch_port *port, json_t *command)
{
    const char *job, *address;
    json_error_t error;

    if (json_unpack_ex(command, &error, 0, "{ss ss}", "job", &job, "for", &address) != 0)
        return rdzv_fail(RDZV_ERR_INVALID, "vouch: %s", RDZV_ESCAPED(rdzv_str(error.text)));
    return torch_port_vouch(port, job, address);
}

static enum rdzv_status end_when_idle(struct torch_port *port, json_t *command)
{
    (void)command;
    port->relay->ends_when_idle = true;
    return RDZV_OK;
}

static const struct command {
    const char *name;
    enum rdzv_status (*run)(struct torch_port *port, json_t *command);
    bool closes_port; /* Before it runs. */
} commands[] = {
    {"open-port", open_port, true},
    {"vouch", vouch, true},
    {"close-port", NULL, true},
    {"ping", NULL, false}, /* Its answer is all that the launcher wants. */
    {"end-when-idle", end_when_idle, false},
};

static json_t *run(struct torch_port *port, json_t *command)
{
    const char *name = json_string_value(json_object_get(command, "do"));

    for (size_t i = 0; name && i < ARRAY_SIZE(commands); i++) {
        if (strcmp(name, commands[i].name) != 0)
            continue;
        if (commands[i].closes_port)
            torch_port_close(port);
        if (!commands[i].run || commands[i].run(port, command) == RDZV_OK)
            return port->listener.acceptor ? json_pack("{si}", "port", torch_port_number(port))
                                           : json_object();
        torch_port_close(port);
        return json_pack("{ss}", "error", rdzv_errmsg());
    }
    return json_pack("{ss}", "error",
                     "a command is a JSON object whose \"do\" is end-when-idle, "
                     "ping, open-port, vouch or close-port");
}

enum rdzv_status control_print(json_t *answer)
{
    bool is_printed =
        answer && json_dumpf(answer, stdout, 0) == 0 && putchar('\n') != EOF && fflush(stdout) == 0;

    json_decref(answer);
    return is_printed ? RDZV_OK : rdzv_fail_errno("write to standard output");
}

bool control_read(struct torch_port *port, struct evbuffer *input)
{
    int size = evbuffer_read(input, STDIN_FILENO, -1);
    bool goes_on = size > 0 || (size < 0 && rdzv_should_retry());
    size_t length;
    char *line;

    while (goes_on && (line = evbuffer_readln(input, &length, EVBUFFER_EOL_CRLF))) {
        json_t *command = json_loadb(line, length, 0, NULL);

        goes_on = control_print(run(port, command)) == RDZV_OK;
        json_decref(command);
        free(line);
    }
    if (evbuffer_get_length(input) <= LINE_MAX_SIZE)
        return goes_on;
    report("a command has more than %d bytes", LINE_MAX_SIZE);
    return false;
}

/* SPDX-License-Identifier: MIT */
/* store-cli: an rdzv daemon's keys, queues, barriers and jobs, from the shell. */
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/admin.h"
#include "common/descriptor.h"
#include "common/error.h"
#include "common/io.h"
#include "common/text.h"
#include "common/units.h"
#include "tools/store-cli/arguments.h"
#include "tools/store-cli/connection.h"
#include "tools/store-cli/exports.h"
#include "tools/store-cli/render.h"
#include "tools/store-cli/watch.h"

enum exit_status {
    EXIT_DONE = 0,
    EXIT_FALSE = 1,
    EXIT_USAGE = 2,
    EXIT_TIMEOUT = 3,
    EXIT_UNREACHABLE = 4,
    EXIT_DENIED = 5,
    EXIT_PEER_LOST = 6,
    EXIT_REFUSED = 7,
};

enum {
    /* Input up to this size is read without asking the daemon for its max-message. */
    SHORT_INPUT_BYTES = 64 * 1024,
};

static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP};
static _Atomic(struct rdzv_client *) client_to_cancel;
static volatile sig_atomic_t caught_signal;

static enum exit_status exit_status_for(enum rdzv_status status)
{
    switch (status) {
    case RDZV_OK:
        return EXIT_DONE;
    case RDZV_ERR_NOT_FOUND:
        return EXIT_FALSE;
    case RDZV_ERR_INVALID:
        return EXIT_USAGE;
    case RDZV_ERR_TIMEOUT:
        return EXIT_TIMEOUT;
    case RDZV_ERR_UNREACHABLE:
    case RDZV_ERR_NETWORK:
    case RDZV_ERR_PROTOCOL:
    case RDZV_ERR_OUTCOME_UNKNOWN:
        return EXIT_UNREACHABLE;
    case RDZV_ERR_DENIED:
        return EXIT_DENIED;
    case RDZV_ERR_PEER_LOST:
    case RDZV_ERR_ABORTED:
    case RDZV_ERR_CANCELLED:
    case RDZV_ERR_EXPIRED:
        return EXIT_PEER_LOST;
    default:
        return EXIT_REFUSED;
    }
}

static void cancel_on_signal(int number)
{
    caught_signal = number;
    rdzv_client_cancel(client_to_cancel);
}

/* A signal that our parent told us to ignore, as nohup does, stays ignored. */
static void handle_stop_signals(void (*handler)(int))
{
    const struct sigaction action = {.sa_handler = handler};
    struct sigaction old;

    for (size_t i = 0; i < ARRAY_SIZE(stop_signals); i++) {
        if (sigaction(stop_signals[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
            sigaction(stop_signals[i], &action, NULL);
    }
}

/* Signals are caught only here. Elsewhere their default action ends a blocked read or write. */
static enum rdzv_status talk_to_daemon(struct cli *cli)
{
    client_to_cancel = cli->client;
    handle_stop_signals(cancel_on_signal);

    enum rdzv_status status = cli_connect(cli);
    if (status == RDZV_OK)
        status = cli->command->run(cli);
    handle_stop_signals(SIG_DFL);
    return status;
}

/* Uses a short-lived client, so that none stays in the job while standard input trickles in. */
static enum rdzv_status query_max_message(struct cli *cli, uint64_t *limit)
{
    enum rdzv_status status = cli_create_client(cli);

    if (status == RDZV_OK)
        status = cli_connect(cli);
    if (status == RDZV_OK)
        *limit = rdzv_client_max_message(cli->client);
    cli_disconnect(cli);
    return status;
}

static enum rdzv_status read_input(size_t limit, struct rdzv_buffer *input)
{
    if (rdzv_read_to_end(STDIN_FILENO, limit, input))
        return RDZV_OK;
    if (errno != EFBIG)
        return rdzv_fail_errno("read the value from standard input");
    return rdzv_fail(RDZV_ERR_LIMIT, "standard input has more than %s, the daemon's max-message",
                     RDZV_SIZE(limit));
}

static enum rdzv_status read_value(struct cli *cli, struct rdzv_buffer *input)
{
    if (!cli->command->reads_value || cli->arg_count > 1)
        return RDZV_OK;

    enum rdzv_status status = read_input(SHORT_INPUT_BYTES, input);
    if (status == RDZV_ERR_LIMIT) {
        uint64_t limit = 0;

        status = query_max_message(cli, &limit);
        if (status == RDZV_OK)
            status = read_input(limit, input);
    }
    cli->args[cli->arg_count++] = rdzv_mem(input->data, input->size);
    return status;
}

static enum rdzv_status run_command(struct cli *cli)
{
    struct rdzv_buffer input = {0};
    enum rdzv_status status = read_value(cli, &input);

    if (status == RDZV_OK)
        status = cli_create_client(cli);
    if (status == RDZV_OK)
        status = talk_to_daemon(cli);
    cli_disconnect(cli);
    rdzv_buffer_free(&input);
    return status;
}

static enum rdzv_status run_once(struct cli *cli)
{
    return cli->command->runs_unconnected ? cli->command->run(cli) : run_command(cli);
}

/* A signal is the usual end of a watch, so the run that it cancels has no error to report. */
static enum rdzv_status run_once_in_watch(struct cli *cli)
{
    enum rdzv_status status = run_once(cli);

    if (caught_signal)
        raise(caught_signal);
    return status;
}

/* The job is located only once, so that a watch stays with it. */
static enum rdzv_status run(struct cli *cli)
{
    enum rdzv_status status = cli->command->locate ? cli->command->locate(cli) : RDZV_OK;

    if (status != RDZV_OK)
        return status;
    if (cli->options[OPTION_WATCH] || cli->options[OPTION_FOLLOW])
        return watch_run(cli, run_once_in_watch);
    return run_once(cli);
}

static void encode_json(struct cli *cli, enum rdzv_status status)
{
    if (status != RDZV_OK) {
        json_decref(cli->document);
        cli->document =
            json_pack("{ssss}", "error", rdzv_strerror(status), "message", rdzv_errmsg());
    } else if (!cli->document) {
        cli->document = json_object();
    }
    render_json(&cli->text, cli->document);
}

static enum rdzv_status write_result(const struct cli *cli)
{
    if (cli->text.failed)
        return rdzv_fail_nomem("the output");
    if (!rdzv_write_all(STDOUT_FILENO, cli->text.data, cli->text.size))
        return rdzv_fail_errno("write to standard output");
    return RDZV_OK;
}

static void requeue_item(struct cli *cli)
{
    enum rdzv_status status = cli_create_client(cli);

    if (status == RDZV_OK)
        status = cli_connect(cli);
    if (status == RDZV_OK)
        status = rdzv_push(cli->client, cli->args[0], rdzv_mem(cli->popped.data, cli->popped.size));
    if (status == RDZV_OK)
        fprintf(stderr, "store-cli: the item is back on the queue \"%s\", at its end\n",
                RDZV_ESCAPED(cli->args[0]));
    else
        fprintf(stderr, "store-cli: the item could not be put back: %s\n", rdzv_errmsg());
    cli_disconnect(cli);
}

static enum rdzv_status report(enum rdzv_status status)
{
    if (status != RDZV_OK)
        fprintf(stderr, "store-cli: %s\n", rdzv_errmsg());
    return status;
}

int main(int argc, char **argv)
{
    struct cli cli = {0};
    enum rdzv_status status =
        report(rdzv_reserve_standard_descriptors() ? cli_parse(&cli, argc, argv)
                                                   : rdzv_fail_errno("open /dev/null"));

    if (status == RDZV_OK && cli.command)
        status = report(run(&cli));
    if (cli.json && (cli.command || status != RDZV_OK))
        encode_json(&cli, status);
    if (status != RDZV_OK)
        exports_fail(&cli, argv, exit_status_for(status));

    /* If a failed write killed the process, the popped item would be lost. */
    if (cli.popped.data) {
        signal(SIGPIPE, SIG_IGN);
        signal(SIGXFSZ, SIG_IGN);
    }
    enum rdzv_status written = report(write_result(&cli));
    if (written != RDZV_OK && cli.command && cli.popped.data)
        requeue_item(&cli);
    if (status == RDZV_OK)
        status = written;
    rdzv_value_free(&cli.popped);
    json_decref(cli.document);
    rdzv_buffer_free(&cli.text);
    free(cli.args);
    free(cli.allowed);

    /* A shell stops a loop only if its command died of the signal. */
    if (caught_signal)
        raise(caught_signal);
    return status == RDZV_OK && cli.is_false ? EXIT_FALSE : (int)exit_status_for(status);
}

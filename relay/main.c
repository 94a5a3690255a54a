/* SPDX-License-Identifier: MIT */
/* rdzv-relay: carries the clients of one node and job over one connection to the daemon. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/descriptor.h"
#include "common/io.h"
#include "common/stderr_writer.h"
#include "relay/control.h"
#include "relay/downstream.h"
#include "relay/events.h"
#include "relay/native.h"
#include "relay/options.h"

/* How long the daemon may take, at the end, to confirm what the clients have written. */
enum {
    DRAIN_MS = 5000
};

struct program {
    struct relay relay;
    struct listener listener;
    struct torch_port port;
    struct evbuffer *commands;
    struct event *stop_events[2];
    bool is_stopping;
};

static void on_stop(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    ((struct program *)context)->is_stopping = true;
}

static void on_command(evutil_socket_t fd, short what, void *context)
{
    struct program *program = context;

    if (!control_read(&program->port, program->commands))
        on_stop(fd, what, program);
}

/* A signal to the whole job must leave its ranks the relay while they save a checkpoint. */
static bool watch_launcher(struct program *program)
{
    static const int ignored[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGTTOU};

    for (size_t i = 0; i < ARRAY_SIZE(ignored); i++)
        signal(ignored[i], SIG_IGN);
    program->commands = evbuffer_new();
    program->stop_events[0] =
        event_new(program->relay.base, STDIN_FILENO, EV_READ | EV_PERSIST, on_command, program);
    return program->commands && program->stop_events[0] &&
           event_add(program->stop_events[0], NULL) == 0;
}

static bool watch_signal(struct program *program, size_t index, int number)
{
    program->stop_events[index] = evsignal_new(program->relay.base, number, on_stop, program);
    return program->stop_events[index] && event_add(program->stop_events[index], NULL) == 0;
}

static enum rdzv_status listen_for_ranks(struct program *program, const char *text)
{
    struct rdzv_address address = {.is_unix = true};
    uint64_t random;

    if (text && rdzv_address_parse(text, &address) != RDZV_OK)
        return RDZV_ERR_INVALID;
    if (!text && !rdzv_random_bytes(&random, sizeof(random)))
        return rdzv_fail_errno("get random bytes");
    if (!text)
        snprintf(address.host, sizeof(address.host), "@rdzv-relay-%016" PRIx64, random);
    return listener_start(&program->listener, program->relay.base, &address, native_accept,
                          &program->relay);
}

static enum rdzv_status start(struct program *program, const struct options *options)
{
    char name[RDZV_ADDRESS_TEXT_MAX];
    enum rdzv_status status = relay_init(&program->relay, &options->client);

    if (status == RDZV_OK && options->control && !watch_launcher(program))
        status =
            rdzv_fail_errno("--control: watch standard input, which must be a pipe or a socket");
    if (status == RDZV_OK && !options->control &&
        (!watch_signal(program, 0, SIGTERM) || !watch_signal(program, 1, SIGINT)))
        status = rdzv_fail_errno("watch for signals");
    if (status == RDZV_OK)
        status = listen_for_ranks(program, options->listen);
    for (size_t i = 0; status == RDZV_OK && i < options->allow_count; i++)
        status = torch_port_allow(&program->port, options->allow[i]);
    if (status == RDZV_OK && options->torch_listen)
        status = torch_port_open(&program->port, options->client.job, options->torch_listen);
    if (status != RDZV_OK)
        return status;
    return control_print(
        json_pack("{ss so*}", "relay", rdzv_sockaddr_format(name, &program->listener.bound), "port",
                  options->torch_listen ? json_integer(torch_port_number(&program->port)) : NULL));
}

static bool goes_on(const struct program *program)
{
    const struct relay *relay = &program->relay;

    return !program->is_stopping && !(relay->ends_when_idle && LIST_EMPTY(&relay->downstreams));
}

static void stop_listening(struct program *program)
{
    for (size_t i = 0; i < ARRAY_SIZE(program->stop_events); i++)
        event_release(program->stop_events[i]);
    if (program->commands)
        evbuffer_free(program->commands);
    listener_stop(&program->listener);
    torch_port_close(&program->port);
}

/* PyTorch's writes have no answer, so a rank may have exited while its last ones are still here. */
static enum rdzv_status drain(struct program *program)
{
    struct relay *relay = &program->relay;
    struct event *timer = evtimer_new(relay->base, on_stop, program);
    struct downstream *downstream;
    enum rdzv_status status = timer && timer_start(timer, rdzv_now_ms() + DRAIN_MS)
                                  ? RDZV_OK
                                  : rdzv_fail_nomem("a timer");

    program->is_stopping = false;
    LIST_FOREACH (downstream, &relay->downstreams, in_relay)
        downstream_end_input(downstream);
    while (status == RDZV_OK && !program->is_stopping && !LIST_EMPTY(&relay->downstreams))
        status = relay_take_turn(relay);
    event_release(timer);
    return status;
}

int main(int argc, char **argv)
{
    static struct program program = {.port.relay = &program.relay};
    struct options options;

    options_parse(argc, argv, &options);
    signal(SIGPIPE, SIG_IGN);
    /* With --torch-store first-node, one relay has a connection from every rank of the job. */
    rdzv_raise_descriptor_limit();
    if (!rdzv_reserve_standard_descriptors() || stderr_writer_start("rdzv-relay: ", 0) != RDZV_OK) {
        perror("rdzv-relay: set up the standard streams");
        return EXIT_FAILURE;
    }

    enum rdzv_status status = start(&program, &options);
    while (status == RDZV_OK && goes_on(&program))
        status = relay_take_turn(&program.relay);
    stop_listening(&program);
    if (status == RDZV_OK)
        status = drain(&program);
    if (status != RDZV_OK)
        stderr_writer_printf("rdzv-relay: %s", rdzv_errmsg());
    downstreams_abandon(&program.relay);
    relay_finish(&program.relay);
    stderr_writer_stop();
    if (status == RDZV_ERR_INVALID)
        return EXIT_USAGE;
    return status == RDZV_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* SPDX-License-Identifier: MIT */
/* torchrun unpickles what it reads, so any writer on the port could run code as the job's user. */
#include "relay/torch_port.h"

#include <stdio.h>
#include <unistd.h>

#include "common/cidr.h"
#include "relay/report.h"
#include "relay/torch_client.h"

static void on_verdict(void *context, const struct peer *peer, bool is_admitted)
{
    const struct torch_port *port = context;
    char name[RDZV_ADDRESS_TEXT_MAX];

    if (is_admitted) {
        torch_client_open(port->relay, peer, port->job);
        return;
    }
    /* A port probe is not worth a line. */
    if (!peer_closed_without_sending(peer))
        report("denied %s on PyTorch's port %u: %s", rdzv_sockaddr_format(name, &peer->address),
               torch_port_number(port), rdzv_errmsg());
    close(peer->fd);
}

static void on_accept(void *context, const struct peer *peer)
{
    struct torch_port *port = context;
    const struct peer_finder *finder = &port->relay->peer_finder;
    uid_t user = 0;

    if (peer_is_local(finder, peer)) {
        enum rdzv_peer_state state =
            rdzv_peer_user(&finder->users, peer->fd, &peer->address, &user);

        on_verdict(port, peer, vouch_admits(port->relay, state, user));
    } else if (cidr_any_contains(rdzv_mem(port->allowed.data, port->allowed.size),
                                 &peer->address)) {
        on_verdict(port, peer, true);
    } else {
        vouch_ask(&port->vouch, peer);
    }
}

enum rdzv_status torch_port_allow(struct torch_port *port, const char *cidr)
{
    struct cidr range;
    enum rdzv_status status = cidr_parse(cidr, &range);

    if (status != RDZV_OK)
        return status;
    rdzv_buffer_append(&port->allowed, &range, sizeof(range));
    return port->allowed.failed ? rdzv_fail_nomem("the allowed addresses") : RDZV_OK;
}

static enum rdzv_status check_arguments(struct torch_port *port, const char *job, const char *text,
                                        struct rdzv_address *address)
{
    enum rdzv_status status = rdzv_check_job_name(rdzv_str(job));

    if (status == RDZV_OK && !relay_serves(port->relay, rdzv_str(job)))
        status = rdzv_fail(RDZV_ERR_INVALID, "this relay serves the job %s, and not %s",
                           port->relay->config.job, job);
    if (status == RDZV_OK)
        status = rdzv_address_parse(text, address);
    if (status == RDZV_OK && address->is_unix)
        status = rdzv_fail(RDZV_ERR_INVALID, "bad address \"%s\": PyTorch needs HOST:PORT",
                           RDZV_ESCAPED(rdzv_str(text)));
    snprintf(port->job, sizeof(port->job), "%s", job);
    return status;
}

enum rdzv_status torch_port_open(struct torch_port *port, const char *job, const char *address)
{
    struct rdzv_address parsed;
    enum rdzv_status status = check_arguments(port, job, address, &parsed);

    if (status == RDZV_OK)
        status = listener_start(&port->listener, port->relay->base, &parsed, on_accept, port);
    if (status == RDZV_OK)
        status = vouch_start_asking(&port->vouch, port->relay, job, &port->listener.bound,
                                    on_verdict, port);
    return status;
}

enum rdzv_status torch_port_vouch(struct torch_port *port, const char *job, const char *address)
{
    struct rdzv_sockaddr resolved[RDZV_RESOLVED_MAX];
    struct rdzv_address parsed;
    size_t count;
    enum rdzv_status status = check_arguments(port, job, address, &parsed);

    if (status == RDZV_OK)
        status = rdzv_address_resolve(&parsed, resolved, &count);
    return status == RDZV_OK ? vouch_start_answering(&port->vouch, port->relay, job, resolved)
                             : status;
}

uint16_t torch_port_number(const struct torch_port *port)
{
    return rdzv_sockaddr_port(&port->listener.bound);
}

void torch_port_close(struct torch_port *port)
{
    listener_stop(&port->listener);
    vouch_stop(&port->vouch);
    rdzv_buffer_free(&port->allowed);
    torch_clients_end_input(port->relay);
}

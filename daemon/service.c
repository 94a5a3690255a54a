/* SPDX-License-Identifier: MIT */
/* Turns settings into a loop with its listeners. */
#include "daemon/service.h"

#include <fcntl.h>

#include "common/error.h"
#include "common/node_address.h"
#include "daemon/net/listener.h"
#include "daemon/net/torch_ports.h"

void service_init(struct service *service, rdzv_log_fn *log, void *log_context)
{
    *service = (struct service){.logger = {.write = log, .context = log_context}};
    settings_init(&service->settings);
    service->logger.level = service->settings.log_level;
}

static enum rdzv_status open_listeners(struct service *service)
{
    const struct text_list *addresses = &service->settings.listen;
    const int *inherited = (const void *)service->inherited.data;
    size_t inherited_count = service->inherited.size / sizeof(*inherited);
    enum rdzv_status status =
        service->inherited.failed ? rdzv_fail_nomem("the inherited sockets") : RDZV_OK;

    for (size_t i = 0; status == RDZV_OK && i < inherited_count; i++)
        status = listener_adopt(service->loop, inherited[i], NULL, NULL);
    rdzv_buffer_free(&service->inherited);
    service->loop->core->is_standby = service->stands_by;
    if (status != RDZV_OK || service->stands_by)
        return status;
    if (addresses->count == 0 && inherited_count == 0)
        status = listeners_open(service->loop, RDZV_DEFAULT_ENDPOINT, NULL);
    for (size_t i = 0; status == RDZV_OK && i < addresses->count; i++)
        status = listeners_open(service->loop, addresses->items[i], NULL);
    return status == RDZV_OK ? ports_open_fixed(service->loop) : status;
}

/* A PyTorch port is on this machine only, so it needs this machine's host out of a list. */
static void find_advertised_host(struct loop *loop)
{
    const char *advertised = loop->settings->advertise;
    struct rdzv_endpoint endpoint;

    if (!advertised || rdzv_endpoint_parse(advertised, &endpoint) != RDZV_OK)
        return;

    const struct rdzv_address *own = rdzv_find_own_address(&endpoint);
    if (own)
        memcpy(loop->advertised_host, own->host, sizeof(own->host));
}

enum rdzv_status service_start(struct service *service)
{
    const struct listener *listener;

    service->logger.level = service->settings.log_level;

    enum rdzv_status status = loop_new(&service->settings, &service->logger, &service->loop);
    if (status == RDZV_OK)
        status = service->load_handover ? service->load_handover(service) : open_listeners(service);
    if (status != RDZV_OK) {
        service_stop(service);
        return status;
    }
    /* At a takeover, the name server may have been on the node that was lost. */
    if (service->is_restarted)
        memcpy(service->loop->advertised_host, service->advertised_host, RDZV_HOST_MAX);
    else
        find_advertised_host(service->loop);
    service->loop->core->advertised = service->settings.advertise;
    if (service->loop->core->is_standby)
        return RDZV_OK;

    listeners_choose_endpoint(service->loop);
    TAILQ_FOREACH (listener, &service->loop->listeners, in_loop)
        log_line(&service->logger, RDZV_LOG_INFO, "listening on %s", listener->name);
    LIST_FOREACH (listener, &service->loop->fixed_port->listeners, in_port)
        log_line(&service->logger, RDZV_LOG_INFO, "listening on %s for PyTorch", listener->name);
    return RDZV_OK;
}

void service_stop(struct service *service)
{
    loop_free(service->loop);
    service->loop = NULL;
}

enum rdzv_status service_stop_for_restart(struct service *service)
{
    const struct listener *listener;

    TAILQ_FOREACH (listener, &service->loop->listeners, in_loop) {
        if (listener->owns_file) /* As does every listener that the daemon has opened itself. */
            continue;

        int copy = fcntl(listener->fd, F_DUPFD_CLOEXEC, 0);
        if (copy < 0)
            return rdzv_fail_errno("keep the socket %s", listener->name);
        rdzv_buffer_append(&service->inherited, &copy, sizeof(copy));
    }
    memcpy(service->advertised_host, service->loop->advertised_host, RDZV_HOST_MAX);
    service->is_restarted = true;
    service_stop(service);
    return RDZV_OK;
}

void service_finish(struct service *service)
{
    service_stop(service);
    rdzv_buffer_free(&service->inherited);
    settings_free(&service->settings);
}

/* SPDX-License-Identifier: MIT */
/* Turns settings into a loop with its listeners. */
#include "daemon/service.h"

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
    enum rdzv_status status = RDZV_OK;

    for (int i = 0; status == RDZV_OK && i < service->inherited_fd_count; i++)
        status = listener_adopt(service->loop, service->first_inherited_fd + i, NULL, NULL);
    if (addresses->count == 0 && service->inherited_fd_count == 0)
        return listeners_open(service->loop, RDZV_DEFAULT_ENDPOINT, NULL);
    for (size_t i = 0; status == RDZV_OK && i < addresses->count; i++)
        status = listeners_open(service->loop, addresses->items[i], NULL);
    return status;
}

enum rdzv_status service_start(struct service *service)
{
    const struct listener *listener;

    service->logger.level = service->settings.log_level;

    enum rdzv_status status = loop_new(&service->settings, &service->logger, &service->loop);
    if (status == RDZV_OK)
        status = service->take_over ? service->take_over(service) : open_listeners(service);
    if (status == RDZV_OK && !service->take_over)
        status = ports_open_fixed(service->loop);
    if (status != RDZV_OK) {
        service_stop(service);
        return status;
    }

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

void service_finish(struct service *service)
{
    service_stop(service);
    settings_free(&service->settings);
}

/* SPDX-License-Identifier: MIT */
/* The service: the settings, logger and event loop that rdzvd and librdzv-server both run. */
#pragma once

#include "common/address.h"
#include "daemon/net/loop.h"

struct service {
    struct settings settings;
    struct logger logger;
    struct rdzv_buffer inherited; /* Listening sockets, as ints. service_start() takes them over. */
    bool stands_by; /* service_start() opens no listener of its own, and the loop serves nobody. */
    bool is_restarted;                   /* service_stop_for_restart() has been called. */
    char advertised_host[RDZV_HOST_MAX]; /* What that has kept of the last loop. */
    /** If set, service_start() calls this to get the listeners, and opens none itself. */
    enum rdzv_status (*load_handover)(struct service *service);
    struct loop *loop; /* NULL until service_start(). */
};

/** Initialise @p service with the default settings. @p log may be NULL. */
void service_init(struct service *service, rdzv_log_fn *log, void *log_context);

/** Listen, and log where. The caller then runs service->loop. A failure changes nothing. */
enum rdzv_status service_start(struct service *service);

/** Undo service_start(), if it was called. */
void service_stop(struct service *service);

/** Likewise, but keep the inherited sockets open for the next service_start(). */
enum rdzv_status service_stop_for_restart(struct service *service);

void service_finish(struct service *service);

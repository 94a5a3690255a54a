/* SPDX-License-Identifier: MIT */
/* A whole daemon, as rdzvd and librdzv-server both run it. */
#pragma once

#include "common/address.h"
#include "daemon/net/loop.h"

struct service {
    struct settings settings;
    struct logger logger;
    int first_inherited_fd; /* Sockets that already listen, in a row. The start takes them over. */
    int inherited_fd_count;
    /** If not NULL, the start gets the loop's listeners from this, in place of opening any. */
    enum rdzv_status (*take_over)(struct service *service);
    struct loop *loop; /* NULL until it has started. */
};

/** Default settings. @p log may be NULL. */
void service_init(struct service *service, rdzv_log_fn *log, void *log_context);

/** Listen, and log where. The caller then runs service->loop. A failure changes nothing. */
enum rdzv_status service_start(struct service *service);

/** Undo service_start(), if it was called. */
void service_stop(struct service *service);

void service_finish(struct service *service);

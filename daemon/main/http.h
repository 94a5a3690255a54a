/* SPDX-License-Identifier: MIT */
/* The HTTP listener of metrics-listen, which serves /metrics and /health to anybody. */
#pragma once

#include "daemon/main/standby.h"

enum {
    HTTP_CONNECTIONS_MAX = 32,
    HTTP_REQUEST_MAX = 8192
};

struct http;

/** Listen on @p address, and log where. It may block, so call it before the loop runs. */
enum rdzv_status http_open(struct loop *loop, const struct standby *standby, const char *address,
                           struct http **out);

/** Call this before the loop is freed. Accepts NULL. */
void http_close(struct http *http);

/* SPDX-License-Identifier: MIT */
/* The daemon's metrics, in Prometheus's text format. */
#pragma once

#include "common/buffer.h"
#include "daemon/main/standby.h"

#define METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

void metrics_write(const struct loop *loop, const struct standby *standby, struct rdzv_buffer *out);

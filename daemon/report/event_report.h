/* SPDX-License-Identifier: MIT */
/* Describes the history's events in JSON. */
#pragma once

#include <jansson.h>

#include "daemon/core/history.h"

/** The name of the head of the event's family. */
struct rdzv_bytes event_head_name(const struct event *event);

/** @p event must be the history's copy. NULL if out of memory. */
json_t *report_event(const struct event *event);

/* SPDX-License-Identifier: MIT */
/* The daemon's JSON answers as text for people. A field that is missing or null shows as "-". */
#pragma once

#include <jansson.h>

#include "common/buffer.h"

typedef void render_fn(struct rdzv_buffer *out, json_t *answer);

render_fn render_status;
render_fn render_jobs;
render_fn render_all_jobs; /* With their outcomes. */
render_fn render_hosts;
render_fn render_event; /* One event of the history. */

/** The answer itself, on one line. */
render_fn render_json;

/** Lines that a shell can safely eval. */
render_fn render_exports;

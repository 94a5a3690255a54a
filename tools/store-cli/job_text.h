/* SPDX-License-Identifier: MIT */
/* A job's report as text for people. */
#pragma once

#include "tools/store-cli/render.h"

render_fn render_job;

/* SPDX-License-Identifier: MIT */
/* How long a step goes on that knows nothing of communicators or deadlines. */
#pragma once

#include <rdzv/rdzv.h>

struct rdzv_stop_check {
    enum rdzv_status (*check)(void *context); /* Called often; a failure ends the step. */
    void *context;
};

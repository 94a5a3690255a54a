/* SPDX-License-Identifier: MIT */
/* A cancellation callback, for slow work that knows nothing of communicators or deadlines. */
#pragma once

#include <rdzv/rdzv.h>

struct rdzv_stop_check {
    enum rdzv_status (*check)(void *context); /* Called often. A failure stops the work. */
    void *context;
};

/* SPDX-License-Identifier: MIT */
/* The default attempt tag, which keeps the groups of two launches apart. */
#pragma once

#include "client/launchers.h"
#include "common/wire.h"

/** RDZV_ATTEMPT's value, or NULL if it is unset or rdzv-run set it. */
const char *rdzv_attempt_set_by_hand(void);

/** @return RDZV_ATTEMPT's value or @p out, which is empty if no launcher names the launch. */
const char *rdzv_default_attempt(const struct rdzv_launchers *launchers, uint32_t group_size,
                                 const char *host, char out[RDZV_LABEL_MAX + 1]);

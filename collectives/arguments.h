/* SPDX-License-Identifier: MIT */
/* Validates a collective's arguments. */
#pragma once

#include "collectives/core/call.h"

/** Check a call on this rank alone, and fill in its share, limit, capturing and window. */
enum rdzv_status rdzv_coll_check(struct rdzv_comm *comm, struct rdzv_coll *call);

/* SPDX-License-Identifier: MIT */
/* The check of a collective's arguments. */
#pragma once

#include "collectives/core/call.h"

/** Check a call's arguments on this rank alone, and fill in what follows from them. */
enum rdzv_status rdzv_coll_check(struct rdzv_comm *comm, struct rdzv_coll *call);

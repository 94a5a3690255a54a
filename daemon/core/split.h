/* SPDX-License-Identifier: MIT */
/* Makes new groups from the ranks of an old one, like ncclCommSplit() and ncclCommShrink(). */
#pragma once

#include "daemon/core/group.h"

/** Complete a split that all ranks are in, and answer those with a colour. All or nothing. */
enum rdzv_status split_complete(struct group *group);

/** Complete the shrink of a failed group, if every surviving rank has entered it. */
void shrink_complete_if_ready(struct group *group);

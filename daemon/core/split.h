/* SPDX-License-Identifier: MIT */
/* New groups from the ranks of an old one. */
#pragma once

#include "daemon/core/group.h"

/** Complete a split that all ranks have entered, answering those with a colour; or do nothing. */
enum rdzv_status split_complete(struct group *group);

/** Complete the shrink of a failed group, if one is in progress and lacks nobody. */
void shrink_complete_if_ready(struct group *group);

/* SPDX-License-Identifier: MIT */
/* Saves and loads the groups and waits of a snapshot. */
#pragma once

#include "daemon/journal/snapshot.h"

void snapshot_save_group(struct archive *archive, struct group *group);
void snapshot_save_waiter(struct archive *archive, struct waiter *waiter);
void snapshot_load_group(struct snapshot_loader *loader, bool is_elastic);
void snapshot_load_old_ranks(struct snapshot_loader *loader);
void snapshot_load_member(struct snapshot_loader *loader);
void snapshot_load_failed_round(struct snapshot_loader *loader);
void snapshot_load_waiter(struct snapshot_loader *loader);

/** Whether a loaded group satisfies the core's invariants. */
bool snapshot_group_is_sound(const struct group *group);

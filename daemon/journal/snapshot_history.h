/* SPDX-License-Identifier: MIT */
/* The history's part of a snapshot. */
#pragma once

#include "daemon/journal/snapshot.h"

/* The rate limit of a family's events, after its head. */
void snapshot_save_event_rate(struct archive *archive, struct job *job);
void snapshot_load_event_rate(struct snapshot_loader *loader);

/** Call this after saving the jobs, so that loading finds each event's family. */
void snapshot_save_history(struct archive *archive, struct core *core);

void snapshot_load_event(struct snapshot_loader *loader);
void snapshot_load_history_end(struct snapshot_loader *loader);

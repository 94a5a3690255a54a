/* SPDX-License-Identifier: MIT */
/* The parts of a snapshot that hold what launchers have told the daemon. */
#pragma once

#include "daemon/journal/snapshot.h"

/** Save or load the record of @p client, which follows the wait that it belongs to. */
void snapshot_archive_launch(struct archive *archive, struct client *client);

/** Save the job's last outcome, if it has one. */
void snapshot_save_outcome(struct archive *archive, struct job *job);

void snapshot_load_outcome(struct snapshot_loader *loader);

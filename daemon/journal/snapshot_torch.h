/* SPDX-License-Identifier: MIT */
/* Saves and loads the runs on a job's PyTorch port. Only a hand-over has them. */
#pragma once

#include "daemon/journal/snapshot.h"

/** After the job's clients. */
void snapshot_save_torch_runs(struct archive *archive, struct job *job);

void snapshot_load_torch_runs(struct snapshot_loader *loader);

/* SPDX-License-Identifier: MIT */
/* Saves and loads the runs on PyTorch ports, and the ports that are resting. */
#pragma once

#include "daemon/journal/snapshot.h"
#include "daemon/net/loop.h"

/** Call this after saving the job's clients. Only a hand-over has sessionless ones. */
void snapshot_save_torch_runs(struct archive *archive, struct job *job, bool with_sessionless);

void snapshot_load_torch_runs(struct snapshot_loader *loader);

/** Resting ports belong to the loop and not the core, so their entries follow the snapshot. */
void resting_ports_save(struct archive *archive, struct loop *loop);

/** Load the rest of an ENTRY_RESTING_PORT. */
void resting_port_load(struct archive *archive, struct loop *loop);

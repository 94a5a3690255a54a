/* SPDX-License-Identifier: MIT */
/* Saves commands as journal entries, and replays them. */
#pragma once

#include "daemon/core/state.h"
#include "daemon/journal/archive.h"

/** Add an ENTRY_COMMAND to the archive's present block. */
void record_save(struct archive *archive, const struct record *record);

/** Load the rest of an ENTRY_COMMAND, and run it. */
enum rdzv_status record_replay(struct archive *archive, struct core *core);

/* SPDX-License-Identifier: MIT */
/* Crash recovery: the start of a daemon that has a state folder. */
#pragma once

#include "daemon/journal/journal.h"

/**
 * Load the folder's journal into the loop's fresh core, or create a journal, and start recording. A
 * journal that cannot be loaded is left untouched.
 * @param settings The loop's settings, whose limits are lifted during the load.
 * @param files    The folder, locked locally; or what a standby has won. They are taken over,
 *                 even on failure.
 */
enum rdzv_status recover(struct loop *loop, struct settings *settings,
                         const struct journal_files *files, struct journal **out);

/* SPDX-License-Identifier: MIT */
/* The start of a daemon that has a state folder. */
#pragma once

#include "daemon/journal/journal.h"

/**
 * Load the folder's journal into the loop's fresh core, or begin one; then record from there on.
 * A journal that cannot be loaded is left untouched.
 * @param settings The loop's.
 * @param folder   From state_dir_open(). It is taken over, even on failure.
 */
enum rdzv_status recover(struct loop *loop, struct settings *settings, int folder,
                         struct journal **out);

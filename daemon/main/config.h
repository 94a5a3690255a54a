/* SPDX-License-Identifier: MIT */
/* Where rdzvd's settings come from: a flag beats the file, and the file beats the default. */
#pragma once

#include "daemon/main/overrides.h"

/** All zeroes is no flags and no file. */
struct config {
    const char *path; /* NULL if there is no file. Borrowed. */
    bool check_only;
    struct overrides flags;
    struct overrides file_at_start;
};

/** Read the file, and store it and the flags in @p settings, which hold the defaults. */
enum rdzv_status config_load(struct config *config, struct settings *settings);

/**
 * Read the file again and update @p settings in place, since the core holds pointers into them. A
 * change that needs a restart is logged and not applied. On failure nothing changes.
 */
enum rdzv_status config_reload(const struct config *config, struct settings *settings,
                               const struct logger *logger);

void config_free(struct config *config);

/* SPDX-License-Identifier: MIT */
/* The key of a daemon that a launcher serves, if none was given: rdzv/key in XDG_CONFIG_HOME. */
#pragma once

#include <limits.h>
#include <rdzv/rdzv.h>

/**
 * Find the key's path, and make the key if there is none.
 * @param unique A word that no other launcher has, to name a temporary file.
 */
RDZV_API enum rdzv_status rdzv_user_key_obtain(const char *unique, char path[PATH_MAX]);

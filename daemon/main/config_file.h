/* SPDX-License-Identifier: MIT */
/* The configuration file's syntax. An error reads "FILE:LINE: what is wrong". */
#pragma once

#include "daemon/main/overrides.h"

/** Append the settings in @p text to @p out. @p path is only for messages. */
enum rdzv_status config_file_parse(const char *path, struct rdzv_bytes text, struct overrides *out);

/** Read the file at @p path, and append its settings to @p out. */
enum rdzv_status config_file_read(const char *path, struct overrides *out);

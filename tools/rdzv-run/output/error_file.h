/* SPDX-License-Identifier: MIT */
/* The file in which a function with PyTorch's @record leaves its exception. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/**
 * Write the traceback or message that is recorded at @p path, as output_last_lines() promises.
 * @return False if there is none. The rank may have put anything at that path.
 */
bool error_file_copy(const char *path, char *out, size_t size);

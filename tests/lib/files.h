/* SPDX-License-Identifier: MIT */
/* Where tests find things and put things. Paths stay valid until the test ends. */
#pragma once

#include <stddef.h>

#include "common/util.h"

#define RDZVD built_path("daemon/rdzvd")
#define STORE_CLI built_path("tools/store-cli/store-cli")
#define RDZV_RUN built_path("tools/rdzv-run/rdzv-run")
#define RDZV_RELAY built_path("relay/rdzv-relay")
#define RDZV_PERF built_path("tools/rdzv-perf/rdzv-perf")

/** Formatted text that lives until the test ends, and needs no freeing. */
const char *formatted(const char *format, ...) PRINTF_LIKE(1);

/** @p relative under RDZV_TEST_BUILDDIR, or under the working directory. */
const char *built_path(const char *relative);

/** @p relative under RDZV_TEST_SRCDIR, or under the working directory. */
const char *source_path(const char *relative);

/** A new, empty, private folder. It is removed when the suite ends, however the test ended. */
const char *temp_folder(void);

/** The path of @p name in a new temp_folder(). */
const char *temp_path(const char *name);

void write_file(const char *path, const void *bytes, size_t size);

/** The whole file with a NUL after it, to be released with free(). @p size may be NULL. */
char *read_file(const char *path, size_t *size);

/** For the suite's runner: make, name and remove the folder that holds every temp_folder(). */
void temp_root_create(void);
const char *temp_root(void);
void temp_root_remove(void);

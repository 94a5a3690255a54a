/* SPDX-License-Identifier: MIT */
/* The kind of memory that the shared cases run on. Each test program links one. */
#pragma once

#include "tests/gpu/cases/job.h"

extern const enum rdzv_memory memory_kind;

/**
 * Whether so many processes work quickly here. They do not where they take turns on a real GPU, as
 * each call then waits for time slices. There the cases make do with a sample.
 */
bool memory_is_quick(int processes);

/** Before a process's ranks start. */
void memory_start_process(int process, const struct settings *settings);

/** On the rank's thread: fill in its device, its stream and can_reduce. */
void memory_attach(struct rank *self);
void memory_detach(struct rank *self);

void *memory_alloc(size_t size);
void memory_free(void *memory);

/** Queue a copy on the rank's stream, without waiting for anything. */
void memory_copy(struct rank *self, void *to, const void *from, size_t size);

/* These two wait for the stream. */
void memory_upload(struct rank *self, void *to, const void *host, size_t size);
void memory_download(struct rank *self, void *host, const void *from, size_t size);

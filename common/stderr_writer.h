/* SPDX-License-Identifier: MIT */
/*
 * Standard error for a program that must go on serving when nobody reads it. Lines that cannot be
 * written are dropped and counted, and a later line says how many. Any thread may use it, but a
 * forked child may not.
 */
#pragma once

#include <rdzv/rdzv.h>

#include "common/util.h"

/**
 * Start the writer's thread, once.
 * @param warning_prefix Begins the line that counts dropped lines. Borrowed.
 * @param dropped        Lines that were lost before an exec, which that line then counts.
 */
enum rdzv_status stderr_writer_start(const char *warning_prefix, uint64_t dropped);

/** Write one line, given without its newline. Blocks for at most 25 ms. */
void stderr_writer_printf(const char *format, ...) PRINTF_LIKE(1);

/** How many lines have been dropped. */
uint64_t stderr_writer_dropped(void);

/**
 * Give the reader up to a second to take what is queued.
 * @return How many lines would be lost without mention if the program ended now.
 */
uint64_t stderr_writer_flush(void);

/** Flush, and join the thread unless it is blocked in a write. Does nothing if it never started. */
void stderr_writer_stop(void);

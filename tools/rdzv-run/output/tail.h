/* SPDX-License-Identifier: MIT */
/* The end of a rank's standard error, and the last Python traceback in it, in bounded memory. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct tail;

/** NULL if out of memory. */
struct tail *tail_new(void);

void tail_take(struct tail *tail, const char *bytes, size_t size, uint64_t now_ms);

/** The stream has ended, so an unfinished line counts. */
void tail_finish(struct tail *tail, uint64_t now_ms);

/**
 * When the traceback that the stream ends with began, or the first of its chain. It is 0 if there
 * is none, or if so much has followed that the program must have survived it.
 */
uint64_t tail_traceback_ms(const struct tail *tail);

/** Write that traceback, or else the last lines, as output_last_lines() promises. */
void tail_copy(const struct tail *tail, char *out, size_t size);

/** Accepts NULL. */
void tail_free(struct tail *tail);

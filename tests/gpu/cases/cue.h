/* SPDX-License-Identifier: MIT */
/* A cue is a one-shot signal from a test to its ranks, which wait for a file to appear. */
#pragma once

#include <stdbool.h>

/** The environment entry that tells the ranks which file is their cue. */
const char *cue_variable(const char *path);
void give_cue(const char *path);
bool has_cue(void);
void await_cue(void);

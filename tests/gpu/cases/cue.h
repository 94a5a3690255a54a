/* SPDX-License-Identifier: MIT */
/* A test gives its ranks the variable, and later the cue, which they wait for. */
#pragma once

#include <stdbool.h>

const char *cue_variable(const char *path);
void give_cue(const char *path);
bool has_cue(void);
void await_cue(void);

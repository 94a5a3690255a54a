/* SPDX-License-Identifier: MIT */
/* The texts of --help and --help-torchrun. */
#pragma once

extern const char help_text[];
extern const char help_torchrun_text[];

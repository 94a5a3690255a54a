/* SPDX-License-Identifier: MIT */
/* rdzvd's log on standard error, whose reader can never stop the daemon. */
#pragma once

#include <rdzv/rdzv.h>

/** Call it before the first line, and stderr_writer_stop() after the last. */
enum rdzv_status log_output_start(void);

/** Marks the level in the journal's way if standard error leads there. */
rdzv_log_fn log_output_write;

/** Before an upgrade's exec: leave it to the next program to count the lines that are lost. */
void log_output_hand_over(void);

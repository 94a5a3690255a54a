/* SPDX-License-Identifier: MIT */
/* rdzvd's log on standard error. It is non-blocking: a stalled reader costs only log lines. */
#pragma once

#include <rdzv/rdzv.h>

/** Call this before the first line, and stderr_writer_stop() after the last. */
enum rdzv_status log_output_start(void);

/** Writes a line. If standard error leads to journald, the level is a syslog prefix. */
rdzv_log_fn log_output_write;

/** Before an upgrade's exec: pass the count of lost lines on to the next program. */
void log_output_hand_over(void);

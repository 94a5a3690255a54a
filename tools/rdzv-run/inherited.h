/* SPDX-License-Identifier: MIT */
/* Process settings that the launcher changes for itself, and that its ranks must not notice. */
#pragma once

#include <rdzv/rdzv.h>
#include <signal.h>

/** Save the settings, then change them. Call it first, before any descriptor is opened. */
enum rdzv_status inherited_override(const sigset_t *more_stop_signals);

/** Put the settings back, between fork and exec. */
void inherited_restore(void);

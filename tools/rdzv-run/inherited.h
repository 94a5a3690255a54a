/* SPDX-License-Identifier: MIT */
/* Process settings that the launcher changes for itself, and that its ranks must not notice. */
#pragma once

#include <rdzv/rdzv.h>
#include <signal.h>

/** Save the settings, then change them. Call it first, before any descriptor is opened. */
enum rdzv_status inherited_override(void);

/** Put the settings back, between fork and exec. */
void inherited_restore(void);

/** The signals to pass on to the ranks. Those that came ignored, as under nohup, are left out. */
const sigset_t *inherited_forwarded_signals(void);

/* SPDX-License-Identifier: MIT */
/* The disk under the host's state folder: one with faults, or one that the test has mounted. */
#pragma once

#include "tests/integration/durability/host.h"

/** For launch(): a daemon that has the faults of faulty_disk.c. */
const struct process_options *on_a_faulty_disk(void);

void begin_fault(const char *name);
void end_fault(const char *name);

/** Wait until a call of the daemon has run into a fault that hangs. */
void await_hang(void);

/** Give the test mounts of its own, or skip it. */
void enter_mount_namespace(void);

/** Make the state folder a volume in memory, of a @p size such as "8m", or skip the test. */
void mount_small_volume(const char *size);

/** Fill the volume, as another program might. Returns the path of the file that fills it. */
const char *fill_volume(void);

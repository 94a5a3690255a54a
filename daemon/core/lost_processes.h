/* SPDX-License-Identifier: MIT */
/* Counts lost ranks by process, since one process may have many clients and be in many groups. */
#pragma once

#include "daemon/core/client.h"

/** Count the client's process as lost, unless its job has counted that process recently. */
void lost_processes_add(const struct client *client);

/** Forget that the process was lost. In a container, a restarted rank gets the same pid again. */
void lost_processes_remove(const struct client *client);

void lost_processes_clear(struct job *job);

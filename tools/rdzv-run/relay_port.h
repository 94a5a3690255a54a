/* SPDX-License-Identifier: MIT */
/* An attempt's PyTorch port on the relays. Both functions do nothing if it has no such port. */
#pragma once

#include "tools/rdzv-run/nodes.h"

/** On all nodes together: open the port, and put its address in job->master. */
enum rdzv_status relay_port_open(struct nodes *nodes, struct attempt_job *job);

/** Call it once no node has ranks, whether or not the port was opened. */
void relay_port_close(const struct attempt_job *job);

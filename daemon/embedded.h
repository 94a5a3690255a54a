/* SPDX-License-Identifier: MIT */
/* What rdzv-run needs of its embedded daemon beyond rdzv/server.h. */
#pragma once

#include <rdzv/server.h>

/** Keep jobs' failures out of the log, as the host program reports them. Call before the start. */
void rdzv_server_omit_job_failures(struct rdzv_server *server);

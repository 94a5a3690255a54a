/* SPDX-License-Identifier: MIT */
/* What rdzv-run needs of its embedded daemon beyond rdzv/server.h. */
#pragma once

#include <rdzv/server.h>

/** Keep jobs' failures out of the log, as the host program reports them. Call before the start. */
void rdzv_server_omit_job_failures(struct rdzv_server *server);

/** rdzv_server_start(), with @p job there before the first client asks for it. It may be NULL. */
enum rdzv_status rdzv_server_start_with_job(struct rdzv_server *server, const char *job);

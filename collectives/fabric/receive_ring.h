/* SPDX-License-Identifier: MIT */
/* The ring of buffers that is always posted for control messages. */
#pragma once

#include "collectives/core/comm.h"

/** Post the ring. Release fabric->mailbox with free(), once the endpoint is stopped. */
enum rdzv_status rdzv_mailbox_open(struct rdzv_comm *comm);

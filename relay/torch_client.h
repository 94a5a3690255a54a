/* SPDX-License-Identifier: MIT */
/* Serves one of PyTorch's connections, which sees an outage of the daemon only as a pause. */
#pragma once

#include "relay/relay.h"

/** Take over the socket of a peer that has been admitted to the store of @p job. */
void torch_client_open(struct relay *relay, const struct peer *peer, const char *job);

/** End the input of all such connections. What they have written is still passed on. */
void torch_clients_end_input(struct relay *relay);

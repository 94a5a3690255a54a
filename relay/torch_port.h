/* SPDX-License-Identifier: MIT */
/* A port for PyTorch's clients. It spends the relay's token, so it admits only the relay's user. */
#pragma once

#include "relay/listener.h"
#include "relay/vouch.h"

/** This node's part in a job's port: it has the port, or vouches to the node that has. */
struct torch_port {
    struct relay *relay; /* The rest is all zeroes while it is closed. */
    char job[RDZV_NAME_MAX + 1];
    struct listener listener;
    struct rdzv_buffer allowed; /* Of struct cidr. */
    struct vouch vouch;
};

/* After a failure of any of these three, call torch_port_close(). */

/** Admit remote peers in the range @p cidr, whoever they are. Call this before opening. */
enum rdzv_status torch_port_allow(struct torch_port *port, const char *cidr);
enum rdzv_status torch_port_open(struct torch_port *port, const char *job, const char *address);
enum rdzv_status torch_port_vouch(struct torch_port *port, const char *job, const char *address);

/** The number of an open port. */
uint16_t torch_port_number(const struct torch_port *port);

/** End its connections too, once the daemon has what they wrote. */
void torch_port_close(struct torch_port *port);

/* SPDX-License-Identifier: MIT */
/* Serves librdzv's clients. Their sessions are with the daemon, and the relay only moves bytes. */
#pragma once

#include "relay/listener.h"

/** Its context is the relay. */
accept_fn native_accept;

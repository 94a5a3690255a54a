/* SPDX-License-Identifier: MIT */
/* Identifies a peer that has no token, by asking the kernel for its user. */
#pragma once

#include "common/peer_finder.h"
#include "daemon/settings.h"

/**
 * Check the user of a local peer.
 * @return ROLE_ADMIN if it may pass. Otherwise ROLE_OTHER_USER, ROLE_UNKNOWN_USER or ROLE_HUNG_UP,
 *         or ROLE_NOBODY, with the error detail, if the kernel lacked the memory to say.
 */
struct identity peer_check_user(const struct peer_finder *finder, const struct settings *settings,
                                const struct peer *peer);

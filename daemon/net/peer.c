/* SPDX-License-Identifier: MIT */
/* Tells the daemon's user and root from other users. */
#include "daemon/net/peer.h"

#include "common/error.h"

struct identity peer_check_user(const struct peer_finder *finder, const struct settings *settings,
                                const struct peer *peer)
{
    static const struct identity admin = {ROLE_ADMIN, 0};
    uid_t user;

    if (settings->insecure && !settings->key_file && !settings->own_user_only)
        return admin;

    enum rdzv_peer_state state = rdzv_peer_user(&finder->users, peer->fd, &peer->address, &user);
    if (state == RDZV_PEER_KNOWN)
        return rdzv_is_us_or_root(user) ? admin : (struct identity){ROLE_OTHER_USER, user};
    if (state == RDZV_PEER_TRY_AGAIN) {
        rdzv_set_errmsg_errno("ask which user it is");
        return (struct identity){ROLE_NOBODY, 0};
    }
    if (state == RDZV_PEER_UNKNOWABLE && settings->insecure)
        return admin;
    return (struct identity){state == RDZV_PEER_CLOSED ? ROLE_HUNG_UP : ROLE_UNKNOWN_USER, 0};
}

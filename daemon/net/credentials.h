/* SPDX-License-Identifier: MIT */
/* Authentication: by tokens derived from the cluster key, or by SO_PEERCRED on Unix sockets. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "common/peer.h"
#include "common/token.h"
#include "daemon/settings.h"

struct credentials {
    struct rdzv_token key; /* Of the kind RDZV_TOKEN_NONE if the daemon has none. */
    bool has_admin_group;
    gid_t admin_group;
};

/** Read key-file and look up admin-group. It may block, so call it before the loop runs. */
enum rdzv_status credentials_load(const struct settings *settings, struct credentials *out);

/** Refuse an address beyond loopback, if there is neither a key nor the setting insecure. */
enum rdzv_status credentials_check_exposure(const struct settings *settings,
                                            const struct rdzv_sockaddr *address);

/** For --check-config: run the two checks above, without listening. */
enum rdzv_status credentials_check_settings(const struct settings *settings);

/** Whether the other end of a Unix socket was in admin-group when it connected. */
bool credentials_in_admin_group(const struct credentials *credentials, int fd);

/** The identity of a Unix socket's peer. */
struct identity credentials_identify_user(const struct credentials *credentials,
                                          const struct rdzv_user_lookup *lookup, int fd);

/** The current identity of @p token's holder, who must already have proved its secret. */
struct identity credentials_identify_holder(struct core *core, const struct rdzv_token *token);

/** Add RDZV_TOKEN to a job's variables, if there is a key. False if out of memory. */
bool credentials_describe(const struct credentials *credentials, const struct job *job,
                          json_t *variables);

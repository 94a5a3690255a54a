/* SPDX-License-Identifier: MIT */
/* Maps user IDs and tokens to identities. core/access.c decides what each identity may do. */
#include "daemon/net/credentials.h"

#include <errno.h>
#include <grp.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/error.h"
#include "common/units.h"
#include "daemon/core/job.h"

/* Quotas are kept by ID, so all nodes share one that is above every user ID. */
#define NODES_ID (UINT64_C(1) << 32)

enum {
    GROUP_ENTRY_MAX = 1024 * 1024 /* A group entry lists all the group's members. */
};

static enum rdzv_status load_key(const char *path, struct rdzv_token *out)
{
    if (rdzv_token_read(path, out) != RDZV_OK)
        return rdzv_fail(RDZV_ERR_INVALID, "key-file: %s", rdzv_errmsg());
    if (out->kind != RDZV_TOKEN_ADMIN)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "key-file: %s holds a %s's token, and not a cluster key: make one with "
                         "`store-cli keygen`",
                         RDZV_ESCAPED(rdzv_str(path)),
                         out->kind == RDZV_TOKEN_JOB ? "job" : "node");
    return RDZV_OK;
}

static enum rdzv_status find_group(const char *name, gid_t *out)
{
    struct group entry;
    struct group *found = NULL;
    int64_t number;

    if (rdzv_parse_int(name, 0, UINT32_MAX - 1, &number) == RDZV_OK) {
        *out = (gid_t)number;
        return RDZV_OK;
    }

    char *room = malloc(GROUP_ENTRY_MAX);
    errno = room ? getgrnam_r(name, &entry, room, GROUP_ENTRY_MAX, &found) : ENOMEM;
    free(room);
    if (found) {
        *out = found->gr_gid;
        return RDZV_OK;
    }
    if (errno != 0 && errno != ENOENT)
        return rdzv_fail_errno("admin-group: look up \"%s\"", RDZV_ESCAPED(rdzv_str(name)));
    return rdzv_fail(RDZV_ERR_INVALID,
                     "admin-group: there is no group \"%s\"; give a name or a number",
                     RDZV_ESCAPED(rdzv_str(name)));
}

enum rdzv_status credentials_load(const struct settings *settings, struct credentials *out)
{
    enum rdzv_status status = RDZV_OK;

    *out = (struct credentials){.has_admin_group = settings->admin_group != NULL};
    if (settings->key_file)
        status = load_key(settings->key_file, &out->key);
    if (status == RDZV_OK && settings->admin_group)
        status = find_group(settings->admin_group, &out->admin_group);
    return status;
}

enum rdzv_status credentials_check_exposure(const struct settings *settings,
                                            const struct rdzv_sockaddr *address)
{
    char name[RDZV_ADDRESS_TEXT_MAX];

    if (settings->key_file || settings->insecure || address->any.sa_family == AF_UNIX ||
        rdzv_is_loopback(address))
        return RDZV_OK;
    errno = EACCES;
    return rdzv_fail(RDZV_ERR_INVALID,
                     "listen on %s: without a key, anyone who reaches it controls every job. Make "
                     "a key with `store-cli keygen FILE` and give it as --key-file, or accept "
                     "that with --insecure",
                     rdzv_sockaddr_format(name, address));
}

/* Names that do not resolve are skipped, since they may resolve where the daemon runs. */
static enum rdzv_status check_addresses(const struct settings *settings,
                                        const struct text_list *addresses)
{
    enum rdzv_status status = RDZV_OK;

    for (size_t i = 0; i < addresses->count; i++) {
        struct rdzv_address address;
        struct rdzv_sockaddr resolved[RDZV_RESOLVED_MAX];
        size_t count = 0;

        if (status != RDZV_OK || rdzv_address_parse(addresses->items[i], &address) != RDZV_OK ||
            rdzv_address_resolve(&address, resolved, &count) != RDZV_OK)
            continue;
        for (size_t j = 0; status == RDZV_OK && j < count; j++)
            status = credentials_check_exposure(settings, &resolved[j]);
    }
    return status;
}

enum rdzv_status credentials_check_settings(const struct settings *settings)
{
    struct credentials credentials;
    enum rdzv_status status = credentials_load(settings, &credentials);

    explicit_bzero(&credentials, sizeof(credentials));
    if (status != RDZV_OK || settings->key_file || settings->insecure)
        return status;
    status = check_addresses(settings, &settings->listen);
    return status == RDZV_OK ? check_addresses(settings, &settings->torch_listen) : status;
}

/* Checks the groups that the peer had on connecting. A call with no buffer gives their size. */
static bool has_supplementary_group(int fd, gid_t wanted)
{
    socklen_t size = 0;
    bool found = false;

    if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) == 0 || errno != ERANGE)
        return false;

    gid_t *groups = malloc(size);
    if (groups && getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups, &size) == 0) {
        for (size_t i = 0; i < size / sizeof(*groups); i++)
            found |= groups[i] == wanted;
    }
    free(groups);
    return found;
}

bool credentials_in_admin_group(const struct credentials *credentials, int fd)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);

    return credentials->has_admin_group &&
           getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
           (peer.gid == credentials->admin_group ||
            has_supplementary_group(fd, credentials->admin_group));
}

struct identity credentials_identify_user(const struct credentials *credentials,
                                          const struct rdzv_user_lookup *lookup, int fd)
{
    const struct rdzv_sockaddr local = {.any.sa_family = AF_UNIX};
    uid_t user;

    if (rdzv_peer_user(lookup, fd, &local, &user) != RDZV_PEER_KNOWN)
        return (struct identity){ROLE_UNKNOWN_USER, 0};
    if (rdzv_is_us_or_root(user))
        return (struct identity){ROLE_ADMIN, 0};
    return (struct identity){credentials_in_admin_group(credentials, fd) ? ROLE_ADMIN : ROLE_USER,
                             user};
}

struct identity credentials_identify_holder(struct core *core, const struct rdzv_token *token)
{
    if (token->kind == RDZV_TOKEN_ADMIN)
        return (struct identity){ROLE_ADMIN, 0};
    if (token->kind == RDZV_TOKEN_NODE)
        return (struct identity){ROLE_NODE, NODES_ID};

    const struct job *job = job_find(core, rdzv_str(token->job));
    return (struct identity){job && job->instance == token->instance ? ROLE_JOB : ROLE_ENDED_JOB,
                             token->instance};
}

bool credentials_describe(const struct credentials *credentials, const struct job *job,
                          json_t *variables)
{
    struct rdzv_token token = {.kind = RDZV_TOKEN_JOB, .instance = job->instance};
    char text[RDZV_TOKEN_TEXT_MAX];

    if (credentials->key.kind == RDZV_TOKEN_NONE)
        return true;
    memcpy(token.job, job->name, sizeof(token.job));
    return rdzv_token_derive(&credentials->key, &token) == RDZV_OK &&
           json_object_set_new(variables, "RDZV_TOKEN",
                               json_string(rdzv_token_format(text, &token))) == 0;
}

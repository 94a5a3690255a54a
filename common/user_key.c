/* SPDX-License-Identifier: MIT */
/* Nodes that share a home folder may all make the key at once, and must end up with the same. */
#include "common/user_key.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/error.h"
#include "common/io.h"
#include "common/token.h"

static enum rdzv_status find_path(char path[PATH_MAX])
{
    const char *config = rdzv_getenv("XDG_CONFIG_HOME"), *home = rdzv_getenv("HOME");
    int length;

    if (config && config[0] == '/')
        length = snprintf(path, PATH_MAX, "%s/rdzv/key", config);
    else if (home && home[0] == '/')
        length = snprintf(path, PATH_MAX, "%s/.config/rdzv/key", home);
    else
        return rdzv_fail(RDZV_ERR_INVALID, "neither XDG_CONFIG_HOME nor HOME is a full path");
    return length < PATH_MAX ? RDZV_OK : rdzv_fail(RDZV_ERR_INVALID, "its path is too long");
}

static enum rdzv_status make_folders_above(char *path)
{
    enum rdzv_status status = RDZV_OK;

    for (char *slash = path; status == RDZV_OK && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(path, S_IRWXU) != 0 && errno != EEXIST)
            status = rdzv_fail_errno("create %s", RDZV_ESCAPED(rdzv_str(path)));
        *slash = '/';
    }
    return status;
}

/* link() is atomic on NFS too, so the first key stays, and nobody sees it half written. */
static enum rdzv_status create(const char *path, const char *unique)
{
    struct rdzv_token key = {.kind = RDZV_TOKEN_ADMIN};
    char temporary[PATH_MAX + 32];

    if (!rdzv_random_bytes(key.secret, sizeof(key.secret)))
        return rdzv_fail_errno("draw a random key");
    snprintf(temporary, sizeof(temporary), "%s.%s", path, unique);

    enum rdzv_status status = rdzv_token_write(temporary, &key);
    explicit_bzero(&key, sizeof(key));
    if (status != RDZV_OK)
        return status;
    if (link(temporary, path) != 0 && errno != EEXIST)
        status = rdzv_fail_errno("create %s", RDZV_ESCAPED(rdzv_str(path)));
    unlink(temporary);
    return status;
}

enum rdzv_status rdzv_user_key_obtain(const char *unique, char path[PATH_MAX])
{
    enum rdzv_status status = find_path(path);

    if (status == RDZV_OK && access(path, F_OK) == 0)
        return RDZV_OK;
    if (status == RDZV_OK)
        status = make_folders_above(path);
    if (status == RDZV_OK)
        status = create(path, unique);
    if (status != RDZV_OK)
        return rdzv_fail(status,
                         "serving beyond loopback needs a key, and none could be made: %s; make "
                         "one with `store-cli keygen FILE`, and give it to every node as "
                         "--token-file or RDZV_TOKEN_FILE",
                         rdzv_errmsg());
    return RDZV_OK;
}

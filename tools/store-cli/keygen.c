/* SPDX-License-Identifier: MIT */
/* The keygen command, which makes a cluster key or a node's credential without a daemon. */
#include "common/error.h"
#include "common/io.h"
#include "common/token.h"
#include "tools/store-cli/commands.h"

static enum rdzv_status derive_node_credential(const char *key_file, struct rdzv_token *out)
{
    struct rdzv_token key = {0};
    enum rdzv_status status = key_file ? rdzv_token_read(key_file, &key) : RDZV_OK;

    if (status == RDZV_OK && key.kind != RDZV_TOKEN_ADMIN)
        status = rdzv_fail(RDZV_ERR_INVALID, "keygen --node needs the cluster key as --token-file");
    out->kind = RDZV_TOKEN_NODE;
    if (status == RDZV_OK)
        status = rdzv_token_derive(&key, out);
    explicit_bzero(&key, sizeof(key));
    return status;
}

enum rdzv_status cli_keygen(struct cli *cli)
{
    struct rdzv_token token = {.kind = RDZV_TOKEN_ADMIN};
    enum rdzv_status status = RDZV_OK;

    if (cli->options[OPTION_NODE])
        status = derive_node_credential(cli->token_file, &token);
    else if (!rdzv_random_bytes(token.secret, sizeof(token.secret)))
        status = rdzv_fail_errno("draw a random key");
    if (status == RDZV_OK)
        status = rdzv_token_write(cli->args[0].data, &token);
    explicit_bzero(&token, sizeof(token));
    return status;
}

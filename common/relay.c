/* SPDX-License-Identifier: MIT */
/* The digest is SHA-256 of the endpoint, a space, and the token's text if there is a token. */
#include "common/relay.h"

#include <openssl/sha.h>
#include <stdio.h>

#include "common/endpoint.h"

enum rdzv_status rdzv_relay_digest(const char *endpoint, const struct rdzv_token *token,
                                   uint8_t out[RDZV_RELAY_DIGEST_SIZE])
{
    char secret[RDZV_TOKEN_TEXT_MAX] = "";
    char text[RDZV_ENDPOINT_TEXT_MAX + RDZV_TOKEN_TEXT_MAX];
    enum rdzv_status status = rdzv_openssl_start();

    if (token->kind != RDZV_TOKEN_NONE)
        rdzv_token_format(secret, token);
    snprintf(text, sizeof(text), "%s %s", endpoint, secret);
    if (status == RDZV_OK && !SHA256((const uint8_t *)text, strlen(text), out))
        status = rdzv_fail_openssl(RDZV_ERR_SYSTEM, "hash the endpoint and the token");
    explicit_bzero(secret, sizeof(secret));
    explicit_bzero(text, sizeof(text));
    return status;
}

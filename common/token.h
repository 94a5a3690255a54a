/* SPDX-License-Identifier: MIT */
/*
 * Credentials. Each is one line of text: a public identity, a colon, and a secret in hex.
 *
 *   rdzv1:admin:SECRET               the cluster key
 *   rdzv1:node:SECRET                a compute node's
 *   rdzv1:job:NAME:INSTANCE:SECRET   one job's
 *
 * A secret is an HMAC of its identity under the cluster key, so the daemon stores no tokens.
 */
#pragma once

#include "common/text.h"

enum {
    RDZV_SECRET_SIZE = 32,
    RDZV_IDENTITY_MAX = 32 + RDZV_NAME_MAX,
    RDZV_TOKEN_TEXT_MAX = RDZV_IDENTITY_MAX + 1 + 2 * RDZV_SECRET_SIZE,
};

enum rdzv_token_kind {
    RDZV_TOKEN_NONE,
    RDZV_TOKEN_ADMIN,
    RDZV_TOKEN_NODE,
    RDZV_TOKEN_JOB,
};

struct rdzv_token {
    enum rdzv_token_kind kind;
    char job[RDZV_NAME_MAX + 1]; /* Only RDZV_TOKEN_JOB has a job and an instance. */
    uint64_t instance;
    uint8_t secret[RDZV_SECRET_SIZE];
};

/** Read a token, ignoring white space around it. The error never quotes @p text. */
enum rdzv_status rdzv_token_parse(struct rdzv_bytes text, struct rdzv_token *out);

/** Read a token from a file. The file must be private, unless it holds a job's token. */
enum rdzv_status rdzv_token_read(const char *path, struct rdzv_token *out);

/** Create a private file that holds @p token. An existing file is never replaced. */
enum rdzv_status rdzv_token_write(const char *path, const struct rdzv_token *token);

/** The text that rdzv_token_parse() reads back. Returns @p out. */
char *rdzv_token_format(char out[RDZV_TOKEN_TEXT_MAX], const struct rdzv_token *token);

/** The token's identity: its text without the secret. Returns @p out. */
char *rdzv_identity_format(char out[RDZV_IDENTITY_MAX], const struct rdzv_token *token);

/** Parse an identity, leaving the secret zero. */
bool rdzv_identity_parse(struct rdzv_bytes identity, struct rdzv_token *out);

/**
 * Set @p token's secret to HMAC-SHA256(@p cluster_key, identity). The result is that identity's
 * pre-shared key in TLS. The admin's is derived too, so that the cluster key has only this one use.
 */
enum rdzv_status rdzv_token_derive(const struct rdzv_token *cluster_key, struct rdzv_token *token);

/** Call this before any other use of OpenSSL. It is harmless to repeat. */
enum rdzv_status rdzv_openssl_start(void);

/** rdzv_fail() for @p action, with the reason that OpenSSL has queued. Empties that queue. */
enum rdzv_status rdzv_fail_openssl(enum rdzv_status status, const char *action);

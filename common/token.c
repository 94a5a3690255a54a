/* SPDX-License-Identifier: MIT */
/* Reads, writes and derives tokens. */
#include "common/token.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/ssl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/error.h"
#include "common/io.h"

#define PREFIX "rdzv1:"

enum {
    FILE_MAX = 4096
};

enum rdzv_status rdzv_fail_openssl(enum rdzv_status status, const char *action)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());

    ERR_clear_error();
    return rdzv_fail(status, "%s: %s", action, reason ? reason : "OpenSSL gave no reason");
}

/* By default OpenSSL frees its state at exit(), when our threads may still be using it. */
enum rdzv_status rdzv_openssl_start(void)
{
    if (!OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL))
        return rdzv_fail_openssl(RDZV_ERR_SYSTEM, "start OpenSSL");
    return RDZV_OK;
}

/* Takes a colon and @p size bytes in lower-case hex off the end of @p text. */
static bool take_hex_suffix(struct rdzv_bytes *text, uint8_t *out, size_t size)
{
    static const char digits[] = "0123456789abcdef";

    if (text->size < 2 * size + 1)
        return false;
    text->size -= 2 * size + 1;

    const char *suffix = (const char *)text->data + text->size;
    for (size_t i = 0; i < size; i++) {
        const char *high = memchr(digits, suffix[2 * i + 1], sizeof(digits) - 1);
        const char *low = memchr(digits, suffix[2 * i + 2], sizeof(digits) - 1);

        if (!high || !low)
            return false;
        out[i] = (uint8_t)((high - digits) << 4 | (low - digits));
    }
    return suffix[0] == ':';
}

bool rdzv_identity_parse(struct rdzv_bytes identity, struct rdzv_token *out)
{
    uint8_t instance[sizeof(out->instance)];

    *out = (struct rdzv_token){0};
    if (rdzv_bytes_equal(identity, rdzv_str(PREFIX "admin"))) {
        out->kind = RDZV_TOKEN_ADMIN;
    } else if (rdzv_bytes_equal(identity, rdzv_str(PREFIX "node"))) {
        out->kind = RDZV_TOKEN_NODE;
    } else if (rdzv_take_prefix(&identity, PREFIX "job:") &&
               take_hex_suffix(&identity, instance, sizeof(instance)) &&
               rdzv_check_job_name(identity) == RDZV_OK) {
        out->kind = RDZV_TOKEN_JOB;
        memcpy(out->job, identity.data, identity.size);
        for (size_t i = 0; i < sizeof(instance); i++)
            out->instance = out->instance << 8 | instance[i];
    }
    return out->kind != RDZV_TOKEN_NONE;
}

char *rdzv_identity_format(char out[RDZV_IDENTITY_MAX], const struct rdzv_token *token)
{
    if (token->kind == RDZV_TOKEN_JOB)
        snprintf(out, RDZV_IDENTITY_MAX, PREFIX "job:%s:%016" PRIx64, token->job, token->instance);
    else
        snprintf(out, RDZV_IDENTITY_MAX, PREFIX "%s",
                 token->kind == RDZV_TOKEN_ADMIN ? "admin" : "node");
    return out;
}

static bool is_space(char byte)
{
    return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

static struct rdzv_bytes trim(struct rdzv_bytes text)
{
    rdzv_take_prefix(&text, RDZV_UTF8_BOM);

    const char *start = text.data;
    size_t size = text.size;
    for (; size > 0 && is_space(*start); size--)
        start++;
    while (size > 0 && is_space(start[size - 1]))
        size--;
    return rdzv_mem(start, size);
}

enum rdzv_status rdzv_token_parse(struct rdzv_bytes text, struct rdzv_token *out)
{
    uint8_t secret[RDZV_SECRET_SIZE];

    text = trim(text);

    bool is_token =
        take_hex_suffix(&text, secret, sizeof(secret)) && rdzv_identity_parse(text, out);
    if (is_token)
        memcpy(out->secret, secret, sizeof(secret));
    explicit_bzero(secret, sizeof(secret));
    if (!is_token)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "not a key or a token: that is one line, from `store-cli keygen` or "
                         "`store-cli job env`, that begins \"" PREFIX
                         "\" and ends in 64 hex digits");
    return RDZV_OK;
}

char *rdzv_token_format(char out[RDZV_TOKEN_TEXT_MAX], const struct rdzv_token *token)
{
    char *end = out + strlen(rdzv_identity_format(out, token));

    *end++ = ':';
    for (size_t i = 0; i < sizeof(token->secret); i++)
        snprintf(end + 2 * i, 3, "%02x", token->secret[i]);
    return out;
}

enum rdzv_status rdzv_token_derive(const struct rdzv_token *cluster_key, struct rdzv_token *token)
{
    char identity[RDZV_IDENTITY_MAX];
    enum rdzv_status status = rdzv_openssl_start();

    rdzv_identity_format(identity, token);
    if (status == RDZV_OK &&
        !HMAC(EVP_sha256(), cluster_key->secret, sizeof(cluster_key->secret),
              (const uint8_t *)identity, strlen(identity), token->secret, NULL))
        return rdzv_fail_openssl(RDZV_ERR_SYSTEM, "derive a token");
    return status;
}

static const char *privacy_advice(const struct stat *file, bool is_read_only)
{
    if (is_read_only)
        return "it is mounted read-only, so mount it with mode 0400 (for a Kubernetes Secret, set "
               "defaultMode: 0400, and fsGroup unless the pod runs as root), or use a copy made "
               "with install -m 600";
    if (file->st_uid != geteuid() && geteuid() != 0)
        return "have its owner run chmod 600 on it, and give you a copy of your own";
    return "run chmod 600 on it";
}

/*
 * A file that root owns may be group-readable: root may share it through a group or, as systemd
 * does, an ACL. Kubernetes gives a Secret to the pod's fsGroup whatever its mode, even in a root
 * pod.
 */
static enum rdzv_status check_private(int fd, const struct stat *file)
{
    struct statvfs mount;
    bool is_read_only = fstatvfs(fd, &mount) == 0 && (mount.f_flag & ST_RDONLY);
    bool is_shared_by_root = file->st_uid == 0 && (geteuid() != 0 || is_read_only);

    if (file->st_mode & (S_IRWXO | S_IWGRP | (is_shared_by_root ? 0 : S_IRGRP)))
        return rdzv_fail(RDZV_ERR_INVALID,
                         "other users can get at this key, whose mode is %04o: %s",
                         (unsigned)file->st_mode & ALLPERMS, privacy_advice(file, is_read_only));
    return RDZV_OK;
}

static enum rdzv_status read_open_file(int fd, struct rdzv_token *out)
{
    struct rdzv_buffer text = {0};
    struct stat file;
    enum rdzv_status status;

    if (fstat(fd, &file) == 0 && rdzv_read_to_end(fd, FILE_MAX, &text))
        status = rdzv_token_parse(rdzv_mem(text.data, text.size), out);
    else
        status = rdzv_fail_errno("read it");
    if (text.data)
        explicit_bzero(text.data, text.size);
    rdzv_buffer_free(&text);
    return status == RDZV_OK && out->kind != RDZV_TOKEN_JOB ? check_private(fd, &file) : status;
}

enum rdzv_status rdzv_token_read(const char *path, struct rdzv_token *out)
{
    /* The user gave a token instead of a path. The error must not show that secret. */
    if (strstr(path, PREFIX))
        return rdzv_fail(RDZV_ERR_INVALID, "that is a token, where the path of its file belongs");

    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    enum rdzv_status status = fd < 0 ? rdzv_fail_errno("open it") : read_open_file(fd, out);
    if (fd >= 0)
        close(fd);
    if (status == RDZV_OK)
        return status;
    explicit_bzero(out, sizeof(*out));
    return rdzv_fail(RDZV_ERR_INVALID, "%s: %s", RDZV_ESCAPED(rdzv_str(path)), rdzv_errmsg());
}

enum rdzv_status rdzv_token_write(const char *path, const struct rdzv_token *token)
{
    char line[RDZV_TOKEN_TEXT_MAX];
    enum rdzv_status status = RDZV_OK;
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);

    if (fd < 0 && errno == EEXIST)
        return rdzv_fail(RDZV_ERR_CONFLICT,
                         "%s exists, and a new key would void every token: remove it first",
                         RDZV_ESCAPED(rdzv_str(path)));
    if (fd < 0)
        return rdzv_fail_errno("create %s", RDZV_ESCAPED(rdzv_str(path)));

    size_t length = strlen(rdzv_token_format(line, token));
    line[length++] = '\n';
    if (!rdzv_write_all(fd, line, length) || fsync(fd) != 0) {
        status = rdzv_fail_errno("write %s", RDZV_ESCAPED(rdzv_str(path)));
        unlink(path);
    }
    close(fd);
    explicit_bzero(line, sizeof(line));
    return status;
}

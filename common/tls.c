/* SPDX-License-Identifier: MIT */
/* TLS-PSK with OpenSSL. A custom BIO does the socket I/O, so that no write raises SIGPIPE. */
#include "common/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <sys/socket.h>

#include "common/error.h"
#include "common/wire.h"

/* A pre-shared key is tied to one hash. OpenSSL silently skips it in a suite with another hash. */
#define SUITES "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256"

static const uint8_t first_suite_id[] = {0x13, 0x01};

static BIO_METHOD *socket_method; /* Never freed, like OpenSSL's own. */
static pthread_once_t socket_method_once = PTHREAD_ONCE_INIT;

/* Returns what a BIO should after a failed system call. */
static int record_socket_error(BIO *bio, int direction)
{
    struct rdzv_tls *tls = BIO_get_data(bio);

    if (errno == EAGAIN || errno == EINTR)
        BIO_set_flags(bio, direction | BIO_FLAGS_SHOULD_RETRY);
    else
        tls->socket_error = errno;
    return -1;
}

static int socket_write(BIO *bio, const char *bytes, int size)
{
    const struct rdzv_tls *tls = BIO_get_data(bio);
    ssize_t count = send(tls->fd, bytes, (size_t)size, MSG_NOSIGNAL);

    BIO_clear_retry_flags(bio);
    return count < 0 ? record_socket_error(bio, BIO_FLAGS_WRITE) : (int)count;
}

static ssize_t take_input(struct rdzv_tls *tls, char *into, size_t capacity)
{
    struct rdzv_bytes *preface = &tls->preface;
    size_t size = MIN(capacity, preface->size > 0 ? preface->size : tls->read_budget);

    if (preface->size > 0) {
        memcpy(into, preface->data, size);
        *preface = rdzv_mem((const char *)preface->data + size, preface->size - size);
        return (ssize_t)size;
    }
    errno = EAGAIN;

    ssize_t count = size > 0 ? recv(tls->fd, into, size, 0) : -1;
    /* A short read has drained the socket, so another recv() would only return EAGAIN. */
    tls->read_budget = count == (ssize_t)size ? tls->read_budget - size : 0;
    return count;
}

static int socket_read(BIO *bio, char *into, int capacity)
{
    struct rdzv_tls *tls = BIO_get_data(bio);
    ssize_t count = take_input(tls, into, (size_t)capacity);

    BIO_clear_retry_flags(bio);
    if (count < 0)
        return record_socket_error(bio, BIO_FLAGS_READ);
    tls->at_end = count == 0;
    if (tls->handshake_size < sizeof(tls->first_bytes))
        memcpy(tls->first_bytes + tls->handshake_size, into,
               MIN((size_t)count, sizeof(tls->first_bytes) - tls->handshake_size));
    if (!tls->is_authenticated)
        tls->handshake_size += (size_t)count;
    return (int)count;
}

static long socket_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static void make_socket_method(void)
{
    BIO_METHOD *method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "rdzv socket");

    if (method && BIO_meth_set_write(method, socket_write) &&
        BIO_meth_set_read(method, socket_read) && BIO_meth_set_ctrl(method, socket_control))
        socket_method = method;
    else
        BIO_meth_free(method);
}

/* OpenSSL takes ownership of the session and modifies it, so each handshake needs a new one. */
static SSL_SESSION *make_session(SSL *ssl, struct rdzv_token token, const struct rdzv_token *key)
{
    SSL_SESSION *session = SSL_SESSION_new();
    const SSL_CIPHER *suite = SSL_CIPHER_find(ssl, first_suite_id);
    bool made = session && suite && (!key || rdzv_token_derive(key, &token) == RDZV_OK) &&
                SSL_SESSION_set1_master_key(session, token.secret, sizeof(token.secret)) &&
                SSL_SESSION_set_cipher(session, suite) &&
                SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION);

    explicit_bzero(&token, sizeof(token));
    if (made)
        return session;
    SSL_SESSION_free(session);
    return NULL;
}

static int offer_key(SSL *ssl, const EVP_MD *hash, const unsigned char **identity, size_t *size,
                     SSL_SESSION **session)
{
    static _Thread_local char text[RDZV_IDENTITY_MAX]; /* OpenSSL copies it once we return. */
    const struct rdzv_tls *tls = SSL_get_app_data(ssl);

    (void)hash;
    *size = strlen(rdzv_identity_format(text, tls->own));
    *identity = (const unsigned char *)text;
    *session = make_session(ssl, *tls->own, tls->own->kind == RDZV_TOKEN_ADMIN ? tls->own : NULL);
    return *session != NULL;
}

/*
 * A client may offer any identities. OpenSSL calls this for each until it accepts one, so after a
 * finished handshake the last claim is the identity whose key was used.
 */
static int find_key(SSL *ssl, const unsigned char *identity, size_t size, SSL_SESSION **session)
{
    const struct rdzv_tls *tls = SSL_get_app_data(ssl);

    *session = NULL;
    if (!rdzv_identity_parse(rdzv_mem(identity, size), tls->claim))
        return 1;
    *session = make_session(ssl, *tls->claim, tls->own);
    return *session != NULL;
}

/* A server that does not know the key may offer a certificate instead. Reject every one. */
static int refuse_certificate(X509_STORE_CTX *chain, void *context)
{
    (void)context;
    X509_STORE_CTX_set_error(chain, X509_V_ERR_CERT_REJECTED);
    return 0;
}

/* Other key exchange groups cost several times as much. FIPS mode may lack X25519. */
static bool choose_groups(SSL_CTX *context)
{
    bool chosen = SSL_CTX_set1_groups_list(context, "X25519:P-256") ||
                  SSL_CTX_set1_groups_list(context, "P-256");

    if (chosen)
        ERR_clear_error();
    return chosen;
}

/* These options override the machine's openssl.cnf. */
static bool configure(SSL_CTX *context, bool is_server)
{
    SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX | SSL_OP_ENABLE_KTLS);
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_ENABLE_PARTIAL_WRITE |
                                  SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_read_ahead(context, 1);
    if (is_server) {
        SSL_CTX_set_psk_find_session_callback(context, find_key);
    } else {
        SSL_CTX_set_psk_use_session_callback(context, offer_key);
        SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
        SSL_CTX_set_cert_verify_callback(context, refuse_certificate, NULL);
    }
    return SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
           SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) &&
           SSL_CTX_set_ciphersuites(context, SUITES) && SSL_CTX_set_num_tickets(context, 0) &&
           choose_groups(context);
}

enum rdzv_status rdzv_tls_context_new(bool is_server, SSL_CTX **out)
{
    enum rdzv_status status = rdzv_openssl_start();

    *out = NULL;
    if (status != RDZV_OK)
        return status;
    pthread_once(&socket_method_once, make_socket_method);

    SSL_CTX *context = SSL_CTX_new(is_server ? TLS_server_method() : TLS_client_method());
    if (!socket_method || !context || !configure(context, is_server)) {
        SSL_CTX_free(context);
        return rdzv_fail_openssl(RDZV_ERR_SYSTEM, "set up TLS");
    }
    *out = context;
    return RDZV_OK;
}

void rdzv_tls_context_free(SSL_CTX *context)
{
    SSL_CTX_free(context);
}

enum rdzv_status rdzv_tls_open(struct rdzv_tls *tls, SSL_CTX *context)
{
    BIO *bio = BIO_new(socket_method);

    tls->ssl = SSL_new(context);
    if (!bio || !tls->ssl || !SSL_set_app_data(tls->ssl, tls)) {
        BIO_free(bio);
        rdzv_tls_close(tls);
        return rdzv_fail_openssl(RDZV_ERR_NOMEM, "begin TLS");
    }
    BIO_set_data(bio, tls);
    BIO_set_init(bio, 1);
    SSL_set_bio(tls->ssl, bio, bio);
    if (tls->claim)
        SSL_set_accept_state(tls->ssl);
    else
        SSL_set_connect_state(tls->ssl);
    return RDZV_OK;
}

void rdzv_tls_close(struct rdzv_tls *tls)
{
    SSL_free(tls->ssl);
    tls->ssl = NULL;
}

static enum rdzv_status explain_to_server(const struct rdzv_tls *tls)
{
    char identity[RDZV_IDENTITY_MAX];

    if (tls->claim->kind == RDZV_TOKEN_NONE)
        return rdzv_fail_openssl(RDZV_ERR_DENIED, "it began TLS with no token of rdzv's");
    rdzv_fail_openssl(RDZV_ERR_DENIED, "TLS");
    return rdzv_fail(RDZV_ERR_DENIED, "it claimed to be %s, and did not prove it (%s)",
                     rdzv_identity_format(identity, tls->claim), rdzv_errmsg());
}

/* OpenSSL 3.6 stops after a record's header, which is too little to identify the peer. Read on. */
static struct rdzv_bytes first_received(const struct rdzv_tls *tls, uint8_t *out)
{
    size_t size = MIN(tls->handshake_size, sizeof(tls->first_bytes));
    ssize_t more = recv(tls->fd, out + size, sizeof(tls->first_bytes) - size, MSG_DONTWAIT);

    memcpy(out, tls->first_bytes, size);
    return rdzv_mem(out, size + (size_t)MAX(more, 0));
}

static enum rdzv_status explain_to_client(const struct rdzv_tls *tls)
{
    struct rdzv_bytes received = first_received(tls, (uint8_t[sizeof(tls->first_bytes)]){0});
    int reason = ERR_GET_REASON(ERR_peek_error()) - SSL_AD_REASON_OFFSET;

    rdzv_fail_openssl(RDZV_ERR_DENIED, "TLS");
    /* OpenSSL may have read no more than the header of a record. */
    if (memcmp(tls->first_bytes, RDZV_DAEMON_MAGIC, SSL3_RT_HEADER_LENGTH) == 0)
        return rdzv_fail(RDZV_ERR_DENIED,
                         "denied: we have a token, but the daemon has no key and speaks plain "
                         "text; start it with --key-file, or unset RDZV_TOKEN and RDZV_TOKEN_FILE");
    if (received.size == 0 || reason == SSL_AD_INTERNAL_ERROR)
        return RDZV_ERR_UNREACHABLE;
    if (tls->first_bytes[0] != SSL3_RT_HANDSHAKE && tls->first_bytes[0] != SSL3_RT_ALERT)
        return rdzv_fail(RDZV_ERR_PROTOCOL,
                         "not an rdzv daemon: it said \"%s\"; check the address and the port",
                         RDZV_ESCAPED(received));
    /* OpenSSL 3.0 reports a wrong key with the second alert, and later releases with the first. */
    if (reason == SSL_AD_DECRYPT_ERROR || reason == SSL_AD_ILLEGAL_PARAMETER)
        return rdzv_fail(RDZV_ERR_DENIED,
                         "denied: the daemon does not accept this token; it is damaged, or made "
                         "from another cluster key");
    return rdzv_fail(RDZV_ERR_DENIED,
                     "denied: what answered did not prove that it knows this token, so it is not "
                     "its daemon (%s); check the address and the port",
                     rdzv_errmsg());
}

/* Neither end sends close_notify: the protocol's own frames show whether the end was clean. */
static enum rdzv_status explain_failure(const struct rdzv_tls *tls, int error)
{
    char text[128];

    if (tls->at_end || error == SSL_ERROR_SYSCALL || error == SSL_ERROR_ZERO_RETURN) {
        ERR_clear_error();
        errno = tls->socket_error ? tls->socket_error : ECONNRESET;
        return rdzv_fail(RDZV_ERR_UNREACHABLE, "%s",
                         tls->socket_error ? strerror_r(errno, text, sizeof(text))
                                           : "the other side closed the connection");
    }
    if (!tls->is_authenticated)
        return tls->claim ? explain_to_server(tls) : explain_to_client(tls);
    /* A record was corrupted in transit. Report a lost connection, since reconnecting helps. */
    rdzv_fail_openssl(RDZV_ERR_UNREACHABLE, "TLS");
    errno = EBADMSG;
    return RDZV_ERR_UNREACHABLE;
}

/* A handshake fits in any socket's buffer, so SSL_ERROR_WANT_WRITE counts as a failure. */
enum rdzv_status rdzv_tls_handshake(struct rdzv_tls *tls)
{
    ERR_clear_error();
    tls->read_budget = tls->preface.size > 0 ? 0 : RDZV_TLS_HANDSHAKE_MAX - tls->handshake_size;

    int error = SSL_get_error(tls->ssl, SSL_do_handshake(tls->ssl));
    /* With resumption off, "reused" means that the key was used, and no certificate. */
    tls->is_authenticated = error == SSL_ERROR_NONE && SSL_session_reused(tls->ssl);
    if (tls->is_authenticated ||
        (error == SSL_ERROR_WANT_READ && tls->handshake_size < RDZV_TLS_HANDSHAKE_MAX))
        return RDZV_OK;
    return explain_failure(tls, error);
}

enum rdzv_status rdzv_tls_read(struct rdzv_tls *tls, void *into, size_t capacity, size_t *received)
{
    size_t size;

    *received = 0;
    ERR_clear_error();
    if (!tls->is_authenticated) {
        enum rdzv_status status = rdzv_tls_handshake(tls);

        if (!tls->is_authenticated)
            return status;
    }

    /* OpenSSL has buffered less than one record, so with this budget all the plain text fits. */
    tls->read_budget = capacity - SSL3_RT_MAX_PACKET_SIZE;
    while (SSL_read_ex(tls->ssl, (char *)into + *received, capacity - *received, &size)) {
        *received += size;
        if (tls->read_budget == 0 && !SSL_has_pending(tls->ssl))
            return RDZV_OK;
    }

    int error = SSL_get_error(tls->ssl, 0);
    if (error == SSL_ERROR_WANT_READ)
        return RDZV_OK;
    if (*received == 0)
        return explain_failure(tls, error);
    /* Deliver the data first. The shutdown makes the socket readable, so the next read fails. */
    ERR_clear_error();
    shutdown(tls->fd, SHUT_RD);
    return RDZV_OK;
}

ssize_t rdzv_tls_write(struct rdzv_tls *tls, const void *bytes, size_t size)
{
    size_t done = 0;
    size_t step;

    ERR_clear_error();
    while (done < size && SSL_write_ex(tls->ssl, (const char *)bytes + done, size - done, &step))
        done += step;
    if (done == size)
        return (ssize_t)done;

    bool is_full = SSL_get_error(tls->ssl, 0) == SSL_ERROR_WANT_WRITE;
    ERR_clear_error();
    errno = is_full ? EAGAIN : tls->socket_error ? tls->socket_error : EPIPE;
    return done > 0 ? (ssize_t)done : -1;
}

/* SPDX-License-Identifier: MIT */
/* Tests each end of the TLS handshake against plain OpenSSL, set up as other programs would. */
#include <openssl/ssl.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "tests/integration/security/site.h"

static struct rdzv_token the_token;

static unsigned offer_token(SSL *ssl, const char *hint, char *identity, unsigned identity_max,
                            unsigned char *key, unsigned key_max)
{
    (void)ssl, (void)hint;
    ck_assert(identity_max >= RDZV_IDENTITY_MAX && key_max >= RDZV_SECRET_SIZE);
    rdzv_identity_format(identity, &the_token);
    memcpy(key, the_token.secret, RDZV_SECRET_SIZE);
    return RDZV_SECRET_SIZE;
}

static SSL *new_ssl(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);
    SSL *ssl = SSL_new(context);

    ck_assert_ptr_nonnull(ssl);
    SSL_CTX_free(context);
    signal(SIGPIPE, SIG_IGN);
    return ssl;
}

static void free_ssl(SSL *ssl)
{
    close(SSL_get_wfd(ssl));
    SSL_free(ssl);
}

static SSL *dial(bool with_token)
{
    SSL *ssl = new_ssl(TLS_client_method());

    if (with_token)
        SSL_set_psk_client_callback(ssl, offer_token);
    ck_assert(SSL_set_fd(ssl, raw_connect(the_daemon.endpoint)));
    return ssl;
}

static void start_with_token(void)
{
    site_start(NULL);
    assert_ok(rdzv_token_parse(rdzv_str(create_job("a")), &the_token));
}

static void exchange_greetings(SSL *ssl)
{
    uint8_t greeting[RDZV_GREETING_SIZE];

    rdzv_greeting_encode(greeting, RDZV_CLIENT_MAGIC, RDZV_PROTOCOL_VERSION);
    ck_assert_int_eq(SSL_write(ssl, greeting, sizeof(greeting)), sizeof(greeting));
    ck_assert_int_eq(SSL_read(ssl, greeting, sizeof(greeting)), sizeof(greeting));
    ck_assert_mem_eq(greeting, RDZV_DAEMON_MAGIC, RDZV_MAGIC_SIZE);
}

START_TEST(any_client_with_the_key_gets_forward_secrecy_and_no_ticket)
{
    EVP_PKEY *share = NULL;

    start_with_token();

    SSL *ssl = dial(true);
    SSL_set_options(ssl, SSL_OP_ALLOW_NO_DHE_KEX);
    ck_assert_int_eq(SSL_connect(ssl), 1);
    ck_assert_int_eq(SSL_version(ssl), TLS1_3_VERSION);
    ck_assert(SSL_get_peer_tmp_key(ssl, &share));

    exchange_greetings(ssl);
    ck_assert(!SSL_SESSION_has_ticket(SSL_get_session(ssl)));
    EVP_PKEY_free(share);
    free_ssl(ssl);
}
END_TEST

START_TEST(a_handshake_that_would_skip_the_key_fails)
{
    start_with_token();

    SSL *without_key = dial(false);
    SSL *with_other_hash = dial(true);
    SSL *with_old_version = dial(true);

    ck_assert(SSL_set_ciphersuites(with_other_hash, "TLS_AES_256_GCM_SHA384"));
    ck_assert(SSL_set_max_proto_version(with_old_version, TLS1_2_VERSION));
    ck_assert_int_le(SSL_connect(without_key), 0);
    ck_assert_int_le(SSL_connect(with_other_hash), 0);
    ck_assert_int_le(SSL_connect(with_old_version), 0);
    process_wait_line(the_daemon.process, "it began TLS with no token of rdzv's");
    free_ssl(without_key);
    free_ssl(with_other_hash);
    free_ssl(with_old_version);
}
END_TEST

static void use_new_certificate(SSL *ssl)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = X509_new();

    ck_assert(key && certificate && X509_gmtime_adj(X509_getm_notBefore(certificate), 0) &&
              X509_gmtime_adj(X509_getm_notAfter(certificate), 3600) &&
              X509_set_pubkey(certificate, key) && X509_sign(certificate, key, EVP_sha256()));
    ck_assert(SSL_use_certificate(ssl, certificate) && SSL_use_PrivateKey(ssl, key));
    X509_free(certificate);
    EVP_PKEY_free(key);
}

static struct process *set_at(const char *endpoint)
{
    return cli_start("-e", endpoint, "-t", "never", "--token-file", new_key_file(), "set", "k",
                     "v");
}

START_TEST(a_client_refuses_an_impostor_with_a_certificate)
{
    struct listener listener = raw_listen();
    struct process *client = set_at(listener.endpoint);
    SSL *impostor = new_ssl(TLS_server_method());

    use_new_certificate(impostor);
    ck_assert(SSL_set_fd(impostor, raw_accept(&listener)));
    ck_assert_int_le(SSL_accept(impostor), 0);
    assert_complains(client, 5, "did not prove that it knows this token");
    free_ssl(impostor);
    close(listener.fd);
}
END_TEST

START_TEST(a_client_with_a_token_never_falls_back_to_plain_text)
{
    the_daemon = daemon_start(NULL);
    assert_complains(set_at(the_daemon.endpoint), 5, "the daemon has no key and speaks plain text");
    process_wait_line(the_daemon.process, "it began TLS, as a client with a token does");
    assert_cli("", "-e", the_daemon.endpoint, "keys");
}
END_TEST

START_TEST(a_client_with_a_token_names_a_foreign_service)
{
    struct listener listener = raw_listen();
    struct process *client = set_at(listener.endpoint);
    int fd = raw_accept(&listener);

    ck_assert(raw_write(fd, "SSH-2.0-\x1b\r\n", 11));
    assert_complains(client, 4, "not an rdzv daemon: it said \"SSH-2.0-\\x1b");
    close(fd);
    close(listener.fd);
}
END_TEST

/* A replayed ClientHello is valid, but whoever replays it cannot finish the handshake. */
START_TEST(stalled_handshakes_make_way_for_a_real_one)
{
    int copies[300];
    uint8_t record[RDZV_TLS_HANDSHAKE_MAX];
    struct listener listener = raw_listen();

    site_start(ARGS("--greeting-timeout", "1h"));

    struct process *original =
        cli_start("-e", listener.endpoint, "--token-file", the_site.key_file, "status");
    int fd = raw_accept(&listener);
    ssize_t size = recv(fd, record, sizeof(record), 0);
    ck_assert_int_gt(size, 0);
    process_free(original);

    for (size_t i = 0; i < ARRAY_SIZE(copies); i++) {
        copies[i] = raw_connect(the_daemon.endpoint);
        ck_assert(raw_write(copies[i], record, (size_t)size));
        /* The first 256 copies take every handshake slot, in this order. */
        if (i < 256)
            ck_assert_int_eq(recv(copies[i], &(char){0}, 1, MSG_PEEK), 1);
    }
    assert_prints(token_cli(first_line(the_site.key_file), "add", "n", "1"), 0, "1\n");
    process_wait_line(the_daemon.process, "it stalled in its TLS handshake");
    raw_await_close(copies[0]);
    for (size_t i = 1; i < ARRAY_SIZE(copies); i++)
        close(copies[i]);
    close(fd);
    close(listener.fd);
}
END_TEST

static void send_first_record(SSL *ssl)
{
    ck_assert(SSL_set1_groups_list(ssl, "P-256")); /* Another group might cost a round trip. */
    SSL_set0_rbio(ssl, BIO_new(BIO_s_mem()));
    ck_assert_int_eq(SSL_get_error(ssl, SSL_connect(ssl)), SSL_ERROR_WANT_READ);
    ck_assert(SSL_set_rfd(ssl, SSL_get_wfd(ssl)));
}

/* A client with no job is in the same flow of the fair queue as new connections. */
static int connect_admin(size_t number)
{
    const uint8_t id[RDZV_CLIENT_ID_SIZE] = {(uint8_t)number};

    return raw_client_with(the_site.socket,
                           &(struct rdzv_hello){.client_id = {id, sizeof(id)}, .connection = 1});
}

static void send_heartbeats(int fd)
{
    struct rdzv_buffer out = {0};

    while (out.size < 100000)
        rdzv_wire_request_encode(&out, &(struct rdzv_wire_request){.op = RDZV_OP_HEARTBEAT});
    ck_assert(raw_write(fd, out.data, out.size));
    rdzv_buffer_free(&out);
}

START_TEST(a_handshake_that_waits_in_the_queue_has_not_stalled)
{
    SSL *begun[256];
    int crowd[28]; /* With two more, few enough for libevent to see them all at once. */

    site_start(ARGS("--greeting-timeout", "1h"));
    assert_ok(rdzv_token_parse(rdzv_str(create_job("a")), &the_token));

    SSL *newcomer = dial(true);
    for (size_t i = 0; i < ARRAY_SIZE(begun); i++) {
        begun[i] = dial(true);
        send_first_record(begun[i]);
        ck_assert_int_eq(recv(SSL_get_fd(begun[i]), &(char){0}, 1, MSG_PEEK), 1);
    }
    assert_complains(admin_cli("-j", "a", "-t", "1s", "wait", "key"), 3, "missing key");
    for (size_t i = 0; i < ARRAY_SIZE(crowd); i++)
        crowd[i] = connect_admin(i);

    daemon_hold(&the_daemon);
    send_first_record(newcomer);
    for (size_t i = 0; i < ARRAY_SIZE(crowd); i++)
        send_heartbeats(crowd[i]);
    ck_assert_int_eq(SSL_connect(begun[0]), 1);
    daemon_let_go(&the_daemon);

    exchange_greetings(begun[0]);
    exchange_greetings(newcomer);
    free_ssl(newcomer);
    for (size_t i = 0; i < ARRAY_SIZE(begun); i++)
        free_ssl(begun[i]);
}
END_TEST

START_TEST(newer_handshakes_overtake_those_with_less_time_left)
{
    SSL *clients[28]; /* Few enough for libevent to see them all at once. */
    int poller = epoll_create1(EPOLL_CLOEXEC);
    uint32_t overtaken = 0;

    site_start(ARGS("--greeting-timeout", "1h"));
    assert_ok(rdzv_token_parse(rdzv_str(create_job("a")), &the_token));
    for (uint32_t i = 0; i < ARRAY_SIZE(clients); i++) {
        struct epoll_event answer = {.events = EPOLLIN | EPOLLONESHOT, .data.u32 = i};

        clients[i] = dial(true);
        ck_assert_int_eq(epoll_ctl(poller, EPOLL_CTL_ADD, SSL_get_fd(clients[i]), &answer), 0);
    }
    daemon_hold(&the_daemon);
    for (size_t i = 0; i < ARRAY_SIZE(clients); i++)
        send_first_record(clients[i]);
    daemon_let_go(&the_daemon);

    /* epoll reports sockets in the order in which they became ready. */
    for (uint32_t i = 0; i < ARRAY_SIZE(clients); i++) {
        struct epoll_event answer;

        ck_assert_int_eq(epoll_wait(poller, &answer, 1, PROCESS_WAIT_MS), 1);
        overtaken += answer.data.u32 < i;
        free_ssl(clients[answer.data.u32]);
    }
    ck_assert_uint_gt(overtaken, 0);
}
END_TEST

START_TEST(little_input_and_little_time_come_before_the_proof)
{
    static const uint8_t endless[RDZV_TLS_HANDSHAKE_MAX] = {22, 3, 1, 0x0f, 0, 1, 0, 0x0e, 0xfc};
    static const uint8_t boastful[] = {22, 3, 1, 0, 4, 1, 1, 0xff, 0xff};
    const struct {
        struct rdzv_bytes bytes;
        const char *complaint;
    } cases[] = {
        {{endless, sizeof(endless)}, "4096 bytes or more before its TLS handshake"},
        {{boastful, sizeof(boastful)}, "record of 4 bytes, for a message of 131071"},
        {{endless, 100}, "greeting-timeout of 500ms"},
    };

    site_start(ARGS("--greeting-timeout", "500ms"));
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        int fd = raw_connect(the_daemon.endpoint);

        ck_assert(raw_write(fd, cases[i].bytes.data, cases[i].bytes.size));
        raw_await_close(fd);
        process_wait_line(the_daemon.process, cases[i].complaint);
    }
}
END_TEST

void add_handshake_tests(Suite *suite)
{
    add_site_case(suite, "handshake",
                  TESTS(any_client_with_the_key_gets_forward_secrecy_and_no_ticket,
                        a_handshake_that_would_skip_the_key_fails,
                        a_client_refuses_an_impostor_with_a_certificate,
                        a_client_with_a_token_never_falls_back_to_plain_text,
                        a_client_with_a_token_names_a_foreign_service,
                        stalled_handshakes_make_way_for_a_real_one,
                        a_handshake_that_waits_in_the_queue_has_not_stalled,
                        newer_handshakes_overtake_those_with_less_time_left,
                        little_input_and_little_time_come_before_the_proof));
}

/* SPDX-License-Identifier: MIT */
/* A daemon with a key, as a shared head node runs it, and the people who use it. */
#pragma once

#include <sys/socket.h>

#include "common/tls.h"
#include "tests/integration/client/cli.h"
#include "tests/integration/client/raw.h"

/* User and group IDs that need no entry in /etc/passwd or /etc/group. */
enum {
    ALICE = 61001,
    BOB = 61002,
    OPERATORS = 61100
};

/** The test's daemon is the_daemon, whose endpoint is TCP. */
extern struct site {
    const char *key_file;
    const char *socket; /* As an endpoint. */
    const char *folder; /* Other users can enter it, and it holds a store-cli for them. */
} the_site;

/** Start the daemon, with a new key. The case's fixture stops it. */
void site_start(const char *const *flags);
void site_start_with(const char *const *flags, const struct process_options *options);

void add_site_case(Suite *suite, const char *name, const TTest *const *tests);

/** Add a case whose tests switch to other users. Without that right, they count as skipped. */
void add_root_case(Suite *suite, const char *name, const TTest *const *tests);

/** Run store-cli on the Unix socket, as this process's user, who is an admin there. */
#define admin_cli(...) cli_start("-e", the_site.socket, __VA_ARGS__)

/** Run store-cli over TCP. */
#define token_cli(token, ...)                                              \
    process_start(ARGS(STORE_CLI, "-e", the_daemon.endpoint, __VA_ARGS__), \
                  &(struct process_options){.env = ARGS(formatted("RDZV_TOKEN=%s", token))})

/** Run store-cli on the Unix socket as another user. */
#define user_cli(user, ...) \
    start_as(user, user, user, ARGS(the_site_cli(), "-e", the_site.socket, __VA_ARGS__), NULL)

/** A copy of a built program that other users can run. */
const char *shared_program(const char *path);

const char *the_site_cli(void);

/** @param extra_group The only supplementary group. */
struct process *start_as(uid_t user, gid_t group, gid_t extra_group, const char *const *argv,
                         const char *const *env);

/** Require that a program succeeds, and release it. Its output lives until the test ends. */
const char *output_of(struct process *process);

/** The value of @p name in the output of "job create" or "job env". */
const char *exported(const char *exports, const char *name);

/** Create a job as an admin, and return its token. */
const char *create_job(const char *name);

/** A new cluster key's file. */
const char *new_key_file(void);

/** A file's first line. */
const char *first_line(const char *path);

/** A connected client of the job that @p token is for. */
struct rdzv_client *client_with(const char *token, const char *endpoint);

/** A field of "store-cli status --json". */
long long status_field(const char *name);

/** A minimal TLS client, whose frames the test builds itself. */
struct tls_client {
    struct rdzv_token token;
    struct rdzv_tls tls;
};

/** Enter the job of @p token on a blocking socket. */
struct tls_client *tls_client_new(const char *token);

/** The same, as an admin client: it enters no job. */
struct tls_client *tls_manager_new(const char *token);

void tls_client_send(struct tls_client *client, const struct rdzv_wire_request *request);
void tls_client_free(struct tls_client *client);

/* One for each file. */
void add_child_tests(Suite *suite);
void add_closed_stream_tests(Suite *suite);
void add_flood_tests(Suite *suite);
void add_handing_on_tests(Suite *suite);
void add_handshake_tests(Suite *suite);
void add_key_tests(Suite *suite);
void add_keyless_tests(Suite *suite);
void add_limit_tests(Suite *suite);
void add_neighbour_tests(Suite *suite);
void add_slurm_tests(Suite *suite);
void add_stream_tests(Suite *suite);
void add_text_tests(Suite *suite);
void add_token_tests(Suite *suite);
void add_user_tests(Suite *suite);

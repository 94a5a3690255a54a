/* SPDX-License-Identifier: MIT */
/* The test program of credentials, limits and strangers. CK_RUN_CASE picks one file's tests. */
#include "tests/integration/security/site.h"

#include <grp.h>
#include <jansson.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/io.h"

enum {
    FLAGS_MAX = 32
};

struct site the_site;

static struct {
    uid_t user;
    gid_t group, extra_group;
} next_child;

const char *output_of(struct process *process)
{
    assert_exits(process, 0);

    const char *output = formatted("%s", process->out);
    process_free(process);
    return output;
}

const char *new_key_file(void)
{
    const char *path = temp_path("cluster.key");

    assert_cli("", "keygen", path);
    return path;
}

const char *first_line(const char *path)
{
    char *text = read_file(path, NULL);
    const char *line = formatted("%.*s", (int)strcspn(text, "\n"), text);

    free(text);
    return line;
}

static void make_folder(void)
{
    the_site.folder = temp_folder();
    ck_assert_int_eq(chmod(temp_root(), 0711), 0);
    ck_assert_int_eq(chmod(the_site.folder, 0755), 0);
}

void site_start_with(const char *const *flags, const struct process_options *options)
{
    make_folder();
    the_site.key_file = new_key_file();
    the_site.socket = formatted("unix:%s/socket", the_site.folder);

    const char *all[FLAGS_MAX] = {"--listen",   "127.0.0.1:0",     "--listen",      the_site.socket,
                                  "--key-file", the_site.key_file, "--torch-ports", "any"};
    for (size_t count = 8; flags && *flags; count++) {
        ck_assert_uint_lt(count, FLAGS_MAX - 1);
        all[count] = *flags++;
    }
    the_daemon = daemon_start_with(all, options);
}

void site_start(const char *const *flags)
{
    site_start_with(flags, NULL);
}

static void stop_daemon(void)
{
    if (the_daemon.process)
        daemon_stop(&the_daemon);
}

static void add_case(Suite *suite, const char *name, const TTest *const *tests, SFun set_up)
{
    TCase *tcase = suite_add_case(suite, name);

    tcase_add_checked_fixture(tcase, set_up, stop_daemon);
    for (; *tests; tests++)
        tcase_add_test(tcase, *tests);
}

void add_site_case(Suite *suite, const char *name, const TTest *const *tests)
{
    add_case(suite, name, tests, NULL);
}

/* Being root is not enough, in a user namespace that maps nobody else. */
static bool can_become_others(void)
{
    int status = 1;
    pid_t child = fork();

    if (child == 0)
        _exit(setgroups(0, NULL) != 0 || setgid(OPERATORS) != 0 || setuid(ALICE) != 0);
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static void prepare_for_others(void)
{
    if (!can_become_others())
        skip_test("acting as other users needs root");
    make_folder();
}

void add_root_case(Suite *suite, const char *name, const TTest *const *tests)
{
    add_case(suite, name, tests, prepare_for_others);
}

/* The build may lie where other users cannot go. */
const char *shared_program(const char *path)
{
    const char *copy = formatted("%s/%s", the_site.folder, basename(path));

    if (access(copy, X_OK) != 0)
        output_of(process_start(ARGS("install", path, copy), NULL));
    return copy;
}

const char *the_site_cli(void)
{
    return shared_program(STORE_CLI);
}

static void become_next_child(void)
{
    if (setgroups(1, &next_child.extra_group) != 0 || setgid(next_child.group) != 0 ||
        setuid(next_child.user) != 0)
        abort();
}

struct process *start_as(uid_t user, gid_t group, gid_t extra_group, const char *const *argv,
                         const char *const *env)
{
    next_child.user = user;
    next_child.group = group;
    next_child.extra_group = extra_group;
    return process_start(argv, &(struct process_options){.env = env, .prepare = become_next_child});
}

const char *exported(const char *exports, const char *name)
{
    const char *start = formatted("export %s='", name);

    assert_contains(exports, start);

    const char *value = strstr(exports, start) + strlen(start);
    return formatted("%.*s", (int)strcspn(value, "'"), value);
}

const char *create_job(const char *name)
{
    return exported(output_of(admin_cli("job", "create", name)), "RDZV_TOKEN");
}

struct rdzv_client *client_with(const char *token, const char *endpoint)
{
    struct rdzv_client_options options = RDZV_CLIENT_OPTIONS_INIT;
    struct rdzv_client *client;
    struct rdzv_token parsed;

    assert_ok(rdzv_token_parse(rdzv_str(token), &parsed));
    options.endpoint = endpoint;
    options.job = parsed.job;
    options.token = token;
    options.timeout_ms = PROCESS_WAIT_MS;
    assert_ok(rdzv_client_new(&options, &client));
    assert_ok(rdzv_client_connect(client));
    return client;
}

long long status_field(const char *name)
{
    json_t *status = json_loads(output_of(admin_cli("status", "--json")), 0, NULL);

    ck_assert(json_is_integer(json_object_get(status, name)));

    long long value = json_integer_value(json_object_get(status, name));
    json_decref(status);
    return value;
}

void tls_client_send(struct tls_client *client, const struct rdzv_wire_request *request)
{
    struct rdzv_buffer frame = {0};

    rdzv_wire_request_encode(&frame, request);
    ck_assert_int_eq(rdzv_tls_write(&client->tls, frame.data, frame.size), frame.size);
    rdzv_buffer_free(&frame);
}

static void say_hello(struct tls_client *client, const char *job)
{
    static uint8_t answer[RDZV_TLS_READ_MIN];
    uint8_t id[RDZV_CLIENT_ID_SIZE];
    uint8_t greeting[RDZV_GREETING_SIZE];
    const struct rdzv_hello hello = {
        .client_id = {id, sizeof(id)}, .connection = 1, .job = rdzv_str(job)};
    size_t size = 0;

    ck_assert(rdzv_random_bytes(id, sizeof(id)));
    rdzv_greeting_encode(greeting, RDZV_CLIENT_MAGIC, RDZV_PROTOCOL_VERSION);
    ck_assert_int_eq(rdzv_tls_write(&client->tls, greeting, sizeof(greeting)), sizeof(greeting));
    tls_client_send(client, &(struct rdzv_wire_request){.op = RDZV_OP_HELLO, .hello = hello});
    for (size_t total = 0; total < RDZV_GREETING_SIZE + RDZV_REPLY_HEADER_SIZE; total += size)
        assert_ok(rdzv_tls_read(&client->tls, answer, sizeof(answer), &size));
}

static struct tls_client *handshake(const char *token)
{
    struct tls_client *client = calloc(1, sizeof(*client));
    SSL_CTX *context;

    ck_assert_ptr_nonnull(client);
    assert_ok(rdzv_token_parse(rdzv_str(token), &client->token));
    client->tls = (struct rdzv_tls){.fd = raw_connect(the_daemon.endpoint), .own = &client->token};
    ck_assert_int_eq(setsockopt(client->tls.fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)),
                     0);
    assert_ok(rdzv_tls_context_new(false, &context));
    assert_ok(rdzv_tls_open(&client->tls, context));
    rdzv_tls_context_free(context);
    while (!client->tls.is_authenticated)
        assert_ok(rdzv_tls_handshake(&client->tls));
    return client;
}

struct tls_client *tls_client_new(const char *token)
{
    struct tls_client *client = handshake(token);

    say_hello(client, client->token.job);
    return client;
}

struct tls_client *tls_manager_new(const char *token)
{
    struct tls_client *client = handshake(token);

    say_hello(client, "");
    return client;
}

void tls_client_free(struct tls_client *client)
{
    rdzv_tls_close(&client->tls);
    close(client->tls.fd);
    free(client);
}

int main(void)
{
    Suite *suite = suite_create("security");

    add_key_tests(suite);
    add_token_tests(suite);
    add_handshake_tests(suite);
    add_stream_tests(suite);
    add_user_tests(suite);
    add_keyless_tests(suite);
    add_handing_on_tests(suite);
    add_closed_stream_tests(suite);
    add_limit_tests(suite);
    add_neighbour_tests(suite);
    add_child_tests(suite);
    add_flood_tests(suite);
    add_text_tests(suite);
    add_slurm_tests(suite);
    return suite_run(suite);
}

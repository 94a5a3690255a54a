/* SPDX-License-Identifier: MIT */
/* What each credential opens over TCP, and what it does not. */
#include <stdlib.h>
#include <unistd.h>

#include "tests/integration/security/site.h"

#define assert_denied(program) assert_complains(program, 5, "denied")

/* The job "a", whose key "secret" holds "kept". */
static const char *start_with_victim(void)
{
    site_start(NULL);

    const char *token = create_job("a");
    assert_prints(token_cli(token, "-j", "a", "set", "secret", "kept"), 0, "");
    return token;
}

/* With no deadline, a denial that is retried would hang. An empty variable counts as unset. */
static void assert_locked_out(const char *token, const char *complaint)
{
    struct process *get = token_cli(token, "-t", "never", "-j", "a", "get", "secret");

    process_wait(get);
    ck_assert_str_eq(get->out, "");
    assert_complains(get, 5, complaint);
    assert_complains(token_cli(token, "-t", "never", "-j", "a", "set", "secret", "x"), 5,
                     complaint);
    assert_denied(token_cli(token, "job", "show", "a"));
    assert_denied(token_cli(token, "job", "env", "a"));
    assert_denied(token_cli(token, "job", "reset", "a", "--force"));
    assert_prints(admin_cli("-j", "a", "get", "secret"), 0, "kept");
}

static const char *node_credential(void)
{
    const char *path = temp_path("node.token");

    assert_cli("", "keygen", "--node", path, "--token-file", the_site.key_file);
    return first_line(path);
}

START_TEST(no_token_is_refused)
{
    start_with_victim();
    assert_locked_out("", "has no token; set RDZV_TOKEN");
    process_wait_line(the_daemon.process, "its port takes only TLS");
}
END_TEST

START_TEST(plain_text_on_a_tls_port_runs_nothing_that_follows_its_hello)
{
    const struct rdzv_hello hello = {
        .client_id = rdzv_str("0123456789abcdef"), .connection = 1, .job = rdzv_str("a")};
    struct rdzv_buffer bytes = {0};
    uint8_t greeting[RDZV_GREETING_SIZE];

    start_with_victim();
    rdzv_greeting_encode(greeting, RDZV_CLIENT_MAGIC, RDZV_PROTOCOL_VERSION);
    rdzv_buffer_append(&bytes, greeting, sizeof(greeting));
    rdzv_wire_request_encode(&bytes,
                             &(struct rdzv_wire_request){.op = RDZV_OP_HELLO, .hello = hello});
    rdzv_wire_request_encode(&bytes, &(struct rdzv_wire_request){
                                         .op = RDZV_OP_DELETE, .id = 1, .key = rdzv_str("secret")});

    int fd = raw_connect(the_daemon.endpoint);
    ck_assert(raw_write(fd, bytes.data, bytes.size));
    raw_read(fd, greeting, sizeof(greeting));
    ck_assert_int_eq(raw_read_answer(fd).status, RDZV_ERR_DENIED);
    ck_assert_int_le(recv(fd, greeting, 1, 0), 0);
    assert_prints(admin_cli("-j", "a", "get", "secret"), 0, "kept");
    close(fd);
    rdzv_buffer_free(&bytes);
}
END_TEST

START_TEST(another_clusters_key_is_refused)
{
    start_with_victim();
    assert_locked_out(first_line(new_key_file()), "does not accept this token");
}
END_TEST

/* Identities travel in the clear, so anybody may know them. */
START_TEST(a_known_identity_without_its_key_is_refused)
{
    const char *token = start_with_victim();
    const char *secret = strrchr(create_job("b"), ':');
    int identity_length = (int)(strrchr(token, ':') - token);

    assert_locked_out(formatted("%.*s%s", identity_length, token, secret), "does not accept");
    process_wait_line(the_daemon.process, "claimed to be rdzv1:job:a:");
    assert_locked_out(formatted("rdzv1:admin%s", secret), "does not accept");
    assert_locked_out(formatted("rdzv1:node%s", secret), "does not accept");
}
END_TEST

START_TEST(another_jobs_token_is_refused)
{
    start_with_victim();

    const char *token = create_job("b");
    assert_locked_out(token, "may not enter the job \"a\"");
    assert_denied(token_cli(token, "-j", "default", "set", "in-default", "x"));
    assert_denied(token_cli(token, "-j", "unborn", "set", "k", "x"));
    ck_assert_int_eq(status_field("jobs"), 3);
}
END_TEST

START_TEST(a_destroyed_jobs_token_is_refused_even_if_the_name_is_used_again)
{
    const char *old = start_with_victim();

    assert_prints(admin_cli("job", "destroy", "a"), 0, "");
    assert_complains(token_cli(old, "-j", "a", "set", "k", "x"), 5, "this token's job is gone");
    assert_prints(token_cli(create_job("a"), "-j", "a", "set", "secret", "kept"), 0, "");
    assert_locked_out(old, "this token's job is gone");
}
END_TEST

START_TEST(a_jobs_token_runs_no_admin_command_beyond_its_job)
{
    const char *token = start_with_victim();

    assert_denied(token_cli(token, "status"));
    assert_denied(token_cli(token, "jobs"));
    assert_denied(token_cli(token, "job", "create", "b"));
    assert_denied(token_cli(token, "job", "create", "a", "--torch"));
    assert_denied(token_cli(token, "job", "destroy", "a"));
    assert_denied(token_cli(token, "job", "abort", "default"));
    ck_assert_int_eq(status_field("jobs"), 2);

    assert_contains(output_of(token_cli(token, "job", "show", "a")), "job a");
    assert_prints(token_cli(token, "job", "abort", "a"), 0, "");
    assert_prints(token_cli(token, "job", "reset", "a"), 0, "");
    assert_prints(token_cli(token, "-j", "a", "add", "secret", "1"), 0, "1\n");
}
END_TEST

START_TEST(the_cluster_key_does_everything_but_creates_no_job_by_accident)
{
    const char *token = start_with_victim();
    const char *key = first_line(the_site.key_file);

    assert_prints(token_cli(key, "-j", "a", "get", "secret"), 0, "kept");
    assert_prints(token_cli(key, "add", "in-default", "1"), 0, "1\n");
    ck_assert_str_eq(exported(output_of(token_cli(key, "job", "create", "a")), "RDZV_TOKEN"),
                     token);
    assert_complains(token_cli(key, "-j", "typo", "set", "k", "v"), 1, "there is no job \"typo\"");
    assert_prints(token_cli(key, "job", "destroy", "a"), 0, "");
}
END_TEST

START_TEST(a_node_fetches_slurms_tokens_and_does_nothing_more)
{
    start_with_victim();

    const char *node = node_credential();
    const char *token = create_job("slurm-7");
    ck_assert_str_eq(exported(output_of(token_cli(node, "job", "env", "slurm-7")), "RDZV_TOKEN"),
                     token);
    assert_locked_out(node, "may not enter");
    assert_denied(token_cli(node, "-j", "slurm-7", "get", "k"));
    assert_denied(token_cli(node, "job", "show", "slurm-7"));
    assert_denied(token_cli(node, "job", "destroy", "slurm-7"));
    assert_denied(token_cli(node, "job", "create", "slurm-8"));
    assert_denied(token_cli(node, "jobs"));
}
END_TEST

static struct process *get_with(const char *token_file, const char *const *env)
{
    return process_start(ARGS(STORE_CLI, "-e", the_daemon.endpoint, "-j", "a", "get", "secret",
                              token_file ? "--token-file" : NULL, token_file),
                         &(struct process_options){.env = env});
}

START_TEST(the_flag_beats_the_variable_which_beats_its_file)
{
    const char *token = start_with_victim();
    const char *path = temp_path("job.token");

    write_file(path, token, strlen(token));
    assert_prints(get_with(NULL, ARGS(formatted("RDZV_TOKEN_FILE=%s", path))), 0, "kept");
    assert_prints(
        get_with(NULL, ARGS(formatted("RDZV_TOKEN=%s", token), "RDZV_TOKEN_FILE=/absent")), 0,
        "kept");
    assert_prints(get_with(path, ARGS("RDZV_TOKEN=bad")), 0, "kept");
    assert_complains(get_with(NULL, ARGS("RDZV_TOKEN=bad")), 2, "RDZV_TOKEN: not a key or a token");
    assert_complains(get_with(NULL, ARGS("RDZV_TOKEN_FILE=/absent")), 2,
                     "RDZV_TOKEN_FILE: /absent");
}
END_TEST

START_TEST(no_secret_is_logged_or_reported)
{
    site_start(ARGS("--log-level", "debug"));
    ck_assert_int_eq(setenv("RDZV_LOG", "debug", 1), 0);

    const char *token = create_job("a");
    const char *key = first_line(the_site.key_file);
    struct process *runs[] = {
        token_cli(token, "-j", "a", "set", "k", "v"),
        token_cli(token, "job", "show", "a", "--json"),
        token_cli(token, "jobs"),
        token_cli(key, "jobs", "--json"),
        token_cli(formatted("x%s", token), "jobs"),
        token_cli("", "jobs", "--token-file", token),
        token_cli(formatted("rdzv1:node%s", strrchr(key, ':')), "jobs"),
        the_daemon.process,
    };
    for (size_t i = 0; i < ARRAY_SIZE(runs); i++) {
        if (runs[i] == the_daemon.process)
            process_wait_line(runs[i], "claimed to be rdzv1:node");
        else
            process_wait(runs[i]);

        const char *all = formatted("%s%s", runs[i]->out, runs[i]->err);
        ck_assert_str_ne(all, "");
        ck_assert_ptr_null(strstr(all, formatted("%.16s", strrchr(token, ':') + 1)));
        ck_assert_ptr_null(strstr(all, formatted("%.16s", strrchr(key, ':') + 1)));
        if (runs[i] != the_daemon.process)
            process_free(runs[i]);
    }
}
END_TEST

void add_token_tests(Suite *suite)
{
    add_site_case(
        suite, "tokens",
        TESTS(no_token_is_refused, plain_text_on_a_tls_port_runs_nothing_that_follows_its_hello,
              another_clusters_key_is_refused, a_known_identity_without_its_key_is_refused,
              another_jobs_token_is_refused,
              a_destroyed_jobs_token_is_refused_even_if_the_name_is_used_again,
              a_jobs_token_runs_no_admin_command_beyond_its_job,
              the_cluster_key_does_everything_but_creates_no_job_by_accident,
              a_node_fetches_slurms_tokens_and_does_nothing_more,
              the_flag_beats_the_variable_which_beats_its_file, no_secret_is_logged_or_reported));
}

/* SPDX-License-Identifier: MIT */
/* A job that misbehaves with a good token takes no more than its share. */
#include <signal.h>

#include "tests/integration/security/site.h"

enum {
    KIB = 1024,
    MIB = KIB * KIB,
};

static const char *create_job_of(const char *owner, const char *name)
{
    return exported(output_of(admin_cli("job", "create", name, "--owner", owner)), "RDZV_TOKEN");
}

static bool next_bytes_hold(struct tls_client *client, const char *text)
{
    static char bytes[RDZV_TLS_READ_MIN];
    size_t size = 0;

    while (size == 0)
        assert_ok(rdzv_tls_read(&client->tls, bytes, sizeof(bytes), &size));
    return memmem(bytes, size, text, strlen(text));
}

START_TEST(an_owners_jobs_and_their_tokens_share_their_clients)
{
    site_start(ARGS("--max-owner-clients", "2"));

    const char *token = create_job_of("1", "a");
    struct tls_client *rank = tls_client_new(token);
    struct tls_client *manager = tls_manager_new(create_job_of("1", "b"));

    assert_complains(token_cli(token, "-j", "a", "add", "n", "1"), 7, "max-owner-clients");
    assert_complains(token_cli(token, "job", "show", "a"), 7, "max-owner-clients");
    assert_prints(token_cli(create_job_of("2", "c"), "-j", "c", "add", "n", "1"), 0, "1\n");

    assert_prints(admin_cli("job", "destroy", "b"), 0, "");
    ck_assert(next_bytes_hold(manager, "job b ended"));
    assert_prints(token_cli(token, "-j", "a", "add", "n", "1"), 0, "1\n");
    tls_client_free(rank);
    tls_client_free(manager);
}
END_TEST

START_TEST(tokens_and_their_client_counts_outlast_an_upgrade)
{
    site_start(ARGS("--max-owner-clients", "1"));

    const char *of_default = create_job("default");
    const char *token = create_job_of("1", "a");
    struct tls_client *manager = tls_manager_new(create_job_of("1", "b"));

    ck_assert_int_eq(kill(the_daemon.process->pid, SIGUSR2), 0);
    process_wait_line(the_daemon.process, "upgrading in place");
    assert_prints(token_cli(of_default, "add", "n", "1"), 0, "1\n");
    assert_complains(token_cli(token, "-j", "a", "add", "n", "1"), 7, "max-owner-clients");
    assert_prints(admin_cli("job", "destroy", "b"), 0, "");
    assert_prints(token_cli(token, "-j", "a", "add", "n", "1"), 0, "1\n");
    tls_client_free(manager);
}
END_TEST

START_TEST(a_request_about_a_job_is_charged_to_that_job)
{
    uint8_t header[RDZV_REQUEST_HEADER_SIZE] = {0};

    site_start(ARGS("--max-job-memory", "1M"));

    struct tls_client *manager = tls_manager_new(create_job("a"));
    rdzv_store_u32(header, 2 * MIB);
    ck_assert_int_eq(rdzv_tls_write(&manager->tls, header, sizeof(header)), sizeof(header));
    ck_assert(next_bytes_hold(manager, "max-job-memory"));
    tls_client_free(manager);
}
END_TEST

START_TEST(answers_that_are_never_acknowledged_stop_at_the_limit)
{
    struct rdzv_wire_request request = {.op = RDZV_OP_JOB_ABORT, .key = {"a", 1}};

    site_start(ARGS("--max-job-memory", "64K"));

    const char *token = create_job("a");
    struct tls_client *manager = tls_manager_new(token);
    do {
        ck_assert_uint_lt(++request.id, 2000);
        tls_client_send(manager, &request);
    } while (!next_bytes_hold(manager, "max-job-memory"));
    assert_prints(token_cli(token, "job", "reset", "a"), 0, "");
    tls_client_free(manager);
}
END_TEST

void add_neighbour_tests(Suite *suite)
{
    add_site_case(suite, "neighbours",
                  TESTS(an_owners_jobs_and_their_tokens_share_their_clients,
                        tokens_and_their_client_counts_outlast_an_upgrade,
                        a_request_about_a_job_is_charged_to_that_job,
                        answers_that_are_never_acknowledged_stop_at_the_limit));
}

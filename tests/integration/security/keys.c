/* SPDX-License-Identifier: MIT */
/* The text of keys and tokens, their files, and what a daemon without a key refuses. */
#include <rdzv/server.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "tests/integration/security/site.h"
#include "tests/lib/random.h"

#define SECRET "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"
#define KEY "rdzv1:admin:" SECRET
#define JOB_IDENTITY "rdzv1:job:train-1.a:8000000000000abc"

#define rdzvd_start(...) process_start(ARGS(RDZVD, __VA_ARGS__), NULL)

static const char *file_with(const char *text, mode_t mode)
{
    const char *path = temp_path("secret");

    write_file(path, text, strlen(text));
    ck_assert_int_eq(chmod(path, mode), 0);
    return path;
}

/* Tokens outlive upgrades. The expected secret comes from Python's hmac module. */
START_TEST(derivation_never_changes)
{
    char text[RDZV_TOKEN_TEXT_MAX];
    struct rdzv_token key;
    struct rdzv_token token;

    assert_ok(rdzv_token_parse(rdzv_str(KEY), &key));
    ck_assert(rdzv_identity_parse(rdzv_str(JOB_IDENTITY), &token));
    assert_ok(rdzv_token_derive(&key, &token));
    ck_assert_str_eq(rdzv_token_format(text, &token), JOB_IDENTITY
                     ":138063d5eb22697070b659d99f5f226a114277b6200b7aa0c8e45d0aacc92521");
}
END_TEST

START_TEST(a_damaged_token_is_refused_unquoted_or_reads_back_exactly)
{
    char longest[RDZV_TOKEN_TEXT_MAX];
    struct rdzv_token token = {.kind = RDZV_TOKEN_JOB, .instance = UINT64_MAX};
    uint64_t random = random_seed();

    memset(token.job, 'j', RDZV_NAME_MAX);
    rdzv_token_format(longest, &token);
    assert_ok(rdzv_token_parse(rdzv_str(longest), &token));
    for (int i = 0; i < 20000; i++) {
        char damaged[RDZV_TOKEN_TEXT_MAX] = {0};
        char again[RDZV_TOKEN_TEXT_MAX];
        const char *whole = i % 2 ? KEY : longest;
        size_t size = i % 3 ? strlen(whole) : 1 + random_below(&random, strlen(whole));

        memcpy(damaged, whole, size);
        damaged[random_below(&random, size)] = (char)random_next(&random);
        if (rdzv_token_parse(rdzv_mem(damaged, size), &token) == RDZV_OK)
            ck_assert_str_eq(rdzv_token_format(again, &token), damaged);
        else
            ck_assert(!strstr(rdzv_errmsg(), "0001") && !strstr(rdzv_errmsg(), "jjjj"));
    }
}
END_TEST

START_TEST(keygen_writes_a_new_private_line_and_replaces_nothing)
{
    const char *path = new_key_file();
    const char *key = first_line(path);
    struct stat file;

    ck_assert_int_eq(stat(path, &file), 0);
    ck_assert_uint_eq(file.st_mode & ALLPERMS, 0600);
    ck_assert_int_eq(file.st_size, strlen(KEY "\n"));
    ck_assert_str_ne(first_line(new_key_file()), key);

    assert_cli_fails(7, "remove it first", "keygen", path);
    ck_assert_str_eq(first_line(path), key);
    assert_cli_fails(7, "No such file", "keygen", temp_path("absent/key"));
    assert_cli_fails(2, "needs the cluster key", "keygen", "--node", temp_path("node"));
}
END_TEST

START_TEST(a_key_file_as_editors_save_it_reads_the_same)
{
    char text[RDZV_TOKEN_TEXT_MAX];
    struct rdzv_token key;

    assert_ok(rdzv_token_read(file_with("\xef\xbb\xbf  " KEY " \r\n\r\n", 0400), &key));
    ck_assert_str_eq(rdzv_token_format(text, &key), KEY);
}
END_TEST

START_TEST(a_key_that_others_can_get_at_is_refused)
{
    static const mode_t modes[] = {0644, 0640, 0604, 0620, 0602};

    for (size_t i = 0; i < ARRAY_SIZE(modes); i++) {
        const char *path = file_with(KEY, modes[i]);

        assert_complains(rdzvd_start("--listen", "127.0.0.1:0", "--key-file", path), 2,
                         "chmod 600");
        assert_complains(rdzvd_start("--check-config", "--key-file", path), 2, "chmod 600");
        assert_cli_fails(2, "chmod 600", "keygen", "--node", temp_path("n"), "--token-file", path);
    }
}
END_TEST

START_TEST(a_wrong_key_file_is_named_and_never_quoted)
{
    const struct {
        const char *path, *complaint;
    } cases[] = {
        {temp_path("absent"), "absent: open it: No such file"},
        {temp_folder(), "Is a directory"},
        {file_with("", 0600), "secret: not a key"},
        {file_with(KEY "0", 0600), "secret: not a key"},
        {file_with(JOB_IDENTITY ":" SECRET, 0600), "holds a job's token"},
        {KEY, "where the path of its file belongs"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct process *daemon =
            rdzvd_start("--listen", "127.0.0.1:0", "--key-file", cases[i].path);

        process_wait(daemon);
        ck_assert_ptr_null(strstr(daemon->err, "0a0b0c"));
        assert_complains(daemon, 2, cases[i].complaint);
    }
    assert_complains(rdzvd_start("--check-config", "--admin-group", "no such group"), 2,
                     "admin-group: there is no group");
}
END_TEST

/* The refusal comes before listen(), and a check binds nothing: no port opens to other hosts. */
START_TEST(without_a_key_only_insecure_goes_beyond_loopback)
{
    const char *key = new_key_file();

    assert_complains(rdzvd_start("--listen", "0.0.0.0:0"), 2, "--insecure");
    assert_complains(rdzvd_start("--listen", "127.0.0.1:0", "--torch-listen", "0.0.0.0:0"), 2,
                     "--insecure");
    assert_complains(rdzvd_start("--check-config", "--listen", "[::]:0"), 2, "--insecure");
    assert_complains(rdzvd_start("--check-config", "--torch-listen", "192.0.2.1:1"), 2,
                     "--insecure");

    assert_prints(rdzvd_start("--check-config", "--listen", "0.0.0.0", "--insecure"), 0, "");
    assert_prints(rdzvd_start("--check-config", "--listen", "0.0.0.0", "--key-file", key), 0, "");
    assert_prints(rdzvd_start("--check-config", "--listen", "127.9.9.9", "--listen", "[::1]"), 0,
                  "");
}
END_TEST

START_TEST(the_embedded_server_takes_the_same_settings)
{
    const char *key = new_key_file();
    struct rdzv_server *server;

    assert_ok(rdzv_server_new(NULL, &server));
    assert_ok(rdzv_server_set(server, "listen", "0.0.0.0:0"));
    assert_fails(rdzv_server_start(server), RDZV_ERR_INVALID, "--insecure");
    rdzv_server_free(server);

    assert_ok(rdzv_server_new(NULL, &server));
    assert_ok(rdzv_server_set(server, "listen", "127.0.0.1:0"));
    assert_ok(rdzv_server_set(server, "key-file", key));
    assert_ok(rdzv_server_start(server));

    const char *endpoint = rdzv_server_endpoint(server, 0);
    assert_cli("1\n", "-e", endpoint, "--token-file", key, "add", "n", "1");
    assert_cli_fails(5, "has no token", "-e", endpoint, "add", "n", "1");
    rdzv_server_free(server);
}
END_TEST

void add_key_tests(Suite *suite)
{
    add_site_case(
        suite, "keys",
        TESTS(derivation_never_changes, a_damaged_token_is_refused_unquoted_or_reads_back_exactly,
              keygen_writes_a_new_private_line_and_replaces_nothing,
              a_key_file_as_editors_save_it_reads_the_same, a_key_that_others_can_get_at_is_refused,
              a_wrong_key_file_is_named_and_never_quoted,
              without_a_key_only_insecure_goes_beyond_loopback,
              the_embedded_server_takes_the_same_settings));
}

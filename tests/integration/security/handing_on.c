/* SPDX-License-Identifier: MIT */
/* A job's endpoint and token, as they pass through shells, files, launchers and other folders. */
#include <sched.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/integration/security/site.h"

/* In the script, $0 is store-cli. */
#define shell(script, ...) process_start(ARGS("sh", "-c", script, STORE_CLI, __VA_ARGS__), NULL)

static mode_t mode_of(const char *path)
{
    struct stat file;

    ck_assert_int_eq(stat(path, &file), 0);
    return file.st_mode & ALLPERMS;
}

START_TEST(an_eval_fails_with_the_status_of_store_cli)
{
    static const char script[] = "set -e; eval \"$(\"$0\" \"$@\")\"; echo carried on";

    site_start(NULL);
    assert_prints(shell(script, "-e", the_daemon.endpoint, "job", "create", "a"), 5, "");
    assert_prints(shell(script, "-e", the_site.socket, "job", "env", "a"), 1, "");
    assert_prints(shell(script, "-e", raw_bind().endpoint, "job", "create", "a"), 4, "");
    assert_prints(shell(script, "job", "create", "bad name"), 2, "");
    assert_prints(shell(script, "job", "create"), 2, "");
    assert_prints(shell(script, "job", "craete", "a"), 2, "");
    assert_prints(shell(script, "--tll", "1h", "job", "create", "a"), 2, "");
    assert_prints(shell(script, "-e", the_site.socket, "job", "create", "a"), 0, "carried on\n");

    /* An interactive shell must survive the failure, and other commands' output is data. */
    assert_prints(shell("eval \"$(\"$0\" job env)\" || echo \"$?\"", NULL), 0, "2\n");
    assert_prints(admin_cli("get", "job"), 1, "");
    assert_prints(admin_cli("job", "show", "absent"), 1, "");
}
END_TEST

START_TEST(a_file_that_gets_a_token_becomes_private)
{
    static const char script[] = "umask 0; file=$1; shift; \"$0\" \"$@\" >\"$file\"";
    const char *paths[] = {temp_path("create"), temp_path("env"), temp_path("json"),
                           temp_path("jobs")};

    site_start(NULL);
    assert_prints(shell(script, paths[0], "-e", the_site.socket, "job", "create", "a"), 0, "");
    assert_prints(shell(script, paths[1], "-e", the_site.socket, "job", "env", "a"), 0, "");
    assert_prints(shell(script, paths[2], "-e", the_site.socket, "job", "env", "a", "--json"), 0,
                  "");
    assert_prints(shell(script, paths[3], "-e", the_site.socket, "jobs"), 0, "");
    for (size_t i = 0; i < ARRAY_SIZE(paths); i++)
        ck_assert_uint_eq(mode_of(paths[i]), i < 3 ? 0600 : 0666);
    assert_prints(shell(". \"$1\" && \"$0\" add n 1", paths[0]), 0, "1\n");
}
END_TEST

START_TEST(a_file_that_cannot_be_made_private_gets_no_token)
{
    site_start(NULL);

    const char *path = formatted("%s/of-root", the_site.folder);
    write_file(path, "", 0);
    ck_assert_int_eq(chmod(path, 0666), 0);
    assert_complains(start_as(BOB, BOB, BOB,
                              ARGS("sh", "-c", "\"$0\" -e \"$1\" job create b >\"$2\"",
                                   the_site_cli(), the_site.socket, path),
                              NULL),
                     2, "cannot be made private");
    ck_assert_str_eq(first_line(path), "(exit 2)");
}
END_TEST

START_TEST(a_jobs_token_names_its_job)
{
    site_start(NULL);

    const char *token = create_job("a");
    const struct process_options with_token = {
        .env = ARGS(formatted("RDZV_TOKEN=%s", token), the_daemon.variable)};
    assert_prints(token_cli(token, "add", "n", "1"), 0, "1\n");
    assert_prints(process_start(ARGS(RDZV_RUN, "-n", "1", STORE_CLI, "add", "n", "1"), &with_token),
                  0, "2\n");
    assert_prints(admin_cli("-j", "a", "get", "n"), 0, "2");
    assert_complains(token_cli(token, "-j", "default", "keys"), 5, "set RDZV_JOB");

    struct process *second =
        process_start(ARGS(RDZV_RUN, "-n1", "--nodes=2", "--node-rank=1", "true"), &with_token);
    assert_prints(
        process_start(ARGS(RDZV_RUN, "-n1", "--nodes=2", "--node-rank=0", "true"), &with_token), 0,
        "");
    assert_prints(second, 0, "");
}
END_TEST

#define MOVING_RANK "sh", "-c", "cd / && exec \"$0\" add n 1", STORE_CLI
#define launch(...) process_start(ARGS(RDZV_RUN, "-n", "1", __VA_ARGS__), NULL)

/* For a test that changes its folder, after which a relative path to the build would be wrong. */
static void enter(const char *folder)
{
    char *build = realpath(built_path("."), NULL);

    ck_assert(build && setenv("RDZV_TEST_BUILDDIR", build, 1) == 0 && chdir(folder) == 0);
    free(build);
}

START_TEST(a_relative_socket_works_from_other_folders)
{
    enter(temp_folder());
    the_daemon = daemon_start(ARGS("--listen", "unix:socket"));
    assert_prints(
        shell("eval \"$(\"$0\" -e unix:socket job create a)\" && cd / && \"$0\" add n 1", NULL), 0,
        "1\n");
    assert_prints(launch("-e", "unix:socket", "-j", "a", MOVING_RANK), 0, "2\n");
    assert_prints(launch("--serve", "-e", "unix:served", MOVING_RANK), 0, "1\n");
}
END_TEST

START_TEST(ranks_find_a_socket_whose_whole_path_is_too_long)
{
    const char *deep = formatted("%s/%0108d", temp_folder(), 0);

    ck_assert_int_eq(mkdir(deep, 0700), 0);
    enter(deep);
    the_daemon = daemon_start(ARGS("--listen", "unix:socket"));
    assert_prints(launch("-e", "unix:socket", MOVING_RANK), 0, "1\n");
    assert_prints(launch("--serve", "-e", "unix:served", MOVING_RANK), 0, "1\n");
    process_wait_line(the_daemon.process, "works only from this folder");
}
END_TEST

START_TEST(a_client_finds_its_relative_socket_after_changing_folder)
{
    enter(temp_folder());
    the_daemon = daemon_start(ARGS("--listen", "unix:socket"));

    struct rdzv_client *client = new_client("unix:socket", 5000);
    ck_assert_int_eq(chdir("/"), 0);
    assert_ok(rdzv_client_connect(client));
    rdzv_client_free(client);
}
END_TEST

START_TEST(a_relative_token_file_works_from_other_folders)
{
    site_start(NULL);

    const char *token = create_job("a");
    enter(temp_folder());
    write_file("job.token", token, strlen(token));
    assert_prints(
        launch("-e", the_daemon.endpoint, "-j", "a", "--token-file", "job.token", MOVING_RANK), 0,
        "1\n");
    ck_assert_int_eq(setenv("RDZV_TOKEN_FILE", "job.token", 1), 0);
    assert_prints(launch("-e", the_daemon.endpoint, "-j", "a", MOVING_RANK), 0, "2\n");
}
END_TEST

/* As the kubelet does: root's file, in the group of the pod's fsGroup, on a read-only mount. */
static const char *mount_as_secret(mode_t mode)
{
    const char *folder = temp_folder();
    const char *path = formatted("%s/key", folder);

    ck_assert_int_eq(mount("secret", folder, "tmpfs", 0, "mode=755"), 0);
    assert_cli("", "keygen", path);
    ck_assert(chown(path, 0, OPERATORS) == 0 && chmod(path, mode) == 0);
    ck_assert_int_eq(mount(NULL, folder, NULL, MS_REMOUNT | MS_RDONLY, NULL), 0);
    return path;
}

START_TEST(the_advice_on_a_kubernetes_secret_can_be_followed)
{
    if (unshare(CLONE_NEWNS) != 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0)
        skip_test("no mount namespace can be made");

    const char *rdzvd = shared_program(RDZVD);
    const char *const *as_mounted =
        ARGS(rdzvd, "--check-config", "--key-file", mount_as_secret(0644));
    const char *const *as_advised =
        ARGS(rdzvd, "--check-config", "--key-file", mount_as_secret(0400));
    const char *const *with_group =
        ARGS(rdzvd, "--check-config", "--key-file", mount_as_secret(0440));

    assert_complains(process_start(as_mounted, NULL), 2, "defaultMode: 0400");
    assert_prints(process_start(as_advised, NULL), 0, "");
    assert_prints(process_start(with_group, NULL), 0, "");
    assert_prints(start_as(BOB, BOB, OPERATORS, with_group, NULL), 0, "");
}
END_TEST

void add_handing_on_tests(Suite *suite)
{
    add_site_case(suite, "handing_on",
                  TESTS(an_eval_fails_with_the_status_of_store_cli,
                        a_file_that_gets_a_token_becomes_private, a_jobs_token_names_its_job,
                        a_relative_socket_works_from_other_folders,
                        ranks_find_a_socket_whose_whole_path_is_too_long,
                        a_client_finds_its_relative_socket_after_changing_folder,
                        a_relative_token_file_works_from_other_folders));
    add_root_case(suite, "handing_on_as_others",
                  TESTS(a_file_that_cannot_be_made_private_gets_no_token,
                        the_advice_on_a_kubernetes_secret_can_be_followed));
}

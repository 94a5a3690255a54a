/* SPDX-License-Identifier: MIT */
/* Starts, kills and upgrades the daemon, and looks at its files. */
#include "tests/integration/durability/host.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/units.h"

struct host host;

static void set_up(void)
{
    char *rdzvd = realpath(RDZVD, NULL);

    host.program = temp_path("rdzvd");
    host.listen = formatted("unix:%s", temp_path("socket"));
    host.folder = temp_path("state");
    host.journal = formatted("%s/journal", host.folder);
    ck_assert(rdzvd && symlink(rdzvd, host.program) == 0);
    free(rdzvd);
}

static void tear_down(void)
{
    if (the_daemon.process)
        daemon_stop(&the_daemon);
}

struct process *launch(const struct process_options *options)
{
    const char *argv[16] = {host.program, "--torch-ports=any"};
    size_t count = 2;

    if (host.listen)
        argv[count++] = formatted("--listen=%s", host.listen);
    if (host.folder)
        argv[count++] = formatted("--state-dir=%s", host.folder);
    for (const char *const *flag = host.flags; flag && *flag; flag++) {
        ck_assert_uint_lt(count, ARRAY_SIZE(argv) - 1);
        argv[count++] = *flag;
    }
    return process_start(argv, options);
}

void adopt(struct process *rdzvd)
{
    the_daemon = (struct daemon){rdzvd, process_wait_line(rdzvd, "listening on "), NULL};
    process_wait_line(rdzvd, "ready");
    ck_assert_int_eq(setenv("RDZV_ENDPOINT", the_daemon.endpoint, 1), 0);
}

void boot(const char *const *flags)
{
    host.flags = flags;
    adopt(launch(NULL));
}

void crash_and_restart(void)
{
    ck_assert_msg(process_running(the_daemon.process), "it had died:\n%.1500s", daemon_log());
    daemon_kill(&the_daemon);
    adopt(launch(NULL));
}

const char *daemon_log(void)
{
    process_running(the_daemon.process);
    return the_daemon.process->err;
}

bool upgrade(void)
{
    uint64_t deadline = rdzv_now_ms() + PROCESS_WAIT_MS;
    size_t before = strlen(daemon_log());

    process_signal(the_daemon.process, SIGUSR2);
    for (;; usleep(1000)) {
        bool running = process_running(the_daemon.process);
        const char *news = the_daemon.process->err + before;

        ck_assert_msg(running && rdzv_now_ms() < deadline, "the upgrade never ended:\n%.1500s",
                      news);
        if (strstr(news, "\nready\n") || strstr(news, "not upgraded, and nothing has changed"))
            return strstr(news, "\nready\n") != NULL;
    }
}

void install_script(const char *commands)
{
    const char *script = formatted("#!/bin/sh\n%s\n", commands);

    unlink(host.program);
    write_file(host.program, script, strlen(script));
    ck_assert_int_eq(chmod(host.program, S_IRWXU), 0);
}

const char *run_cli(int status, const char *const *argv)
{
    struct process *cli = process_run(argv, NULL);

    assert_exits(cli, status);

    const char *text = formatted("%s", status == 0 ? cli->out : cli->err);
    process_free(cli);
    return text;
}

const char *variable_in(const char *lines, const char *name)
{
    const char *prefix = formatted("export %s='", name);

    assert_contains(lines, prefix);

    const char *value = strstr(lines, prefix) + strlen(prefix);
    return formatted("%.*s", (int)strcspn(value, "'"), value);
}

int port_in(const char *lines)
{
    return (int)strtol(variable_in(lines, "MASTER_PORT"), NULL, 10);
}

static struct stat examine(const char *path)
{
    struct stat file;

    ck_assert_msg(stat(path, &file) == 0, "there is no %s", path);
    return file;
}

size_t file_size(const char *path)
{
    return (size_t)examine(path).st_size;
}

/* The first new journal may come from a snapshot that was begun before this call. */
void await_compaction(void)
{
    static const char filler[256];
    struct rdzv_client *client = connected_client();

    for (int i = 0; i < 2; i++) {
        for (ino_t old = examine(host.journal).st_ino; examine(host.journal).st_ino == old;)
            assert_ok(rdzv_set(client, rdzv_str("filler"), rdzv_mem(filler, sizeof(filler))));
    }
    rdzv_client_free(client);
}

void keep_as(const char *path, const char *name)
{
    const char *folder = getenv("RDZV_TEST_KEEP");

    if (folder)
        run_cli(0, ARGS("cp", path, formatted("%s/%s", folder, name)));
}

const char *sample(int format, const char *name)
{
    return source_path(formatted("tests/integration/durability/format-%d/%s", format, name));
}

void write_sample_journal(void (*build)(const char *job), const char *name)
{
    static const char *flags[3] = {"--config"}; /* Later restarts use them too. */
    const char *config = flags[1] = temp_path("config");

    write_file(config, "compact-after = 1K\n", strlen("compact-after = 1K\n"));
    boot(flags);
    build("snapshot");
    await_compaction();
    write_file(config, "", 0);
    ck_assert(upgrade());
    build("commands");
    keep_as(host.journal, name);
}

int enter_as(const char *job, char name, uint64_t connection, uint16_t flags)
{
    const char id[RDZV_CLIENT_ID_SIZE] = {job[0], name};
    const struct rdzv_hello hello = {.client_id = {id, sizeof(id)},
                                     .connection = connection,
                                     .peer_timeout_ms = RDZV_NEVER,
                                     .job = rdzv_str(job),
                                     .host = rdzv_mem(&name, 1)};

    return raw_client_with_flags(the_daemon.endpoint, &hello, flags);
}

void install_journal(const char *path)
{
    size_t size;
    char *bytes = read_file(path, &size);

    ck_assert(mkdir(host.folder, S_IRWXU) == 0 || errno == EEXIST);
    write_file(host.journal, bytes, size);
    free(bytes);
}

int lock_as_another_machine(bool with_flock)
{
    const char *path = formatted("%s/lock.%s", host.folder, with_flock ? "flock" : "fcntl");
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, S_IRWXU);

    ck_assert_int_ge(fd, 0);
    if ((with_flock ? flock(fd, LOCK_EX | LOCK_NB) : lockf(fd, F_TLOCK, 0)) == 0)
        return fd;
    close(fd);
    return -1;
}

int64_t restarts_wanted(void)
{
    const char *text = getenv("RDZV_TEST_RESTARTS");
    int64_t count = 8;

    if (text)
        assert_ok(rdzv_parse_int(text, 1, INT32_MAX, &count));
    return count;
}

TCase *add_test(Suite *suite, const TTest *test, int runs)
{
    TCase *tcase = suite_add_case(suite, test->name);

    tcase_add_checked_fixture(tcase, set_up, tear_down);
    tcase_add_loop_test(tcase, test, 0, runs);
    return tcase;
}

/* SPDX-License-Identifier: MIT */
/* When a node's shared memory is taken, when it is refused, and that it always comes back. */
#include <glob.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/gpu/cases/batch.h"
#include "tests/integration/coll/host.h"

/** Describe the process's shared memory. @return How many such files it has open. */
static int stat_segment(pid_t pid, struct stat *out)
{
    char pattern[64], target[64];
    glob_t found;
    int count = 0;

    snprintf(pattern, sizeof(pattern), "/proc/%d/fd/*", (int)pid);
    expect(glob(pattern, 0, NULL, &found) == 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        ssize_t length = readlink(found.gl_pathv[i], target, sizeof(target));

        if (length > 11 && strncmp(target, "/memfd:rdzv", 11) == 0)
            count += stat(found.gl_pathv[i], out) == 0;
    }
    globfree(&found);
    return count;
}

/* The kernel frees a file with no name along with its last user, however that ends. */
static void require_only_nameless_shared_memory(pid_t pid)
{
    char *maps = read_file(formatted("/proc/%d/maps", (int)pid), NULL), *rest = maps;
    struct stat segment = {0};
    int shared = 0;

    for (const char *line; (line = strsep(&rest, "\n"));) {
        if (strstr(line, " rw-s ")) {
            assert_contains(line, "/memfd:rdzv (deleted)");
            shared++;
        }
    }
    free(maps);
    ck_assert_int_gt(shared, 0);
    ck_assert_int_eq(stat_segment(pid, &segment), 1);
    ck_assert_uint_eq(segment.st_nlink, 0);
}

START_TEST(no_shared_memory_object_outlives_a_killed_job)
{
    struct daemon daemon = daemon_start(NULL);
    struct settings settings = {.size = 3, .argument = ALL_TO_ALL};
    struct ranks ranks = job_start(&daemon, repeat_until_loss, settings, NULL);
    struct stat unused;

    job_await(&ranks, "running");
    for (int rank = 0; rank < ranks.size; rank++)
        require_only_nameless_shared_memory(ranks.process[rank]->pid);
    ck_assert_int_eq(stat_segment(daemon.process->pid, &unused), 0);
    for (int rank = 0; rank < ranks.size; rank++)
        ranks_kill(&ranks, rank);
    daemon_stop(&daemon);
}
END_TEST

static blkcnt_t segment_blocks(struct rank *self)
{
    struct stat segment = {0};

    daemon_barrier(self);
    expect(stat_segment(getpid(), &segment) == 1);
    daemon_barrier(self);
    return segment.st_blocks;
}

static void reserve_and_return(struct rank *self)
{
    blkcnt_t before = segment_blocks(self);
    struct stat unused;
    void *window;

    expect_ok(rdzv_window_alloc(self->comm, 8 << 20, &window));
    expect(segment_blocks(self) - before >= 2 * (8 << 20) / 512);
    expect_ok(rdzv_window_free(self->comm, window));
    expect(segment_blocks(self) == before);

    expect_ok(rdzv_comm_free(self->comm));
    self->comm = NULL;
    expect(stat_segment(getpid(), &unused) == 0);
}

START_TEST(a_window_is_reserved_at_once_and_given_back_when_freed)
{
    job_run(reserve_and_return, (struct settings){.size = 2}, NULL);
}
END_TEST

static void run_short(struct rank *self)
{
    struct rlimit limit = {16 << 20, 16 << 20};
    void *window;

    if (self->rank == 1)
        expect(setrlimit(RLIMIT_FSIZE, &limit) == 0);
    expect_error(rdzv_window_alloc(self->comm, 10 << 20, &window), RDZV_ERR_NOMEM,
                 "rank 1: the window needs 20971520 bytes");
    run_mixed_trials(self, 10);
}

START_TEST(too_little_shared_memory_is_reported_with_the_bytes_needed)
{
    job_run(run_short, (struct settings){.size = 2}, NULL);
}
END_TEST

static void fork_a_worker(struct rank *self)
{
    void *window;

    expect_ok(rdzv_window_alloc(self->comm, 8 << 20, &window));

    pid_t child = fork();
    expect(child >= 0);
    if (child == 0) {
        dprintf(STDOUT_FILENO, "child %d\n", (int)getpid());
        await_cue();
        _exit(0);
    }
    await_cue();
    expect(waitpid(child, NULL, 0) == child);
}

START_TEST(a_forked_child_holds_none_of_the_shared_memory)
{
    struct daemon daemon = daemon_start(NULL);
    const char *cue = temp_path("cue");
    struct ranks ranks =
        job_start(&daemon, fork_a_worker, (struct settings){.size = 2}, ARGS(cue_variable(cue)));
    struct stat unused;

    for (int rank = 0; rank < ranks.size; rank++) {
        pid_t child = (pid_t)strtol(process_wait_line(ranks.process[rank], "child "), NULL, 10);
        char *maps = read_file(formatted("/proc/%d/maps", (int)child), NULL);

        ck_assert_ptr_null(strstr(maps, "/memfd:rdzv"));
        ck_assert_int_eq(stat_segment(child, &unused), 0);
        free(maps);
    }
    give_cue(cue);
    ranks_finish(&ranks);
    daemon_stop(&daemon);
}
END_TEST

#define CGROUPS_V1 "/sys/fs/cgroup/memory"

/** Make a cgroup of 400 MiB below this process's own. @return Its folder. */
static const char *make_cgroup(void)
{
    char *list = read_file("/proc/self/cgroup", NULL);
    const char *own = strstr(list, ":memory:");

    ck_assert_ptr_nonnull(own);
    own += strlen(":memory:");

    const char *folder =
        formatted(CGROUPS_V1 "%.*s/rdzv-test-%d", (int)strcspn(own, "\n"), own, (int)getpid());
    free(list);
    ck_assert_int_eq(mkdir(folder, 0755), 0);
    write_file(formatted("%s/memory.limit_in_bytes", folder), "400M", 4);
    return folder;
}

/** Each rank's part would fit by itself. */
static void outgrow_the_cgroup(struct rank *self)
{
    void *window;

    write_file(formatted("%s/cgroup.procs", getenv("RDZV_TEST_CGROUP")), "0", 1);
    expect_error(rdzv_window_alloc(self->comm, 300 << 20, &window), RDZV_ERR_NOMEM,
                 "the window needs 629145600 bytes");
    expect(strstr(rdzv_errmsg(), "its memory cgroup has only"));
    daemon_barrier(self);
    expect_ok(rdzv_window_alloc(self->comm, 100 << 20, &window));
}

START_TEST(a_window_too_large_for_the_memory_cgroup_is_an_error_and_not_a_kill)
{
    if (access(CGROUPS_V1, W_OK) != 0)
        skip_test("no memory cgroup of version 1 can be made");

    const char *cgroup = make_cgroup();
    job_run(outgrow_the_cgroup, (struct settings){.size = 2},
            ARGS(formatted("RDZV_TEST_CGROUP=%s", cgroup)));
    ck_assert_int_eq(rmdir(cgroup), 0);
}
END_TEST

/** Version 2 allows no such child of a cgroup that has processes, so files stand in for it. */
static void outgrow_a_described_cgroup(struct rank *self)
{
    void *window;

    expect_error(rdzv_window_alloc(self->comm, 300 << 20, &window), RDZV_ERR_NOMEM,
                 "its memory cgroup has only 209715200 left");
    expect_ok(rdzv_window_alloc(self->comm, 150 << 20, &window));
}

START_TEST(a_limit_of_cgroups_version_2_counts_and_file_cache_is_room)
{
    static const char usage[] = "anon 7\ninactive_file 104857600\nactive_file 52428800\n";

    if (unshare(CLONE_NEWNS) != 0)
        skip_test("no mount namespace can be made");
    ck_assert_int_eq(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), 0);
    ck_assert_int_eq(mount("tmpfs", "/sys/fs/cgroup", "tmpfs", 0, NULL), 0);
    write_file("/sys/fs/cgroup/memory.max", "419430400\n", 10);
    write_file("/sys/fs/cgroup/memory.current", "367001600\n", 10);
    write_file("/sys/fs/cgroup/memory.stat", usage, strlen(usage));
    job_run(outgrow_a_described_cgroup, (struct settings){.size = 1}, NULL);
}
END_TEST

void add_shared_memory_cases(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "shared-memory");

    tcase_add_test(tcase, no_shared_memory_object_outlives_a_killed_job);
    tcase_add_test(tcase, a_window_is_reserved_at_once_and_given_back_when_freed);
    tcase_add_test(tcase, too_little_shared_memory_is_reported_with_the_bytes_needed);
    tcase_add_test(tcase, a_forked_child_holds_none_of_the_shared_memory);
    tcase_add_test(tcase, a_limit_of_cgroups_version_2_counts_and_file_cache_is_room);
    tcase_add_test(tcase, a_window_too_large_for_the_memory_cgroup_is_an_error_and_not_a_kill);
}

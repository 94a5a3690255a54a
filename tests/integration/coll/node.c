/* SPDX-License-Identifier: MIT */
/* What a communicator asks of its machine, what it leaves there, and what the daemon sees of it. */
#include <dlfcn.h>
#include <glob.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/clock.h"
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

    meet_outside(self);
    expect(stat_segment(getpid(), &segment) == 1);
    meet_outside(self);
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

/* Root could look into any process, so its capabilities go too. */
static void hide_from_the_others(struct rank *self)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    struct rdzv_comm_options options = comm_options(self);

    expect(syscall(SYS_capset, &header, none) == 0 && prctl(PR_SET_DUMPABLE, 0) == 0);
    meet_outside(self);
    expect_ok(rdzv_comm_new(self->world, &options, &self->comm));
    megabytes(self);
    expect(!dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD));
    meet_outside(self);
    expect(prctl(PR_SET_DUMPABLE, 1) == 0); /* LeakSanitizer has to look in. */
}

START_TEST(one_node_needs_neither_libfabric_nor_a_look_into_its_peers)
{
    job_run(hide_from_the_others, (struct settings){.size = 2, .no_comm = true}, NULL);
}
END_TEST

static void ask_for_cuda_things(struct rank *self)
{
    char bytes[8];

    expect_error(rdzv_barrier(self->comm, self->rank == 1 ? (void *)bytes : NULL), RDZV_ERR_INVALID,
                 "rank 1: a communicator on host memory takes no stream");
    expect_error(rdzv_window_register(self->comm, bytes, sizeof(bytes)), RDZV_ERR_UNSUPPORTED,
                 "use rdzv_window_alloc()");
    expect_error(rdzv_comm_set_transport(self->comm, RDZV_TRANSPORT_NCCL), RDZV_ERR_INVALID,
                 "needs CUDA memory");
}

START_TEST(what_is_only_for_cuda_is_refused)
{
    job_run(ask_for_cuda_things, (struct settings){.size = 2}, NULL);
}
END_TEST

static void oversleep(struct rank *self)
{
    struct rdzv_bytes key = rdzv_str("wake");
    char send[4] = "abc", recv[4];

    expect_ok(rdzv_all_to_all(self->comm, send, recv, 1, NULL));
    if (self->rank == 2)
        expect_ok(rdzv_wait(self->client, &key, 1, NULL, RDZV_DEFAULT_TIMEOUT));
    expect_ok(rdzv_all_to_all(self->comm, send, recv, 1, NULL));
}

START_TEST(job_show_names_the_rank_that_has_not_entered_an_all_to_all)
{
    struct daemon daemon = daemon_start(NULL);
    struct process_options options = {.env = ARGS(daemon.variable)};
    struct ranks ranks = job_start(&daemon, oversleep, (struct settings){.size = 4}, NULL);
    uint64_t deadline = rdzv_now_ms() + PROCESS_WAIT_MS;
    struct process *show = NULL;

    /* The daemon learns of it from heartbeats. */
    do {
        process_free(show);
        usleep(200000);
        show = process_run(ARGS(STORE_CLI, "job", "show", "default"), &options);
    } while (!strstr(show->out, "ranks 0-1,3 in all-to-all #2") && rdzv_now_ms() < deadline);

    assert_contains(show->out, "ranks 0-1,3 in all-to-all #2");
    assert_contains(show->out, formatted("pid %d) has not entered it", (int)ranks.process[2]->pid));
    assert_contains(show->out, "rank 2 (");
    process_free(show);

    show = process_run(ARGS(STORE_CLI, "set", "wake", "up"), &options);
    assert_exits(show, 0);
    process_free(show);
    ranks_finish(&ranks);
    daemon_stop(&daemon);
}
END_TEST

static void do_without_libraries(struct rank *self)
{
#ifdef HAVE_CUDA
    const char *no_driver = "cannot load the CUDA driver", *no_nccl = "rank 0: cannot load NCCL";
#else
    const char *no_driver = "built without CUDA", *no_nccl = no_driver;
#endif
    struct rdzv_comm_options options = RDZV_COMM_OPTIONS_INIT;
    struct ncclComm *nccl = (void *)self;
    char id[RDZV_NCCL_ID_SIZE];

    options.memory = RDZV_MEMORY_CUDA;
    expect_error(rdzv_comm_new(self->world, &options, &self->comm), RDZV_ERR_UNSUPPORTED,
                 no_driver);
    expect_error(rdzv_nccl_comm_init(self->world, NULL, &nccl), RDZV_ERR_UNSUPPORTED, no_driver);
    expect_error(rdzv_nccl_unique_id(self->world, 0, id), RDZV_ERR_UNSUPPORTED, no_nccl);
    expect(!self->comm && !nccl);
}

START_TEST(a_missing_driver_or_library_is_named_on_every_rank)
{
    const char *folder = temp_folder(), *path = getenv("LD_LIBRARY_PATH");

    /* The loader stops at the first file of the name, whatever else the machine has. */
    write_file(formatted("%s/libcuda.so.1", folder), "broken", 6);
    write_file(formatted("%s/libnccl.so.2", folder), "broken", 6);
    job_run(do_without_libraries, (struct settings){.size = 2, .no_comm = true},
            ARGS(formatted("LD_LIBRARY_PATH=%s:%s", folder, path ? path : folder)));
}
END_TEST

#ifdef HAVE_CUDA
static void share_ids(struct rank *self)
{
    char first[RDZV_NCCL_ID_SIZE] = {0}, second[RDZV_NCCL_ID_SIZE] = {0};
    char all[JOB_SIZE_MAX][RDZV_NCCL_ID_SIZE], none[RDZV_NCCL_ID_SIZE] = {0};

    expect_ok(rdzv_nccl_unique_id(self->world, RDZV_DEFAULT_TIMEOUT, first));
    expect_ok(rdzv_nccl_unique_id(self->world, RDZV_DEFAULT_TIMEOUT, second));
    expect(memcmp(first, none, sizeof(none)) != 0 && memcmp(first, second, sizeof(first)) != 0);
    expect_ok(rdzv_group_all_gather(self->world, second, all, sizeof(second), 0));
    for (int rank = 0; rank < self->size; rank++)
        expect(memcmp(all[rank], second, sizeof(second)) == 0);

    if (self->rank > 0)
        expect_error(rdzv_nccl_unique_id(self->world, 50, first), RDZV_ERR_TIMEOUT, "rank 0");
    else
        expect_ok(rdzv_wait(self->client, &(struct rdzv_bytes){"done", 4}, 1, NULL, 0));
    expect_ok(rdzv_set(self->client, rdzv_str("done"), rdzv_str("")));
}

START_TEST(the_real_libnccl_gives_every_rank_the_same_fresh_id)
{
    const char *path = getenv("LD_LIBRARY_PATH"), *prefix = getenv("RDZV_TEST_NCCL_PREFIX");

    /* It may be installed beside its header, where the loader does not look by itself. */
    const char *variable = formatted("LD_LIBRARY_PATH=%s%s%s/lib", path ? path : "",
                                     path ? ":" : "", prefix ? prefix : "/usr");
    job_run(share_ids, (struct settings){.size = 3, .no_comm = true}, ARGS(variable));
}
END_TEST
#endif

void add_node_cases(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "node");

    tcase_add_test(tcase, no_shared_memory_object_outlives_a_killed_job);
    tcase_add_test(tcase, a_window_is_reserved_at_once_and_given_back_when_freed);
    tcase_add_test(tcase, too_little_shared_memory_is_reported_with_the_bytes_needed);
    tcase_add_test(tcase, one_node_needs_neither_libfabric_nor_a_look_into_its_peers);
    tcase_add_test(tcase, what_is_only_for_cuda_is_refused);
    tcase_add_test(tcase, job_show_names_the_rank_that_has_not_entered_an_all_to_all);
    tcase_add_test(tcase, a_missing_driver_or_library_is_named_on_every_rank);
#ifdef HAVE_CUDA
    tcase_add_test(tcase, the_real_libnccl_gives_every_rank_the_same_fresh_id);
#endif
}

/* SPDX-License-Identifier: MIT */
/* What a communicator asks of its machine, and what the daemon sees of it. */
#include <dlfcn.h>
#include <linux/capability.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/gpu/cases/batch.h"
#include "tests/integration/coll/host.h"

/* Root could look into any process, so its capabilities go too. */
static void hide_from_the_others(struct rank *self)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    struct rdzv_comm_options options = comm_options(self);

    expect(syscall(SYS_capset, &header, none) == 0 && prctl(PR_SET_DUMPABLE, 0) == 0);
    daemon_barrier(self);
    expect_ok(rdzv_comm_new(self->world, &options, &self->comm));
    megabytes(self);
    expect(!dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD));
    daemon_barrier(self);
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

static void *keep_busy(void *stop)
{
    while (!atomic_load((atomic_bool *)stop))
        continue;
    return NULL;
}

static long count_sleeps(void)
{
    struct rusage usage;

    expect(getrusage(RUSAGE_THREAD, &usage) == 0);
    return usage.ru_nvcsw;
}

/* The ranks come together only after creation, as they do when the scheduler moves them. */
static void share_a_processor_with_a_busy_thread(struct rank *self)
{
    const long calls = 1000;
    int processor = sched_getcpu();
    atomic_bool stop = false;
    pthread_t busy;
    cpu_set_t one;

    expect_ok(rdzv_broadcast(self->comm, &processor, &processor, sizeof(processor), 0, NULL));
    CPU_ZERO(&one);
    CPU_SET(processor, &one);
    expect(sched_setaffinity(0, sizeof(one), &one) == 0);
    expect(pthread_create(&busy, NULL, keep_busy, &stop) == 0);

    int64_t sleeps = -count_sleeps();
    for (long call = 0; call < calls; call++)
        expect_ok(rdzv_barrier(self->comm, NULL));
    sleeps += count_sleeps();
    atomic_store(&stop, true);
    expect(pthread_join(busy, NULL) == 0);

    /* In each call one of the two waits, and a wait that is not a sleep costs a time slice. */
    expect_ok(rdzv_all_reduce(self->comm, &sleeps, &sleeps, 1, RDZV_INT64, RDZV_SUM, NULL));
    expect(sleeps >= calls / 2);
}

START_TEST(beside_a_busy_thread_ranks_sleep_and_do_not_yield)
{
    job_run(share_a_processor_with_a_busy_thread, (struct settings){.size = 2}, NULL);
}
END_TEST

/** Large enough for the result to be written past the cache, from a window and from staging. */
static void exchange_more_than_a_cache_holds(struct rank *self)
{
    struct batch batch;

    batch_open(&batch, self, 40 << 20);
    batch_add(&batch, (struct trial){.operation = ALL_TO_ALL,
                                     .count = (8 << 20) + 13,
                                     .type = RDZV_UINT8,
                                     .windows = 1});
    batch_close(&batch);
}

START_TEST(a_result_that_is_larger_than_the_cache_is_right)
{
    job_run(exchange_more_than_a_cache_holds, (struct settings){.size = 2, .default_staging = true},
            NULL);
}
END_TEST

void add_node_cases(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "node");

    tcase_add_test(tcase, one_node_needs_neither_libfabric_nor_a_look_into_its_peers);
    tcase_add_test(tcase, what_is_only_for_cuda_is_refused);
    tcase_add_test(tcase, job_show_names_the_rank_that_has_not_entered_an_all_to_all);
    tcase_add_test(tcase, a_missing_driver_or_library_is_named_on_every_rank);
    tcase_add_test(tcase, beside_a_busy_thread_ranks_sleep_and_do_not_yield);
    tcase_add_test(tcase, a_result_that_is_larger_than_the_cache_is_right);
#ifdef HAVE_CUDA
    tcase_add_test(tcase, the_real_libnccl_gives_every_rank_the_same_fresh_id);
#endif
}

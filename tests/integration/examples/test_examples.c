/* SPDX-License-Identifier: MIT */
/* The examples, run as their README runs them. */
#include <stdlib.h>

#include "tests/lib/files.h"
#include "tests/lib/process.h"
#include "tests/lib/suite.h"

#define EXAMPLE(name) built_path("examples/" name)

/* A cache of two files, with the first file's size and the last tensor's offset left open. */
#define INDEX                                                                                     \
    "{\"metadata\": {\"ParamSize\": 6}, \"records\": ["                                           \
    " {\"dataPath\": \"first.bin\", \"format\": \"raw-shard\", \"nbytes\": %d, \"md5sum\": \"\"," \
    "  \"records\": ["                                                                            \
    "   {\"name\": \"odd\", \"shape\": [3, 1], \"dtype\": \"uint8\", \"format\": \"raw\","        \
    "    \"nbytes\": 3, \"byteOffset\": 0},"                                                      \
    "   {\"name\": \"widened\", \"shape\": [2, 2], \"dtype\": \"float32\","                       \
    "    \"format\": \"f32-to-bf16\", \"nbytes\": 8, \"byteOffset\": 3},"                         \
    "   {\"name\": \"half\", \"shape\": [2, 2], \"dtype\": \"float16\","                          \
    "    \"format\": \"f32-to-bf16\", \"nbytes\": 8, \"byteOffset\": 3},"                         \
    "   {\"name\": \"empty\", \"shape\": [0, 4], \"dtype\": \"float32\", \"format\": \"raw\","    \
    "    \"nbytes\": 0, \"byteOffset\": 11}]},"                                                   \
    " {\"dataPath\": \"second.bin\", \"format\": \"raw-shard\", \"nbytes\": 8, \"records\": ["    \
    "   {\"name\": \"vector\", \"shape\": [2], \"dtype\": \"float32\", \"format\": \"raw\","      \
    "    \"nbytes\": 8, \"byteOffset\": %s}]}]}"

/* Three bytes, and then 1, -2, 0.5 and 3 as bfloat16. */
static const unsigned char first_file[] = {7, 8, 9, 0x80, 0x3f, 0, 0xc0, 0, 0x3f, 0x40, 0x40};
static const float widened[] = {1, -2, 0.5F, 3};
static const float second_file[] = {0.1F, 0.2F};

static const char *cache_of(const char *index_name, const char *index)
{
    const char *folder = temp_folder();

    write_file(formatted("%s/%s", folder, index_name), index, strlen(index));
    write_file(formatted("%s/first.bin", folder), first_file, sizeof(first_file));
    write_file(formatted("%s/second.bin", folder), second_file, sizeof(second_file));
    return folder;
}

/* Rank 1 is given a folder that is not there, since it must not need one. */
static struct process *load(const char *folder)
{
    const char *script = "[ $RDZV_RANK = 0 ] || set -- /nowhere; exec \"$0\" \"$1\"";

    return process_run(ARGS(RDZV_RUN, "-n", "2", "--label", "--grace", "1m", "sh", "-c", script,
                            EXAMPLE("load-params"), folder),
                       NULL);
}

static void assert_loaded(const struct process *job, int rank, const char *name, const void *bytes,
                          size_t size)
{
    unsigned checksum = 0;

    for (size_t i = 0; i < size; i++)
        checksum = checksum * 31 + ((const unsigned char *)bytes)[i];
    assert_contains(job->out, formatted("rank %d: %s has %zu bytes, checksum %08x\n", rank, name,
                                        size, checksum));
}

START_TEST(loader_shards_and_widens_under_either_name)
{
    const char *name = _i == 0 ? "tensor-cache.json" : "ndarray-cache.json";
    struct process *job = load(cache_of(name, formatted(INDEX, 11, "0")));

    assert_exits(job, 0);
    for (size_t rank = 0; rank < 2; rank++) {
        assert_loaded(job, (int)rank, "odd", first_file, 3);
        assert_loaded(job, (int)rank, "widened", widened + 2 * rank, 8);
        assert_loaded(job, (int)rank, "half", first_file + 3 + 4 * rank, 4);
        assert_loaded(job, (int)rank, "empty", "", 0);
        assert_loaded(job, (int)rank, "vector", second_file, 8);
    }
    process_free(job);
}
END_TEST

static const struct {
    int first_size;
    const char *offset, *message;
} bad_caches[] = {
    {12, "0", "first.bin: has 11 bytes, but tensor-cache.json says 12"},
    {11, "1", "second.bin: vector, 8 bytes at offset 1, lies outside the file's 8 bytes"},
    {11, "-1", "second.bin: vector, 8 bytes at offset -1, lies outside"},
    {11, "9223372036854775807", "second.bin: vector, 8 bytes at offset 9223372036854775807"},
    {11, "null", "second.bin: a tensor's record is bad"},
    {11, "", "tensor-cache.json: unexpected token"},
};

START_TEST(bad_cache_fails_every_rank_and_names_the_file)
{
    const char *index = formatted(INDEX, bad_caches[_i].first_size, bad_caches[_i].offset);
    struct process *job = load(cache_of("tensor-cache.json", index));

    assert_exits(job, 1);
    ck_assert_str_eq(job->out, "");
    assert_contains(process_wait_line(job, "[0] "), bad_caches[_i].message);
    assert_contains(process_wait_line(job, "[1] "), bad_caches[_i].message);
    process_free(job);
}
END_TEST

static const struct {
    const char *shape, *dtype, *message;
} bad_tensors[] = {
    {"[4, 4]", "float32", "first.bin: w has 11 bytes for 16 elements of 32 bits"},
    {"[2, 1]", "uint8", "first.bin: w has 11 bytes for 2 elements of 8 bits"},
    {"[11]", "bfloat16", "first.bin: w has 11 bytes for 11 elements of 16 bits"},
    {"[11]", "handle", "first.bin: w has the unknown type handle"},
};

START_TEST(a_shape_that_its_bytes_do_not_fill_is_refused)
{
    const char *index = formatted(
        "{\"records\": [{\"dataPath\": \"first.bin\", \"format\": \"raw-shard\", \"nbytes\": 11,"
        " \"records\": [{\"name\": \"w\", \"shape\": %s, \"dtype\": \"%s\", \"format\": \"raw\","
        " \"nbytes\": 11, \"byteOffset\": 0}]}]}",
        bad_tensors[_i].shape, bad_tensors[_i].dtype);
    struct process *job = load(cache_of("tensor-cache.json", index));

    assert_exits(job, 1);
    assert_contains(job->err, bad_tensors[_i].message);
    process_free(job);
}
END_TEST

START_TEST(experts_get_uneven_loads_and_right_results)
{
    struct process *job = process_run(ARGS(RDZV_RUN, "-n", "3", EXAMPLE("experts")), NULL);
    long tokens[3];

    assert_exits(job, 0);
    for (int rank = 0; rank < 3; rank++) {
        assert_contains(job->out, formatted("rank %d has 0 wrong values\n", rank));
        tokens[rank] = strtol(process_wait_line(job, formatted("expert %d ran ", rank)), NULL, 10);
    }
    ck_assert_int_eq(tokens[0] + tokens[1] + tokens[2], 600);
    ck_assert_int_gt(tokens[0], tokens[2]);
    process_free(job);
}
END_TEST

START_TEST(controller_drives_processes_and_threads_alike)
{
    struct process *job = _i == 0
                              ? process_run(ARGS(RDZV_RUN, "-n", "3", EXAMPLE("controller")), NULL)
                              : process_run(ARGS(EXAMPLE("controller"), "3"), NULL);

    /* The numbers from 1 to 3000 add up to 4501500. */
    assert_exits(job, 0);
    ck_assert_str_eq(job->out, "the sum is 4501500, so scale up\n"
                               "the sum is 45015000, so scale up\n"
                               "the sum is 450150000, so scale up\n"
                               "the sum is 4501500000, which is enough\n");
    process_free(job);
}
END_TEST

START_TEST(survivors_of_two_kills_find_every_prime)
{
    struct process *job = process_run(
        ARGS(RDZV_RUN, "-n", "4", "--max-failures", "2", EXAMPLE("survivors"), "2", "0"), NULL);

    assert_exits(job, 0);
    assert_contains(job->err, "lost rank 2");
    assert_contains(job->err, "lost rank 0");
    assert_contains(job->err, "the others go on (2 of --max-failures 2)");
    ck_assert_str_eq(job->out, "2 ranks finished, and found 78498 primes\n");
    process_free(job);
}
END_TEST

#ifdef HAVE_CUDA
static struct process *run_on_the_double(const char *example, int gpus)
{
    const char *const *env = ARGS(
        formatted("LD_LIBRARY_PATH=%s", built_path("tests/gpu/double/.libs")),
        formatted("GPU_DOUBLE_DEVICES=%d", gpus), "GPU_DOUBLE_LEAKS=fail", "CUDA_VISIBLE_DEVICES");

    return process_run(ARGS(RDZV_RUN, "-n", "4", example), &(struct process_options){.env = env});
}

START_TEST(the_gpu_all_to_all_is_right_on_four_gpus_and_on_one)
{
    int gpus = _i == 0 ? 4 : 1;
    struct process *job = run_on_the_double(EXAMPLE("gpu-all-to-all"), gpus);

    assert_exits(job, 0);
    const char *id = process_wait_line(job, "NCCL ID ");
    ck_assert_str_ne(id, "00000000");
    for (int rank = 0; rank < 4; rank++)
        assert_contains(job->out,
                        formatted("rank %d on GPU %d: 0 wrong words by memcpy, NCCL ID %s\n", rank,
                                  rank % gpus, id));
    process_free(job);
}
END_TEST

START_TEST(plain_nccl_sums_on_the_double)
{
    struct process *job = run_on_the_double(EXAMPLE("plain-nccl"), 4);

    assert_exits(job, 0);
    for (int rank = 0; rank < 4; rank++)
        assert_contains(job->out, formatted("rank %d: the ranks add up to 6\n", rank));
    process_free(job);
}
END_TEST
#endif

int main(void)
{
    Suite *suite = suite_create("examples");
    TCase *tests = suite_add_case(suite, "examples");

    tcase_add_loop_test(tests, loader_shards_and_widens_under_either_name, 0, 2);
    tcase_add_loop_test(tests, bad_cache_fails_every_rank_and_names_the_file, 0,
                        ARRAY_SIZE(bad_caches));
    tcase_add_loop_test(tests, a_shape_that_its_bytes_do_not_fill_is_refused, 0,
                        ARRAY_SIZE(bad_tensors));
    tcase_add_test(tests, experts_get_uneven_loads_and_right_results);
    tcase_add_loop_test(tests, controller_drives_processes_and_threads_alike, 0, 2);
    tcase_add_test(tests, survivors_of_two_kills_find_every_prime);
#ifdef HAVE_CUDA
    tcase_add_loop_test(tests, the_gpu_all_to_all_is_right_on_four_gpus_and_on_one, 0, 2);
    tcase_add_test(tests, plain_nccl_sums_on_the_double);
#endif
    return suite_run(suite);
}

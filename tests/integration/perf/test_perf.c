/* SPDX-License-Identifier: MIT */
/* rdzv-perf, run as its users run it. */
#include <jansson.h>

#include "tests/gpu/bundle/crossover.h"
#include "tests/lib/files.h"
#include "tests/lib/process.h"
#include "tests/lib/suite.h"

#define FAULTY_PERF built_path("tests/integration/faulty-perf")

/** Run three ranks of @p program, for one timed call of each size. */
#define RUN(program, variables, ...)                                        \
    process_run(ARGS(RDZV_RUN, "-n", "3", program, "-n", "1", __VA_ARGS__), \
                &(struct process_options){.env = (variables)})

static const struct {
    const char *name;
    int bytes; /* Of 1000, in whole float32s and equal shares. */
    int count;
    double bus_factor;
    int readers; /* The ranks that rank 0's first element reaches. */
    bool has_in_place;
} operations[] = {
    {"all-to-all", 996, 83, 2.0 / 3, 1, false},    {"all-to-allv", 1000, 250, 5.0 / 6, 1, false},
    {"all-gather", 996, 83, 2.0 / 3, 3, true},     {"all-reduce", 1000, 250, 4.0 / 3, 3, true},
    {"reduce-scatter", 996, 83, 2.0 / 3, 1, true}, {"reduce", 1000, 250, 1, 1, true},
    {"broadcast", 1000, 250, 1, 3, true},          {"scatter", 996, 83, 2.0 / 3, 1, true},
    {"gather", 996, 83, 2.0 / 3, 1, true},         {"permute", 1000, 250, 1, 1, false},
    {"sendrecv", 1000, 250, 1, 1, false},
};

/** Require that exit status, free the program, and return its lines as an array of objects. */
static json_t *results(struct process *perf, int status)
{
    json_t *lines = json_array();

    assert_exits(perf, status);
    for (char *rest = perf->out; *rest;) {
        const char *line = strsep(&rest, "\n");

        ck_assert_ptr_nonnull(rest);
        ck_assert_msg(json_array_append_new(lines, json_loads(line, 0, NULL)) == 0, "not JSON: %s",
                      line);
    }
    process_free(perf);
    return lines;
}

static double number(const json_t *object, const char *key)
{
    ck_assert_msg(json_is_number(json_object_get(object, key)), "no number \"%s\"", key);
    return json_number_value(json_object_get(object, key));
}

static const char *text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static void assert_close(double value, double expected)
{
    ck_assert_double_eq_tol(value, expected, expected / 100);
}

START_TEST(every_operation_reports_as_nccl_tests_does)
{
    json_t *lines =
        results(RUN(RDZV_PERF, NULL, operations[_i].name, "-b", "0", "-e", "1000", "-i", "1000",
                    "-r", "2", "--buffers", _i % 2 ? "plain" : "window", "--json"),
                0);
    const json_t *line = json_array_get(lines, 1);

    ck_assert_uint_eq(json_array_size(lines), 2);
    ck_assert_int_eq(number(json_array_get(lines, 0), "bytes"), 0);
    ck_assert_pstr_eq(text(line, "op"), operations[_i].name);
    ck_assert_pstr_eq(text(line, "memory"), "host");
    ck_assert_pstr_eq(text(line, "transport"), "memcpy");
    ck_assert_int_eq(number(line, "bytes"), operations[_i].bytes);
    ck_assert_int_eq(number(line, "count"), operations[_i].count);
    ck_assert_int_eq(number(line, "wrong"), 0);
    ck_assert_int_eq(json_object_get(line, "in_place") != NULL, operations[_i].has_in_place);
    assert_close(number(line, "algbw_gbs"), operations[_i].bytes / number(line, "time_us") / 1e3);
    assert_close(number(line, "busbw_gbs"), number(line, "algbw_gbs") * operations[_i].bus_factor);
    json_decref(lines);
}
END_TEST

START_TEST(one_spoiled_element_is_found_wherever_it_arrives)
{
    json_t *lines = results(RUN(FAULTY_PERF, NULL, operations[_i].name, "-e", "1000", "--json"), 1);
    long forms = operations[_i].has_in_place ? 2 : 1;

    ck_assert_int_eq(number(json_array_get(lines, 0), "wrong"), forms * operations[_i].readers);
    json_decref(lines);
}
END_TEST

START_TEST(every_element_left_unwritten_is_wrong)
{
    struct process *perf =
        RUN(FAULTY_PERF, ARGS("SKIP_CALLS=1"), "all-to-all", "-e", "3000", "-d", "uint8");

    assert_exits(perf, 1);
    assert_contains(perf->out, "# Wrong elements: 9000 FAILED\n");
    process_free(perf);
}
END_TEST

static const char *const reductions[][2] = {
    {"int8", "prod"}, {"uint8", "avg"},    {"int32", "min"},    {"uint64", "max"},
    {"half", "avg"},  {"float16", "prod"}, {"bfloat16", "avg"}, {"double", "avg"},
};

START_TEST(reductions_of_other_types_check_out)
{
    json_t *lines = results(RUN(RDZV_PERF, NULL, "all-reduce", "-e", "8K", "-d", reductions[_i][0],
                                "-o", reductions[_i][1], "--json"),
                            0);

    ck_assert_pstr_eq(text(json_array_get(lines, 0), "redop"), reductions[_i][1]);
    json_decref(lines);
}
END_TEST

START_TEST(the_table_says_what_ran)
{
    struct process *perf = RUN(RDZV_PERF, NULL, "broadcast", "-b", "1K", "-e", "20K", "-f", "4");

    assert_exits(perf, 0);
    assert_contains(perf->out, "# broadcast, 3 ranks, host memory, window buffers");
    assert_contains(perf->out, "#   rank 2: pid ");
    assert_contains(perf->out, "\n       16384        4096  float32   none     0 ");
    assert_contains(perf->out, " 0    memcpy\n# Wrong elements: 0 OK\n");
    process_free(perf);
}
END_TEST

static const struct {
    const char *arguments[4];
    const char *complaint;
} misuses[] = {
    {{NULL}, "name one operation"},
    {{"alltoall"}, "unknown operation \"alltoall\": choose from all-to-all, all-to-allv"},
    {{"reduce", "-b", "lots"}, "-b: bad size \"lots\""},
    {{"reduce", "-e", "5T"}, "-e: 5T is not from 0 to 4T"},
    {{"reduce", "-b2M", "-e1M"}, "-b 2M is larger than -e 1M"},
    {{"reduce", "-f", "1"}, "-f: "},
    {{"reduce", "-i", "0"}, "-i: "},
    {{"reduce", "-n", "0"}, "-n: "},
    {{"reduce", "-d", "fp8"}, "unknown type \"fp8\""},
    {{"reduce", "--transport", "nccl"}, "needs --memory cuda"},
    {{"reduce"}, "rdzv-run -n RANKS"},
};

START_TEST(bad_usage_is_explained)
{
    const char *const *words = misuses[_i].arguments;
    struct process *perf = process_run(ARGS(RDZV_PERF, words[0], words[1], words[2]), NULL);

    assert_exits(perf, 2);
    assert_contains(perf->err, misuses[_i].complaint);
    process_free(perf);
}
END_TEST

START_TEST(a_root_outside_the_job_is_bad_usage)
{
    struct process *perf = RUN(RDZV_PERF, NULL, "gather", "-e", "1K", "-r", "3");

    assert_exits(perf, 2);
    assert_contains(perf->err, "root");
    process_free(perf);
}
END_TEST

#ifdef HAVE_CUDA

static const char *const *on_the_double(const char *variable)
{
    static const char *variables[4];

    variables[0] = formatted("LD_LIBRARY_PATH=%s", built_path("tests/gpu/double/.libs"));
    variables[1] = "CUDA_VISIBLE_DEVICES";
    variables[2] = variable;
    return variables;
}

/* The operation, the transport that is asked for, the buffers, and the transport that runs. */
static const char *const gpu_runs[][4] = {
    {"all-to-all", "memcpy", "window", "memcpy"},
    {"all-to-allv", "nccl", "plain", "nccl"},
    {"all-gather", "memcpy", "plain", "memcpy"},
    {"all-reduce", "auto", "window", "nccl"},
};

START_TEST(the_gpu_path_runs_on_the_double)
{
    const char *const *run = gpu_runs[_i];
    json_t *lines =
        results(RUN(RDZV_PERF, on_the_double("GPU_DOUBLE_LEAKS=fail"), run[0], "-e", "1M",
                    "--memory", "cuda", "--transport", run[1], "--buffers", run[2], "--json"),
                0);

    ck_assert_pstr_eq(text(json_array_get(lines, 0), "memory"), "cuda");
    ck_assert_pstr_eq(text(json_array_get(lines, 0), "transport"), run[3]);
    json_decref(lines);
}
END_TEST

START_TEST(a_missing_gpu_is_a_failure_and_not_a_fallback)
{
    struct process *perf =
        RUN(RDZV_PERF, on_the_double("GPU_DOUBLE_DEVICES=0"), "all-to-all", "--memory", "cuda");

    assert_exits(perf, 3);
    assert_contains(perf->err, "cannot find a GPU: CUDA_ERROR_NO_DEVICE");
    process_free(perf);
}
END_TEST

START_TEST(the_bundles_crossover_is_where_memcpy_takes_the_lead_for_good)
{
    static const struct {
        double ours, theirs;
        size_t since;
    } sizes[] = {{9, 5, 0}, {5, 6, 2}, {8, 7, 0}, {8, 8, 4}, {9, 20, 4}};
    size_t since = 0;

    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
        since = crossover(since, i + 1, sizes[i].ours, sizes[i].theirs);
        ck_assert_uint_eq(since, sizes[i].since);
    }
}
END_TEST

#endif

int main(void)
{
    Suite *suite = suite_create("rdzv-perf");
    TCase *host = suite_add_case(suite, "host");

    tcase_add_loop_test(host, every_operation_reports_as_nccl_tests_does, 0,
                        ARRAY_SIZE(operations));
    tcase_add_loop_test(host, one_spoiled_element_is_found_wherever_it_arrives, 0,
                        ARRAY_SIZE(operations));
    tcase_add_test(host, every_element_left_unwritten_is_wrong);
    tcase_add_loop_test(host, reductions_of_other_types_check_out, 0, ARRAY_SIZE(reductions));
    tcase_add_test(host, the_table_says_what_ran);
    tcase_add_loop_test(host, bad_usage_is_explained, 0, ARRAY_SIZE(misuses));
    tcase_add_test(host, a_root_outside_the_job_is_bad_usage);
#ifdef HAVE_CUDA
    TCase *gpu = suite_add_case(suite, "gpu");

    tcase_add_loop_test(gpu, the_gpu_path_runs_on_the_double, 0, ARRAY_SIZE(gpu_runs));
    tcase_add_test(gpu, a_missing_gpu_is_a_failure_and_not_a_fallback);
    tcase_add_test(gpu, the_bundles_crossover_is_where_memcpy_takes_the_lead_for_good);
#endif
    return suite_run(suite);
}

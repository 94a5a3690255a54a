/* SPDX-License-Identifier: MIT */
/* -n gpu, cpu and auto, and --bind, with the GPU test double and a described machine. */
#include <sched.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/integration/run/launch.h"

#define SAY_SIZE "[ $RANK != 0 ] || echo $WORLD_SIZE"
#define SAY_PROCESSORS "echo $RANK on $(sed -n 's/^Cpus_allowed_list://p' /proc/self/status)."

static int processors[2];

/* Every test runs on two processors, whatever the machine has. */
static void use_two_processors(void)
{
    cpu_set_t allowed, chosen;

    CPU_ZERO(&chosen);
    if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0)
        skip_test("there are too many processors");
    for (int cpu = 0, found = 0; found < 2 && cpu < 32; cpu++) {
        if (CPU_ISSET(cpu, &allowed)) {
            CPU_SET(cpu, &chosen);
            processors[found++] = cpu;
        }
    }
    if (CPU_COUNT(&chosen) < 2)
        skip_test("two of the first 32 processors are needed");
    ck_assert_int_eq(sched_setaffinity(0, sizeof(chosen), &chosen), 0);
    unsetenv("CUDA_VISIBLE_DEVICES");
}

static void keep_first_processor(void)
{
    cpu_set_t chosen;

    CPU_ZERO(&chosen);
    CPU_SET(processors[0], &chosen);
    ck_assert_int_eq(sched_setaffinity(0, sizeof(chosen), &chosen), 0);
}

static void use_gpus(const char *count)
{
    const char *folder = built_path("tests/gpu/double/.libs");

    if (access(formatted("%s/libcuda.so.1", folder), F_OK) != 0)
        skip_test("the GPU test double was not built");
    setenv("LD_LIBRARY_PATH", folder, 1);
    setenv("GPU_DOUBLE_DEVICES", count, 1);
}

/** Give the whole machine a quota, in the files of either version of cgroups. */
static void describe_quota(int version, const char *quota)
{
    char *cgroups = read_file("/proc/self/cgroup", NULL);
    bool has_version = version == 2 ? strstr(cgroups, "0::") != NULL
                                    : strstr(cgroups, ":cpu:") || strstr(cgroups, ":cpu,");

    free(cgroups);
    if (!has_version || unshare(CLONE_NEWNS) != 0 ||
        mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
        mount("rdzv", "/sys/fs/cgroup", "tmpfs", 0, NULL) != 0)
        skip_test("no cgroup of version %d can be described", version);
    ck_assert(try_script(
        formatted(version == 2 ? "echo %s 1000 >/sys/fs/cgroup/cpu.max"
                               : "mkdir /sys/fs/cgroup/cpu && cd /sys/fs/cgroup/cpu && "
                                 "echo %s >cpu.cfs_quota_us && echo 1000 >cpu.cfs_period_us",
                  quota)));
}

static void assert_size(const char *const *argv, const char *expected)
{
    struct process *launcher = process_run(argv, NULL);

    assert_exits(launcher, 0);
    ck_assert_str_eq(launcher->out, formatted("%s\n", expected));
    process_free(launcher);
}

static void assert_refused(const char *const *argv, const char *reason)
{
    struct process *launcher = process_run(argv, NULL);

    assert_exits(launcher, 125);
    ck_assert_str_eq(launcher->out, "");
    assert_contains(launcher->err, reason);
    process_free(launcher);
}

START_TEST(there_is_a_rank_for_each_visible_gpu)
{
    use_gpus("3");
    assert_size(LAUNCH(SAY_SIZE, "-n", "gpu"), "3");
    assert_size(LAUNCH(SAY_SIZE, "-n", "auto"), "3");
    assert_size(LAUNCH(SAY_SIZE, "-n", "cpu"), "2");
    /* For CUDA the list ends at the first GPU that does not exist. */
    setenv("CUDA_VISIBLE_DEVICES", "2,7,0", 1);
    assert_size(LAUNCH(SAY_SIZE, "-n", "gpu"), "1");
}
END_TEST

START_TEST(with_no_gpu_auto_counts_processors_and_gpu_says_why)
{
    static const char *const cases[][3] = {
        {"0", NULL, "-n gpu: the CUDA driver finds no GPU"},
        {"2", "", "CUDA_VISIBLE_DEVICES is empty"},
        {"2", "5", "CUDA_VISIBLE_DEVICES=\"5\" names no GPU"},
    };

    use_gpus(cases[_i][0]);
    if (cases[_i][1])
        setenv("CUDA_VISIBLE_DEVICES", cases[_i][1], 1);
    assert_refused(LAUNCH(SAY_SIZE, "-n", "gpu"), cases[_i][2]);
    keep_first_processor();
    assert_size(LAUNCH(SAY_SIZE, "-n", "auto"), "1");
}
END_TEST

START_TEST(a_driver_that_cannot_be_loaded_means_no_gpu)
{
    const char *folder = temp_folder();

    write_file(formatted("%s/libcuda.so.1", folder), "", 0);
    setenv("LD_LIBRARY_PATH", folder, 1);
    assert_refused(LAUNCH(SAY_SIZE, "-n", "gpu"), "there is no CUDA driver (");
}
END_TEST

START_TEST(a_broken_driver_is_an_error_even_for_auto)
{
    static const char *const cases[][3] = {
        {"cuInit:1", "1m", "the CUDA driver failed with error 999"},
        {"cuDeviceGetCount:1:kill", "1m", "asked the CUDA driver was killed by signal 9"},
        {"cuInit:1:hang", "200ms", "the CUDA driver did not answer in 200ms"},
    };

    use_gpus("2");
    setenv("GPU_DOUBLE_FAIL", cases[_i][0], 1);
    setenv("RDZV_TIMEOUT", cases[_i][1], 1);
    assert_refused(LAUNCH(SAY_SIZE, "-n", "auto"), cases[_i][2]);
}
END_TEST

START_TEST(a_cpu_quota_counts_except_on_torchruns_command_line)
{
    describe_quota(_i, _i == 2 ? "max" : "-1");
    assert_size(LAUNCH(SAY_SIZE, "-n", "cpu"), "2");
    describe_quota(_i, "1500");
    assert_size(LAUNCH(SAY_SIZE, "-n", "cpu"), "1");
    assert_size(LAUNCH(SAY_SIZE, "--nproc-per-node", "cpu", "--no-python"), "2");
}
END_TEST

static const char *sets_of(unsigned cpus, unsigned nodes)
{
    return formatted(
        "cpuset=\"%#x\" complete_cpuset=\"%#x\" nodeset=\"%#x\" complete_nodeset=\"%#x\"", cpus,
        cpus, nodes, nodes);
}

/* The double's GPU g is on bus 0x10 + g. Each package has the other one's number on its GPU. */
static const char *describe_package(int index)
{
    const char *sets = sets_of(1U << processors[index], 1U << index);

    return formatted("<object type=\"Package\" os_index=\"%d\" %s>\n"
                     "<object type=\"NUMANode\" os_index=\"%d\" %s local_memory=\"1048576\"/>\n"
                     "<object type=\"PU\" os_index=\"%d\" %s/>\n"
                     "<object type=\"PCIDev\" pci_busid=\"0000:%x:00.0\" "
                     "pci_type=\"0302 [10de:2330] [10de:0000] a1\"/>\n"
                     "</object>\n",
                     index, sets, index, sets, processors[index], sets, 0x10 + (1 - index));
}

static void describe_machine(void)
{
    const char *path = temp_path("machine.xml");
    unsigned cpus = 1U << processors[0] | 1U << processors[1];
    const char *xml = formatted("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
                                "<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n"
                                "<topology version=\"2.0\">\n"
                                "<object type=\"Machine\" os_index=\"0\" %s allowed_cpuset=\"%#x\" "
                                "allowed_nodeset=\"0x3\">\n%s%s</object>\n"
                                "</topology>\n",
                                sets_of(cpus, 3), cpus, describe_package(0), describe_package(1));

    write_file(path, xml, strlen(xml));
    setenv("HWLOC_XMLFILE", path, 1);
}

/** Require that two ranks run on one each of our processors, given by their places. */
static void assert_bound(const char *binding, int first, int second)
{
    struct process *launcher =
        process_run(LAUNCH(SAY_PROCESSORS, "-n", "2", "--bind", binding), NULL);

    assert_exits(launcher, 0);
    assert_contains(launcher->out, formatted("0 on %d.", processors[first]));
    assert_contains(launcher->out, formatted("1 on %d.", processors[second]));
    ck_assert_str_eq(launcher->err, "");
    process_free(launcher);
}

START_TEST(a_rank_is_bound_near_its_gpu_within_the_launchers_affinity)
{
    const char *binding = _i == 0 ? "numa" : "core";

    use_gpus("2");
    describe_machine();
    assert_bound(binding, 1, 0);
    setenv("CUDA_VISIBLE_DEVICES", "1,0", 1);
    assert_bound(binding, 0, 1);
    keep_first_processor();
    assert_bound(binding, 0, 0);
}
END_TEST

START_TEST(without_gpus_this_machines_processors_are_divided)
{
    setenv("CUDA_VISIBLE_DEVICES", "", 1);

    struct process *launcher =
        process_run(LAUNCH(SAY_PROCESSORS, "-n", "2", "--bind", "core"), NULL);
    assert_exits(launcher, 0);
    for (int i = 0; i < 2; i++)
        assert_contains(launcher->out, formatted(" on %d.", processors[i]));
    process_free(launcher);

    setenv("HWLOC_SYNTHETIC", "pu:2(indexes=40,41)", 1);
    assert_refused(LAUNCH(SAY_PROCESSORS, "-n", "2", "--bind", "core"), "hwloc knows none of");
}
END_TEST

void add_device_tests(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "devices");

    tcase_add_checked_fixture(tcase, use_two_processors, NULL);
    tcase_add_test(tcase, there_is_a_rank_for_each_visible_gpu);
    tcase_add_loop_test(tcase, with_no_gpu_auto_counts_processors_and_gpu_says_why, 0, 3);
    tcase_add_test(tcase, a_driver_that_cannot_be_loaded_means_no_gpu);
    tcase_add_loop_test(tcase, a_broken_driver_is_an_error_even_for_auto, 0, 3);
    tcase_add_loop_test(tcase, a_cpu_quota_counts_except_on_torchruns_command_line, 1, 3);
    tcase_add_loop_test(tcase, a_rank_is_bound_near_its_gpu_within_the_launchers_affinity, 0, 2);
    tcase_add_test(tcase, without_gpus_this_machines_processors_are_divided);
}

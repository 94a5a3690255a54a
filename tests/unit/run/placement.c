/* SPDX-License-Identifier: MIT */
/* Which processors --bind chooses, on described machines. */
#include "tools/rdzv-run/placement.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/util.h"
#include "tests/lib/random.h"
#include "tests/lib/suite.h"

/* Domains 0-7, 8-15, 16-23 and 24-31. Each has two caches, of two cores with two threads. */
#define SERVER "pack:2 group:2 [numa] l3:2 core:2 pu:2"
/* As Linux numbers most x86 machines: a core's second thread comes after all the first ones. */
#define INTERLEAVED "pack:2 [numa] core:2 pu:2(indexes=0,4,1,5,2,6,3,7)"
/* Beside each domain is a second one with only memory, and the machine has a third kind. */
#define TIERED "[numa] pack:2 [numa] [numa] core:2 pu:1"

enum {
    DESCRIBED_GPUS_MAX = 8,
    DESCRIBED_RANKS_MAX = 40,
};

struct example {
    const char *topology;
    const char *allowed; /* NULL for all. */
    const char *gpus;    /* For each, the digit of its domain, or "?" if its place is unknown. */
    enum binding binding;
    int ranks;
    const char *expected; /* Each rank's processors. */
};

static const struct example examples[] = {
    {SERVER, NULL, "", BIND_CORE, 1, "0-31"},
    {SERVER, NULL, "", BIND_CORE, 3, "0-11 12-21 22-31"},
    {SERVER, "3-8", "", BIND_CORE, 2, "3-5 6-8"},
    {INTERLEAVED, NULL, "", BIND_CORE, 4, "0,4 1,5 2,6 3,7"},
    {"pu:4", NULL, "", BIND_CORE, 2, "0-1 2-3"},
    /* More ranks than cores, and then than threads. */
    {SERVER, "0-3", "", BIND_CORE, 3, "0-1 2 3"},
    {SERVER, "0-1", "", BIND_CORE, 4, "0 0 1 1"},
    /* Near the GPUs, whichever their order. One that has no rank takes no cores. */
    {SERVER, NULL, "3300", BIND_CORE, 4, "24-27 28-31 0-3 4-7"},
    {SERVER, NULL, "3300", BIND_CORE, 1, "24-31"},
    {SERVER, NULL, "??", BIND_CORE, 2, "0-15 16-31"},
    /* No core is given twice if some ranks have no GPU, or a domain has too few cores. */
    {SERVER, NULL, "3", BIND_CORE, 4, "24-31 8-15 16-23 0-7"},
    {SERVER, NULL, "?0", BIND_CORE, 2, "0-15 16-31"},
    {SERVER, "6-13", "00", BIND_CORE, 2, "6-9 10-13"},

    {SERVER, NULL, "2031", BIND_NUMA, 4, "16-23 0-7 24-31 8-15"},
    {SERVER, NULL, "11", BIND_NUMA, 2, "8-15 8-15"},
    {SERVER, NULL, "", BIND_NUMA, 2, "0-15 16-31"},
    {SERVER, "0-15", "", BIND_NUMA, 4, "0-7 0-7 8-15 8-15"},
    {SERVER, "6-13", "", BIND_NUMA, 4, "6-7 8-13 8-13 8-13"},
    {INTERLEAVED, NULL, "??", BIND_NUMA, 2, "0-1,4-5 2-3,6-7"},
    {TIERED, NULL, "", BIND_NUMA, 4, "0-1 0-1 2-3 2-3"},
    /* The GPU's domain is not ours: the rest of its package is nearest, and then anything. */
    {SERVER, "0-23", "3", BIND_NUMA, 1, "16-23"},
    {SERVER, "0-5", "3", BIND_NUMA, 1, "0-5"},

    {SERVER, NULL, "30", BIND_SOCKET, 2, "16-31 0-15"},
    {SERVER, "4-19", "30", BIND_SOCKET, 2, "16-19 4-15"},
    {SERVER, NULL, "1112", BIND_EXCLUSIVE, 4, "8-11 12-13 14-15 16-23"},
    {SERVER, NULL, "11", BIND_EXCLUSIVE, 1, "8-11"},
    {SERVER, NULL, "1112", BIND_CORE_COMPLEX, 4, "8-11 12-15 8-11 16-19"},
    {SERVER, "10-15", "11", BIND_CORE_COMPLEX, 2, "12-15 10-11"},
    {INTERLEAVED, NULL, "1", BIND_CORE_COMPLEX, 1, "2-3,6-7"},
};

static hwloc_topology_t describe(const char *description)
{
    hwloc_topology_t topology;

    ck_assert_int_eq(hwloc_topology_init(&topology), 0);
    ck_assert_int_eq(hwloc_topology_set_synthetic(topology, description), 0);
    ck_assert_int_eq(hwloc_topology_load(topology), 0);
    return topology;
}

static hwloc_cpuset_t *place(hwloc_topology_t topology, hwloc_const_cpuset_t allowed,
                             const char *gpus, enum binding binding, int ranks)
{
    hwloc_obj_t attached_to[DESCRIBED_GPUS_MAX];
    const struct machine machine = {topology, allowed, attached_to, (int)strlen(gpus)};
    hwloc_cpuset_t *sets;

    for (int i = 0; i < machine.gpu_count; i++)
        attached_to[i] = gpus[i] == '?'
                             ? hwloc_get_root_obj(topology)
                             : hwloc_get_numanode_obj_by_os_index(topology, gpus[i] - '0')->parent;
    ck_assert_int_eq(placement_new(&machine, binding, ranks, &sets), RDZV_OK);
    return sets;
}

START_TEST(each_rank_gets_the_processors_of_the_example)
{
    const struct example *example = &examples[_i];
    hwloc_topology_t topology = describe(example->topology);
    hwloc_cpuset_t allowed = hwloc_bitmap_dup(hwloc_get_root_obj(topology)->cpuset);
    char text[256] = "";

    if (example->allowed)
        ck_assert_int_eq(hwloc_bitmap_list_sscanf(allowed, example->allowed), 0);

    hwloc_cpuset_t *sets =
        place(topology, allowed, example->gpus, example->binding, example->ranks);
    for (int rank = 0, used = 0; rank < example->ranks; rank++) {
        text[used++] = ' ';
        used += hwloc_bitmap_list_snprintf(text + used, sizeof(text) - used, sets[rank]);
    }
    ck_assert_str_eq(text + 1, example->expected);
    placement_free(sets, example->ranks);
    hwloc_bitmap_free(allowed);
    hwloc_topology_destroy(topology);
}
END_TEST

static bool any_overlap(hwloc_cpuset_t *sets, int ranks)
{
    for (int rank = 0; rank < ranks; rank++) {
        for (int other = 0; other < rank; other++) {
            if (hwloc_bitmap_intersects(sets[rank], sets[other]))
                return true;
        }
    }
    return false;
}

static bool all_within(hwloc_cpuset_t *sets, int ranks, hwloc_const_cpuset_t allowed)
{
    for (int rank = 0; rank < ranks; rank++) {
        if (hwloc_bitmap_iszero(sets[rank]) || !hwloc_bitmap_isincluded(sets[rank], allowed))
            return false;
    }
    return true;
}

START_TEST(any_launch_stays_within_its_affinity_and_shares_no_core_needlessly)
{
    hwloc_topology_t topology = describe(SERVER);
    hwloc_cpuset_t allowed = hwloc_bitmap_alloc();

    for (uint64_t seed = 1; seed <= 1000; seed++) {
        uint64_t state = seed, mask = random_next(&state);
        enum binding binding = BIND_CORE + seed % (BIND_CORE_COMPLEX - BIND_NONE);
        int ranks =
            1 + (int)random_below(&state, seed % 2 ? DESCRIBED_GPUS_MAX : DESCRIBED_RANKS_MAX);
        char gpus[DESCRIBED_GPUS_MAX + 1] = "";

        for (int i = (int)random_below(&state, DESCRIBED_GPUS_MAX + 1); i > 0; i--)
            gpus[i - 1] = "0123?"[random_below(&state, 5)];
        hwloc_bitmap_from_ulong(allowed, (uint32_t)mask >> random_below(&state, 32));
        hwloc_bitmap_set(allowed, random_below(&state, 32));

        hwloc_cpuset_t *sets = place(topology, allowed, gpus, binding, ranks);
        ck_assert_msg(all_within(sets, ranks, allowed), "seed %d", (int)seed);
        if (binding == BIND_CORE && ranks <= hwloc_bitmap_weight(allowed))
            ck_assert_msg(!any_overlap(sets, ranks), "seed %d", (int)seed);
        placement_free(sets, ranks);
    }
    hwloc_bitmap_free(allowed);
    hwloc_topology_destroy(topology);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("rdzv-run's placement");
    TCase *tcase = suite_add_case(suite, "placement");

    tcase_add_loop_test(tcase, each_rank_gets_the_processors_of_the_example, 0,
                        ARRAY_SIZE(examples));
    tcase_add_test(tcase, any_launch_stays_within_its_affinity_and_shares_no_core_needlessly);
    return suite_run(suite);
}

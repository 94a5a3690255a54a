/* SPDX-License-Identifier: MIT */
/*
 * One rank of a job that checks and times every operation in up to four ways, and says where the
 * memcpy transport overtakes NCCL. One job does it all, since NCCL's init outlasts a measurement.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/units.h"
#include "common/util.h"
#include "tests/gpu/bundle/crossover.h"
#include "tests/gpu/bundle/rival.h"

enum way {
    OUR_MEMCPY,
    OUR_NCCL,
    PLAIN_NCCL,
    COPY_ENGINES,
    WAY_COUNT
};

static const char *const way_names[] = {"rdzv memcpy", "rdzv nccl", "NCCL", "NCCL CE"};

static struct options options = {
    .min_bytes = 1 << 10,
    .factor = 4,
    .iterations = 20,
    .warmup = 1,
    .type = RDZV_FLOAT32,
    .memory = RDZV_MEMORY_CUDA,
};
static struct rig rig;
static struct rival plain, copy_engines;
static bool shares_a_gpu, times_are_real;
static uint64_t wrong_in_all;

static void check(enum rdzv_status status)
{
    if (status == RDZV_OK)
        return;
    fprintf(stderr, "compare: %s\n", rdzv_errmsg());
    exit(EXIT_FAILED);
}

#define say(...) ((void)(rig.plan.rank == 0 && printf(__VA_ARGS__)))

static bool applies(enum way way)
{
    if (way == COPY_ENGINES)
        return copy_engines.nccl && rival_copies(options.operation);
    return way != OUR_MEMCPY || !options.operation->reduces;
}

static struct measurement run(enum way way)
{
    struct measurement measurement;

    check(rdzv_comm_set_transport(rig.comm, way == OUR_MEMCPY ? RDZV_TRANSPORT_MEMCPY
                                            : way == OUR_NCCL ? RDZV_TRANSPORT_NCCL
                                                              : RDZV_TRANSPORT_AUTO));
    if (way < PLAIN_NCCL)
        check(measure(&rig, false, &measurement));
    else
        check(rival_measure(way == PLAIN_NCCL ? &plain : &copy_engines, &rig, &measurement));
    return measurement;
}

/** What the threshold of the auto transport is compared with. */
static size_t largest_part(const struct plan *plan)
{
    size_t largest = 0;

    if (options.operation->flow != RAGGED)
        return plan->share_size;
    for (int rank = 0; rank < plan->ranks; rank++)
        largest = MAX(largest, plan->send_sizes[rank]);
    return largest;
}

/** @param ahead_since For each way, the part size from which memcpy has been ahead of it. */
static void run_row(size_t bytes, size_t ahead_since[WAY_COUNT])
{
    struct measurement of[WAY_COUNT] = {0};
    uint64_t wrong = 0;

    plan_resize(&rig.plan, bytes);
    size_t part = largest_part(&rig.plan);
    say("%-14s %10zu %10zu", options.operation->name, rig.plan.size, part);
    for (enum way way = 0; way < WAY_COUNT; way++) {
        if (!applies(way)) {
            say(" %12s", "-");
            continue;
        }
        of[way] = run(way);
        wrong += of[way].wrong;
        ahead_since[way] =
            crossover(ahead_since[way], part, of[OUR_MEMCPY].time_us, of[way].time_us);
        if (times_are_real)
            say(" %12.1f", of[way].time_us);
        else
            say(" %12s", "ran");
    }
    say(" %6" PRIu64 "\n", wrong);
    wrong_in_all += wrong;
}

static void print_conclusion(const size_t ahead_since[WAY_COUNT])
{
    for (enum way way = PLAIN_NCCL; way < WAY_COUNT; way++) {
        if (!applies(way))
            continue;
        say("# %s: memcpy overtakes %s ", options.operation->name, way_names[way]);
        if (!times_are_real)
            say("at a size that only real GPUs can show\n");
        else if (ahead_since[way] > 0)
            say("at parts of %s\n", RDZV_SIZE(ahead_since[way]));
        else
            say("at none of these sizes\n");
    }
}

/* The auto transport chooses between our own two, so that is the race that sets its threshold. */
static void advise(size_t threshold)
{
    if (!times_are_real)
        say("# On real GPUs, this line gives the value for RDZV_MEMCPY_THRESHOLD.\n");
    else if (threshold > 0)
        say("# By the all-to-all, set RDZV_MEMCPY_THRESHOLD=%s\n", RDZV_SIZE(threshold));
    else
        say("# The nccl transport stays ahead in the all-to-all: set RDZV_MEMCPY_THRESHOLD=1T\n");
}

static void run_all(void)
{
    size_t threshold = 0;

    say(times_are_real ? "# Microseconds a call.\n"
                       : "# Times mean nothing on the test double or on a shared GPU.\n");
    say("%-14s %10s %10s", "operation", "bytes", "part");
    for (enum way way = 0; way < WAY_COUNT; way++)
        say(" %12s", way_names[way]);
    say(" %6s\n", "wrong");

    for (options.operation = operations; options.operation->name; options.operation++) {
        size_t ahead_since[WAY_COUNT] = {0};

        for (uint64_t bytes = options.min_bytes; bytes <= options.max_bytes;
             bytes *= options.factor)
            run_row(bytes, ahead_since);
        if (applies(OUR_MEMCPY) && !shares_a_gpu)
            print_conclusion(ahead_since);
        if (strcmp(options.operation->name, "all-to-all") == 0)
            threshold = ahead_since[OUR_NCCL];
    }
    if (!shares_a_gpu)
        advise(threshold);
}

static void read_arguments(int argc, char **argv)
{
    shares_a_gpu = argc == 3 && strcmp(argv[2], "--shared-gpu") == 0;
    if (argc != 2 + shares_a_gpu || rdzv_parse_size(argv[1], &options.max_bytes) != RDZV_OK ||
        options.max_bytes < options.min_bytes || options.max_bytes > UINT64_C(1) << 40) {
        fputs("Usage: rdzv-run -n RANKS compare MAX_SIZE [--shared-gpu]\n"
              "MAX_SIZE is from 1K to 1T.\n",
              stderr);
        exit(EXIT_USAGE);
    }

    /* Only the results count there, and each call waits for the other rank's time slice. */
    if (shares_a_gpu) {
        options.max_bytes = MIN(options.max_bytes, 4 << 20);
        options.factor = 64;
        options.iterations = 1;
        options.warmup = 0;
    }
}

int main(int argc, char **argv)
{
    struct rdzv_client *client;
    struct rdzv_group *world;

    read_arguments(argc, argv);
    setvbuf(stdout, NULL, _IOLBF, 0);
    check(rdzv_client_new(NULL, &client));
    check(rdzv_group_join(client, NULL, &world));
    check(rig_open(&rig, world, &options));
    times_are_real = !shares_a_gpu && !strstr(rig.device.name, "GPU test double");

    check(rival_open(&plain, &rig));
    if (!shares_a_gpu)
        check(rival_open_copy_engines(&copy_engines, &rig));
    run_all();
    check(rival_close(&copy_engines));
    check(rival_close(&plain));

    /* A launcher stops all ranks once one exits 1, so none may until rank 0 has printed. */
    check(rdzv_group_barrier(world, RDZV_DEFAULT_TIMEOUT));
    check(rig_close(&rig));
    check(rdzv_group_leave(world));
    rdzv_client_free(client);
    return wrong_in_all > 0 ? EXIT_WRONG : EXIT_SUCCESS;
}

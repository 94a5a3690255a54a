/* SPDX-License-Identifier: MIT */
/*
 * Times one operation at each size, checks its results, and prints "BYTES MICROSECONDS" lines. It
 * is linked once with each library, so that all do the same work under the same clock.
 */
#include <err.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "bench/collectives/library.h"
#include "common/util.h"

#define USAGE "all-to-all|all-reduce|one-part|memcpy window|mixed|plain unchanged|rewritten [BYTES]"

enum {
    SMALLEST = 1 << 10, /* Bytes in a rank's whole send buffer. */
    LARGEST = 64 << 20,
    GROWTH = 4,
    BATCH_US = 4000,
    LONG_BATCH_US = 200000, /* For a single size: many of the scheduler's time slices. */
    FLOATS_PER_LINE = 64 / sizeof(float),

    /* A prime, so that data in the wrong place shows; and small, so that every sum is exact. */
    PERIOD = 4093,
};

struct trial {
    struct job job;
    const struct operation *operation;
    float *send, *recv;
    size_t count;
    bool rewrites;
    double batch_us; /* A batch of calls lasts at least this long. */
};

struct operation {
    const char *name;
    void (*run)(const struct trial *trial);
    float (*expected)(const struct trial *trial, size_t index);
};

/** Never 0, and different at each size, so that nothing left over can pass for a result. */
static float input(const struct trial *trial, int rank, size_t index)
{
    return (float)(1 + (int)((index + trial->count) % PERIOD) + rank * PERIOD);
}

static void run_all_to_all(const struct trial *trial)
{
    library_all_to_all(trial->send, trial->recv, trial->count / (size_t)trial->job.size);
}

static float exchanged(const struct trial *trial, size_t index)
{
    size_t share = trial->count / (size_t)trial->job.size;

    return input(trial, (int)(index / share), (size_t)trial->job.rank * share + index % share);
}

static void run_all_reduce(const struct trial *trial)
{
    library_sum(trial->send, trial->recv, trial->count);
}

static float summed(const struct trial *trial, size_t index)
{
    int ranks = trial->job.size;

    return (input(trial, 0, index) + input(trial, ranks - 1, index)) * (float)ranks / 2;
}

static void run_one_part(const struct trial *trial)
{
    library_one_part(trial->send, trial->recv, trial->count);
}

static float passed_on(const struct trial *trial, size_t index)
{
    return trial->job.rank == 1 ? input(trial, 0, index) : 0;
}

static void run_memcpy(const struct trial *trial)
{
    memcpy(trial->recv, trial->send, trial->count * sizeof(float));
}

static float copied(const struct trial *trial, size_t index)
{
    return input(trial, trial->job.rank, index);
}

static const struct operation operations[] = {
    {"all-to-all", run_all_to_all, exchanged},
    {"all-reduce", run_all_reduce, summed},
    {"one-part", run_one_part, passed_on},
    {"memcpy", run_memcpy, copied},
};

/** As a program that computes its data would, take the buffer out of the other cores' caches. */
static void rewrite(const struct trial *trial)
{
    for (size_t i = 0; i < trial->count; i += FLOATS_PER_LINE)
        trial->send[i] = input(trial, trial->job.rank, i);
}

static double now_us(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

/** Microseconds for so many calls, on the slowest rank. */
static double time_batch(const struct trial *trial, int calls)
{
    library_max(0);

    double start = now_us();
    for (int i = 0; i < calls; i++) {
        if (trial->rewrites)
            rewrite(trial);
        trial->operation->run(trial);
    }
    return library_max(now_us() - start);
}

static void verify(const struct trial *trial)
{
    for (size_t i = 0; i < trial->count; i++) {
        float expected = trial->operation->expected(trial, i);

        if (trial->recv[i] != expected)
            errx(EXIT_FAILURE, "rank %d: element %zu of %zu is %g instead of %g", trial->job.rank,
                 i, trial->count, trial->recv[i], expected);
    }
}

/** Microseconds for one call: the median of three batches. Finding their length warms up. */
static double measure(const struct trial *trial)
{
    int calls = 1;

    for (size_t i = 0; i < trial->count; i++)
        trial->send[i] = input(trial, trial->job.rank, i);
    trial->operation->run(trial);
    memset(trial->recv, 0, trial->count * sizeof(float));
    while (time_batch(trial, calls) < trial->batch_us)
        calls *= 2;

    double a = time_batch(trial, calls), b = time_batch(trial, calls), c = time_batch(trial, calls);
    verify(trial);
    return MAX(MIN(a, b), MIN(MAX(a, b), c)) / calls;
}

static const struct operation *find_operation(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(operations); i++) {
        if (strcmp(name, operations[i].name) == 0)
            return &operations[i];
    }
    return NULL;
}

int main(int argc, char **argv)
{
    struct trial trial = {.operation = argc == 4 || argc == 5 ? find_operation(argv[1]) : NULL};
    size_t smallest = SMALLEST, largest = LARGEST;

    if (!trial.operation)
        errx(EXIT_FAILURE, "usage: %s " USAGE, argv[0]);

    bool window = strcmp(argv[2], "window") == 0, plain = strcmp(argv[2], "plain") == 0;
    trial.rewrites = strcmp(argv[3], "rewritten") == 0;
    if ((!window && !plain && strcmp(argv[2], "mixed") != 0) ||
        (!trial.rewrites && strcmp(argv[3], "unchanged") != 0))
        errx(EXIT_FAILURE, "usage: %s " USAGE, argv[0]);

    trial.batch_us = argc == 5 ? LONG_BATCH_US : BATCH_US;
    if (argc == 5)
        smallest = largest = strtoul(argv[4], NULL, 10);

    trial.job = library_start();
    if (trial.job.size > RANKS_MAX)
        errx(EXIT_FAILURE, "%d ranks are too many: start at most %d", trial.job.size, RANKS_MAX);
    if (smallest == 0 || smallest % (sizeof(float) * (size_t)trial.job.size) != 0)
        errx(EXIT_FAILURE, "%d ranks cannot share %zu bytes evenly", trial.job.size, smallest);
    trial.send = plain ? malloc(largest) : library_window(largest);
    trial.recv = window ? library_window(largest) : malloc(largest);
    if (!trial.send || !trial.recv)
        errx(EXIT_FAILURE, "out of memory");

    for (size_t size = smallest; size <= largest; size *= GROWTH) {
        trial.count = size / sizeof(float);

        double microseconds = measure(&trial);
        if (trial.job.rank == 0)
            printf("%zu %.4f\n", size, microseconds);
    }

    if (plain)
        free(trial.send);
    if (!window)
        free(trial.recv);
    library_stop();
    return EXIT_SUCCESS;
}

/* SPDX-License-Identifier: MIT */
/* Reads the variables that README.md lists. A bad value aborts, or a test would prove nothing. */
#include "tests/gpu/double/cuda/settings.h"

#include "common/units.h"

#include <cuda.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct settings settings;

void double_fatal(const char *call, const char *format, ...)
{
    char reason[512];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(reason, sizeof(reason), format, arguments);
    va_end(arguments);
    fprintf(stderr, "gpu double: %s: %s\n", call, reason);
    abort();
}

void *double_allocate(size_t size)
{
    void *memory = calloc(1, MAX(size, 1));

    if (!memory)
        double_fatal("calloc", "no memory for %zu bytes", size);
    return memory;
}

static int parse_number(const char *name, const char *text, int max)
{
    int64_t value = 0;

    if (!text || rdzv_parse_int(text, 0, max, &value) != RDZV_OK)
        double_fatal(name, "\"%s\" is not a number from 0 to %d", text ? text : "", max);
    return (int)value;
}

static int parse_choice(const char *name, const char *text, const char *const *choices)
{
    for (int i = 0; choices[i]; i++) {
        if (!text || strcmp(text, choices[i]) == 0)
            return i;
    }
    double_fatal(name, "\"%s\" is not one of the choices, such as \"%s\"", text, choices[0]);
}

int double_setting(const char *name, int fallback, int max)
{
    const char *text = getenv(name);

    return text ? parse_number(name, text, max) : fallback;
}

static int read_choice(const char *name, const char *const *choices)
{
    return parse_choice(name, getenv(name), choices);
}

/** Hand each comma-separated item of a variable to @p parse, which may cut it up. */
static void read_list(const char *name, void (*parse)(const char *name, char *item))
{
    const char *text = getenv(name);
    char copy[256];

    if (!text || !*text)
        return;
    if (snprintf(copy, sizeof(copy), "%s", text) >= (int)sizeof(copy))
        double_fatal(name, "longer than %zu characters", sizeof(copy) - 1);
    for (char *rest = copy; rest;)
        parse(name, strsep(&rest, ","));
}

static void parse_visible_gpu(const char *name, char *item)
{
    if (settings.device_count == MAX_GPUS)
        double_fatal(name, "more than %d GPUs", MAX_GPUS);
    settings.gpu_of_device[settings.device_count++] = parse_number(name, item, INT_MAX);
}

static void read_devices(void)
{
    int gpu_count = double_setting("GPU_DOUBLE_DEVICES", 8, MAX_GPUS);

    if (!getenv("CUDA_VISIBLE_DEVICES")) {
        for (int gpu = 0; gpu < gpu_count; gpu++)
            settings.gpu_of_device[settings.device_count++] = gpu;
    }
    read_list("CUDA_VISIBLE_DEVICES", parse_visible_gpu);

    /* As in the driver, the list ends at the first GPU that does not exist. */
    for (int device = 0; device < settings.device_count; device++) {
        if (settings.gpu_of_device[device] >= gpu_count)
            settings.device_count = device;
    }
}

static void parse_no_peer(const char *name, char *item)
{
    if (strcmp(item, "all") == 0) {
        memset(settings.no_peer, true, sizeof(settings.no_peer));
        return;
    }

    int a = parse_number(name, strsep(&item, "-"), MAX_GPUS - 1);
    int b = parse_number(name, item, MAX_GPUS - 1);
    settings.no_peer[a][b] = settings.no_peer[b][a] = true;
}

static void parse_attribute(const char *name, char *item)
{
    int attribute = parse_number(name, strsep(&item, "="), MAX_ATTRIBUTES - 1);

    settings.attributes[attribute] = parse_number(name, item, INT_MAX);
}

static void parse_failure(const char *name, char *item)
{
    static const char *const kinds[] = {"once", "sticky", "kill", "hang", NULL};

    snprintf(settings.failing_calls, sizeof(settings.failing_calls), "%s", strsep(&item, ":"));
    settings.failing_count = parse_number(name, strsep(&item, ":"), INT_MAX);
    settings.failure = FAIL_ONCE + parse_choice(name, item, kinds);
}

void settings_load(void)
{
    static const char *const fates[] = {"readable", "fault", NULL};
    static const char *const policies[] = {"list", "ignore", "fail", NULL};
    const char *hidden = getenv("GPU_DOUBLE_HIDE"), *trace = getenv("GPU_DOUBLE_TRACE");

    settings = (struct settings){
        .attributes[CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = 9,
        .attributes[CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING] = 1,
        .attributes[CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY] = 1,
        .attributes[CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY] = 1,
        .attributes[CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED] = 1,
        .attributes[CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED] = 1,
        .attributes[CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS] = 1,
        .version = double_setting("GPU_DOUBLE_CUDA_VERSION", CUDA_VERSION, INT_MAX),
        .seed = double_setting("GPU_DOUBLE_SEED", 1, INT_MAX),
        .delay_us = double_setting("GPU_DOUBLE_DELAY_US", 100, INT_MAX),
        .queue_depth = double_setting("GPU_DOUBLE_QUEUE_DEPTH", 0, INT_MAX),
        .one_queue = double_setting("GPU_DOUBLE_ONE_QUEUE", 0, 1),
        .sync_free = double_setting("GPU_DOUBLE_SYNC_FREE", 0, 1),
        .lazy_loading = double_setting("GPU_DOUBLE_LAZY_LOADING", 0, 1),
        .dead_exporter_faults = read_choice("GPU_DOUBLE_DEAD_EXPORTER", fates),
        .leaks = read_choice("GPU_DOUBLE_LEAKS", policies),
    };
    snprintf(settings.hidden, sizeof(settings.hidden), "%s", hidden ? hidden : "");
    snprintf(settings.trace, sizeof(settings.trace), "%s", trace ? trace : "");
    read_devices();
    read_list("GPU_DOUBLE_NO_PEER", parse_no_peer);
    read_list("GPU_DOUBLE_ATTRIBUTES", parse_attribute);
    read_list("GPU_DOUBLE_FAIL", parse_failure);
}

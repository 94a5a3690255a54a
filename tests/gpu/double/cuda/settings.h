/* SPDX-License-Identifier: MIT */
/* The variables that steer the double, and how it stops a program that breaks a rule. */
#pragma once

#include "common/util.h"

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    MAX_GPUS = 16,
    MAX_ATTRIBUTES = 256
};

enum failure {
    FAIL_NEVER,
    FAIL_ONCE,
    FAIL_STICKY,
    FAIL_KILL,
    FAIL_HANG,
};

enum leak_policy {
    LEAKS_LIST,
    LEAKS_IGNORE,
    LEAKS_FAIL
};

/* A "GPU" is a number that all processes agree on; a "device" is one process's ordinal for it. */
struct settings {
    int device_count;
    int gpu_of_device[MAX_GPUS];
    bool no_peer[MAX_GPUS][MAX_GPUS];
    int attributes[MAX_ATTRIBUTES];
    int version;
    char hidden[128];
    char trace[PATH_MAX];
    uint64_t seed;
    uint64_t delay_us;
    uint64_t queue_depth;
    bool one_queue;
    bool sync_free;
    bool lazy_loading;
    bool dead_exporter_faults;
    char failing_calls[128];
    uint64_t failing_count;
    enum failure failure;
    enum leak_policy leaks;
};

extern struct settings settings;

void settings_load(void);

/** The variable @p name as a number from 0 to @p max, or @p fallback if it is unset. */
int double_setting(const char *name, int fallback, int max);

/** Print "gpu double: CALL: reason" and abort. */
_Noreturn void double_fatal(const char *call, const char *format, ...) PRINTF_LIKE(2);

/** calloc() that aborts on failure. */
void *double_allocate(size_t size) __attribute__((returns_nonnull));

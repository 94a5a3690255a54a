/* SPDX-License-Identifier: MIT */
/*
 * Up to 3.12 the layouts are tables, which hold for the 64-bit release builds of each version.
 * Later versions describe themselves in _Py_DebugOffsets, at the start of _PyRuntime.
 */
#include "inspect/cpython.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/text.h"
#include "common/util.h"

enum {
    OLDEST = 10,
    OLDEST_DESCRIBED = 13,
    DEBUG_WORDS = 96,
};

/* clang-format off */
#define UNCHANGED .next_interpreter = 0, .next_thread = 8, .interp = 16, .type = 8, \
    .bytes_size = 16, .bytes_data = 32, .length = 16, .state = 32, .kind_bit = 2

static const struct rdzv_cpython_layout fixed_layouts[] = {
    {   /* 3.10 */
        UNCHANGED, .interpreters_head = 32, .threads_head = 8, .thread_frame = 24,
        .previous = 24, .code = 32, .instruction = 96, .generator = 88, .owner = 108 /* f_state */,
        .filename = 104, .name = 112, .linetable = 120, .firstlineno = 40,
        .ascii_end = 48, .compact_end = 72,
    },
    {   /* 3.11 */
        UNCHANGED, .interpreters_head = 40, .threads_head = 16, .thread_frame = 56,
        .cframe_frame = 8, .previous = 48, .code = 32, .instruction = 56, .owner = 69,
        .filename = 112, .name = 120, .linetable = 136, .firstlineno = 72, .bytecode = 184,
        .ascii_end = 48, .compact_end = 72,
    },
    {   /* 3.12 */
        UNCHANGED, .interpreters_head = 40, .threads_head = 72, .thread_frame = 56,
        .cframe_frame = 0, .previous = 8, .code = 0, .instruction = 56, .owner = 70,
        .filename = 112, .name = 120, .linetable = 136, .firstlineno = 68, .bytecode = 192,
        .ascii_end = 40, .compact_end = 56,
    },
};
/* clang-format on */

/* _Py_DebugOffsets is a series of 64-bit words. Its sections grow, so each version moves them. */
static const struct sections {
    size_t thread, frame, code, object, bytes, unicode;
} debug_sections[] = {
    {19, 28, 34, 44, 64, 67}, /* 3.13 */
    {22, 31, 39, 50, 74, 77}, /* 3.14 */
    {22, 39, 47, 58, 86, 89}, /* 3.15 */
};

static bool read_debug_offsets(struct rdzv_cpython *python)
{
    const struct sections *at = &debug_sections[python->minor - OLDEST_DESCRIBED];
    uint64_t words[DEBUG_WORDS];

    if (!rdzv_peek(python->pid, python->runtime, words, sizeof(words)) ||
        memcmp(words, "xdebugpy", sizeof(*words)) != 0)
        return false;

    bool is_free_threaded = words[2] != 0;
    python->layout = (struct rdzv_cpython_layout){
        .interpreters_head = words[5],
        .next_interpreter = words[8],
        .threads_head = words[9],
        .next_thread = words[at->thread + 2],
        .interp = words[at->thread + 3],
        .thread_frame = words[at->thread + 4],
        .previous = words[at->frame + 1],
        .code = words[at->frame + 2],
        .instruction = words[at->frame + 3],
        .owner = words[at->frame + 5],
        .filename = words[at->code + 1],
        .name = words[at->code + 2],
        .linetable = words[at->code + 4],
        .firstlineno = words[at->code + 5],
        .bytecode = words[at->code + 9],
        .type = words[at->object + 1],
        .bytes_size = words[at->bytes + 1],
        .bytes_data = words[at->bytes + 2],
        .state = words[at->unicode + 1],
        .length = words[at->unicode + 2],
        .ascii_end = words[at->unicode + 3],
        .compact_end = words[at->unicode + 3] + 2 * sizeof(uint64_t),
        .kind_bit = is_free_threaded && python->minor >= 14 ? 8 : 2,
    };
    return true;
}

/* Returns 0 if it is unknown. */
static unsigned minor_version(const struct rdzv_image *image)
{
    uint64_t address = rdzv_image_find(image, "Py_Version"), version;

    /* Py_Version came with 3.11, and Py_NewRef() with 3.10. */
    if (!address)
        return rdzv_image_find(image, "Py_NewRef") ? OLDEST : 0;
    if (!rdzv_peek_word(image->pid, address, &version) || version >> 24 != 3)
        return 0;
    return version >> 16 & 0xff;
}

static bool examine(struct rdzv_cpython *python, uint64_t start)
{
    struct rdzv_image image;

    if (!rdzv_image_open(&image, python->pid, start))
        return false;
    python->runtime = rdzv_image_find(&image, "_PyRuntime");
    python->code_type = rdzv_image_find(&image, "PyCode_Type");
    python->minor = minor_version(&image);
    if (!python->runtime || !python->code_type || python->minor < OLDEST ||
        python->minor >= OLDEST_DESCRIBED + ARRAY_SIZE(debug_sections))
        return false;
    if (python->minor >= OLDEST_DESCRIBED)
        return read_debug_offsets(python);
    python->layout = fixed_layouts[python->minor - OLDEST];
    return true;
}

/* A line is "START-END PERMISSIONS OFFSET DEVICE INODE PATH". The first file is the executable. */
static bool search_maps(struct rdzv_cpython *python, FILE *maps)
{
    bool is_first = true, found = false;
    size_t capacity = 0;
    char *line = NULL;

    while (!found && getline(&line, &capacity, maps) > 0) {
        const char *slash = strrchr(line, '/');

        if (!slash || !strstr(line, "p 00000000 "))
            continue;

        struct rdzv_bytes name = rdzv_str(slash + 1);
        if (is_first || rdzv_take_prefix(&name, "python") || rdzv_take_prefix(&name, "libpython"))
            found = examine(python, strtoull(line, NULL, 16));
        is_first = false;
    }
    free(line);
    return found;
}

static enum rdzv_status status_of(int error)
{
    if (error == EPERM || error == EACCES)
        return RDZV_ERR_DENIED;
    return error == ESRCH || error == ENOENT ? RDZV_ERR_NOT_FOUND : RDZV_ERR_UNSUPPORTED;
}

enum rdzv_status rdzv_cpython_find(pid_t pid, struct rdzv_cpython *out)
{
    char path[64], byte;

    /* Not for ourselves by number, because /proc may belong to an outer PID namespace. */
    if (pid == getpid())
        snprintf(path, sizeof(path), "/proc/self/maps");
    else
        snprintf(path, sizeof(path), "/proc/%d/maps", (int)pid);
    FILE *maps = fopen(path, "re");
    if (!maps)
        return status_of(errno);

    *out = (struct rdzv_cpython){.pid = pid};
    bool found = search_maps(out, maps);
    fclose(maps);
    if (found)
        return RDZV_OK;
    /* Yama lets us list the mappings of a process whose memory it denies us. */
    return rdzv_peek(pid, 0, &byte, 1) ? RDZV_ERR_UNSUPPORTED : status_of(errno);
}

/* SPDX-License-Identifier: MIT */
/* Paths, temporary folders and whole files. */
#include "tests/lib/files.h"

#include <check.h>
#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A variable, so that ranks share their test's folder. */
#define ROOT_VARIABLE "RDZV_TEST_TMPDIR"

struct kept_text {
    struct kept_text *next;
    char *text;
};

/* Keeps the texts reachable, so that a leak checker reports only real leaks. */
static struct kept_text *_Atomic kept_texts;

const char *formatted(const char *format, ...)
{
    struct kept_text *kept = malloc(sizeof(*kept));
    va_list arguments;

    va_start(arguments, format);
    if (!kept || vasprintf(&kept->text, format, arguments) < 0)
        abort();
    va_end(arguments);
    kept->next = atomic_exchange(&kept_texts, kept);
    return kept->text;
}

static const char *variable_or(const char *name, const char *fallback)
{
    const char *value = getenv(name);

    return value && *value ? value : fallback;
}

const char *built_path(const char *relative)
{
    return formatted("%s/%s", variable_or("RDZV_TEST_BUILDDIR", "."), relative);
}

const char *source_path(const char *relative)
{
    return formatted("%s/%s", variable_or("RDZV_TEST_SRCDIR", "."), relative);
}

const char *temp_folder(void)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/XXXXXX", temp_root());
    ck_assert_msg(mkdtemp(path), "create %s: %s", path, strerror(errno));
    return formatted("%s", path);
}

const char *temp_path(const char *name)
{
    return formatted("%s/%s", temp_folder(), name);
}

void write_file(const char *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path, "we");

    ck_assert_msg(file, "create %s: %s", path, strerror(errno));
    ck_assert_uint_eq(fwrite(bytes, 1, size, file), size);
    ck_assert_int_eq(fclose(file), 0);
}

char *read_file(const char *path, size_t *size)
{
    char *bytes, block[16384];
    size_t total, count;
    FILE *file = fopen(path, "re");

    if (!file)
        ck_abort_msg("open %s: %s", path, strerror(errno));

    FILE *copy = open_memstream(&bytes, &total);
    if (!copy)
        abort();
    while ((count = fread(block, 1, sizeof(block), file)) > 0)
        fwrite(block, 1, count, copy);
    fclose(file);
    if (fclose(copy) != 0)
        abort();
    if (size)
        *size = total;
    return bytes;
}

void temp_root_create(void)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/rdzv-test-XXXXXX", variable_or("TMPDIR", "/tmp"));
    if (!mkdtemp(path) || setenv(ROOT_VARIABLE, path, 1) != 0) {
        perror(path);
        exit(EXIT_FAILURE);
    }
}

const char *temp_root(void)
{
    const char *root = getenv(ROOT_VARIABLE);

    if (!root) {
        fputs("temporary folders exist only during suite_run()\n", stderr);
        abort();
    }
    return root;
}

static int remove_entry(const char *path, const struct stat *stat, int type, struct FTW *walk)
{
    (void)stat, (void)type, (void)walk;
    if (remove(path) != 0)
        perror(path);
    return 0;
}

void temp_root_remove(void)
{
    nftw(temp_root(), remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    unsetenv(ROOT_VARIABLE);
}

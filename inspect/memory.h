/* SPDX-License-Identifier: MIT */
/*
 * Reads a running process's memory, and finds symbols in it. A wrong address only fails the read.
 * A read may block for as long as the process is stuck in the kernel.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/** Sets errno on failure. */
bool rdzv_peek(pid_t pid, uint64_t address, void *out, size_t size);

static inline bool rdzv_peek_word(pid_t pid, uint64_t address, uint64_t *out)
{
    return rdzv_peek(pid, address, out, sizeof(*out));
}

/** The dynamic symbols of a loaded executable or library. These are addresses in its process. */
struct rdzv_image {
    pid_t pid;
    uint64_t bias, symbols, names, hash_table;
};

/** @param start Where its ELF header is mapped. */
bool rdzv_image_open(struct rdzv_image *out, pid_t pid, uint64_t start);

/** The address of a symbol that the image defines, or 0. @p name has at most 31 characters. */
uint64_t rdzv_image_find(const struct rdzv_image *image, const char *name);

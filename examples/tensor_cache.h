/* SPDX-License-Identifier: MIT */
/* Reads a TVM parameter cache: an index in JSON, and the files of raw bytes that it lists. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct tensor {
    char name[256];
    char file[256];    /* Within the cache's folder. */
    size_t offset;     /* In that file, and not always aligned. */
    size_t size;       /* In memory. */
    size_t rows;       /* The first dimension; 0 for a scalar or a vector. */
    bool stored_short; /* float32, of which the file holds only the upper halves. */
};

struct tensor_cache {
    const char *folder;
    struct tensor *tensors; /* Release with free(). */
    size_t count;
    char error[1024]; /* Why the last call returned false. */
};

/** Read the index in @p folder, and check it against the sizes of its files. */
bool tensor_cache_open(struct tensor_cache *cache, const char *folder);

/** Fill @p data with the tensor's `size` bytes. */
bool tensor_cache_read(struct tensor_cache *cache, const struct tensor *tensor, void *data);

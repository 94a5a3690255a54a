/* SPDX-License-Identifier: MIT */
/* Supplies host memory to the test cases that run on every kind of memory. */
#include "tests/gpu/cases/memory.h"

#include <stdlib.h>

const enum rdzv_memory memory_kind = RDZV_MEMORY_HOST;

bool memory_is_quick(int ranks)
{
    (void)ranks;
    return true;
}

void memory_start_process(int process, const struct settings *settings)
{
    (void)process, (void)settings;
}

void memory_attach(struct rank *self)
{
    self->can_reduce = true;
}

void memory_detach(struct rank *self)
{
    (void)self;
}

void *memory_alloc(size_t size)
{
    void *memory = malloc(size);

    expect(memory);
    return memory;
}

void memory_free(void *memory)
{
    free(memory);
}

void memory_copy(struct rank *self, void *to, const void *from, size_t size)
{
    (void)self;
    memcpy(to, from, size);
}

void memory_upload(struct rank *self, void *to, const void *host, size_t size)
{
    memory_copy(self, to, host, size);
}

void memory_download(struct rank *self, void *host, const void *from, size_t size)
{
    memory_copy(self, host, from, size);
}

/* SPDX-License-Identifier: MIT */
/* Maps, reuses and unmaps memory. A spare mapping holds its own list node. */
#include "daemon/base/pages.h"

#include <sys/mman.h>

enum {
    KEEP_MS = 1000,
    BYTES_PER_TRIM = 8 * 1024 * 1024 /* About a millisecond. */
};

struct spare {
    TAILQ_ENTRY(spare) in_pages;
    size_t size;
    uint64_t since_ms;
};

void pages_init(struct pages *pages)
{
    TAILQ_INIT(&pages->spares);
    pages->now_ms = 0;
}

/* Resizes a spare of the wrong size, so that spares never raise the peak use of memory. */
static void *reuse_newest(struct pages *pages, size_t size)
{
    struct spare *spare = TAILQ_LAST(&pages->spares, spare_list);

    if (!spare)
        return NULL;
    TAILQ_REMOVE(&pages->spares, spare, in_pages);

    void *memory = spare->size == size ? spare : mremap(spare, spare->size, size, MREMAP_MAYMOVE);
    if (memory != MAP_FAILED)
        return memory;
    TAILQ_INSERT_TAIL(&pages->spares, spare, in_pages);
    return NULL;
}

void *pages_take(struct pages *pages, size_t size)
{
    void *memory = reuse_newest(pages, size);

    if (memory)
        return memory;
    pages_trim_all(pages); /* If a spare could not be resized, address space is short. */
    memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

void pages_give_back(struct pages *pages, void *memory, size_t size)
{
    struct spare *spare = memory;

    *spare = (struct spare){.size = size, .since_ms = pages->now_ms};
    TAILQ_INSERT_TAIL(&pages->spares, spare, in_pages);
}

void pages_prefault(struct pages *pages, size_t total, size_t size)
{
    const struct spare *spare = TAILQ_FIRST(&pages->spares);
    size_t held = 0;

    for (; spare && held < total; spare = TAILQ_NEXT(spare, in_pages))
        held += spare->size;
    for (; held < total; held += size) {
        void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

        if (memory == MAP_FAILED)
            return;
        pages_give_back(pages, memory, size);
    }
}

/* Returns the size of the spare. */
static size_t unmap_oldest(struct pages *pages)
{
    struct spare *spare = TAILQ_FIRST(&pages->spares);
    size_t size = spare->size;

    TAILQ_REMOVE(&pages->spares, spare, in_pages);
    /* Unmapping can split a merged mapping in two, which vm.max_map_count may forbid. */
    if (munmap(spare, size) != 0)
        madvise(spare, size, MADV_DONTNEED);
    return size;
}

static bool is_trim_due(const struct pages *pages)
{
    const struct spare *oldest = TAILQ_FIRST(&pages->spares);

    return oldest && pages->now_ms - oldest->since_ms >= KEEP_MS;
}

bool pages_trim(struct pages *pages, uint64_t now_ms)
{
    pages->now_ms = now_ms;
    for (size_t done = 0; done < BYTES_PER_TRIM && is_trim_due(pages);)
        done += unmap_oldest(pages);
    return is_trim_due(pages);
}

void pages_trim_all(struct pages *pages)
{
    while (!TAILQ_EMPTY(&pages->spares))
        unmap_oldest(pages);
}

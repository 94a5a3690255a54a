/* SPDX-License-Identifier: MIT */
/*
 * Segregated free lists with boundary tags, as in TLSF. A region is a row of blocks. A freed block
 * is merged with its free neighbours at once, so an empty region is noticed and given back.
 */
#include "daemon/base/heap.h"

#include "common/util.h"

struct block {
    uint32_t size; /* Includes this header. The low bits hold the flags below. */
    uint32_t previous_size;
    LIST_ENTRY(block) in_class; /* Only in a free block. Otherwise the payload starts here. */
};

enum {
    IS_FREE = 1,
    IS_LAST = 2,  /* The last block of its region. The first has a previous_size of 0. */
    IS_ALONE = 4, /* A large block, which is a mapping of its own. */
    FLAGS = 7,

    ALIGNMENT = 8,
    HEADER_SIZE = offsetof(struct block, in_class),
    LARGEST_IN_REGION = HEAP_REGION_SIZE / 4,
    CLASS_BITS = 4, /* Sixteen classes for each power of two. */
};

static uint32_t size_of(const struct block *block)
{
    return block->size & ~(uint32_t)FLAGS;
}

static struct block *block_at(void *base, ptrdiff_t offset)
{
    return (void *)((char *)base + offset);
}

/* Each size below 256 has a class to itself. The last class is for just under a region. */
static unsigned class_of(uint32_t size)
{
    uint32_t units = size / ALIGNMENT;
    unsigned shift = 31 - (unsigned)__builtin_clz(units | 1 << CLASS_BITS) - CLASS_BITS;

    return (shift << CLASS_BITS) + (units >> shift);
}

static void set_size(struct block *block, uint32_t size, uint32_t flags)
{
    block->size = size | flags;
    if (!(flags & IS_LAST))
        block_at(block, size)->previous_size = size;
}

static void insert_free_block(struct heap *heap, struct block *block, uint32_t size,
                              uint32_t last_flag)
{
    unsigned index = class_of(size);

    set_size(block, size, IS_FREE | last_flag);
    LIST_INSERT_HEAD(&heap->free_blocks[index], block, in_class);
    heap->nonempty_classes[index / 64] |= UINT64_C(1) << index % 64;
}

static void remove_free_block(struct heap *heap, struct block *block)
{
    unsigned index = class_of(size_of(block));

    LIST_REMOVE(block, in_class);
    if (LIST_EMPTY(&heap->free_blocks[index]))
        heap->nonempty_classes[index / 64] &= ~(UINT64_C(1) << index % 64);
}

static struct block *find_free_block(const struct heap *heap, uint32_t size)
{
    unsigned index = class_of(size);
    struct block *block = LIST_FIRST(&heap->free_blocks[index]);

    if (block && size_of(block) >= size)
        return block;
    /* Any block of a later class fits. */
    for (index++; index < HEAP_CLASSES; index += 64 - index % 64) {
        uint64_t later = heap->nonempty_classes[index / 64] >> index % 64;

        if (later)
            return LIST_FIRST(&heap->free_blocks[index + (unsigned)__builtin_ctzll(later)]);
    }
    return NULL;
}

static struct block *map_block(struct heap *heap, uint32_t size, uint32_t flags)
{
    struct block *block = pages_take(heap->pages, size);

    if (block)
        *block = (struct block){.size = size | flags};
    return block;
}

static struct block *carve(struct heap *heap, uint32_t size)
{
    struct block *block = find_free_block(heap, size);

    if (block)
        remove_free_block(heap, block);
    else
        block = map_block(heap, HEAP_REGION_SIZE, IS_LAST);
    if (!block)
        return NULL;

    uint32_t rest = size_of(block) - size;
    if (rest >= sizeof(struct block)) {
        insert_free_block(heap, block_at(block, size), rest, block->size & IS_LAST);
        set_size(block, size, 0);
    }
    block->size &= ~(uint32_t)IS_FREE;
    return block;
}

void *heap_alloc(struct heap *heap, size_t size)
{
    if (size > UINT32_MAX - HEADER_SIZE - ALIGNMENT)
        return NULL;

    uint32_t whole = (uint32_t)MAX(roundup(HEADER_SIZE + size, ALIGNMENT), sizeof(struct block));
    struct block *block =
        whole > LARGEST_IN_REGION ? map_block(heap, whole, IS_ALONE) : carve(heap, whole);
    return block ? &block->in_class : NULL;
}

void heap_free(struct heap *heap, void *memory)
{
    struct block *block = block_at(memory, -HEADER_SIZE);
    uint32_t size = size_of(block);
    uint32_t last_flag = block->size & IS_LAST;

    if (block->size & IS_ALONE) {
        pages_give_back(heap->pages, block, size);
        return;
    }

    struct block *next = block_at(block, size);
    if (!last_flag && (next->size & IS_FREE)) {
        remove_free_block(heap, next);
        size += size_of(next);
        last_flag = next->size & IS_LAST;
    }

    struct block *previous = block_at(block, -(ptrdiff_t)block->previous_size);
    if (previous != block && (previous->size & IS_FREE)) {
        remove_free_block(heap, previous);
        size += size_of(previous);
        block = previous;
    }

    if (size == HEAP_REGION_SIZE)
        pages_give_back(heap->pages, block, size);
    else
        insert_free_block(heap, block, size, last_flag);
}

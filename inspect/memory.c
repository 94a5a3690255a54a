/* SPDX-License-Identifier: MIT */
/*
 * Looks symbols up as the dynamic loader does, in the image's GNU hash table. It opens no file,
 * since that may be in another container, have been replaced, or lie on storage that hangs.
 */
#include "inspect/memory.h"

#include <elf.h>
#include <errno.h>
#include <string.h>
#include <sys/uio.h>

enum {
    SEGMENTS_MAX = 32,
    DYNAMIC_ENTRIES_MAX = 256,
    CHAIN_MAX = 256,
};

bool rdzv_peek(pid_t pid, uint64_t address, void *out, size_t size)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): only the kernel follows it. */
    struct iovec local = {out, size}, remote = {(void *)(uintptr_t)address, size};
    ssize_t count = process_vm_readv(pid, &local, 1, &remote, 1, 0);

    if (count >= 0 && (size_t)count < size)
        errno = EFAULT;
    return count == (ssize_t)size;
}

static bool read_dynamic_section(struct rdzv_image *image, uint64_t address)
{
    Elf64_Dyn entry;

    for (size_t i = 0; i < DYNAMIC_ENTRIES_MAX; i++) {
        if (!rdzv_peek(image->pid, address + i * sizeof(entry), &entry, sizeof(entry)) ||
            entry.d_tag == DT_NULL)
            break;

        /* glibc relocates these in place, and musl does not. */
        uint64_t value = entry.d_un.d_ptr + (entry.d_un.d_ptr < image->bias ? image->bias : 0);
        if (entry.d_tag == DT_SYMTAB)
            image->symbols = value;
        else if (entry.d_tag == DT_STRTAB)
            image->names = value;
        else if (entry.d_tag == DT_GNU_HASH)
            image->hash_table = value;
    }
    return image->symbols && image->names && image->hash_table;
}

bool rdzv_image_open(struct rdzv_image *out, pid_t pid, uint64_t start)
{
    Elf64_Phdr segments[SEGMENTS_MAX];
    Elf64_Ehdr header;
    uint64_t dynamic = 0;

    *out = (struct rdzv_image){.pid = pid};
    if (!rdzv_peek(pid, start, &header, sizeof(header)) ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64 ||
        header.e_ident[EI_DATA] != ELFDATA2LSB || header.e_phnum > SEGMENTS_MAX ||
        !rdzv_peek(pid, start + header.e_phoff, segments, header.e_phnum * sizeof(*segments)))
        return false;
    for (size_t i = 0; i < header.e_phnum; i++) {
        if (segments[i].p_type == PT_LOAD && segments[i].p_offset == 0)
            out->bias = start - segments[i].p_vaddr;
        else if (segments[i].p_type == PT_DYNAMIC)
            dynamic = segments[i].p_vaddr;
    }
    return dynamic && read_dynamic_section(out, out->bias + dynamic);
}

static uint64_t address_if_named(const struct rdzv_image *image, uint64_t index, const char *name)
{
    size_t size = strlen(name) + 1;
    Elf64_Sym symbol;
    char found[32];

    if (size > sizeof(found) ||
        !rdzv_peek(image->pid, image->symbols + index * sizeof(symbol), &symbol, sizeof(symbol)) ||
        !rdzv_peek(image->pid, image->names + symbol.st_name, found, size) ||
        symbol.st_shndx == SHN_UNDEF || memcmp(found, name, size) != 0)
        return 0;
    return image->bias + symbol.st_value;
}

uint64_t rdzv_image_find(const struct rdzv_image *image, const char *name)
{
    struct {
        uint32_t buckets, first_symbol, bloom_words, bloom_shift;
    } table;
    uint32_t hash = 5381, index, link = 0;
    uint64_t address = 0;

    for (const char *next = name; *next; next++)
        hash = hash * 33 + (uint8_t)*next;
    if (!rdzv_peek(image->pid, image->hash_table, &table, sizeof(table)) || table.buckets == 0)
        return 0;

    uint64_t buckets = image->hash_table + sizeof(table) + table.bloom_words * sizeof(uint64_t);
    uint64_t links = buckets + table.buckets * sizeof(index);
    if (!rdzv_peek(image->pid, buckets + hash % table.buckets * sizeof(index), &index,
                   sizeof(index)) ||
        index < table.first_symbol)
        return 0;

    /* A link is its symbol's hash, except that its lowest bit marks the end of the chain. */
    for (int step = 0; !address && !(link & 1) && step < CHAIN_MAX; step++, index++) {
        if (!rdzv_peek(image->pid, links + (index - table.first_symbol) * sizeof(link), &link,
                       sizeof(link)))
            break;
        if ((link | 1) == (hash | 1))
            address = address_if_named(image, index, name);
    }
    return address;
}

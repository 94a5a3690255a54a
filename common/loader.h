/* SPDX-License-Identifier: MIT */
/* Fills a table of function pointers with dlsym(), so that one build runs with or without a GPU. */
#pragma once

#include <dlfcn.h>
#include <rdzv/rdzv.h>

/* Expands the name first, as cuda.h renames calls by macro to select their current ABI. */
#define RDZV_SYMBOL_NAME(call) RDZV_SYMBOL_NAME_(call)
#define RDZV_SYMBOL_NAME_(call) #call

/** A member of a table of calls, named and typed as the header declares the call. */
#define RDZV_CALL_MEMBER(call) __typeof__(call) *(call);

struct rdzv_symbol {
    const char *name;
    void *member; /* The function pointer to fill in. */
};

/** Look up each symbol. Returns the name of the first that is missing, or NULL. */
static inline const char *rdzv_load_symbols(void *library, const struct rdzv_symbol *symbols,
                                            size_t count)
{
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);

        if (!address)
            return symbols[i].name;
        memcpy(symbols[i].member, &address, sizeof(address));
    }
    return NULL;
}

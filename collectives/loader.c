/* SPDX-License-Identifier: MIT */
/* Looks up a list of symbols. */
#include "collectives/loader.h"

#include <dlfcn.h>

const char *rdzv_load_symbols(void *library, const struct rdzv_symbol *symbols, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);

        if (!address)
            return symbols[i].name;
        memcpy(symbols[i].member, &address, sizeof(address));
    }
    return NULL;
}

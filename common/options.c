/* SPDX-License-Identifier: MIT */
/* Copies an options struct whose first field is its size, as Linux does with extensible structs. */
#include "common/options.h"

#include "common/error.h"

/* No real struct is this large. A larger size is garbage, and reading that far could fault. */
enum {
    OPTIONS_SIZE_MAX = 4096
};

enum rdzv_status rdzv_copy_options(void *out, size_t out_size, const void *given, const char *type)
{
    size_t given_size;

    memset(out, 0, out_size);
    if (!given)
        return RDZV_OK;

    memcpy(&given_size, given, sizeof(given_size));
    if (given_size < sizeof(given_size) || given_size > OPTIONS_SIZE_MAX)
        return rdzv_fail(RDZV_ERR_INVALID, "struct %s has size %zu: start from its _INIT macro",
                         type, given_size);
    for (size_t i = out_size; i < given_size; i++) {
        if (((const uint8_t *)given)[i] != 0)
            return rdzv_fail(
                RDZV_ERR_UNSUPPORTED,
                "struct %s sets a field that rdzv %s does not know: upgrade the library", type,
                PACKAGE_VERSION);
    }
    memcpy(out, given, MIN(out_size, given_size));
    return RDZV_OK;
}

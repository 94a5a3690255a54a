/* SPDX-License-Identifier: MIT */
/* Buffers in host memory. */
#include <stdlib.h>

#include "common/error.h"
#include "common/units.h"
#include "tools/rdzv-perf/device.h"

static enum rdzv_status allocate(size_t size, void **out)
{
    *out = malloc(size);
    if (!*out)
        return rdzv_fail(RDZV_ERR_NOMEM, "out of memory for a buffer of %s: lower -e",
                         RDZV_SIZE(size));
    return RDZV_OK;
}

static enum rdzv_status copy(void *to, const void *from, size_t size)
{
    memcpy(to, from, size);
    return RDZV_OK;
}

const struct device host_device = {
    .name = "host memory",
    .allocate = allocate,
    .release = free,
    .upload = copy,
    .download = copy,
};

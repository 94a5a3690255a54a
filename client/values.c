/* SPDX-License-Identifier: MIT */
/* Values and arrays of values. An array and all its bytes are one allocation. */
#include "client/values.h"

#include <stdlib.h>

#include "common/error.h"
#include "common/wire.h"

void rdzv_value_free(struct rdzv_value *value)
{
    if (!value)
        return;
    free(value->data);
    *value = (struct rdzv_value){0};
}

void rdzv_values_free(struct rdzv_value *values)
{
    free(values);
}

enum rdzv_status rdzv_values_count(struct rdzv_bytes encoded, size_t *count)
{
    struct rdzv_bytes item;

    for (*count = 0; encoded.size > 0; ++*count) {
        if (!rdzv_item_next(&encoded, &item))
            return rdzv_fail(RDZV_ERR_PROTOCOL, "the daemon's answer ends within a value");
    }
    return RDZV_OK;
}

enum rdzv_status rdzv_values_decode(struct rdzv_bytes encoded, size_t count,
                                    struct rdzv_value **out)
{
    struct rdzv_bytes item;
    size_t found;

    enum rdzv_status status = rdzv_values_count(encoded, &found);
    if (status != RDZV_OK)
        return status;
    if (found != count)
        return rdzv_fail(RDZV_ERR_PROTOCOL, "the daemon answered with %zu values instead of %zu",
                         found, count);

    /* Each item's length prefix leaves room for its NUL. The spare value avoids malloc(0). */
    struct rdzv_value *values = malloc((count + 1) * sizeof(*values) + encoded.size);
    if (!values)
        return rdzv_fail_nomem("the values");

    char *next = (char *)(values + count);
    for (size_t i = 0; i < count && rdzv_item_next(&encoded, &item); i++) {
        values[i] = (struct rdzv_value){item.data ? next : NULL, item.size};
        if (item.data) {
            next = mempcpy(next, item.data, item.size);
            *next++ = '\0';
        }
    }
    *out = values;
    return RDZV_OK;
}

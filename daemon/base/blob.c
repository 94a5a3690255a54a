/* SPDX-License-Identifier: MIT */
/* Makes and releases blobs. */
#include "daemon/base/blob.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/error.h"

struct blob *blob_new(struct account *account, size_t capacity)
{
    struct blob *blob =
        capacity < UINT32_MAX ? account_alloc(account, sizeof(*blob) + capacity) : NULL;

    if (blob)
        *blob = (struct blob){.references = 1};
    return blob;
}

struct blob *blob_copy(struct account *account, struct rdzv_bytes bytes)
{
    struct blob *blob = blob_new(account, bytes.size);

    if (blob)
        blob_append(blob, bytes.data, bytes.size);
    return blob;
}

struct blob *blob_printf(struct account *account, const char *format, ...)
{
    char text[RDZV_ERRMSG_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    struct blob *blob = blob_copy(account, rdzv_mem(text, strlen(text) + 1));
    if (blob)
        blob->size--;
    return blob;
}

void blob_unref(struct blob *blob)
{
    if (blob && --blob->references == 0)
        account_free(blob);
}

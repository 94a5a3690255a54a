/* SPDX-License-Identifier: MIT */
/* Appends to JSON arrays, and turns JSON into text. */
#include "daemon/report/json.h"

#include <stdlib.h>

void report_append(json_t **array, json_t *item)
{
    if (json_array_append_new(*array, item) != 0) {
        json_decref(*array);
        *array = NULL;
    }
}

struct blob *report_to_blob(struct account *account, json_t *json)
{
    char *text = json_dumps(json, JSON_COMPACT);
    struct blob *blob = text ? blob_copy(account, rdzv_str(text)) : NULL;

    free(text);
    json_decref(json);
    return blob;
}

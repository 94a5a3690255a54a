/* SPDX-License-Identifier: MIT */
/* Sends an admin request, and parses its answer. */
#include "tools/diagnose/admin_call.h"

#include "client/admin.h"
#include "common/error.h"
#include "common/text.h"

enum rdzv_status admin_call_json(struct rdzv_client *client,
                                 const struct rdzv_wire_request *request, json_t **answer)
{
    struct rdzv_value body;
    enum rdzv_status status = rdzv_admin_call(client, request, &body);

    if (status != RDZV_OK)
        return status;
    *answer = body.size > 0 ? json_loadb(body.data, body.size, 0, NULL) : json_object();
    if (!json_is_object(*answer)) {
        status = rdzv_fail(RDZV_ERR_PROTOCOL, "the daemon's answer is no JSON object: \"%s\"",
                           RDZV_ESCAPED(rdzv_mem(body.data, body.size)));
        json_decref(*answer);
        *answer = NULL;
    }
    rdzv_value_free(&body);
    return status;
}

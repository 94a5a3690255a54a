/* SPDX-License-Identifier: MIT */
/* Admin requests whose answer is JSON. */
#pragma once

#include <jansson.h>

#include "common/wire.h"

/** On success, release the object @p answer with json_decref(). */
enum rdzv_status admin_call_json(struct rdzv_client *client,
                                 const struct rdzv_wire_request *request, json_t **answer);

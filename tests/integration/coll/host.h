/* SPDX-License-Identifier: MIT */
/* The cases that are for host memory alone. */
#pragma once

#include "tests/gpu/cases/cases.h"

void add_message_cases(Suite *suite);
void add_node_cases(Suite *suite);
void add_fabric_cases(Suite *suite);

/* Bodies that check tagged messages. The last two are for two ranks. */
void message_ring(struct rank *self);
void message_flood(struct rank *self);
void message_group(struct rank *self);
void message_overflow(struct rank *self);

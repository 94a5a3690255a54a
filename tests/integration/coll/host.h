/* SPDX-License-Identifier: MIT */
/* The cases that are for host memory alone. */
#pragma once

#include "tests/gpu/cases/cases.h"
#include "tests/gpu/cases/cue.h"

void add_blame_cases(Suite *suite);
void add_message_cases(Suite *suite);
void add_hang_cases(Suite *suite);
void add_node_cases(Suite *suite);
void add_shared_memory_cases(Suite *suite);
void add_deadline_cases(Suite *suite);
void add_fabric_cases(Suite *suite);
void add_provider_cases(Suite *suite);
void add_network_cases(Suite *suite);
void add_reset_cases(Suite *suite);

/* For the provider that the library chooses, and for the one that libfabric would. */
extern const char *const provider_variables[2];

/** Free the rank's communicator, and make another. */
void renew(struct rank *self);

/** A body: every operation and tagged messages, at sizes large and small. */
void some_of_everything(struct rank *self);

enum {
    CONNECTIONS_MAX = 16
};

struct connection {
    int fd;
    int port, peer_port;
};

/** This process's IPv4 connections, except those to the daemon. @return How many there are. */
int list_connections(struct connection list[CONNECTIONS_MAX]);

/** How many bytes this process's connection to the daemon has received. */
uint64_t bytes_from_the_daemon(void);

/* Bodies that check tagged messages. The last two are for two ranks. */
void message_ring(struct rank *self);
void message_flood(struct rank *self);
void message_group(struct rank *self);
void message_overflow(struct rank *self);

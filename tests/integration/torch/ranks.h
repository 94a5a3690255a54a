/* SPDX-License-Identifier: MIT */
/* Simulated PyTorch ranks, which use the same key names as real ones. */
#pragma once

#include "tests/integration/torch/wire.h"

#define GLOO_0 "/default_pg/0//cpu//0/0"
#define GLOO_1 "/default_pg/0//cpu//0/1"
#define NCCL_ID "/default_pg/0//cuda//0"
#define SEED "/default_pg/seed"

enum {
    MANY_KEYS = 40000
};

/** The PyTorch port of the running test's job. */
extern int job_port;

/** Connect to the job's port, and do what a store of the process @p pid does first. */
int open_store(uint32_t pid);

/** The same, and then add to "init/", as a rank under env:// does. */
int open_rank(uint32_t pid);

/** Close the connection, and return once the daemon knows. */
void leave(int fd);

/** Two Gloo ranks, with the pids 100 and 101, set their addresses and SEED to "old". */
void form_group(void);

extern int ranks[2];

/** Set MANY_KEYS, of which half are the default process group's. */
void set_many(int fd);

/** Set a key, and return once the daemon has. */
#define SET(fd, key, value) set_key(HERE, fd, key, value)
void set_key(const char *where, int fd, const char *key, const char *value);

/** Wait for the key and get it, as PyTorch does, but without sleeping. NULL expects no value. */
#define EXPECT_VALUE(fd, key, value) expect_value(HERE, fd, key, value)
#define EXPECT_ABSENT(fd, key) expect_value(HERE, fd, key, NULL)
void expect_value(const char *where, int fd, const char *key, const char *value);

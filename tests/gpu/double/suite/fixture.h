/* SPDX-License-Identifier: MIT */
/* What the tests of the double share. Each test is a process, so each starts without a driver. */
#pragma once

#include "common/util.h"
#include "tests/lib/ranks.h"
#include "tests/lib/suite.h"

#include <cuda.h>
#include <pthread.h>
#include <stdlib.h>

#define assert_ok(call) ck_assert_int_eq(call, 0)

enum {
    SIZE = 4096
};

/** Initialise the driver, and make the primary context of @p device current. */
CUcontext use_device(int device);

CUstream new_stream(void);

/** SIZE bytes of device memory, all set to @p byte. */
CUdeviceptr new_buffer(unsigned char byte);
unsigned char first_byte(CUdeviceptr buffer);

/** A word of registered host memory that holds streams back until the CPU sets it. */
struct gate {
    _Atomic uint64_t *word;
    CUdeviceptr address;
};

struct gate gate_new(void);
struct gate gate_block(CUstream stream);
void gate_open(struct gate gate);

/** Give the stream's thread time to go wrong, and require that its work is still pending. */
void assert_stuck(CUstream stream);

/** Print bytes for the test, which passes them to another rank with pass_on(). */
void publish(const void *bytes, size_t size);

/** Wait for what @p publisher publishes, and hand it to the ranks that start from now on. */
void pass_on(struct process *publisher);
void read_published(void *bytes, size_t size);

/** Print "paused", and wait for resume(). */
void pause_rank(void);
void resume(struct process *rank);

struct process *start_rank(rank_fn *function);
void assert_aborts(struct process *rank, const char *reason);

/** Undefined behaviour, and what the double must say as it aborts. */
struct breach {
    void (*commit)(void);
    const char *reason;
};

void assert_breach_aborts(const struct breach *breach);

void add_driver_tests(TCase *tcase);
void add_memory_tests(TCase *tcase);
void add_stream_tests(TCase *tcase);
void add_nccl_tests(TCase *tcase);

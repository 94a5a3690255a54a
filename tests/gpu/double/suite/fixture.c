/* SPDX-License-Identifier: MIT */
/* The test program of the double, and its helpers. */
#include "tests/gpu/double/suite/fixture.h"

#include <stdio.h>
#include <unistd.h>

CUcontext use_device(int device)
{
    CUcontext context;

    assert_ok(cuInit(0));
    assert_ok(cuDevicePrimaryCtxRetain(&context, device));
    assert_ok(cuCtxSetCurrent(context));
    return context;
}

CUstream new_stream(void)
{
    CUstream stream;

    assert_ok(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

CUdeviceptr new_buffer(unsigned char byte)
{
    CUdeviceptr buffer;

    assert_ok(cuMemAlloc(&buffer, SIZE));
    assert_ok(cuMemsetD8(buffer, byte, SIZE));
    assert_ok(cuStreamSynchronize(NULL));
    return buffer;
}

unsigned char first_byte(CUdeviceptr buffer)
{
    unsigned char byte = 0;

    assert_ok(cuMemcpyDtoH(&byte, buffer, 1));
    return byte;
}

struct gate gate_new(void)
{
    static _Atomic uint64_t words[8];
    static size_t used;

    ck_assert_uint_lt(used, ARRAY_SIZE(words));
    struct gate gate = {.word = &words[used++]};
    assert_ok(cuMemHostRegister(gate.word, sizeof(*gate.word), CU_MEMHOSTREGISTER_DEVICEMAP));
    assert_ok(cuMemHostGetDevicePointer(&gate.address, gate.word, 0));
    return gate;
}

struct gate gate_block(CUstream stream)
{
    struct gate gate = gate_new();

    assert_ok(cuStreamWaitValue32(stream, gate.address, 1, CU_STREAM_WAIT_VALUE_GEQ));
    return gate;
}

void gate_open(struct gate gate)
{
    *gate.word = 1;
}

void assert_stuck(CUstream stream)
{
    usleep(25 * 1000);
    ck_assert_int_eq(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
}

void publish(const void *bytes, size_t size)
{
    printf("published ");
    for (size_t i = 0; i < size; i++)
        printf("%02x", ((const unsigned char *)bytes)[i]);
    printf("\n");
}

void pass_on(struct process *publisher)
{
    setenv("PUBLISHED", process_wait_line(publisher, "published "), true);
}

void read_published(void *bytes, size_t size)
{
    const char *text = getenv("PUBLISHED");

    ck_assert(text && strlen(text) == 2 * size);
    for (size_t i = 0; i < size; i++)
        ((unsigned char *)bytes)[i] = strtoul((char[]){text[2 * i], text[2 * i + 1], 0}, NULL, 16);
}

void pause_rank(void)
{
    sigset_t signals;
    int signal;

    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    assert_ok(pthread_sigmask(SIG_BLOCK, &signals, NULL));
    printf("paused\n");
    assert_ok(sigwait(&signals, &signal));
}

void resume(struct process *rank)
{
    process_wait_line(rank, "paused");
    process_signal(rank, SIGUSR1);
}

struct process *start_rank(rank_fn *function)
{
    return rank_start(function, 0, 1, NULL, NULL);
}

void assert_aborts(struct process *rank, const char *reason)
{
    assert_exits(rank, 128 + SIGABRT);
    assert_contains(rank->err, reason);
    process_free(rank);
}

/* Addresses change from run to run, but the distance between two functions does not. */
static void commit_breach(int rank, int size)
{
    const char *distance = getenv("BREACH");

    (void)rank;
    (void)size;
    ck_assert_ptr_nonnull(distance);
    use_device(0);
    ((void (*)(void))((intptr_t)commit_breach + strtol(distance, NULL, 10)))();
}

void assert_breach_aborts(const struct breach *breach)
{
    char distance[32];

    snprintf(distance, sizeof(distance), "%td", (intptr_t)breach->commit - (intptr_t)commit_breach);
    setenv("BREACH", distance, true);
    assert_aborts(start_rank(commit_breach), breach->reason);
}

int main(void)
{
    Suite *suite = suite_create("gpu double");

    /* These tests leave their memory to the end of the process; one of them turns this back. */
    setenv("GPU_DOUBLE_LEAKS", "ignore", false);
    unsetenv("CUDA_VISIBLE_DEVICES");
    add_driver_tests(suite_add_case(suite, "driver"));
    add_memory_tests(suite_add_case(suite, "memory"));
    add_stream_tests(suite_add_case(suite, "stream"));
    add_nccl_tests(suite_add_case(suite, "nccl"));
    return suite_run(suite);
}

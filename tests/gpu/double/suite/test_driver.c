/* SPDX-License-Identifier: MIT */
/* The CUDA double's start-up, symbols, devices, contexts and planted failures. */
#include "tests/gpu/double/suite/fixture.h"

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

START_TEST(calls_need_init_and_then_a_context)
{
    CUdeviceptr buffer;
    CUcontext context;

    ck_assert_int_eq(cuMemAlloc(&buffer, 1), CUDA_ERROR_NOT_INITIALIZED);
    assert_ok(cuInit(0));
    assert_ok(cuDevicePrimaryCtxRetain(&context, 0));
    ck_assert_int_eq(cuMemAlloc(&buffer, 1), CUDA_ERROR_INVALID_CONTEXT);
    assert_ok(cuCtxPushCurrent(context));
    assert_ok(cuMemAlloc(&buffer, 1));
    assert_ok(cuCtxPopCurrent(NULL));
    ck_assert_int_eq(cuCtxPopCurrent(NULL), CUDA_ERROR_INVALID_CONTEXT);
}
END_TEST

static void *get_current(void *out)
{
    cuCtxGetCurrent(out);
    return NULL;
}

START_TEST(each_thread_has_its_own_context_stack)
{
    CUcontext seen = use_device(0);
    pthread_t thread;

    assert_ok(pthread_create(&thread, NULL, get_current, &seen));
    assert_ok(pthread_join(thread, NULL));
    ck_assert_ptr_null(seen);
}
END_TEST

START_TEST(streams_and_events_belong_to_a_context)
{
    CUevent event;

    use_device(0);
    CUstream stream = new_stream();
    assert_ok(cuEventCreate(&event, 0));
    use_device(1);
    ck_assert_int_eq(cuMemsetD8Async(new_buffer(0), 1, 1, stream), CUDA_ERROR_INVALID_CONTEXT);
    ck_assert_int_eq(cuEventRecord(event, new_stream()), CUDA_ERROR_INVALID_HANDLE);
}
END_TEST

static void *look_up(const char *name, int version)
{
    void *function = NULL;

    assert_ok(cuGetProcAddress(name, &function, version, 0, NULL));
    return function;
}

START_TEST(symbols_follow_the_version_and_can_be_hidden)
{
    void *function;
    int version;

    setenv("GPU_DOUBLE_CUDA_VERSION", "12020", true);
    setenv("GPU_DOUBLE_HIDE", "cuStream*64", true);
    assert_ok(cuDriverGetVersion(&version));
    ck_assert_int_eq(version, 12020);
    ck_assert_ptr_eq(look_up("cuStreamWaitValue32", 11070), cuStreamWaitValue32);
    ck_assert_ptr_ne(look_up("cuStreamWaitValue32", 11000), cuStreamWaitValue32);
    ck_assert_ptr_null(look_up("cuStreamWaitValue64", 11070));
    ck_assert_ptr_null(look_up("cuNothing", 12000));
    ck_assert_int_eq(cuGetProcAddress("cuInit", &function, 12030, 0, NULL),
                     CUDA_ERROR_INVALID_VALUE);
}
END_TEST

START_TEST(a_machine_may_have_no_gpu)
{
    setenv("GPU_DOUBLE_DEVICES", "0", true);
    ck_assert_int_eq(cuInit(0), CUDA_ERROR_NO_DEVICE);
}
END_TEST

START_TEST(visible_devices_renumber_the_gpus)
{
    char bus[16];
    int count;

    setenv("CUDA_VISIBLE_DEVICES", "3,1", true);
    assert_ok(cuInit(0));
    assert_ok(cuDeviceGetCount(&count));
    ck_assert_int_eq(count, 2);
    assert_ok(cuDeviceGetPCIBusId(bus, sizeof(bus), 0));
    ck_assert_str_eq(bus, "0000:13:00.0");
    ck_assert_int_eq(cuDeviceGetPCIBusId(bus, sizeof(bus), 2), CUDA_ERROR_INVALID_DEVICE);
}
END_TEST

START_TEST(peer_access_has_its_errors)
{
    int can;

    setenv("GPU_DOUBLE_NO_PEER", "2-0", true);
    CUcontext unreachable = use_device(2);
    CUcontext peer = use_device(1);
    CUdeviceptr theirs = new_buffer(7);
    CUcontext self = use_device(0);

    ck_assert_int_eq(cuCtxEnablePeerAccess(self, 0), CUDA_ERROR_INVALID_CONTEXT);
    ck_assert_int_eq(cuCtxEnablePeerAccess(unreachable, 0), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    assert_ok(cuDeviceCanAccessPeer(&can, 0, 2));
    ck_assert_int_eq(can, 0);
    assert_ok(cuCtxEnablePeerAccess(peer, 0));
    ck_assert_int_eq(cuCtxEnablePeerAccess(peer, 0), CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    ck_assert_int_eq(first_byte(theirs), 7);
}
END_TEST

START_TEST(the_nth_call_fails_once)
{
    CUdeviceptr buffer;

    setenv("GPU_DOUBLE_FAIL", "cuMemAlloc:2", true);
    use_device(0);
    assert_ok(cuMemAlloc(&buffer, 1));
    ck_assert_int_eq(cuMemAlloc(&buffer, 1), CUDA_ERROR_UNKNOWN);
    assert_ok(cuMemAlloc(&buffer, 1));
}
END_TEST

START_TEST(a_sticky_error_ends_the_context_and_its_waits)
{
    CUdeviceptr buffer;

    setenv("GPU_DOUBLE_FAIL", "cuMemAlloc:1:sticky", true);
    use_device(0);
    CUstream stream = new_stream();
    gate_block(stream);
    ck_assert_int_eq(cuMemAlloc(&buffer, 1), CUDA_ERROR_ILLEGAL_ADDRESS);
    ck_assert_int_eq(cuMemAlloc(&buffer, 1), CUDA_ERROR_ILLEGAL_ADDRESS);
    ck_assert_int_eq(cuStreamQuery(stream), CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_ok(cuDevicePrimaryCtxRelease(0));
}
END_TEST

START_TEST(a_call_can_kill_its_process)
{
    setenv("GPU_DOUBLE_FAIL", "cuInit:1:kill", true);
    cuInit(0);
}
END_TEST

static void leak(int rank, int size)
{
    (void)size;
    assert_ok(cuCtxPushCurrent(use_device(rank)));
    new_buffer(0);
    assert_ok(cuStreamDestroy(new_stream()));
}

START_TEST(leaks_are_listed_at_exit)
{
    struct process *rank = rank_start(leak, 0, 1, NULL, ARGS("GPU_DOUBLE_LEAKS=fail"));

    process_wait(rank);
    assert_contains(rank->err, "leak: what cuMemAlloc");
    assert_contains(rank->err, "pushed and never popped");
    assert_aborts(rank, "2 leaks");
}
END_TEST

static void call_obsolete_symbol(void)
{
    CUresult (*allocate)(CUdeviceptr *, size_t) = dlsym(RTLD_DEFAULT, "cuMemAlloc");

    allocate(&(CUdeviceptr){0}, 1);
}

static void use_after_fork(void)
{
    pid_t child = fork();
    int status;

    if (child == 0)
        _exit(cuInit(0));
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    if (WIFSIGNALED(status))
        raise(WTERMSIG(status));
}

static void push_without_popping(void)
{
    for (int i = 0; i < 100; i++)
        cuCtxPushCurrent(use_device(0));
}

static void use_released_context(void)
{
    CUstream stream = new_stream();

    assert_ok(cuDevicePrimaryCtxRelease(0));
    cuStreamQuery(stream);
}

static void use_peer_access_backwards(void)
{
    CUcontext first = use_device(0);
    use_device(1);
    CUdeviceptr theirs = new_buffer(0);

    assert_ok(cuCtxEnablePeerAccess(first, 0));
    use_device(0);
    first_byte(theirs);
}

static const struct breach breaches[] = {
    {call_obsolete_symbol, "obsolete: ask for cuMemAlloc_v2"},
    {use_after_fork, "the child cannot use it"},
    {push_without_popping, "pushed and not popped"},
    {use_released_context, "the context of the stream was already destroyed"},
    {use_peer_access_backwards, "there is no peer access"},
};

START_TEST(driver_breach_aborts)
{
    assert_breach_aborts(&breaches[_i]);
}
END_TEST

START_TEST(a_bad_setting_or_a_hidden_call_aborts)
{
    assert_aborts(rank_start(leak, 0, 1, NULL, ARGS("GPU_DOUBLE_ONE_QUEUE=yes")),
                  "GPU_DOUBLE_ONE_QUEUE: \"yes\" is not a number");
    assert_aborts(rank_start(leak, 0, 1, NULL, ARGS("GPU_DOUBLE_HIDE=cuMemAlloc")),
                  "does not have the call");
}
END_TEST

void add_driver_tests(TCase *tcase)
{
    tcase_add_test(tcase, calls_need_init_and_then_a_context);
    tcase_add_test(tcase, each_thread_has_its_own_context_stack);
    tcase_add_test(tcase, streams_and_events_belong_to_a_context);
    tcase_add_test(tcase, symbols_follow_the_version_and_can_be_hidden);
    tcase_add_test(tcase, a_machine_may_have_no_gpu);
    tcase_add_test(tcase, visible_devices_renumber_the_gpus);
    tcase_add_test(tcase, peer_access_has_its_errors);
    tcase_add_test(tcase, the_nth_call_fails_once);
    tcase_add_test(tcase, a_sticky_error_ends_the_context_and_its_waits);
    tcase_add_test_raise_signal(tcase, a_call_can_kill_its_process, SIGKILL);
    tcase_add_test(tcase, leaks_are_listed_at_exit);
    tcase_add_test(tcase, a_bad_setting_or_a_hidden_call_aborts);
    tcase_add_loop_test(tcase, driver_breach_aborts, 0, ARRAY_SIZE(breaches));
}

/* SPDX-License-Identifier: MIT */
/* The CUDA double's memory, within a process and between processes. */
#include "tests/gpu/double/suite/fixture.h"

#include <errno.h>
#include <unistd.h>

#define LAZY CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS

START_TEST(device_memory_starts_as_junk_and_faults_on_the_cpu)
{
    CUdeviceptr buffer;
    int ends[2];

    use_device(0);
    assert_ok(cuMemAlloc(&buffer, SIZE));
    ck_assert_int_ne(first_byte(buffer), 0);
    assert_ok(pipe(ends));
    ck_assert_int_eq(write(ends[1], (void *)buffer, 1), -1);
    ck_assert_int_eq(errno, EFAULT);
}
END_TEST

static unsigned long long attribute(CUpointer_attribute which, CUdeviceptr pointer)
{
    unsigned long long value = 0;

    assert_ok(cuPointerGetAttribute(&value, which, pointer));
    return value;
}

START_TEST(addresses_are_packed_and_reused_but_buffer_ids_are_not)
{
    CUdeviceptr base;
    size_t size;

    use_device(0);
    CUdeviceptr first = new_buffer(0);
    CUdeviceptr second = new_buffer(0);
    ck_assert_uint_eq(second, first + SIZE);
    assert_ok(cuMemGetAddressRange(&base, &size, second + 1));
    ck_assert(base == second && size == SIZE);

    unsigned long long id = attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, first);
    assert_ok(cuMemFree(first));
    ck_assert_uint_eq(new_buffer(0), first);
    ck_assert_uint_ne(attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, first), id);
}
END_TEST

enum {
    GRANULE = 2 << 20
};

/** Three reserved granules, of which the first two are mapped one by one, for device 0. */
static CUdeviceptr map_two_of_three(void)
{
    CUmemLocation here = {.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUmemAllocationProp kind = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = here};
    CUmemAccessDesc access = {here, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle;
    CUdeviceptr start;

    assert_ok(cuMemAddressReserve(&start, 3 * (size_t)GRANULE, 0, 0, 0));
    for (CUdeviceptr at = start; at <= start + GRANULE; at += GRANULE) {
        assert_ok(cuMemCreate(&handle, GRANULE, &kind, 0));
        assert_ok(cuMemMap(at, GRANULE, 0, handle, 0));
        assert_ok(cuMemRelease(handle));
        assert_ok(cuMemSetAccess(at, GRANULE, &access, 1));
    }
    return start;
}

START_TEST(a_virtual_buffer_may_span_mappings)
{
    CUdeviceptr base;
    size_t size;

    use_device(0);
    CUdeviceptr second = map_two_of_three() + GRANULE;
    assert_ok(cuMemsetD8(second - 1, 7, 2));
    ck_assert_int_eq(first_byte(second), 7);
    assert_ok(cuMemGetAddressRange(&base, &size, second + 1));
    ck_assert(base == second && size == GRANULE);
    ck_assert_int_eq(cuMemGetAddressRange(&base, &size, second + GRANULE), CUDA_ERROR_NOT_FOUND);
}
END_TEST

START_TEST(only_plain_memory_can_be_exported)
{
    CUdeviceptr others[3];
    CUipcMemHandle handle;

    use_device(0);
    assert_ok(cuMemAllocManaged(&others[0], SIZE, CU_MEM_ATTACH_GLOBAL));
    assert_ok(cuMemAllocAsync(&others[1], SIZE, NULL));
    others[2] = map_two_of_three();
    for (size_t i = 0; i < ARRAY_SIZE(others); i++) {
        ck_assert(!attribute(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, others[i]));
        ck_assert_int_eq(cuIpcGetMemHandle(&handle, others[i]), CUDA_ERROR_INVALID_VALUE);
    }
    assert_ok(cuMemFreeAsync(others[1], NULL));
    assert_ok(cuCtxSynchronize());
    ck_assert_int_eq(cuMemGetAddressRange(NULL, NULL, others[1]), CUDA_ERROR_NOT_FOUND);

    assert_ok(cuIpcGetMemHandle(&handle, new_buffer(0)));
    ck_assert_int_eq(cuIpcOpenMemHandle(&others[0], handle, LAZY), CUDA_ERROR_INVALID_CONTEXT);
}
END_TEST

START_TEST(host_memory_registers_once_at_another_address)
{
    static uint64_t unmapped;
    CUdeviceptr address;

    use_device(0);
    struct gate gate = gate_new();
    ck_assert_uint_ne(gate.address, (uintptr_t)gate.word);
    ck_assert_int_eq(cuMemHostRegister((char *)gate.word + 4, 4, 0),
                     CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    assert_ok(cuMemHostUnregister(gate.word));
    ck_assert_int_eq(cuMemHostUnregister(gate.word), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);

    assert_ok(cuMemHostRegister(&unmapped, sizeof(unmapped), 0));
    ck_assert_int_eq(cuMemHostGetDevicePointer(&address, &unmapped, 0), CUDA_ERROR_INVALID_VALUE);
}
END_TEST

/** Export a buffer of sevens, pause, and free it. */
static void exporter(int rank, int size)
{
    CUipcMemHandle handle;

    (void)size;
    use_device(rank);
    CUdeviceptr buffer = new_buffer(7);
    assert_ok(cuIpcGetMemHandle(&handle, buffer));
    publish(&handle, sizeof(handle));
    pause_rank();
    assert_ok(cuMemFree(buffer));
}

static struct process *start_exporter(CUipcMemHandle *handle)
{
    struct process *process = start_rank(exporter);

    pass_on(process);
    read_published(handle, sizeof(*handle));
    return process;
}

static void finish(struct process *process)
{
    resume(process);
    assert_exits(process, 0);
    process_free(process);
}

START_TEST(imports_are_counted_and_need_a_live_handle)
{
    CUipcMemHandle handle;
    CUdeviceptr mapping;
    CUdeviceptr again;
    struct process *owner = start_exporter(&handle);

    use_device(1);
    ck_assert_int_eq(cuIpcOpenMemHandle(&mapping, handle, 0), CUDA_ERROR_INVALID_VALUE);
    assert_ok(cuIpcOpenMemHandle(&mapping, handle, LAZY));
    assert_ok(cuIpcOpenMemHandle(&again, handle, LAZY));
    ck_assert_uint_eq(again, mapping);
    assert_ok(cuIpcCloseMemHandle(mapping));
    ck_assert_int_eq(first_byte(mapping), 7);
    assert_ok(cuIpcCloseMemHandle(mapping));
    finish(owner);
    ck_assert_int_eq(cuIpcOpenMemHandle(&mapping, handle, LAZY), CUDA_ERROR_INVALID_HANDLE);
}
END_TEST

START_TEST(an_import_needs_peer_access_and_one_context_a_device)
{
    CUipcMemHandle handle;
    CUdeviceptr mapping;
    struct process *owner = start_exporter(&handle);

    setenv("GPU_DOUBLE_NO_PEER", "all", true);
    use_device(1);
    ck_assert_int_eq(cuIpcOpenMemHandle(&mapping, handle, LAZY),
                     CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    use_device(0);
    assert_ok(cuIpcOpenMemHandle(&mapping, handle, LAZY));
#if CUDA_VERSION >= 13000
    CUcontext second;
    assert_ok(cuCtxCreate(&second, NULL, 0, 0));
    ck_assert_int_eq(cuIpcOpenMemHandle(&mapping, handle, LAZY), CUDA_ERROR_ALREADY_MAPPED);
    assert_ok(cuCtxDestroy(second));
#endif
    assert_ok(cuIpcCloseMemHandle(mapping));
    finish(owner);
}
END_TEST

/** Import what was published, overwrite it with nines, and pause. */
static void importer(int rank, int size)
{
    CUipcMemHandle handle;
    CUdeviceptr mapping;

    (void)size;
    use_device(rank);
    read_published(&handle, sizeof(handle));
    assert_ok(cuIpcOpenMemHandle(&mapping, handle, LAZY));
    assert_ok(cuMemsetD8(mapping, 9, SIZE));
    assert_ok(cuCtxSynchronize());
    pause_rank();
}

START_TEST(freeing_aborts_while_a_live_process_has_the_memory_open)
{
    bool importer_is_killed = _i;
    CUipcMemHandle handle;
    struct process *owner = start_exporter(&handle);
    struct process *user = start_rank(importer);

    process_wait_line(user, "paused");
    if (importer_is_killed) {
        process_free(user);
        finish(owner);
    } else {
        resume(owner);
        assert_aborts(owner, "another process still has the memory");
        finish(user);
    }
}
END_TEST

START_TEST(a_dead_exporters_memory_stays_or_faults)
{
    bool faults = _i;
    CUipcMemHandle handle;
    CUdeviceptr mapping;
    unsigned char byte;
    struct process *owner = start_exporter(&handle);
    struct process *writer = start_rank(importer);

    setenv("GPU_DOUBLE_DEAD_EXPORTER", faults ? "fault" : "readable", true);
    use_device(0);
    assert_ok(cuIpcOpenMemHandle(&mapping, handle, LAZY));
    finish(writer);
    ck_assert_int_eq(first_byte(mapping), 9);
    process_free(owner);
    ck_assert_int_eq(cuMemcpyDtoH(&byte, mapping, 1), faults ? CUDA_ERROR_CONTAINED : CUDA_SUCCESS);
    ck_assert_int_eq(cuCtxSynchronize(), faults ? CUDA_ERROR_CONTAINED : CUDA_SUCCESS);
}
END_TEST

static void close_in_use(int rank, int size)
{
    CUipcMemHandle handle;
    CUdeviceptr mapping;

    (void)size;
    use_device(rank);
    read_published(&handle, sizeof(handle));
    assert_ok(cuIpcOpenMemHandle(&mapping, handle, LAZY));
    gate_block(NULL);
    assert_ok(cuMemsetD8(mapping, 0, 1));
    cuIpcCloseMemHandle(mapping);
}

START_TEST(closing_with_work_pending_aborts)
{
    CUipcMemHandle handle;
    struct process *owner = start_exporter(&handle);

    assert_aborts(start_rank(close_in_use), "queued work still uses the memory");
    finish(owner);
}
END_TEST

static void copy_past_the_end(void)
{
    CUdeviceptr to = new_buffer(0);

    cuMemcpyDtoD(to + 1, new_buffer(0), SIZE);
}

static void copy_overlapping(void)
{
    CUdeviceptr buffer = new_buffer(0);

    cuMemcpyDtoD(buffer + 1, buffer, 2);
}

static void copy_from_host_address(void)
{
    cuMemcpyDtoD(new_buffer(0), (uintptr_t)gate_new().word, 1);
}

static void free_twice(void)
{
    CUdeviceptr buffer = new_buffer(0);

    assert_ok(cuMemFree(buffer));
    cuMemFree(buffer);
}

static void free_in_use(void)
{
    CUdeviceptr buffer = new_buffer(0);

    gate_block(NULL);
    assert_ok(cuMemsetD8(buffer, 0, 1));
    cuMemFree(buffer);
}

static void unregister_in_use(void)
{
    cuMemHostUnregister(gate_block(NULL).word);
}

static void export_interior_pointer(void)
{
    cuIpcGetMemHandle(&(CUipcMemHandle){0}, new_buffer(0) + 512);
}

static void fill_past_the_mappings(void)
{
    cuMemsetD8(map_two_of_three() + 1, 0, 2 * (size_t)GRANULE);
}

static void reach_as_a_peer(CUdeviceptr address)
{
    CUcontext owner = use_device(0);

    use_device(1);
    assert_ok(cuCtxEnablePeerAccess(owner, 0));
    cuMemsetD8(address, 0, 1);
}

static void reach_virtual_memory_as_a_peer(void)
{
    reach_as_a_peer(map_two_of_three());
}

static void reach_a_pool_as_a_peer(void)
{
    CUdeviceptr pooled;

    assert_ok(cuMemAllocAsync(&pooled, SIZE, NULL));
    reach_as_a_peer(pooled);
}

static const struct breach breaches[] = {
    {fill_past_the_mappings, "are mapped for device 0"},
    {reach_virtual_memory_as_a_peer, "are mapped for device 1"},
    {reach_a_pool_as_a_peer, "there is no peer access"},
    {copy_past_the_end, "4096 bytes at offset 1 overrun an allocation of 4096"},
    {copy_overlapping, "overlap"},
    {copy_from_host_address, "is not a device address"},
    {free_twice, "is not the start of a live allocation"},
    {free_in_use, "queued work still uses the memory"},
    {unregister_in_use, "queued work still uses the memory"},
    {export_interior_pointer, "is not the start of its allocation"},
};

START_TEST(memory_breach_aborts)
{
    assert_breach_aborts(&breaches[_i]);
}
END_TEST

void add_memory_tests(TCase *tcase)
{
    tcase_add_test(tcase, device_memory_starts_as_junk_and_faults_on_the_cpu);
    tcase_add_test(tcase, addresses_are_packed_and_reused_but_buffer_ids_are_not);
    tcase_add_test(tcase, a_virtual_buffer_may_span_mappings);
    tcase_add_test(tcase, only_plain_memory_can_be_exported);
    tcase_add_test(tcase, host_memory_registers_once_at_another_address);
    tcase_add_test(tcase, imports_are_counted_and_need_a_live_handle);
    tcase_add_test(tcase, an_import_needs_peer_access_and_one_context_a_device);
    tcase_add_loop_test(tcase, freeing_aborts_while_a_live_process_has_the_memory_open, 0, 2);
    tcase_add_loop_test(tcase, a_dead_exporters_memory_stays_or_faults, 0, 2);
    tcase_add_test(tcase, closing_with_work_pending_aborts);
    tcase_add_loop_test(tcase, memory_breach_aborts, 0, ARRAY_SIZE(breaches));
}

/* SPDX-License-Identifier: MIT */
/* What the NCCL double needs from the CUDA double, in place of launching real kernels. */
#pragma once

#include <cuda.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

/** The first member of everything that a handle points to. */
struct object {
    SLIST_ENTRY(object) link;
    const char *creator; /* the call that made it; NULL if releasing it is not the user's job */
    CUcontext context;
    bool dead;
};

/** A point in a stream: reached once that many operations are complete. Zeroed, it is reached. */
struct mark {
    CUstream stream;
    uint64_t count;
};

/** A checked range of device memory, as the CPU sees it. */
struct span {
    struct region *region; /* NULL if the range is empty, or pageable host memory */
    char *bytes;
    size_t size;
};

/** The device that the CUDA runtime would use on this thread. */
struct binding {
    CUcontext context;
    CUdevice device;
    int gpu;
};

struct kernel {
    const char *call;
    void (*run)(void *data); /* on the stream's thread; a graph may run it again */
    void *data;              /* handed over, and released with free() */
    const struct span *spans;
    size_t span_count;
    atomic_uint *graphs; /* counts it for as long as a graph holds it */
};

/** Initialise the driver and find this thread's device. False if there is no GPU. */
bool double_bind(const char *call, struct binding *out);

/** Count an NCCL call towards GPU_DOUBLE_FAIL, and say whether it is to fail. */
bool double_call_fails(const char *call);

/** Aborts unless @p context may use the whole range. */
struct span double_resolve(const char *call, CUcontext context, const void *pointer, size_t size);

/** Put @p kernel on the stream, to run after @p last, which then moves to its end. */
CUresult double_launch(CUcontext context, CUstream handle, const struct kernel *kernel,
                       struct mark *last);

bool double_is_reached(struct mark mark);
void double_await(struct mark mark);

/** Zeroed memory that begins with a struct object. A leak until destroyed, and never freed. */
void *double_object_new(const char *call, size_t size);
void double_object_destroy(struct object *object);

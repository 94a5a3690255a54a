/* SPDX-License-Identifier: MIT */
/*
 * Asks the CUDA driver, since only it knows what CUDA_VISIBLE_DEVICES, CUDA_DEVICE_ORDER and MIG
 * add up to. A child process does the asking: the driver starts threads, and it can hang or crash.
 */
#include "tools/rdzv-run/gpus.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/io.h"
#include "common/loader.h"
#include "common/text.h"
#include "common/units.h"
#include "tools/rdzv-run/report.h"

#define DRIVER_ADVICE "check it with nvidia-smi, or set CUDA_VISIBLE_DEVICES= to use no GPU"

enum {
    REAP_MS = 2000
};

/* From cuda.h, which the build may lack. */
enum {
    CUDA_SUCCESS = 0,
    CUDA_ERROR_STUB_LIBRARY = 34,
    CUDA_ERROR_NO_DEVICE = 100,
};

struct driver {
    int (*init)(unsigned flags);
    int (*get_count)(int *count);
    int (*get_device)(int *device, int ordinal);
    int (*get_bus_id)(char *bus_id, int size, int device);
    int (*get_error_text)(int error, const char **text);
};

struct answer {
    struct gpus gpus;
    char error[RDZV_ERRMSG_MAX]; /* Empty on success. */
};

static void explain_no_device(struct gpus *gpus)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");

    if (visible)
        snprintf(gpus->why_none, sizeof(gpus->why_none),
                 "CUDA_VISIBLE_DEVICES=\"%s\" names no GPU that the driver has",
                 RDZV_ESCAPED(rdzv_str(visible)));
    else
        snprintf(gpus->why_none, sizeof(gpus->why_none), "the CUDA driver finds no GPU");
}

static enum rdzv_status list_devices(const struct driver *driver, struct gpus *gpus)
{
    const char *text = NULL;
    int result = driver->init(0);

    if (result == CUDA_SUCCESS)
        result = driver->get_count(&gpus->count);
    if (result == CUDA_ERROR_STUB_LIBRARY) {
        snprintf(gpus->why_none, sizeof(gpus->why_none),
                 "libcuda.so.1 is the CUDA Toolkit's stub, and not a driver");
        return RDZV_OK;
    }
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NO_DEVICE) {
        driver->get_error_text(result, &text);
        return rdzv_fail(RDZV_ERR_SYSTEM, "the CUDA driver failed with error %d (%s)", result,
                         text ? text : "unknown");
    }
    if (gpus->count > GPUS_MAX)
        return rdzv_fail(RDZV_ERR_SYSTEM,
                         "the CUDA driver has %d GPUs, and at most %d are supported", gpus->count,
                         GPUS_MAX);
    if (gpus->count == 0)
        explain_no_device(gpus);

    for (int i = 0, device; i < gpus->count; i++) {
        if (driver->get_device(&device, i) != CUDA_SUCCESS ||
            driver->get_bus_id(gpus->bus_ids[i], BUS_ID_SIZE - 1, device) != CUDA_SUCCESS)
            gpus->bus_ids[i][0] = '\0';
    }
    return RDZV_OK;
}

static enum rdzv_status ask_driver(struct gpus *gpus)
{
    struct driver driver;
    const struct rdzv_symbol symbols[] = {
        {"cuInit", &driver.init},
        {"cuDeviceGetCount", &driver.get_count},
        {"cuDeviceGet", &driver.get_device},
        {"cuDeviceGetPCIBusId", &driver.get_bus_id},
        {"cuGetErrorString", &driver.get_error_text},
    };
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);

    if (!library) {
        snprintf(gpus->why_none, sizeof(gpus->why_none), "there is no CUDA driver (%s)", dlerror());
        return RDZV_OK;
    }

    const char *missing = rdzv_load_symbols(library, symbols, ARRAY_SIZE(symbols));
    if (missing)
        return rdzv_fail(RDZV_ERR_SYSTEM, "the CUDA driver lacks %s", missing);
    return list_devices(&driver, gpus);
}

static _Noreturn void answer_and_exit(int fd, pid_t launcher)
{
    struct answer answer = {0};

    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != launcher)
        _exit(EXIT_FAILURE);
    if (ask_driver(&answer.gpus) != RDZV_OK)
        snprintf(answer.error, sizeof(answer.error), "%s", rdzv_errmsg());
    _exit(rdzv_write_all(fd, &answer, sizeof(answer)) ? EXIT_SUCCESS : EXIT_FAILURE);
}

/** Fails with RDZV_ERR_TIMEOUT, or with RDZV_ERR_SYSTEM if the child ended first. */
static enum rdzv_status receive_answer(int fd, uint64_t deadline_ms, struct answer *answer)
{
    for (size_t received = 0; received < sizeof(*answer);) {
        int ready = poll(&(struct pollfd){fd, POLLIN, 0}, 1, rdzv_poll_timeout(deadline_ms));
        if (ready == 0)
            return RDZV_ERR_TIMEOUT;

        ssize_t size =
            ready > 0 ? read(fd, (char *)answer + received, sizeof(*answer) - received) : -1;
        if (size > 0)
            received += (size_t)size;
        else if (size == 0 || errno != EINTR)
            return RDZV_ERR_SYSTEM;
    }
    return RDZV_OK;
}

/** Returns the wait status. A process that is stuck in the driver outlasts even SIGKILL. */
static int reap(pid_t child)
{
    uint64_t deadline_ms = rdzv_now_ms() + REAP_MS;
    int wait_status = 0;

    while (waitpid(child, &wait_status, WNOHANG) == 0 && rdzv_now_ms() < deadline_ms)
        usleep(500);
    return wait_status;
}

static enum rdzv_status collect(pid_t child, int fd, uint64_t timeout_ms, struct gpus *out)
{
    struct answer answer;
    char end[END_TEXT_MAX];
    enum rdzv_status status = receive_answer(fd, rdzv_after(rdzv_now_ms(), timeout_ms), &answer);

    if (status == RDZV_ERR_TIMEOUT)
        kill(child, SIGKILL);

    int wait_status = reap(child);
    if (status == RDZV_ERR_TIMEOUT)
        return rdzv_fail(status,
                         "the CUDA driver did not answer in %s (RDZV_TIMEOUT): " DRIVER_ADVICE,
                         RDZV_DURATION(timeout_ms));
    if (status != RDZV_OK)
        return rdzv_fail(status, "the process that asked the CUDA driver %s: " DRIVER_ADVICE,
                         describe_end(end, wait_status));
    if (answer.error[0])
        return rdzv_fail(RDZV_ERR_SYSTEM, "%s: " DRIVER_ADVICE, answer.error);
    *out = answer.gpus;
    return RDZV_OK;
}

static enum rdzv_status ask_in_child(uint64_t timeout_ms, struct gpus *out)
{
    pid_t launcher = getpid();
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) != 0)
        return rdzv_fail_errno("make a pipe");

    pid_t child = fork();
    if (child == 0)
        answer_and_exit(ends[1], launcher);

    enum rdzv_status status = child > 0 ? RDZV_OK : rdzv_fail_errno("start a process");
    close(ends[1]);
    if (status == RDZV_OK)
        status = collect(child, ends[0], timeout_ms, out);
    close(ends[0]);
    return status;
}

enum rdzv_status gpus_find(uint64_t timeout_ms, const struct gpus **out)
{
    /* Starting the driver can take seconds, and both -n and --bind need the answer. */
    static struct gpus gpus;
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");

    *out = &gpus;
    if (visible && !visible[0])
        snprintf(gpus.why_none, sizeof(gpus.why_none),
                 "CUDA_VISIBLE_DEVICES is empty, which hides every GPU");
    return gpus.count > 0 || gpus.why_none[0] ? RDZV_OK : ask_in_child(timeout_ms, &gpus);
}

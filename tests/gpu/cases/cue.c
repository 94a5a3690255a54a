/* SPDX-License-Identifier: MIT */
/* Lets a test release its ranks without the daemon, by making a file. */
#include "tests/gpu/cases/cue.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/gpu/cases/job.h"

#define CUE_VARIABLE "RDZV_TEST_CUE"

const char *cue_variable(const char *path)
{
    return formatted(CUE_VARIABLE "=%s", path);
}

void give_cue(const char *path)
{
    write_file(path, "", 0);
}

bool has_cue(void)
{
    const char *path = getenv(CUE_VARIABLE);

    expect(path);
    return access(path, F_OK) == 0;
}

void await_cue(void)
{
    uint64_t deadline = rdzv_now_ms() + PROCESS_WAIT_MS;

    while (!has_cue()) {
        expect(rdzv_now_ms() < deadline);
        usleep(5000);
    }
}

/* SPDX-License-Identifier: MIT */
/* libFuzzer's entry point. RDZV_FUZZ_TARGET names the target. */
#include <stdlib.h>

#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct target *chosen_target(void)
{
    const char *name = getenv("RDZV_FUZZ_TARGET");

    for (size_t i = 0; name && i < TARGET_COUNT; i++) {
        if (strcmp(targets[i].name, name) == 0)
            return &targets[i];
    }
    report_finding(__FILE__, __LINE__, "RDZV_FUZZ_TARGET names a target");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    chosen_target()->run(rdzv_mem(data, size));
    return 0;
}

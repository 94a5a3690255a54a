/* SPDX-License-Identifier: MIT */
/* The table of targets, and what they share. */
#include "tests/fuzz/fuzz.h"

#include <stdio.h>
#include <stdlib.h>

const struct target targets[TARGET_COUNT] = {
    {"native", fuzz_native},   {"torch", fuzz_torch},     {"client", fuzz_client},
    {"journal", fuzz_journal}, {"parsers", fuzz_parsers}, {"sessions", fuzz_sessions},
    {"streams", fuzz_streams}, {"relay", fuzz_relay},     {"verdict", fuzz_verdict},
};

static struct rdzv_bytes take_bytes(struct rdzv_bytes *input, size_t wanted)
{
    struct rdzv_bytes taken = rdzv_mem(input->data, MIN(wanted, input->size));

    if (taken.size > 0)
        *input = rdzv_mem((const uint8_t *)input->data + taken.size, input->size - taken.size);
    return taken;
}

uint8_t take_byte(struct rdzv_bytes *input)
{
    struct rdzv_bytes byte = take_bytes(input, 1);

    return byte.size > 0 ? *(const uint8_t *)byte.data : 0;
}

bool take_step(struct rdzv_bytes *input, struct step *out)
{
    if (input->size == 0)
        return false;
    out->action = take_byte(input);
    out->bytes = take_bytes(input, take_byte(input));
    return true;
}

void report_finding(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: %s does not hold; the last error was: %s\n", file, line, condition,
            rdzv_errmsg());
    abort();
}

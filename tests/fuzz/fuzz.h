/* SPDX-License-Identifier: MIT */
/* The fuzz targets, which serve both libFuzzer and the suite that replays the corpus. */
#pragma once

#include <rdzv/rdzv.h>

#include "common/util.h"

struct target {
    const char *name; /* Also the name of the target's folder in corpus/. */
    void (*run)(struct rdzv_bytes input);
};

enum {
    TARGET_COUNT = 9
};

extern const struct target targets[TARGET_COUNT];

void fuzz_native(struct rdzv_bytes input);
void fuzz_torch(struct rdzv_bytes input);
void fuzz_client(struct rdzv_bytes input);
void fuzz_journal(struct rdzv_bytes input);
void fuzz_parsers(struct rdzv_bytes input);
void fuzz_sessions(struct rdzv_bytes input);
void fuzz_streams(struct rdzv_bytes input);
void fuzz_relay(struct rdzv_bytes input);
void fuzz_verdict(struct rdzv_bytes input);

/** An input is a sequence of steps, each written as an action, a size and that many bytes. */
struct step {
    uint8_t action;
    struct rdzv_bytes bytes;
};

bool take_step(struct rdzv_bytes *input, struct step *out);

/** The first byte of @p input, or 0 if there is none. */
uint8_t take_byte(struct rdzv_bytes *input);

/** Report a bug that no sanitizer would see. Check's assertions do not work under libFuzzer. */
#define require(condition) ((condition) ? (void)0 : report_finding(__FILE__, __LINE__, #condition))
_Noreturn void report_finding(const char *file, int line, const char *condition);

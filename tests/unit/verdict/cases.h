/* SPDX-License-Identifier: MIT */
/* The cases of test_verdict, and the builder of their reports. */
#pragma once

#include "common/clock.h"
#include "diagnosis/verdict.h"
#include "tests/lib/files.h"
#include "tests/lib/suite.h"

enum {
    LONG_MS = 40 * 1000, /* For how long ranks have waited and been idle, unless a test differs. */
    RANKS_MAX = 16384,
    CALLS_MAX = 8,
};

struct group {
    const char *name;
    struct rdzv_rank_run members;
};

#define GROUP(name, first, stride, count) ((struct group){name, {first, stride, count}})
#define WORLD(size) GROUP("world", 0, 1, size)

/** One client's report on one rank. A test may change any field but the lists. */
struct report {
    struct rdzv_client_report client;
    struct rdzv_rank_report rank;
    uint32_t line;              /* Of train.py, in step(). 0 if there is no stack. */
    const char *torch_function; /* Of torch.distributed, which that line has called; or NULL. */
    bool lists_nobody; /* Its calls leave out their members, as those of rdzv's own groups do. */
    struct rdzv_call_report calls[CALLS_MAX];
    struct rdzv_rank_run members[CALLS_MAX];
    size_t call_count;
};

/** The current report of rank @p number, made at first use. It is on host node(N/2), pid 100+N. */
struct report *rank(uint32_t number);
void add_ranks(uint32_t count);

/** Add a report by the launcher of rank @p number. */
struct report *launcher_says(uint32_t number, enum rdzv_rank_state state, const char *note);

/** Make rank() begin anew, for the reports of another job or world. */
void begin_world(const char *job, const char *world);

/** Rank @p number is in call @p call of @p group, having finished those before it. */
struct rdzv_call_report *enter(uint32_t number, struct group group, const char *operation,
                               uint64_t call);
void finish(uint32_t number, struct group group, uint64_t call);

/** All members are in all_reduce #5, except @p missing, which has only finished #4. */
void all_but(uint32_t missing, struct group group);
#define NOBODY UINT32_MAX

/** Rank @p number waits in a send or a receive. Both ranks are the world's. */
struct rdzv_call_report *message(uint32_t number, struct group group, const char *operation,
                                 uint32_t peer);

/** Reach the verdict on the job "train". Returns its lines, each ended by a newline. */
const char *judge(void);
extern struct verdict verdict;
extern uint64_t store_ms; /* Its option of that name. */

void shuffle_reports(uint64_t *random);
void forget_reports(void);

/** These give texts that live until the test ends. JSON is compact, and has ' in place of ". */
const char *joined(const json_t *lines);
const char *dumped(const json_t *value);

/** The ranks that `stuck` lists as missing: "2,3". */
const char *blamed(void);

void add_wait_tests(TCase *tcase);
void add_state_tests(TCase *tcase);
void add_key_wait_tests(TCase *tcase);
void add_limit_tests(TCase *tcase);
void add_program_tests(TCase *tcase);

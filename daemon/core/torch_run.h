/* SPDX-License-Identifier: MIT */
/* The runs that share a job's PyTorch port. commands/torch_rules.c defines a run, and its rules. */
#pragma once

#include "common/text.h"
#include "daemon/core/state.h"

/** Which of PyTorch's keys a run owns. Hand-overs store these numbers. */
enum torch_run_kind {
    TORCH_RUN_NONE,
    TORCH_RUN_GROUPS,       /* A default process group, and the groups made from it. */
    TORCH_RUN_AGENTS,       /* torchrun's agents with one ID, or RPC's. */
    TORCH_RUN_WORKER_COUNT, /* The key "init/". */
    TORCH_RUN_DUMP_SIGNAL,  /* NCCL's key "exception_dump". */
};

/** The latest run of one kind under one prefix. */
struct torch_run {
    struct table_link by_prefix;
    TAILQ_ENTRY(torch_run) in_idle; /* While it has no members. */
    LIST_HEAD(, torch_member) members;
    size_t live_members;   /* Those that are not superseded. */
    bool replaces_members; /* The run ends when its last member leaves, and not its first. */
    uint64_t ended_at;     /* The first connection number after its end, or RDZV_NEVER. */
    uint64_t epoch;        /* Counts the runs that have begun. It is not stored. */
    bool is_clearing;      /* The keys of the run before it are still being deleted. */
    uint64_t cursor;       /* The position of that deletion in the job's table of keys. */
    enum torch_run_kind kind;
    size_t prefix_size;
    char prefix[];
};

/** One connection's part in one run. */
struct torch_member {
    LIST_ENTRY(torch_member) in_run;
    LIST_ENTRY(torch_member) in_client; /* Newest first. */
    struct torch_run *run;
    struct client *client;
    uint64_t address;   /* The hash of the key under which it published its address, or 0. */
    bool is_superseded; /* It belongs to an earlier run under the same prefix. */
};

struct torch_runs {
    struct table by_prefix;
    TAILQ_HEAD(, torch_run) idle; /* Oldest first. */
    size_t idle_count;
    /* Connections are numbered from 1. Those from a hand-over of format 1 all have the number 0. */
    uint64_t last_connection;
    uint64_t unnumbered_ended_at; /* Like ended_at, from when the first of those closed. */
};

void torch_runs_init(struct torch_runs *runs);

/** Forget the runs of a job that has no PyTorch client left. */
void torch_runs_clear(struct torch_runs *runs);

static inline struct rdzv_bytes torch_run_prefix(const struct torch_run *run)
{
    return rdzv_mem(run->prefix, run->prefix_size);
}

static inline bool torch_run_is(const struct torch_run *run, enum torch_run_kind kind,
                                struct rdzv_bytes prefix)
{
    return run->kind == kind && rdzv_bytes_equal(torch_run_prefix(run), prefix);
}

struct torch_run *torch_run_find(struct job *job, enum torch_run_kind kind,
                                 struct rdzv_bytes prefix);

/** Returns NULL if out of memory. It may free the job's oldest run that has no members. */
struct torch_run *torch_run_new(struct job *job, enum torch_run_kind kind,
                                struct rdzv_bytes prefix);

/** Connections that are opened from now on belong to a later run. */
void torch_run_end(const struct job *job, struct torch_run *run);

/** Supersede the members, and have the keys of their run deleted. */
void torch_run_begin_next(struct torch_run *run);

/** torch_member_new(), within the bound on a client's runs. */
struct torch_member *torch_run_join(struct torch_run *run, struct client *client);

struct torch_member *torch_member_find(const struct client *client, enum torch_run_kind kind,
                                       struct rdzv_bytes prefix);

/** Returns NULL if out of memory. */
struct torch_member *torch_member_new(struct torch_run *run, struct client *client);

void torch_member_set_superseded(struct torch_member *member, bool is_superseded);

/** Free the member, which may end its run. */
void torch_member_leave(struct torch_member *member);

/** Leave all the runs of a client that is about to be freed. */
void torch_runs_leave_all(struct client *client);

/* SPDX-License-Identifier: MIT */
/* Every change of state is one command: a client's request, or something that time has caused. */
#pragma once

#include "daemon/core/core.h"
#include "daemon/core/keyspace.h"

/** Commands that no native client can send. Journals hold these numbers. */
enum {
    COMMAND_DETACH = 192, /* number: whether the peer closed */
    COMMAND_TIME_OUT,     /* number: the request's ID */
    COMMAND_LOSE_MEMBER,  /* group; number: whether the peer closed */
    COMMAND_EXPIRE_CLIENT,
    COMMAND_EXPIRE_JOB,    /* key: its name. It has no client. */
    COMMAND_TORCH_BARRIER, /* key; number: the size */
    COMMAND_ABORT_WAITS,   /* The next of those in the client's job. */
    COMMAND_END
};

/** One command as it runs. */
struct call {
    struct core *core;
    struct client *client;
    struct job *job; /* The client's. */
    const struct rdzv_wire_request *request;

    struct reply reply; /* The handler fills in the results, and hands over body and values. */
    bool deferred;      /* A waiter has taken over the duty to answer. */
    bool changed;       /* For a command that only sometimes changes the state: this time it did. */
    uint64_t replay_input; /* What the handler read from outside the state, for a replay. */
};

void command_run(struct core *core, struct client *client, const struct rdzv_wire_request *request);

/** Run a recorded command, which exists, for the client that the record names. */
enum rdzv_status command_run_again(struct core *core, struct client *client,
                                   const struct record *record);

bool command_exists(unsigned op);

/** For a command that finds out only as it runs that it will be recorded. */
enum rdzv_status command_reserve_record(const struct call *call);

/** Record what makes the client again, unless that has been done. */
void command_record_hello(struct client *client);

/** Make a client, and its job if there is none. The peer's right to that has been checked. */
enum rdzv_status attach_new_client(struct core *core, const struct identity *who,
                                   const struct rdzv_hello *hello, struct client **out);

/* keyspace_find() and keyspace_obtain() in the call's job, for a key as its client spells it. */
struct entry *call_find(const struct call *call, struct rdzv_bytes spelling);
struct entry *call_obtain(const struct call *call, struct rdzv_bytes spelling);

/** keyspace_find_all() for the request's items. */
struct entry **call_find_all(const struct call *call);

enum rdzv_status fail_over_limit(const char *what, uint64_t size, const char *name, uint64_t limit);

/** Refuse, with RDZV_ERR_LIMIT, a @p what of @p size that is over the setting @p name. */
static inline enum rdzv_status check_limit(const char *what, uint64_t size, const char *name,
                                           uint64_t limit)
{
    return size <= limit ? RDZV_OK : fail_over_limit(what, size, name, limit);
}

/*
 * The handlers. Sizes and memory have been checked before one runs. One that fails has changed
 * nothing, and has set the error detail.
 */
typedef enum rdzv_status command_fn(struct call *call);

/* attach.c */
command_fn run_detach, run_bye;
/* liveness.c */
command_fn run_heartbeat, run_probe_rank, run_lose_member, run_expire_client;
/* waiter.c */
command_fn run_cancel, run_time_out;
/* keys.c */
command_fn run_set, run_get, run_add, run_check, run_delete, run_append, run_compare_set,
    run_multi_get, run_multi_set, run_list_keys, run_torch_barrier;
/* queues.c */
command_fn run_push, run_pop, run_queue_length;
/* key_wait.c */
command_fn run_wait, run_get_wait, run_pop_wait;
/* join.c */
command_fn run_join;
/* departure.c */
command_fn run_leave, run_group_abort;
/* sweep.c */
command_fn run_abort_waits;
/* round.c */
command_fn run_round;
/* regroup.c */
command_fn run_shrink;
/* job_create.c */
command_fn run_job_create;
/* admin.c */
command_fn run_status, run_job_list, run_job_env, run_job_show, run_job_abort, run_job_reset,
    run_job_destroy, run_expire_job;

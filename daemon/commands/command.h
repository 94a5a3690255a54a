/* SPDX-License-Identifier: MIT */
/* The interface of command handlers. Every change of state is a command, even a timeout. */
#pragma once

#include "daemon/core/keyspace.h"
#include "daemon/core/state.h"

/** Internal commands, with the request fields that each uses. Journals store these numbers. */
enum {
    COMMAND_DETACH = 192, /* number: whether the peer closed */
    COMMAND_TIME_OUT,     /* number: the request's ID */
    COMMAND_LOSE_MEMBER,  /* group; number: whether the peer closed */
    COMMAND_EXPIRE_CLIENT,
    COMMAND_EXPIRE_JOB,     /* key: its name. It has no client. */
    COMMAND_TORCH_BARRIER,  /* key; number: the size */
    COMMAND_ABORT_WAITS,    /* Ends the next waits of the client's aborted job. */
    COMMAND_TORCH_RUN,      /* A session's effect on a run, in run_state.c's encoding. */
    COMMAND_DECIDE_ELASTIC, /* group: a candidate of the elastic group whose phase is due */
    COMMAND_NOTE_HANG,      /* key: the job; value: the message; culprit.host. It has no client. */
    COMMAND_SET_CLOCK,      /* number: the history's clock offset. It has no client. */
    COMMAND_END
};

/** The context of one running command. */
struct call {
    struct core *core;
    struct client *client;
    struct job *job; /* The client's job, or NULL. */
    const struct rdzv_wire_request *request;
    union { /* What the request names, if the command's traits ask for that. */
        struct member *member;
        struct job *named_job;
    };

    struct reply reply; /* The handler fills in the results, and hands over body and values. */
    bool frees;    /* The command removes something, so a nearly full journal still accepts it. */
    bool deferred; /* The command blocks, and a waiter will answer it. */
    bool changed;  /* Set by a command without the WRITES trait when it does change the state. */
    uint64_t replay_input; /* What the handler read from outside the state, for a replay. */
};

/** Roughly how many bytes it takes to store the call's request. */
size_t call_size(const struct call *call);

/** Reserve journal space, for a command that finds out only as it runs that it will be recorded. */
enum rdzv_status call_reserve_record(const struct call *call);

/* keyspace_find() and keyspace_obtain() in the call's job, for a key as its client spells it. */
struct entry *call_find(const struct call *call, struct rdzv_bytes spelling);
struct entry *call_obtain(const struct call *call, struct rdzv_bytes spelling);

/** Block the call: create the waiter that will answer it. NULL if out of memory. */
struct waiter *call_defer(struct call *call);

/** Take over @p json, which may be NULL, and make it the body of the call's answer. */
enum rdzv_status call_answer_json(struct call *call, struct json_t *json);

/*
 * The handlers. The dispatcher has checked sizes and memory before it calls one. A handler that
 * fails has changed nothing, and has set the error detail.
 */
typedef enum rdzv_status command_fn(struct call *call);

/* session.c */
command_fn run_bye, run_detach, run_lose_member, run_expire_client, run_probe_rank, run_heartbeat;
/* reports.c */
command_fn run_report, run_job_probe, run_job_reports;
/* keys.c */
command_fn run_set, run_get, run_add, run_check, run_delete, run_append, run_compare_set,
    run_multi_get, run_multi_set, run_list_keys, run_torch_barrier, run_counted_barrier;
/* run_state.c */
command_fn run_torch_run;
/* queues.c */
command_fn run_push, run_pop, run_queue_length;
/* waits.c */
command_fn run_wait, run_get_wait, run_pop_wait, run_give_up, run_abort_waits;
command_fn wait_for_key; /* Blocks until the key's next write, even if the key has a value. */
/* join.c */
command_fn run_join, run_leave, run_resign, run_group_abort;
/* elastic_join.c */
command_fn run_join_elastic, run_end_elastic, run_decide_elastic;
/* rounds.c */
command_fn run_round, run_refuse, run_shrink, run_old_ranks;
/* launches.c */
command_fn run_launch, run_job_outcome;
/* history.c */
command_fn run_job_log, run_note_hang, run_set_clock;
/* job_create.c */
command_fn run_job_create;
/* jobs.c */
command_fn run_status, run_job_list, run_job_env, run_job_show, run_job_abort, run_job_reset,
    run_job_destroy, run_expire_job;

/* SPDX-License-Identifier: MIT */
/*
 * A job is the unit of isolation: a key space, with its clients and their groups. It may have child
 * jobs, one level deep, which its token opens. Together they are a family, and share its quotas.
 */
#pragma once

#include "common/text.h"
#include "daemon/core/keyspace.h"
#include "daemon/core/rank_reports.h"
#include "daemon/core/state.h"
#include "daemon/core/torch_reply_cache.h"
#include "daemon/core/torch_run.h"

#define DEFAULT_JOB "default"

/** A duration of 0 takes the daemon's setting. */
struct job_options {
    bool has_owner;
    uint32_t owner;
    uint64_t ttl_ms;
    uint64_t peer_timeout_ms;
    uint64_t resume_grace_ms;
};

struct job {
    struct table_link by_name;
    struct core *core;
    char name[RDZV_NAME_MAX + 1];
    uint64_t number;
    uint64_t instance; /* Derived from the number. Tells jobs of the same name apart. */
    struct job_options options;
    uint64_t created_ms;
    uint64_t last_batch;    /* Replies wait until this journal batch, the job's last, is stored. */
    uint64_t idle_since_ms; /* RDZV_NEVER while it has a client or a child. */
    struct timer ttl_timer; /* Runs while the job is idle. */

    struct job *parent; /* NULL unless it is a child. Its name alone never makes it one. */
    TAILQ_ENTRY(job) in_parent;
    TAILQ_HEAD(job_list, job) children; /* Newest first. */
    size_t child_count;
    uint64_t last_child; /* The highest N of any PARENT.N that it has had. */

    struct account *account;
    struct owner *owner;         /* May be NULL. */
    struct owner *token_holders; /* The quotas of admin clients that use the job's token. */
    struct keyspace *keys;
    struct torch_reply_cache reply_cache;
    LIST_HEAD(, client) clients;
    size_t client_count; /* Its children's clients count too. */
    size_t connected_clients;
    TAILQ_HEAD(, waiter) waiters;         /* Oldest first. */
    TAILQ_HEAD(group_list, group) groups; /* Oldest first. */
    struct table forming_groups;
    struct table elastic_groups;
    TAILQ_HEAD(, launch) launches;
    uint64_t work_spent_ms; /* The millisecond to which work_spent applies. */
    size_t work_spent;      /* See job_work_budget(). */

    /* These are of the whole family, and so unused in a child. */
    TAILQ_HEAD(, client) family_clients; /* Oldest first. */
    uint64_t last_ordinal;
    size_t long_calls;
    LIST_ENTRY(job) in_waiting_families; /* While it has any. */
    struct hang hang;

    uint16_t torch_port;        /* 0 if it has none. */
    struct blob *torch_sources; /* The allow list, of struct cidr. If empty, only local peers. */
    struct port *host_port;     /* Private to the core_host's open_port() and close_port(). */
    struct torch_runs torch_runs;

    bool aborted;
    struct blob *abort_message;
    struct group *next_to_abort; /* The cursor of an abort that is in progress. */
    struct timer abort_timer;
    struct blob *report_at_abort; /* The JSON of `job show`, from just before the abort. */
    struct blob *last_failure;    /* The first failure of the latest attempt that failed. */
    enum rdzv_status last_failure_status;
    uint64_t last_failure_ms;
    bool has_regrouped;                 /* That attempt has since recovered. */
    struct launch_report *last_outcome; /* Of its whole family; NULL in a child. */
    struct family_history *history;     /* Likewise, and NULL before the first event. */
    struct table lost_processes;
    struct log_limit failure_log;
};

/** The job at the head of @p job's family: its parent, or else itself. */
static inline struct job *job_head(const struct job *job)
{
    return job->parent ? job->parent : (struct job *)job;
}

/** The hash for the job's tables in which a join looks up its name and attempt. */
static inline uint64_t job_hash_group(const struct job *job, struct rdzv_bytes name,
                                      struct rdzv_bytes attempt)
{
    return siphash(&job->core->secret, name) * 3 + siphash(&job->core->secret, attempt);
}

/** Visit @p job, and then each of its children. */
#define JOB_AND_CHILDREN_FOREACH(each, job) \
    for ((each) = (job); each;              \
         (each) = (each) == (job) ? TAILQ_FIRST(&(job)->children) : TAILQ_NEXT(each, in_parent))

/**
 * @p name must be valid and unused, and @p number unique. Returns NULL if out of memory.
 * @param parent NULL, or a job that is no child and has the owner in @p options.
 */
struct job *job_new(struct core *core, struct job *parent, struct rdzv_bytes name,
                    const struct job_options *options, uint64_t number);

/**
 * job_new() on behalf of a client: it also checks the name and the memory limit, and logs.
 * @param salt Mixed into the job's number. A power cut can undo a creation whose token is already
 *     out, and that token must not open the next job that gets the same sequence number.
 */
enum rdzv_status job_create(struct core *core, struct job *parent, struct rdzv_bytes name,
                            const struct job_options *options, uint32_t salt, struct job **out);

struct job *job_find(struct core *core, struct rdzv_bytes name);

/** Whether @p name has the form PARENT.N. If so, @p parent and @p number receive its parts. */
bool job_split_child_name(struct rdzv_bytes name, struct rdzv_bytes *parent, uint64_t *number);

/** The connected clients of the job and of its children. */
size_t job_count_connected(const struct job *job);

/** Count a client that has come, with a @p change of 1, or gone, with -1. */
void job_count_client(struct job *job, int change);

/** Refuse one more client, if the job's family or its owner is at its limit. */
enum rdzv_status job_check_client_limit(const struct job *job);

/** Set the port that the host has opened, or with 0 close it. Takes a reference to @p sources. */
void job_set_port(struct job *job, uint16_t port, struct blob *sources);

/** The ID against which the job's port counts while it rests. It is the owner's, if it has one. */
uint32_t job_port_holder(const struct job *job);

/** Whether to log one more warning about the job. Its family has a rate limit. */
bool job_may_warn(struct job *job);

/** Count a failure, and log it within the rate limit of the job's family. */
void job_log_failure(struct job *job, const struct blob *message);

/** Log that the rate limit has dropped @p count failures, unless that is 0. */
void job_log_suppressed_failures(const struct job *job, unsigned long count);

/** Call this whenever a client or a child comes or goes. */
void job_update_ttl(struct job *job);

/** Set when the job became idle, or RDZV_NEVER if it is not, and restart its ttl timer. */
void job_set_idle_since(struct job *job, uint64_t since_ms);

/** The job's own ttl, or else the daemon's setting; 0 if neither is set. */
uint64_t job_configured_ttl_ms(const struct job *job);

/** The effective ttl: how long the job, in its present state, lasts without a client. */
uint64_t job_ttl_ms(const struct job *job);

/** When the job ends unless a client comes, or RDZV_NEVER. */
uint64_t job_end_ms(const struct job *job);

bool job_is_default(const struct job *job);
uint64_t job_peer_timeout_ms(const struct job *job);
uint64_t job_resume_grace_ms(const struct job *job);

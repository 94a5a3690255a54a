/* SPDX-License-Identifier: MIT */
/* A job is the unit of isolation: a key space, with its clients and their groups. */
#pragma once

#include "common/text.h"
#include "daemon/core/keyspace.h"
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
    uint64_t idle_since_ms; /* RDZV_NEVER while it has a client. */
    struct timer ttl_timer; /* Runs while the job has no client. */

    struct account *account;
    struct owner *owner;         /* May be NULL. */
    struct owner *token_holders; /* The quotas of admin clients that use the job's token. */
    struct keyspace *keys;
    struct torch_reply_cache reply_cache;
    LIST_HEAD(, client) clients;
    size_t client_count;
    size_t connected_clients;
    TAILQ_HEAD(, waiter) waiters;         /* Oldest first. */
    TAILQ_HEAD(group_list, group) groups; /* Oldest first. */
    struct table forming_groups;
    uint64_t work_spent_ms; /* The millisecond to which work_spent applies. */
    size_t work_spent;      /* See job_work_budget(). */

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
    bool has_regrouped; /* That attempt has since recovered. */
    struct table lost_processes;
    struct log_limit failure_log;
};

/** @p name must be valid and unused, and @p number unique. Returns NULL if out of memory. */
struct job *job_new(struct core *core, struct rdzv_bytes name, const struct job_options *options,
                    uint64_t number);

/**
 * job_new() on behalf of a client: it also checks the name and the memory limit, and logs.
 * @param salt Mixed into the job's number. A power cut can undo a creation whose token is already
 *     out, and that token must not open the next job that gets the same sequence number.
 */
enum rdzv_status job_create(struct core *core, struct rdzv_bytes name,
                            const struct job_options *options, uint32_t salt, struct job **out);

struct job *job_find(struct core *core, struct rdzv_bytes name);

/** Refuse one more client, if the job or its owner is at its limit. */
enum rdzv_status job_check_client_limit(const struct job *job);

/** Set the port that the host has opened, or with 0 close it. Takes a reference to @p sources. */
void job_set_port(struct job *job, uint16_t port, struct blob *sources);

/** Count a failure, and log it within the job's rate limit. */
void job_log_failure(struct job *job, const struct blob *message);

/** Log that the rate limit has dropped @p count failures, unless that is 0. */
void job_log_suppressed_failures(const struct job *job, unsigned long count);

/** Call this whenever a client comes or goes. */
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

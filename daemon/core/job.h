/* SPDX-License-Identifier: MIT */
/* A job: a key space, with its clients and their groups. Jobs never see each other. */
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
    uint64_t instance; /* Follows from the number. */
    struct job_options options;
    uint64_t created_ms;
    uint64_t last_batch; /* The recorder's, at the job's last command. Its replies wait for that. */
    uint64_t idle_since_ms; /* RDZV_NEVER while it has a client. */
    struct timer ttl_timer; /* Runs while the job has no client. */

    struct account *account;
    struct owner *owner; /* May be NULL. */
    struct owner *token_holders;
    struct keyspace *keys;
    struct torch_reply_cache reply_cache;
    LIST_HEAD(, client) clients;
    size_t client_count;
    size_t connected_clients;
    TAILQ_HEAD(, waiter) waiters;         /* Oldest first. */
    TAILQ_HEAD(group_list, group) groups; /* Oldest first. */
    struct table forming_groups;
    uint64_t work_spent_ms; /* When it last lost or let go of members, and what that cost. */
    size_t work_spent;

    uint16_t torch_port;        /* 0 if it has none. */
    struct blob *torch_sources; /* An array of struct cidr. If it is empty, only local peers. */
    struct port *host_port;     /* The host's own, for open_port() and close_port(). */
    struct torch_runs torch_runs;

    bool aborted;
    struct blob *abort_message;
    struct group *next_to_abort;
    struct timer abort_timer;
    struct blob *report_at_abort;
    struct blob *last_failure; /* The first one of the last attempt that had any. */
    enum rdzv_status last_failure_status;
    uint64_t last_failure_ms;
    bool has_regrouped; /* That attempt has got over it. */
    struct table lost_processes;
    struct log_limit failure_log;
};

/** @p name is valid and free, and @p number the core's. Returns NULL if out of memory. */
struct job *job_new(struct core *core, struct rdzv_bytes name, const struct job_options *options,
                    uint64_t number);

/**
 * job_new() for a client: it checks the limits, and logs.
 * @param salt Goes into the job's number. A power cut can take back a creation, and the token that
 *             was given out must not fit the job that gets the same place in the count.
 */
enum rdzv_status job_create(struct core *core, struct rdzv_bytes name,
                            const struct job_options *options, uint32_t salt, struct job **out);

struct job *job_find(struct core *core, struct rdzv_bytes name);

/** Refuse one more client, if the job or its owner has all that it may. */
enum rdzv_status job_check_client_limit(const struct job *job);

/** Note the port that the host has opened, or with 0 close it. Takes a reference to @p sources. */
void job_set_port(struct job *job, uint16_t port, struct blob *sources);

/** Count a failure, and log it within the job's rate limit. */
void job_log_failure(struct job *job, const struct blob *message);

/** Log that the rate limit has dropped @p count failures, unless that is 0. */
void job_log_suppressed_failures(const struct job *job, unsigned long count);

/** Call this whenever a client comes or goes. */
void job_update_ttl(struct job *job);

/** For a job from a snapshot. */
void job_set_idle_since(struct job *job, uint64_t since_ms);

/** The job's own ttl, or else the daemon's; 0 if nobody has given one. */
uint64_t job_configured_ttl_ms(const struct job *job);

/** How long the job, as it is now, lasts with no client. */
uint64_t job_ttl_ms(const struct job *job);

/** When the job ends unless a client comes, or RDZV_NEVER. */
uint64_t job_end_ms(const struct job *job);

bool job_is_default(const struct job *job);
uint64_t job_peer_timeout_ms(const struct job *job);
uint64_t job_resume_grace_ms(const struct job *job);

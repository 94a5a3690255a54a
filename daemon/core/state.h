/* SPDX-License-Identifier: MIT */
/*
 * The daemon's state, as the other layers see it. The core has no sockets and no clock: requests
 * and the time come in, replies go out through links, and the same input gives the same output.
 */
#pragma once

#include <sys/queue.h>

#include "common/table.h"
#include "common/wire.h"
#include "daemon/base/blob.h"
#include "daemon/base/log.h"
#include "daemon/base/siphash.h"
#include "daemon/base/timers.h"
#include "daemon/core/limits.h"

struct client;
struct group;
struct job;
struct json_t;
struct keyspace;

/** Totals since the start, for metrics. */
struct counters {
    uint64_t requests;
    uint64_t requests_refused; /* Those answered with an error other than "not found". */
    uint64_t denials;
    uint64_t jobs_created;
    uint64_t ranks_lost;
    uint64_t failures; /* Of joins, rounds and groups. */
    uint64_t connections_accepted;
    uint64_t connections_closed;
    uint64_t connections_dropped;       /* By the daemon, for what they sent or failed to send. */
    uint64_t torch_connections_dropped; /* The same, on PyTorch ports. */
};

enum role {
    ROLE_NOBODY,
    ROLE_ADMIN, /* Without a key, all who enter. The ID is 0, or that of a user in admin-group. */
    ROLE_USER,  /* A local user, whose ID is the identity's. */
    ROLE_JOB,   /* The holder of a job's token, whose instance is the identity's ID. */
    ROLE_NODE,  /* A compute node: it may fetch the tokens of the scheduler's jobs, and no more. */
    ROLE_ENDED_JOB, /* The holder of a token that has outlived its job. */
    /* Local peers that are turned away at their hello, since only our own user may enter. */
    ROLE_OTHER_USER,   /* Its user's ID is the identity's. */
    ROLE_UNKNOWN_USER, /* The kernel cannot say who it is. */
    ROLE_HUNG_UP,      /* It closed its socket before the kernel was asked. */
};

struct identity {
    enum role role;
    uint64_t id;
};

/** An answer or an event. Its pointers are borrowed until the link's deliver() returns. */
struct reply {
    uint16_t kind;
    uint16_t status;
    uint64_t id;
    uint64_t serial;
    int64_t number;
    struct blob *body;
    struct blob **values; /* Of a multi-get; an absent one is NULL. A body holds them encoded. */
    uint32_t value_count;
};

struct link;

/** None of these may call back into the core. */
struct link_ops {
    void (*deliver)(struct link *link, const struct reply *reply);
    /** The link has lost its client: send what was delivered, and close. */
    void (*close)(struct link *link);
    /* These two serve commands/torch_rules.c, and other links may leave them NULL. */
    /** Drop the peer, for the reason in the thread's error detail. */
    void (*reject)(struct link *link);
    /** If other links are due for their turn, put off the present request and return true. */
    bool (*yield)(struct link *link);
};

/** The core's end of a connection. The caller sets ops and identity, and zeroes the rest. */
struct link {
    const struct link_ops *ops;
    struct identity identity;
    struct client *client; /* NULL before the greeting, and after a close or a detach. */
};

/** What the core needs of the machine that it runs on. */
struct core_host {
    /** Open a PyTorch port for the job, on a number of the host's choice. */
    enum rdzv_status (*open_port)(struct core_host *host, struct job *job, uint16_t *port);
    /** Also for a port that a replay has only noted, and never opened. May be NULL. */
    void (*close_port)(struct core_host *host, struct job *job);
    /** How many ports of that user's ended jobs cannot be used yet. May be NULL, for none. */
    size_t (*count_resting_ports)(struct core_host *host, uint32_t user);
    /** Add the variables that lead ranks to the job. False if out of memory. */
    bool (*describe_job)(struct core_host *host, const struct job *job, struct json_t *variables);

    /*
     * A deadline was due at @p due_ms, but the delay may be the daemon's own. Each returns when to
     * ask again, or 0 if the deadline stands. Either may be NULL.
     */
    uint64_t (*postpone_timeout)(struct core_host *host, const struct job *job, uint64_t due_ms);
    uint64_t (*postpone_loss)(struct core_host *host, const struct client *client, uint64_t due_ms);
};

/** A command that changed something, with all that is needed to run it again. */
struct record {
    uint64_t now_ms;
    enum record_actor {
        ACTOR_DAEMON,
        ACTOR_CLIENT,
        ACTOR_TORCH
    } actor;
    struct rdzv_bytes actor_name; /* The client's ID, or for PyTorch the job's name. */
    struct identity identity;     /* Of a hello only. */
    uint64_t replay_input;        /* What the handler took from outside the state. */
    const struct rdzv_wire_request *request;
};

/** Commands are stored in batches, which are numbered from 1 and stored in that order. */
struct recorder {
    /**
     * Make sure that a request with @p size bytes of content can be recorded, or refuse it.
     * @param frees It makes the state smaller, so it may use the room that growth has to leave.
     */
    enum rdzv_status (*reserve)(struct recorder *recorder, size_t size, bool frees);
    /** What cannot be refused, such as a timeout, comes with no reserve() before it. */
    void (*record)(struct recorder *recorder, const struct record *record);
    /** Begin to store what has been recorded, and note what has been stored. Once in each turn. */
    enum rdzv_status (*commit)(struct recorder *recorder);

    uint64_t last_batch;   /* That of the last command recorded. */
    uint64_t stored_batch; /* No reply may reveal a command of a later one. */
    bool wants_commit;     /* Even if nothing else happens. */
    bool is_backed_up;     /* Too much is waiting to be stored. */
    bool is_stuck;         /* Nothing can be stored until somebody frees space. */
};

/**
 * Clean-up that is too long for one turn of the loop, and that no client can see. It may point into
 * a key space, so all of these are finished before a discarded key space is freed.
 */
struct lazy_free {
    SLIST_ENTRY(lazy_free) in_core;
    size_t left; /* Units of work, such as keys. */
    /** Do @p units of them; left has been lowered already. The last call may free this struct. */
    void (*work)(struct lazy_free *lazy_free, size_t units);
};

/** The callbacks of the model's timers. They run commands, so the layer above supplies them. */
struct timer_handlers {
    void (*job_ttl)(struct timer *timer);
    void (*job_abort)(struct timer *timer);
    void (*client_liveness)(struct timer *timer);
    void (*wait_timeout)(struct timer *timer);
};

struct core {
    const struct core_settings *settings;
    struct logger *logger;
    struct core_host *host;
    const struct timer_handlers *timer_handlers;
    struct recorder *recorder; /* NULL if nothing is recorded. */
    bool has_credentials;      /* Jobs are then created only on request. */
    bool replaying;
    bool is_dry_run;         /* It loads a hand-over only to check it, and keeps no keys. */
    uint32_t replay_version; /* The format of the file that is being loaded; otherwise 0. */
    struct counters counters;
    struct siphash_key secret;
    uint64_t now_ms; /* The caller moves it forward. */
    uint64_t started_ms;
    uint64_t instance;
    uint64_t last_number; /* Of handles, generations and jobs. */
    uint32_t salt;        /* Random, and not restored: it differs from one start to the next. */

    struct account *memory;
    struct account *unattached; /* Pays for what belongs to no job. */
    struct timers timers;
    struct table jobs;
    struct table owners;
    struct table clients;
    struct table members;
    LIST_HEAD(, client) admin_clients;
    SLIST_HEAD(, keyspace) discarded; /* Freed a step at a time. */
    struct group *discarded_groups;   /* Likewise. */
    SLIST_HEAD(, lazy_free) lazy_frees;
    size_t connected_clients;
    size_t waiter_count;
};

/** Who pays for the link's buffers at present. */
struct account *core_payer(const struct core *core, const struct link *link);

/** A number that this core has never given out. */
static inline uint64_t core_next_number(struct core *core)
{
    return ++core->last_number;
}

/** Turn such a number into one that no other core gives out, and nobody can guess. Never 0. */
uint64_t core_instance_of(const struct core *core, uint64_t number);

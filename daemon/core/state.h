/* SPDX-License-Identifier: MIT */
/*
 * The core's state, and its interfaces to the other layers. The core is a deterministic state
 * machine with no sockets and no clock: requests and the time come in, and replies go out on links.
 */
#pragma once

#include <sys/queue.h>

#include "common/table.h"
#include "common/wire.h"
#include "daemon/base/blob.h"
#include "daemon/base/log.h"
#include "daemon/base/siphash.h"
#include "daemon/base/timers.h"
#include "daemon/core/history.h"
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
    uint64_t launches[LAUNCH_OUTCOME_COUNT];
    uint64_t launchers_lost;
    uint64_t hangs;
    uint64_t connections_accepted;
    uint64_t connections_closed;
    uint64_t connections_dropped;       /* By the daemon, for what they sent or failed to send. */
    uint64_t torch_connections_dropped; /* The same, on PyTorch ports. */
};

enum role {
    ROLE_NOBODY,
    ROLE_ADMIN, /* Every client, if the daemon has no key. The ID is 0, or an admin-group user's. */
    ROLE_USER,  /* A local user. The ID is the user's. */
    ROLE_JOB,   /* The holder of a job's token. The ID is the job's instance. */
    ROLE_NODE,  /* A compute node: it may fetch the tokens of the scheduler's jobs, and no more. */
    ROLE_ENDED_JOB, /* The holder of a token that has outlived its job. */
    /* Local peers that are refused at their hello, where only the daemon's own user may enter. */
    ROLE_OTHER_USER,   /* The ID is that other user's. */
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
    struct blob **values; /* Of a multi-get, NULL where absent. A body, if any, encodes them. */
    uint32_t value_count;
};

struct link;

/** The core's callbacks to a connection. None of them may call back into the core. */
struct link_ops {
    void (*deliver)(struct link *link, const struct reply *reply);
    /** The link no longer has a client: flush its replies, and close the connection. */
    void (*close)(struct link *link);
    /* These two serve commands/torch_rules.c, and other links may leave them NULL. */
    /** Drop the peer, for the reason in the thread's error detail. */
    void (*reject)(struct link *link);
    /** If other connections are due for their turn, postpone this request and return true. */
    bool (*yield)(struct link *link);
};

/** The core's end of a connection. The caller sets ops and identity, and zeroes the rest. */
struct link {
    const struct link_ops *ops;
    struct identity identity;
    struct client *client; /* NULL before the hello, and after a close or a detach. */
};

/** The services that the core needs from the network layer. */
struct core_host {
    /** Open a PyTorch port for the job, and return its number in @p port. */
    enum rdzv_status (*open_port)(struct core_host *host, struct job *job, uint16_t *port);
    /** Also called for a port that was restored by a replay, and never opened. May be NULL. */
    void (*close_port)(struct core_host *host, struct job *job);
    /** How many ports of this job_port_holder() are in torch-port-rest. May be NULL, for none. */
    size_t (*count_resting_ports)(struct core_host *host, uint32_t holder);
    /** Add the environment variables with which ranks find the job. False if out of memory. */
    bool (*describe_job)(struct core_host *host, const struct job *job, struct json_t *variables);

    /*
     * A deadline passed at @p due_ms, but perhaps only because the daemon itself was slow. Each
     * returns when to ask again, or 0 if the deadline stands. Either may be NULL.
     */
    uint64_t (*postpone_timeout)(struct core_host *host, const struct job *job, uint64_t due_ms);
    uint64_t (*postpone_loss)(struct core_host *host, const struct client *client, uint64_t due_ms);
};

/** A journal record: a command that changed the state, with all that a replay of it needs. */
struct record {
    uint64_t now_ms;
    enum record_actor {
        ACTOR_DAEMON,
        ACTOR_CLIENT,
        ACTOR_TORCH
    } actor;
    struct rdzv_bytes actor_name; /* The client's ID, or for PyTorch the job's name. */
    struct identity identity;     /* Of a hello only. */
    uint64_t replay_input;        /* What the handler read from outside the state. */
    const struct rdzv_wire_request *request;
};

/** The write-ahead log, with group commit. Batches are numbered from 1, and stored in order. */
struct recorder {
    /**
     * Reserve journal space for a request with @p size bytes of content, or refuse the request.
     * @param frees The request shrinks the state, so it may use the space that is kept for that.
     */
    enum rdzv_status (*reserve)(struct recorder *recorder, size_t size, bool frees);
    /** A command that cannot be refused, such as a timeout, comes with no reserve() before it. */
    void (*record)(struct recorder *recorder, const struct record *record);
    /** Start storing the open batch, and update stored_batch. Called once per turn of the loop. */
    enum rdzv_status (*commit)(struct recorder *recorder);

    uint64_t last_batch;   /* The batch of the last command recorded. */
    uint64_t stored_batch; /* No reply may reveal a command of a later batch. */
    bool wants_commit;     /* Call commit() again soon, even if the loop is idle. */
    bool is_backed_up;     /* Backpressure: too much is waiting to be stored. */
    bool is_stuck;         /* Nothing can be stored until somebody frees space. */

    /* With a standby, output may be sent only if it dates from before the lease's end. */
    bool has_lease;
    uint64_t lease_end_ms; /* By rdzv_boot_time_ms(). */
};

/**
 * Lazy freeing, as in Redis, but in steps on the loop's thread. Clients cannot see this work. It
 * may point into a key space, so all lazy frees finish before a discarded key space is freed.
 */
struct lazy_free {
    SLIST_ENTRY(lazy_free) in_core;
    size_t left; /* Units of work, such as keys. */
    /** Do @p units of work, already subtracted from left. The last call may free this struct. */
    void (*work)(struct lazy_free *lazy_free, size_t units);
};

/** The callbacks of the model's timers. They run commands, so the layer above supplies them. */
struct timer_handlers {
    void (*job_ttl)(struct timer *timer);
    void (*job_abort)(struct timer *timer);
    void (*client_liveness)(struct timer *timer);
    void (*wait_timeout)(struct timer *timer);
    void (*elastic_due)(struct timer *timer);
};

struct core {
    const struct core_settings *settings;
    struct logger *logger;
    struct core_host *host;
    const struct timer_handlers *timer_handlers;
    struct recorder *recorder; /* NULL if nothing is recorded. */
    bool has_credentials;      /* Jobs are then created only on request. */
    bool is_standby;           /* The core has no state, and refuses every client. */
    const char *advertised;    /* For that refusal: the setting, or NULL. Borrowed. */
    bool replaying;
    bool is_dry_run;         /* The core only checks a hand-over, and keeps no keys. */
    uint32_t replay_version; /* The format of the file that is being loaded; otherwise 0. */
    struct counters counters;
    struct siphash_key secret;
    uint64_t now_ms; /* The caller moves it forward. */
    uint64_t started_ms;
    uint64_t instance;
    uint64_t last_number; /* One sequence numbers handles, generations and jobs. */
    uint32_t salt;        /* Random, and not restored: it differs from one start to the next. */

    struct account *memory;
    struct account *unattached; /* Is charged for whatever belongs to no job. */
    struct timers timers;
    struct table jobs;
    struct table owners;
    struct table clients;
    struct table members;
    struct history history;
    LIST_HEAD(, client) admin_clients;
    LIST_HEAD(, job) waiting_families; /* The heads of those in which a call is long. */
    SLIST_HEAD(, keyspace) discarded;  /* Key spaces that are being freed in steps. */
    struct group *discarded_groups;    /* Groups that are being freed in steps. */
    SLIST_HEAD(, lazy_free) lazy_frees;
    size_t connected_clients;
    size_t waiter_count;
    size_t launch_count; /* Each launch has a waiter too. */
};

/** The account that the link's buffers are charged to at present. */
struct account *link_account(const struct core *core, const struct link *link);

/** A number that this core has never given out. */
static inline uint64_t core_next_number(struct core *core)
{
    return ++core->last_number;
}

/** Derive from such a number an ID that is unique across daemons, and unguessable. Never 0. */
uint64_t core_instance_of(const struct core *core, uint64_t number);

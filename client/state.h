/* SPDX-License-Identifier: MIT */
/* The state of a client and its groups, and the checks that all layers of librdzv share. */
#pragma once

#include <pthread.h>

#include "client/admin.h"
#include "client/connector.h"
#include "client/private.h"
#include "client/report.h"
#include "client/run_clock.h"
#include "common/error.h"
#include "common/relay.h"
#include "common/text.h"

struct rdzv_group {
    struct rdzv_client *client;
    struct rdzv_membership membership;
    char name[160];        /* Escaped, for messages. */
    bool has_parent;       /* It comes from a split or a shrink. */
    bool round_is_unknown; /* We cannot tell whether the daemon counted our last round. */
    struct rdzv_call_counter counter;

    /* Under the client's lock. */
    LIST_ENTRY(rdzv_group) entry;
    uint64_t events_seen, active_at; /* The counter's total, and when it was seen to change. */
    struct rdzv_failure failure;     /* Its status is RDZV_OK if there has been none. */
    rdzv_failure_fn *on_failure;
    void *failure_context;
};

/** What the client asks for, from its options and the environment. */
struct rdzv_client_config {
    struct rdzv_endpoint daemons;
    char endpoint[RDZV_ENDPOINT_TEXT_MAX]; /* The same, as escaped text. */
    struct rdzv_address relay;             /* All zeroes if there is none. */
    char job[RDZV_NAME_MAX + 1];           /* Empty for an admin client. */
    bool requires_job;                     /* Its hello must not create the job. */
    char host[RDZV_LABEL_MAX + 1];
    struct rdzv_token token;
    uint64_t timeout_ms;
    uint64_t peer_timeout_ms; /* 0 takes the job's. */
    enum rdzv_log_level log_level;
    rdzv_log_fn *log;
    void *log_context;
};

/** The client's session with the daemon, which outlives any one connection. */
struct rdzv_session {
    struct rdzv_link *link;      /* The current connection, which may be silent; or NULL. */
    struct rdzv_sockaddr source; /* This node's end of the latest connection to the daemon. */
    struct rdzv_connector direct, relay;
    bool uses_relay; /* For the next attempt. Each round over the daemons' addresses renews it. */
    uint8_t relay_digest[RDZV_RELAY_DIGEST_SIZE];
    struct rdzv_security security;
    char error[RDZV_ERRMSG_MAX / 2]; /* Why there is no link. */
    int error_number;

    uint8_t client_id[RDZV_CLIENT_ID_SIZE];
    uint64_t attempts;
    bool was_welcomed; /* At least once. */
    uint64_t instance;
    uint64_t max_message;
    uint64_t peer_timeout_ms; /* The shortest of the client's and its joins'. */

    uint64_t ack; /* The highest serial received. Every request acknowledges up to it. */
    size_t unacknowledged_bytes;
    uint64_t heartbeat_at;
    bool heartbeat_due;
    uint64_t sampled_at;        /* When the groups' counters were last looked at for news. */
    uint64_t listed_long_calls; /* A checksum of those that the last heartbeat told of. */

    struct rdzv_buffer report; /* The ranks of a REPORT that is due. */
    uint32_t report_count;
    bool report_due, report_has_stacks;
    rdzv_probe_fn *on_probe;
    void *probe_context;

    struct rdzv_outage_limit outage_limit;
    uint64_t reachable_at, unrefused_at; /* On the run clock. Updated only under a limit. */
};

struct rdzv_client {
    struct rdzv_client_config config;
    struct rdzv_descriptor wake; /* An eventfd that interrupts the thread that polls. */
    atomic_bool cancelled;
    struct rdzv_run_clock clock;
    pthread_t thread;

    pthread_mutex_t lock; /* Guards the rest. Nothing blocks while holding it. */
    pthread_cond_t thread_needed;
    bool stopping;
    bool polling;    /* A thread is in poll(), and no other may open or close a link. */
    uint64_t due_at; /* When the next timer needs attention. */
    uint64_t last_answer_at;

    struct rdzv_session session;
    struct rdzv_failure expulsion; /* Final: the daemon has forgotten this client. */
    uint64_t last_id;
    TAILQ_HEAD(rdzv_pending_list, rdzv_pending) pending; /* In the order of their IDs. */
    LIST_HEAD(rdzv_group_list, rdzv_group) groups;
};

/** Whether this is a forked child, where the lock may be held by a thread that does not exist. */
static inline bool rdzv_client_is_inherited(const struct rdzv_client *client)
{
    return client->wake.fd < 0;
}

/** Refuse a client that is NULL or inherited. */
enum rdzv_status rdzv_client_check(const struct rdzv_client *client);

/** Refuse a group that is NULL or inherited. */
enum rdzv_status rdzv_group_check(const struct rdzv_group *group);

/** Record a group's first failure, and run its callback. The client's lock must be held. */
void rdzv_group_record_failure(struct rdzv_group *group, const struct rdzv_failure *failure);

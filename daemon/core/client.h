/* SPDX-License-Identifier: MIT */
/*
 * A client is a session, as in ZooKeeper: it outlives its connections. It owns its memberships of
 * groups, its waits, and the replies that it has not acknowledged.
 */
#pragma once

#include "daemon/core/rank_reports.h"
#include "daemon/core/state.h"

struct job;
struct member;

/**
 * Exactly-once delivery: the reply to a write or a wait is kept until the client acknowledges its
 * serial, and is resent after a reconnect. It is allocated before the change, which then cannot
 * fail for lack of a reply.
 */
struct saved_reply {
    STAILQ_ENTRY(saved_reply) in_client;
    uint64_t id;
    uint64_t serial;
    int64_t number;
    struct blob *body;
    enum rdzv_status status;
};

struct client {
    struct table_link by_id;
    uint8_t id[RDZV_CLIENT_ID_SIZE];
    struct core *core;
    struct job *job;     /* NULL for an admin client. */
    struct owner *owner; /* Only for an admin client that is subject to quotas. */
    struct identity identity;
    struct account *account;
    LIST_ENTRY(client) in_job;
    TAILQ_ENTRY(client) in_family;
    uint64_t ordinal;  /* Rises along the family's list, so that a listing can go on from it. */
    struct blob *host; /* Escaped text. */
    uint32_t pid;

    /* What sets PyTorch's clients apart. One that comes through a relay has a session. */
    bool has_torch_keys;   /* It spells the key "a" as "/a", and gets TCPStore's semantics. */
    bool has_torch_waits;  /* It has one wait at most, whose ID is an opcode. See WATCH_TORCH. */
    bool is_sessionless;   /* It ends with its connection, and has no ID and no saved replies. */
    bool is_rejected;      /* Its session ends with this connection: a retry would fail again. */
    uint64_t torch_number; /* Its place among the job's PyTorch connections. See torch_runs. */

    bool unrecorded; /* Its hello is not in the journal, which was full at the time. */
    bool is_ending;  /* It has ended, and its members are being released in steps. */

    struct link *link;   /* NULL while disconnected. */
    uint64_t connection; /* The number of its latest connection. */
    bool closed_by_peer;
    bool is_unconfirmed; /* It has sent nothing since the hello of a reconnection. */
    bool owes_probe_answer;
    uint64_t last_heard_ms;
    uint64_t peer_timeout_ms;
    struct timer liveness_timer;

    struct reporter *reporter; /* May be NULL. */
    struct long_call long_calls[CALL_SOURCE_COUNT];
    uint64_t round_ms; /* When it last entered or left a round. */

    uint64_t last_serial; /* Of the newest saved reply. */
    STAILQ_HEAD(, saved_reply) saved_replies;
    TAILQ_HEAD(, waiter) waiters;
    struct table waiters_by_id;
    TAILQ_HEAD(member_list, member) members; /* Oldest first. */
    struct member *next_to_check; /* The cursor of a scan for overdue members, or NULL. */
    LIST_HEAD(, torch_member) torch_members;
    struct launch *launch;             /* While its LAUNCH waits; or NULL. */
    struct early_lookup *early_lookup; /* For the request that is arriving; may be NULL. */
};

/** A disconnected client of @p job, which may be NULL. Returns NULL if out of memory. */
struct client *client_new(struct core *core, struct job *job, const struct identity *identity,
                          const struct rdzv_hello *hello);

/** A client for a connection to a PyTorch port, with all three of PyTorch's flags set. */
struct client *client_new_torch(struct job *job, struct rdzv_bytes peer);

/** Make a new client of a job the session of a PyTorch connection, which has @p number. */
void client_make_torch(struct client *client, uint64_t number);

static inline bool client_is_torch_session(const struct client *client)
{
    return client->has_torch_keys && !client->is_sessionless;
}

struct client *client_find(struct core *core, struct rdzv_bytes id);

/** Tell a connected client that its session has ended, and close its connection. */
void client_expel(struct client *client, enum rdzv_status status, struct blob *message);

/** Close the client's connection, if it has one. */
void client_close_link(struct client *client);

/** Replace the client's link with @p link, which may be NULL. */
void client_set_link(struct client *client, struct link *link);

/** Deliver @p reply if the client is connected. */
void client_send(struct client *client, const struct reply *reply);

/** Ask a connected client for a heartbeat now, unless it already owes one. */
void client_probe(struct client *client);

/** Deliver a reply, and save it until it is acknowledged. Takes over @p saved, unless NULL. */
void client_send_and_save(struct client *client, struct saved_reply *saved,
                          const struct reply *reply);

void client_resend_saved(struct client *client);

/** Free the saved replies up to and including @p serial. */
void client_acknowledge(struct client *client, uint64_t serial);

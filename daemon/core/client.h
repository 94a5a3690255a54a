/* SPDX-License-Identifier: MIT */
/* A client outlives its connections. It owns memberships, waits and unacknowledged answers. */
#pragma once

#include "daemon/core/state.h"

struct job;
struct member;

/** Allocated before the change that it will report, so that reporting cannot fail. */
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
    struct owner *owner; /* Of an admin client that is held to quotas. */
    struct identity identity;
    struct account *account;
    LIST_ENTRY(client) in_job;
    struct blob *host; /* Escaped text. */
    uint32_t pid;

    /* What sets PyTorch's clients apart. */
    bool has_torch_keys;  /* Its keys are spelt "/a" for "a", and follow TCPStore's semantics. */
    bool has_torch_waits; /* It has one wait at most, whose ID is an opcode. See WATCH_TORCH. */
    bool is_sessionless;  /* It ends with its connection, and has no ID and no saved replies. */

    bool unrecorded; /* Its hello came when the journal was full. */
    bool is_ending;  /* It is gone for good, and only lets go of its members. */

    struct link *link; /* NULL while disconnected. */
    uint64_t connection;
    bool closed_by_peer;
    bool is_unconfirmed; /* It has sent nothing since the hello of a reconnection. */
    bool owes_probe_answer;
    uint64_t last_heard_ms;
    uint64_t peer_timeout_ms;
    struct timer liveness_timer;

    uint64_t last_serial;
    STAILQ_HEAD(, saved_reply) saved_replies;
    TAILQ_HEAD(, waiter) waiters;
    struct table waiters_by_id;
    TAILQ_HEAD(member_list, member) members; /* Oldest first. */
    struct member *next_to_check; /* While its overdue members are being lost; else NULL. */
    LIST_HEAD(, torch_member) torch_members;
    struct early_lookup *early_lookup; /* Of the request that is arriving; may be NULL. */
};

/** A disconnected client of @p job, which may be NULL. Returns NULL if out of memory. */
struct client *client_new(struct core *core, struct job *job, const struct identity *identity,
                          const struct rdzv_hello *hello);

/** A client for a connection to a PyTorch port. It has all three of PyTorch's properties. */
struct client *client_new_torch(struct job *job, struct rdzv_bytes peer);

struct client *client_find(struct core *core, struct rdzv_bytes id);

/** Tell a connected client that it is finished, and cut its link. */
void client_expel(struct client *client, enum rdzv_status status, struct blob *message);

/** Close the client's connection, if it has one. */
void client_close_link(struct client *client);

/** Give the client @p link, which may be NULL, in place of the present one. */
void client_set_link(struct client *client, struct link *link);

/** Deliver @p reply if the client is connected. */
void client_send(struct client *client, const struct reply *reply);

/** Ask a connected client for a heartbeat now, unless it already owes one. */
void client_probe(struct client *client);

/** Deliver a reply, and save it until it is acknowledged. Takes over @p saved, unless NULL. */
void client_send_and_save(struct client *client, struct saved_reply *saved,
                          const struct reply *reply);

void client_resend_saved(struct client *client);

void client_acknowledge(struct client *client, uint64_t serial);

/* SPDX-License-Identifier: MIT */
/*
 * Finds out which user a peer on another node is, as the ident protocol does. The relay that has
 * the port asks the relay at the peer's address, which asks its kernel. Both messages go through
 * the daemon, so only holders of the job's token can answer.
 */
#pragma once

#include "relay/relay.h"

/** Takes over the peer's socket. If it is not admitted, the thread's error detail says why. */
typedef void verdict_fn(void *context, const struct peer *peer, bool is_admitted);

/** All zeroes neither asks nor answers. */
struct vouch {
    struct relay *relay;
    struct rdzv_sockaddr port;
    struct rdzv_sockaddr source; /* Of an answering relay: its address towards the port. */
    struct table questions;      /* Of an asking relay, by nonce. */
    verdict_fn *on_verdict;
    void *context;
};

/** Prepare to ask about the peers of our own @p port. */
enum rdzv_status vouch_start_asking(struct vouch *vouch, struct relay *relay, const char *job,
                                    const struct rdzv_sockaddr *port, verdict_fn *on_verdict,
                                    void *context);

/** Answer the questions about connections from this node to @p port. */
enum rdzv_status vouch_start_answering(struct vouch *vouch, struct relay *relay, const char *job,
                                       const struct rdzv_sockaddr *port);

/** Takes over the peer's socket, until its verdict. */
void vouch_ask(struct vouch *vouch, const struct peer *peer);

/** Close the peers that have no verdict yet. */
void vouch_stop(struct vouch *vouch);

/** Whether the kernel's answer admits a peer. If not, the thread's error detail says why. */
bool vouch_admits(const struct relay *relay, enum rdzv_peer_state state, uid_t user);

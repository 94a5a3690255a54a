/* SPDX-License-Identifier: MIT */
/*
 * Finds which of an endpoint's daemons serves. A frozen daemon accepts connections and a busy one
 * is slow to answer, and no timeout tells them apart. So each address is dialled on its own, side
 * by side with the others, and the first welcome wins. The owner reads the links.
 */
#pragma once

#include "client/dialer.h"
#include "client/link.h"
#include "common/endpoint.h"
#include "common/error.h"

enum {
    /* With several addresses: how often a client that waits for something asks for a sign of life.
     */
    RDZV_FAILOVER_HEARTBEAT_MS = 2000
};

/** The attempts on one address. */
struct rdzv_candidate {
    struct rdzv_dialer dialer;
    struct rdzv_link *link;   /* It awaits its welcome; or NULL. */
    uint64_t due_at;          /* When that link is given up. */
    enum rdzv_status failure; /* In this round, in which every address gets a pass; or RDZV_OK. */
    char error[RDZV_ERRMSG_MAX / 2];
};

struct rdzv_connector {
    struct rdzv_candidate candidates[RDZV_ENDPOINT_ADDRESSES_MAX];
    size_t count;
    size_t preferred;  /* The one that was welcomed last. */
    uint64_t began_at; /* When a connection was first needed, or RDZV_NEVER. */
};

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name to declare. */
#define RDZV_CANDIDATE_FOREACH(each, connector)                 \
    for (struct rdzv_candidate *each = (connector)->candidates; \
         (each) < (connector)->candidates + (connector)->count; (each)++)
/* NOLINTEND(bugprone-macro-parentheses) */

void rdzv_connector_init(struct rdzv_connector *connector, const struct rdzv_endpoint *endpoint);

/**
 * When @p candidate may be dialled.
 * @param link The connection in use, which may have gone silent; or NULL.
 */
uint64_t rdzv_connector_start_at(struct rdzv_connector *connector,
                                 const struct rdzv_candidate *candidate,
                                 const struct rdzv_link *link, uint64_t peer_timeout_ms,
                                 uint64_t now);

/** Begin to connect to @p address, which the candidate's dialer has chosen, and queue @p hello. */
enum rdzv_status rdzv_candidate_open(struct rdzv_candidate *candidate,
                                     const struct rdzv_sockaddr *address,
                                     const struct rdzv_security *security,
                                     const struct rdzv_wire_request *hello, uint64_t now);

/** Whether the candidate's address accepted the connection, and closed it before its deadline. */
bool rdzv_candidate_was_dropped(const struct rdzv_candidate *candidate);

/**
 * Report that the attempt has failed, for the reason in the thread's error, and close its link. If
 * the addresses fail for different reasons, that error is reworded to give them all.
 * @return RDZV_OK until every address has failed. Then the first failure that trying again will not
 *         mend; or RDZV_ERR_UNREACHABLE, once there is no sign of an upgrade or a takeover.
 */
enum rdzv_status rdzv_connector_fail(struct rdzv_connector *connector,
                                     struct rdzv_candidate *candidate, enum rdzv_status status);

/** Take over the link of a candidate that has been welcomed. Other attempts run their course. */
struct rdzv_link *rdzv_connector_accept(struct rdzv_connector *connector,
                                        struct rdzv_candidate *candidate);

/** Forget the failures so far: a connection has been made, or nobody wants one any more. */
void rdzv_connector_reset(struct rdzv_connector *connector);

/** Close the candidates' links. */
void rdzv_connector_abandon(struct rdzv_connector *connector);

void rdzv_connector_release(struct rdzv_connector *connector);

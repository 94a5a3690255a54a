/* SPDX-License-Identifier: MIT */
/* The event loop. Each turn runs requests, fires timers, commits to the journal, and writes. */
#pragma once

#include <event2/event.h>

#include "common/endpoint.h"
#include "daemon/core/state.h"
#include "daemon/net/credentials.h"
#include "daemon/net/fair_queue.h"
#include "daemon/net/hang_watch.h"
#include "daemon/net/own_delay.h"
#include "daemon/net/peer.h"
#include "daemon/net/sendfile_cache.h"
#include "daemon/net/sync_wait.h"
#include "daemon/settings.h"

enum {
    LOOP_SCRATCH_SIZE = 256 * 1024,
    LOOP_SLICE_MS = 2, /* The time slice for running requests in a turn, and that for writing. */
};

struct loop {
    const struct settings *settings;
    struct logger *logger;
    struct core *core;
    struct core_host host;
    struct credentials credentials;
    struct tls_acceptor *tls_acceptor;     /* NULL without a key. */
    char endpoint[RDZV_ENDPOINT_TEXT_MAX]; /* What jobs are told to connect to. */
    char advertised_host[RDZV_HOST_MAX];   /* This machine's, among advertise; or empty. */
    struct event_base *base;
    bool stopping;

    struct event *wake_timer;
    uint64_t wake_ms;     /* When wake_timer fires, on the core's clock. */
    uint64_t clock_ms;    /* The monotonic clock at the last loop_read_clock(). */
    struct timers timers; /* Of connections and listeners, on the core's clock. */
    struct own_delay own_delay;
    struct hang_watch hang_watch;

    TAILQ_HEAD(, listener) listeners; /* Native listeners. A PyTorch port holds its own. */
    struct port *fixed_port;          /* For torch-listen, which serves the job "default". */
    struct peer_finder peer_finder;
    uint16_t last_port; /* The search for a free PyTorch port continues after this number. */
    /* Indexed by port number. Untouched pages cost no memory. */
    uint64_t port_free_from_ms[UINT16_MAX + 1];
    uint32_t port_last_owner[UINT16_MAX + 1]; /* Its last job's job_port_holder(). */
    LIST_HEAD(, socket) sockets;
    struct table named_relays;
    struct fair_queue to_run, to_flush; /* Connections with input, and with output. */
    struct sync_waits sync_waits;
    struct sendfile_cache sendfile_cache;
    /* Shared by every read and write, so that an idle connection needs no buffer. */
    uint8_t scratch[LOOP_SCRATCH_SIZE];
};

/** @p settings and @p logger are borrowed for the loop's life. */
enum rdzv_status loop_new(const struct settings *settings, struct logger *logger,
                          struct loop **out);

/** Serve until a callback sets stopping. */
enum rdzv_status loop_run(struct loop *loop);

/** A libevent callback that stops @p loop. */
void loop_on_stop(evutil_socket_t fd, short events, void *loop);

/** Close every connection and listener, and free the core. Accepts NULL. */
void loop_free(struct loop *loop);

static inline struct loop *loop_of(struct core_host *host)
{
    return container_of(host, struct loop, host);
}

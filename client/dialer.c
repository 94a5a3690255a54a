/* SPDX-License-Identifier: MIT */
/* Exponential back-off with jitter. Names are looked up on a thread that can be abandoned. */
#include "client/dialer.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "common/error.h"
#include "common/io.h"
#include "common/thread.h"

enum {
    BACKOFF_MIN_MS = 4,
    BACKOFF_MAX_MS = 1000,
    BACKOFF_DOUBLINGS = 8,
    /* A daemon that upgrades in place drops the connections that it has only just accepted. */
    DROPPED_PASSES_MAX = 8,
    CONNECT_TIMEOUT_MS = 1500,      /* Outlasts one lost SYN. */
    LAST_CONNECT_TIMEOUT_MS = 4000, /* Outlasts two. */
    LOOKUP_POLL_MS = 2,
    LOOKUP_REFRESH_MS = 5000,
};

struct rdzv_lookup {
    atomic_int references; /* The dialer's and the thread's. At 1, the lookup has finished. */
    struct rdzv_address endpoint;
    struct rdzv_sockaddr addresses[RDZV_RESOLVED_MAX];
    size_t count;
    char error[RDZV_ERRMSG_MAX];
};

static void unref_lookup(struct rdzv_lookup *lookup)
{
    if (atomic_fetch_sub(&lookup->references, 1) == 1)
        free(lookup);
}

static void *run_lookup(void *argument)
{
    struct rdzv_lookup *lookup = argument;

    if (rdzv_address_resolve(&lookup->endpoint, lookup->addresses, &lookup->count) != RDZV_OK)
        memcpy(lookup->error, rdzv_errmsg(), strlen(rdzv_errmsg()) + 1);
    unref_lookup(lookup);
    return NULL;
}

static enum rdzv_status start_lookup(struct rdzv_dialer *dialer)
{
    struct rdzv_lookup *lookup = calloc(1, sizeof(*lookup));
    pthread_t thread;

    if (!lookup)
        return rdzv_fail_nomem("a name lookup");
    atomic_init(&lookup->references, 2);
    lookup->endpoint = dialer->endpoint;

    enum rdzv_status status = rdzv_thread_start(&thread, "rdzv-lookup", run_lookup, lookup);
    if (status != RDZV_OK) {
        free(lookup);
        return status;
    }
    pthread_detach(thread);
    dialer->lookup = lookup;
    return RDZV_OK;
}

static enum rdzv_status finish_lookup(struct rdzv_dialer *dialer)
{
    const struct rdzv_lookup *lookup = dialer->lookup;
    enum rdzv_status status = RDZV_OK;

    if (lookup->count > 0) {
        memcpy(dialer->addresses, lookup->addresses, sizeof(dialer->addresses));
        dialer->count = lookup->count;
        dialer->current %= dialer->count;
    } else {
        status = rdzv_fail(RDZV_ERR_UNREACHABLE, "%s", lookup->error);
    }
    rdzv_dialer_release(dialer);
    return status;
}

static bool is_host_name(const struct rdzv_address *address)
{
    return !address->is_unix && !strchr(address->host, ':') &&
           strspn(address->host, "0123456789.") < strlen(address->host);
}

/* A daemon that stays away may have moved. The old addresses are used until the lookup ends. */
static enum rdzv_status update_addresses(struct rdzv_dialer *dialer, uint64_t now)
{
    if (dialer->lookup)
        return atomic_load(&dialer->lookup->references) == 1 ? finish_lookup(dialer) : RDZV_OK;
    if (dialer->count > 0 && (dialer->failed_passes == 0 || now < dialer->lookup_due_at))
        return RDZV_OK;
    dialer->lookup_due_at = now + LOOKUP_REFRESH_MS;
    if (is_host_name(&dialer->endpoint))
        return start_lookup(dialer);
    return rdzv_address_resolve(&dialer->endpoint, dialer->addresses, &dialer->count);
}

enum rdzv_status rdzv_dialer_next(struct rdzv_dialer *dialer, uint64_t now,
                                  const struct rdzv_sockaddr **out)
{
    *out = NULL;
    if (now < dialer->due_at)
        return RDZV_OK;
    if (dialer->tried == 0) {
        enum rdzv_status status = update_addresses(dialer, now);

        dialer->pass_began_at = now;
        if (dialer->count == 0) {
            dialer->due_at = now + LOOKUP_POLL_MS;
            return status;
        }
    }
    *out = &dialer->addresses[dialer->current];
    return RDZV_OK;
}

uint64_t rdzv_dialer_timeout_ms(const struct rdzv_dialer *dialer)
{
    return dialer->tried + 1 < dialer->count ? CONNECT_TIMEOUT_MS : LAST_CONNECT_TIMEOUT_MS;
}

/* The delay counts from the start of the pass, so a pass that failed slowly is retried at once. */
static void schedule_pass(struct rdzv_dialer *dialer)
{
    unsigned doublings = MIN(dialer->failed_passes, BACKOFF_DOUBLINGS);
    unsigned longest = MIN(BACKOFF_MIN_MS << doublings, BACKOFF_MAX_MS);
    unsigned jitter = 0;

    (void)rdzv_random_bytes(&jitter, sizeof(jitter)); /* If it fails, ranks retry in step. */
    dialer->due_at = dialer->pass_began_at + longest - jitter % (longest / 2);
    dialer->tried = 0;
}

bool rdzv_dialer_failed(struct rdzv_dialer *dialer, bool was_dropped)
{
    dialer->was_dropped |= was_dropped;
    if (dialer->count > 0)
        dialer->current = (dialer->current + 1) % dialer->count;
    if (++dialer->tried < dialer->count)
        return false;

    bool may_be_upgrading = dialer->was_dropped && dialer->failed_passes < DROPPED_PASSES_MAX;
    dialer->was_dropped = false;
    dialer->failed_passes++;
    schedule_pass(dialer);
    return !may_be_upgrading;
}

void rdzv_dialer_reset(struct rdzv_dialer *dialer)
{
    dialer->failed_passes = 0;
    dialer->was_dropped = false;
    dialer->tried = 0;
    dialer->due_at = dialer->pass_began_at + BACKOFF_MIN_MS;
}

void rdzv_dialer_release(struct rdzv_dialer *dialer)
{
    if (dialer->lookup)
        unref_lookup(dialer->lookup);
    dialer->lookup = NULL;
}

/* SPDX-License-Identifier: MIT */
/*
 * Admission control for handshakes, which cost much CPU time and memory. Neither unauthenticated
 * peers nor a large job's start may swamp the loop, so OpenSSL sees a connection only once its
 * whole first record has arrived and it has passed through a rate-limited queue.
 */
#include "daemon/net/tls.h"

#include <errno.h>
#include <stdlib.h>

#include "common/error.h"
#include "common/tls.h"

enum {
    HANDSHAKES_PER_TURN = 8,
    HANDSHAKES_MAX = 256,
    /* At HANDSHAKES_MAX, a handshake that has taken this long is evicted for a new one. */
    HANDSHAKE_STALL_MS = 1000,
    FULL_PAUSE_US = 1000,
    RECORD_HEADER_SIZE = 5,
    MESSAGE_HEADER_SIZE = 4,
};

enum tls_conn_state {
    TLS_AWAITING_HELLO, /* The first record has not fully arrived. */
    TLS_QUEUED,
    TLS_HANDSHAKE,
    TLS_OPEN,
    TLS_PLAIN, /* The peer speaks no TLS. It keeps ROLE_NOBODY, so its hello is refused. */
    TLS_CLOSED,
};

TAILQ_HEAD(tls_conn_list, tls_conn);

struct tls_conn {
    struct tls_acceptor *acceptor;
    struct channel *channel;
    enum tls_conn_state state;
    TAILQ_ENTRY(tls_conn) in_state;
    uint64_t began_ms;
    uint8_t *first_record;
    struct rdzv_token claim; /* The token that the peer names, and must prove. */
    struct rdzv_tls tls;
};

struct tls_acceptor {
    struct loop *loop;
    SSL_CTX *context;
    struct tls_conn_list queued, handshaking; /* Oldest first. */
    size_t handshaking_count;
    struct event *next_turn;
};

static void set_state(struct tls_conn *conn, enum tls_conn_state state)
{
    struct tls_acceptor *acceptor = conn->acceptor;

    if (conn->state == TLS_QUEUED)
        TAILQ_REMOVE(&acceptor->queued, conn, in_state);
    if (conn->state == TLS_HANDSHAKE)
        TAILQ_REMOVE(&acceptor->handshaking, conn, in_state);
    if (state == TLS_QUEUED)
        TAILQ_INSERT_TAIL(&acceptor->queued, conn, in_state);
    if (state == TLS_HANDSHAKE)
        TAILQ_INSERT_TAIL(&acceptor->handshaking, conn, in_state);
    acceptor->handshaking_count +=
        (size_t)(state == TLS_HANDSHAKE) - (conn->state == TLS_HANDSHAKE);
    conn->state = state;
}

static ssize_t nothing_yet(void)
{
    errno = EAGAIN;
    return -1;
}

/* Drops the peer, for the reason in the thread's error detail. */
static ssize_t reject(struct tls_conn *conn)
{
    set_state(conn, TLS_CLOSED);
    channel_reject(conn->channel);
    return nothing_yet();
}

static ssize_t decrypt(struct tls_conn *conn)
{
    struct loop *loop = conn->acceptor->loop;
    size_t size;
    enum rdzv_status status =
        rdzv_tls_read(&conn->tls, loop->scratch, sizeof(loop->scratch), &size);

    if (status == RDZV_ERR_UNREACHABLE && errno != EBADMSG)
        return -1;
    if (status != RDZV_OK) {
        loop->core->counters.denials += status == RDZV_ERR_DENIED;
        return reject(conn);
    }
    if (conn->state == TLS_HANDSHAKE && conn->tls.is_authenticated) {
        conn->channel->link.identity = credentials_identify_holder(loop->core, &conn->claim);
        set_state(conn, TLS_OPEN);
    }
    return size > 0 ? (ssize_t)size : nothing_yet();
}

static void begin_handshake(struct tls_conn *conn)
{
    set_state(conn, TLS_HANDSHAKE);
    conn->began_ms = conn->acceptor->loop->core->now_ms;
    /* The first record alone yields no plain text, and a hang-up shows again at the next read. */
    if (rdzv_tls_open(&conn->tls, conn->acceptor->context) == RDZV_OK)
        decrypt(conn);
    else
        reject(conn);
    free(conn->first_record);
    conn->first_record = NULL;
    conn->tls.preface = (struct rdzv_bytes){0};
}

static bool make_room(struct tls_acceptor *acceptor)
{
    struct tls_conn *oldest = TAILQ_FIRST(&acceptor->handshaking);

    if (acceptor->handshaking_count < HANDSHAKES_MAX)
        return true;
    /* Spare a handshake whose next message the daemon may not have read yet. */
    while (oldest && oldest->channel->owner->is_kept_waiting(oldest->channel))
        oldest = TAILQ_NEXT(oldest, in_state);
    if (!oldest || acceptor->loop->core->now_ms - oldest->began_ms < HANDSHAKE_STALL_MS)
        return false;
    rdzv_set_errmsg("it stalled in its TLS handshake, while others were waiting for theirs");
    reject(oldest);
    return true;
}

/* If the timer cannot be set, the next arrival tries again, and greeting-timeout ends the wait. */
static void schedule_turn(struct tls_acceptor *acceptor)
{
    const struct timeval delay = {
        .tv_usec = acceptor->handshaking_count < HANDSHAKES_MAX ? 0 : FULL_PAUSE_US};

    if (!TAILQ_EMPTY(&acceptor->queued) && !evtimer_pending(acceptor->next_turn, NULL))
        evtimer_add(acceptor->next_turn, &delay);
}

/*
 * Handshakes start in LIFO order. Under overload, FIFO would start each one just before its
 * greeting-timeout, so that most would be dropped halfway and hardly any rank would get through.
 */
static void on_turn(evutil_socket_t fd, short events, void *context)
{
    struct tls_acceptor *acceptor = context;

    (void)fd, (void)events;
    loop_read_clock(acceptor->loop);
    for (int i = 0;
         i < HANDSHAKES_PER_TURN && !TAILQ_EMPTY(&acceptor->queued) && make_room(acceptor); i++)
        begin_handshake(TAILQ_LAST(&acceptor->queued, tls_conn_list));
    schedule_turn(acceptor);
}

/* The ClientHello must fill one record exactly: OpenSSL allocates any length that it announces. */
static ssize_t queue_if_whole(struct tls_conn *conn)
{
    const uint8_t *record = conn->first_record;
    size_t size = conn->tls.preface.size;

    if (size < RECORD_HEADER_SIZE + MESSAGE_HEADER_SIZE)
        return nothing_yet();

    size_t record_size = (size_t)record[3] << 8 | record[4];
    size_t message_size = (size_t)record[6] << 16 | (size_t)record[7] << 8 | record[8];
    if (record_size != MESSAGE_HEADER_SIZE + message_size ||
        RECORD_HEADER_SIZE + record_size >= RDZV_TLS_HANDSHAKE_MAX) {
        rdzv_set_errmsg("it began with a TLS record of %zu bytes, for a message of %zu",
                        record_size, message_size);
        return reject(conn);
    }
    if (size >= RECORD_HEADER_SIZE + record_size) {
        set_state(conn, TLS_QUEUED);
        schedule_turn(conn->acceptor);
    }
    return nothing_yet();
}

static ssize_t collect(struct tls_conn *conn, const uint8_t *bytes, size_t size)
{
    size_t held = conn->tls.preface.size;

    if (held + size >= RDZV_TLS_HANDSHAKE_MAX) {
        rdzv_set_errmsg("it sent %zu bytes or more before its TLS handshake", held + size);
        return reject(conn);
    }

    uint8_t *grown = realloc(conn->first_record, held + size);
    if (!grown) {
        rdzv_set_errmsg("out of memory for its TLS handshake");
        return reject(conn);
    }
    memcpy(grown + held, bytes, size);
    conn->first_record = grown;
    conn->tls.preface = rdzv_mem(grown, held + size);
    return conn->state == TLS_QUEUED ? nothing_yet() : queue_if_whole(conn);
}

ssize_t tls_conn_receive(struct tls_conn *conn)
{
    uint8_t *scratch = conn->acceptor->loop->scratch;

    if (conn->state == TLS_HANDSHAKE || conn->state == TLS_OPEN)
        return decrypt(conn);
    if (conn->state == TLS_CLOSED)
        return nothing_yet();

    ssize_t size = recv(conn->tls.fd, scratch, RDZV_TLS_HANDSHAKE_MAX, 0);
    if (size > 0 && !conn->first_record && scratch[0] != RDZV_TLS_FIRST_BYTE)
        set_state(conn, TLS_PLAIN);
    return size <= 0 || conn->state == TLS_PLAIN ? size : collect(conn, scratch, (size_t)size);
}

ssize_t tls_conn_send(struct tls_conn *conn, const void *bytes, size_t size)
{
    if (conn->state == TLS_PLAIN)
        return send(conn->tls.fd, bytes, size, MSG_NOSIGNAL);
    return conn->state == TLS_OPEN ? rdzv_tls_write(&conn->tls, bytes, size) : nothing_yet();
}

struct tls_conn *tls_conn_new(struct tls_acceptor *acceptor, int fd, struct channel *channel)
{
    struct tls_conn *conn = malloc(sizeof(*conn));

    if (conn)
        *conn = (struct tls_conn){
            .acceptor = acceptor,
            .channel = channel,
            .tls = {.fd = fd, .own = &acceptor->loop->credentials.key, .claim = &conn->claim},
        };
    return conn;
}

void tls_conn_free(struct tls_conn *conn)
{
    if (!conn)
        return;
    set_state(conn, TLS_CLOSED);
    rdzv_tls_close(&conn->tls);
    free(conn->first_record);
    free(conn);
}

enum rdzv_status tls_acceptor_new(struct loop *loop, struct tls_acceptor **out)
{
    struct tls_acceptor *acceptor = calloc(1, sizeof(*acceptor));

    *out = NULL;
    if (!acceptor)
        return rdzv_fail_nomem("TLS");
    acceptor->loop = loop;
    TAILQ_INIT(&acceptor->queued);
    TAILQ_INIT(&acceptor->handshaking);
    acceptor->next_turn = evtimer_new(loop->base, on_turn, acceptor);

    enum rdzv_status status = acceptor->next_turn ? rdzv_tls_context_new(true, &acceptor->context)
                                                  : rdzv_fail_nomem("TLS");
    if (status == RDZV_OK)
        *out = acceptor;
    else
        tls_acceptor_free(acceptor);
    return status;
}

void tls_acceptor_free(struct tls_acceptor *acceptor)
{
    if (!acceptor)
        return;
    if (acceptor->next_turn)
        event_free(acceptor->next_turn);
    rdzv_tls_context_free(acceptor->context);
    free(acceptor);
}

bool tls_acceptor_has_backlog(const struct tls_acceptor *acceptor)
{
    return acceptor && !TAILQ_EMPTY(&acceptor->queued);
}

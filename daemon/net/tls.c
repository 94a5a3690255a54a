/* SPDX-License-Identifier: MIT */
/*
 * A handshake costs about half a millisecond and 50 KB, which strangers must not be able to spend
 * at will, nor a big job all at once. So OpenSSL sees a connection only when its whole first record
 * is here and its turn has come.
 */
#include "daemon/net/tls.h"

#include <errno.h>
#include <stdlib.h>

#include "common/error.h"
#include "common/tls.h"

enum {
    HANDSHAKES_PER_TURN = 8,
    HANDSHAKES_MAX = 256,
    /* When there are that many, one that has taken this long makes way. */
    HANDSHAKE_PATIENCE_MS = 1000,
    FULL_PAUSE_US = 1000,
    RECORD_HEADER_SIZE = 5,
    MESSAGE_HEADER_SIZE = 4,
};

enum gate_state {
    GATE_LISTENING, /* For the first record. */
    GATE_QUEUED,
    GATE_SHAKING,
    GATE_OPEN,
    GATE_PLAIN, /* The peer speaks no TLS. It stays nobody, and the protocol turns it away. */
    GATE_SHUT,
};

TAILQ_HEAD(gate_list, gate);

struct gate {
    struct gates *gates;
    struct channel *channel;
    enum gate_state state;
    TAILQ_ENTRY(gate) in_state;
    uint64_t began_ms;
    uint8_t *first_record;
    struct rdzv_token claim;
    struct rdzv_tls tls;
};

struct gates {
    struct loop *loop;
    SSL_CTX *context;
    struct gate_list queued, shaking; /* Oldest first. */
    size_t shaking_count;
    struct event *next_turn;
};

static void set_state(struct gate *gate, enum gate_state state)
{
    struct gates *gates = gate->gates;

    if (gate->state == GATE_QUEUED)
        TAILQ_REMOVE(&gates->queued, gate, in_state);
    if (gate->state == GATE_SHAKING)
        TAILQ_REMOVE(&gates->shaking, gate, in_state);
    if (state == GATE_QUEUED)
        TAILQ_INSERT_TAIL(&gates->queued, gate, in_state);
    if (state == GATE_SHAKING)
        TAILQ_INSERT_TAIL(&gates->shaking, gate, in_state);
    gates->shaking_count += (size_t)(state == GATE_SHAKING) - (gate->state == GATE_SHAKING);
    gate->state = state;
}

static ssize_t nothing_yet(void)
{
    errno = EAGAIN;
    return -1;
}

/* For the reason in the thread's error detail. */
static ssize_t shut(struct gate *gate)
{
    set_state(gate, GATE_SHUT);
    channel_reject(gate->channel);
    return nothing_yet();
}

static ssize_t decrypt(struct gate *gate)
{
    struct loop *loop = gate->gates->loop;
    size_t size;
    enum rdzv_status status =
        rdzv_tls_read(&gate->tls, loop->scratch, sizeof(loop->scratch), &size);

    if (status == RDZV_ERR_UNREACHABLE && errno != EBADMSG)
        return -1;
    if (status != RDZV_OK) {
        loop->core->counters.denials += status == RDZV_ERR_DENIED;
        return shut(gate);
    }
    if (gate->state == GATE_SHAKING && gate->tls.is_proven) {
        gate->channel->link.identity = credentials_identify_holder(loop->core, &gate->claim);
        set_state(gate, GATE_OPEN);
    }
    return size > 0 ? (ssize_t)size : nothing_yet();
}

static void begin_handshake(struct gate *gate)
{
    set_state(gate, GATE_SHAKING);
    gate->began_ms = gate->gates->loop->core->now_ms;
    /* The first record alone yields no plain text, and a hang-up shows again at the next read. */
    if (rdzv_tls_open(&gate->tls, gate->gates->context) == RDZV_OK)
        decrypt(gate);
    else
        shut(gate);
    free(gate->first_record);
    gate->first_record = NULL;
    gate->tls.preface = (struct rdzv_bytes){0};
}

static bool make_room(struct gates *gates)
{
    struct gate *oldest = TAILQ_FIRST(&gates->shaking);

    if (gates->shaking_count < HANDSHAKES_MAX)
        return true;
    /* The rest of a handshake may be among what we have yet to read. */
    while (oldest && channel_is_kept_waiting(&oldest->channel->link))
        oldest = TAILQ_NEXT(oldest, in_state);
    if (!oldest || gates->loop->core->now_ms - oldest->began_ms < HANDSHAKE_PATIENCE_MS)
        return false;
    rdzv_set_errmsg("it stalled in its TLS handshake, while others were waiting for theirs");
    shut(oldest);
    return true;
}

/* If the timer cannot be set, the next arrival tries again, and greeting-timeout ends the wait. */
static void schedule_turn(struct gates *gates)
{
    const struct timeval delay = {.tv_usec =
                                      gates->shaking_count < HANDSHAKES_MAX ? 0 : FULL_PAUSE_US};

    if (!TAILQ_EMPTY(&gates->queued) && !evtimer_pending(gates->next_turn, NULL))
        evtimer_add(gates->next_turn, &delay);
}

/*
 * The newest go first. In a queue as long as greeting-timeout, the oldest would each be dropped in
 * the middle of their handshake, and hardly any rank would get through.
 */
static void on_turn(evutil_socket_t fd, short events, void *context)
{
    struct gates *gates = context;

    (void)fd, (void)events;
    loop_read_clock(gates->loop);
    for (int i = 0; i < HANDSHAKES_PER_TURN && !TAILQ_EMPTY(&gates->queued) && make_room(gates);
         i++)
        begin_handshake(TAILQ_LAST(&gates->queued, gate_list));
    schedule_turn(gates);
}

/* OpenSSL would allocate whatever length the message announces, so it must fill its record. */
static ssize_t queue_if_whole(struct gate *gate)
{
    const uint8_t *record = gate->first_record;
    size_t size = gate->tls.preface.size;

    if (size < RECORD_HEADER_SIZE + MESSAGE_HEADER_SIZE)
        return nothing_yet();

    size_t record_size = (size_t)record[3] << 8 | record[4];
    size_t message_size = (size_t)record[6] << 16 | (size_t)record[7] << 8 | record[8];
    if (record_size != MESSAGE_HEADER_SIZE + message_size ||
        RECORD_HEADER_SIZE + record_size >= RDZV_TLS_HANDSHAKE_MAX) {
        rdzv_set_errmsg("it began with a TLS record of %zu bytes, for a message of %zu",
                        record_size, message_size);
        return shut(gate);
    }
    if (size >= RECORD_HEADER_SIZE + record_size) {
        set_state(gate, GATE_QUEUED);
        schedule_turn(gate->gates);
    }
    return nothing_yet();
}

static ssize_t collect(struct gate *gate, const uint8_t *bytes, size_t size)
{
    size_t held = gate->tls.preface.size;

    if (held + size >= RDZV_TLS_HANDSHAKE_MAX) {
        rdzv_set_errmsg("it sent %zu bytes or more before its TLS handshake", held + size);
        return shut(gate);
    }

    uint8_t *grown = realloc(gate->first_record, held + size);
    if (!grown) {
        rdzv_set_errmsg("out of memory for its TLS handshake");
        return shut(gate);
    }
    memcpy(grown + held, bytes, size);
    gate->first_record = grown;
    gate->tls.preface = rdzv_mem(grown, held + size);
    return gate->state == GATE_QUEUED ? nothing_yet() : queue_if_whole(gate);
}

ssize_t gate_receive(struct gate *gate)
{
    uint8_t *scratch = gate->gates->loop->scratch;

    if (gate->state == GATE_SHAKING || gate->state == GATE_OPEN)
        return decrypt(gate);
    if (gate->state == GATE_SHUT)
        return nothing_yet();

    ssize_t size = recv(gate->tls.fd, scratch, RDZV_TLS_HANDSHAKE_MAX, 0);
    if (size > 0 && !gate->first_record && scratch[0] != RDZV_TLS_FIRST_BYTE)
        set_state(gate, GATE_PLAIN);
    return size <= 0 || gate->state == GATE_PLAIN ? size : collect(gate, scratch, (size_t)size);
}

ssize_t gate_send(struct gate *gate, const void *bytes, size_t size)
{
    if (gate->state == GATE_PLAIN)
        return send(gate->tls.fd, bytes, size, MSG_NOSIGNAL);
    return gate->state == GATE_OPEN ? rdzv_tls_write(&gate->tls, bytes, size) : nothing_yet();
}

struct gate *gate_new(struct gates *gates, int fd, struct channel *channel)
{
    struct gate *gate = malloc(sizeof(*gate));

    if (gate)
        *gate = (struct gate){
            .gates = gates,
            .channel = channel,
            .tls = {.fd = fd, .own = &gates->loop->credentials.key, .claim = &gate->claim},
        };
    return gate;
}

void gate_free(struct gate *gate)
{
    if (!gate)
        return;
    set_state(gate, GATE_SHUT);
    rdzv_tls_close(&gate->tls);
    free(gate->first_record);
    free(gate);
}

enum rdzv_status gates_new(struct loop *loop, struct gates **out)
{
    struct gates *gates = calloc(1, sizeof(*gates));

    *out = NULL;
    if (!gates)
        return rdzv_fail_nomem("TLS");
    gates->loop = loop;
    TAILQ_INIT(&gates->queued);
    TAILQ_INIT(&gates->shaking);
    gates->next_turn = evtimer_new(loop->base, on_turn, gates);

    enum rdzv_status status =
        gates->next_turn ? rdzv_tls_context_new(true, &gates->context) : rdzv_fail_nomem("TLS");
    if (status == RDZV_OK)
        *out = gates;
    else
        gates_free(gates);
    return status;
}

void gates_free(struct gates *gates)
{
    if (!gates)
        return;
    if (gates->next_turn)
        event_free(gates->next_turn);
    rdzv_tls_context_free(gates->context);
    free(gates);
}

bool gates_have_backlog(const struct gates *gates)
{
    return gates && !TAILQ_EMPTY(&gates->queued);
}

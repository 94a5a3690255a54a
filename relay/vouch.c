/* SPDX-License-Identifier: MIT */
/*
 * A relay's name is an address and a port: the asking relay's port, or 0. Messages may be lost, so
 * a question is repeated, with exponential back-off, until it is answered.
 */
#include "relay/vouch.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/cidr.h"
#include "common/io.h"
#include "common/units.h"
#include "relay/events.h"
#include "relay/report.h"

enum {
    NAME_SIZE = 16 + sizeof(uint16_t),
    /* A message is its type, a nonce, and a number: a question's port, or an answer's user. */
    NONCE_OFFSET = 1,
    NUMBER_OFFSET = NONCE_OFFSET + sizeof(uint64_t),
    MESSAGE_SIZE = NUMBER_OFFSET + sizeof(uint32_t),

    FIRST_REPEAT_MS = 50,
    LAST_REPEAT_MS = 1000,
    /* The peer's relay may still be reconnecting to a daemon that has restarted. */
    NO_RELAY_MS = 3000,
    NO_ANSWER_MS = 60000,
};

enum message_type {
    QUESTION,
    OWN_USER,
    OTHER_USER,
    NO_SUCH_CONNECTION,
};

struct question {
    struct vouch *vouch;
    struct table_link by_nonce; /* Its hash is the nonce, which is random. */
    struct peer peer;
    struct event *timer;
    uint64_t repeat_ms;
    uint64_t asked_at;
    uint64_t bounced_at; /* When the daemon first knew no relay at the peer's address. */
};

static struct rdzv_bytes name_of(uint8_t out[NAME_SIZE], const struct rdzv_sockaddr *address,
                                 uint16_t port)
{
    cidr_address_of(address, out);
    rdzv_store_u16(out + NAME_SIZE - sizeof(port), port);
    return rdzv_mem(out, NAME_SIZE);
}

static void send_message(const struct vouch *vouch, struct rdzv_bytes recipient,
                         enum message_type type, uint64_t nonce, uint32_t number)
{
    uint8_t message[MESSAGE_SIZE] = {(uint8_t)type};

    rdzv_store_u64(message + NONCE_OFFSET, nonce);
    rdzv_store_u32(message + NUMBER_OFFSET, number);
    mux_send_message(&vouch->relay->mux, recipient, rdzv_mem(message, sizeof(message)));
}

bool vouch_admits(const struct relay *relay, enum rdzv_peer_state state, uid_t user)
{
    if (state == RDZV_PEER_KNOWN && !rdzv_is_us_or_root(user))
        rdzv_set_errmsg("it is user %u, who does not own the job", (unsigned)user);
    else if (state == RDZV_PEER_CLOSED)
        rdzv_set_errmsg("it hung up before the kernel could say which user it is");
    else if (state == RDZV_PEER_KNOWN ||
             (state == RDZV_PEER_UNKNOWABLE && relay->mux.upstream.security.trusts_any_user))
        return true;
    else
        rdzv_set_errmsg("the kernel cannot say which user it is, as under gVisor. If you trust "
                        "every user of this machine, set RDZV_INSECURE=1");
    return false;
}

static void on_question(void *context, struct rdzv_bytes bytes, bool has_bounced)
{
    const struct vouch *vouch = context;
    const uint8_t *message = bytes.data;
    struct rdzv_sockaddr from = vouch->source;
    uid_t user = 0;

    if (has_bounced || bytes.size < MESSAGE_SIZE || message[0] != QUESTION)
        return;
    rdzv_sockaddr_set_port(&from, (uint16_t)rdzv_load_u32(message + NUMBER_OFFSET));

    enum rdzv_peer_state state =
        rdzv_socket_user(&vouch->relay->peer_finder.users, &from, &vouch->port, &user);
    enum message_type verdict = state == RDZV_PEER_KNOWN ? OTHER_USER : NO_SUCH_CONNECTION;
    if (vouch_admits(vouch->relay, state, user))
        verdict = OWN_USER;
    else if (state == RDZV_PEER_UNKNOWABLE)
        report("cannot vouch for this node's connection to PyTorch's port %u: %s",
               rdzv_sockaddr_port(&vouch->port), rdzv_errmsg());
    if (state != RDZV_PEER_TRY_AGAIN)
        send_message(
            vouch, name_of((uint8_t[NAME_SIZE]){0}, &vouch->port, rdzv_sockaddr_port(&vouch->port)),
            verdict, rdzv_load_u64(message + NONCE_OFFSET), user);
}

static struct peer forget(struct question *question)
{
    struct peer peer = question->peer;

    table_remove(&question->vouch->questions, &question->by_nonce);
    event_free(question->timer);
    free(question);
    return peer;
}

static void decide(struct question *question, bool is_admitted)
{
    const struct vouch *vouch = question->vouch;
    const struct peer peer = forget(question);

    vouch->on_verdict(vouch->context, &peer, is_admitted);
}

/* After a reset, the answer may be about another user's connection from the same port. */
static bool was_reset(const struct peer *peer)
{
    struct rdzv_sockaddr ignored = {.size = sizeof(ignored.v6)};

    return getpeername(peer->fd, &ignored.any, &ignored.size) != 0;
}

static void refuse_unknown(struct question *question, const char *problem)
{
    rdzv_set_errmsg("%s. Behind address translation, give rdzv-run --torch-store each-node; to "
                    "admit other hosts on purpose, give it --allow CIDR",
                    problem);
    decide(question, false);
}

static void on_answer(void *context, struct rdzv_bytes bytes, bool has_bounced)
{
    struct vouch *vouch = context;
    const uint8_t *message = bytes.data;
    struct table_link *link =
        bytes.size >= MESSAGE_SIZE
            ? table_first(&vouch->questions, rdzv_load_u64(message + NONCE_OFFSET))
            : NULL;

    if (!link)
        return;

    struct question *question = container_of(link, struct question, by_nonce);
    if (has_bounced) {
        question->bounced_at = MIN(question->bounced_at, rdzv_now_ms());
        if (rdzv_now_ms() - question->bounced_at >= NO_RELAY_MS)
            refuse_unknown(question, "no node of the job has that address");
    } else if (was_reset(&question->peer)) {
        close(forget(question).fd);
    } else if (message[0] == OWN_USER) {
        decide(question, true);
    } else if (message[0] == OTHER_USER) {
        rdzv_set_errmsg("it is user %u of its node, who does not own the job",
                        rdzv_load_u32(message + NUMBER_OFFSET));
        decide(question, false);
    } else {
        refuse_unknown(question, "the node at that address has no such connection");
    }
}

static void ask_again(evutil_socket_t fd, short what, void *context)
{
    struct question *question = context;
    const struct rdzv_sockaddr *address = &question->peer.address;
    uint64_t now = rdzv_now_ms();

    (void)fd, (void)what;
    if (now - question->asked_at >= NO_ANSWER_MS ||
        !timer_start(question->timer, now + question->repeat_ms)) {
        rdzv_set_errmsg(
            "its node has not said within %s which user it is; is the daemon out of reach?",
            RDZV_DURATION(now - question->asked_at));
        decide(question, false);
        return;
    }
    question->repeat_ms = MIN(2 * question->repeat_ms, LAST_REPEAT_MS);
    send_message(question->vouch, name_of((uint8_t[NAME_SIZE]){0}, address, 0), QUESTION,
                 question->by_nonce.hash, rdzv_sockaddr_port(address));
}

void vouch_ask(struct vouch *vouch, const struct peer *peer)
{
    struct question *question = malloc(sizeof(*question));
    struct event *timer = question ? evtimer_new(vouch->relay->base, ask_again, question) : NULL;
    uint64_t nonce;

    if (!timer || !rdzv_random_bytes(&nonce, sizeof(nonce))) {
        rdzv_set_errmsg_errno("ask its node which user it is");
        event_release(timer);
        free(question);
        vouch->on_verdict(vouch->context, peer, false);
        return;
    }
    *question = (struct question){
        .vouch = vouch,
        .peer = *peer,
        .timer = timer,
        .repeat_ms = FIRST_REPEAT_MS,
        .asked_at = rdzv_now_ms(),
        .bounced_at = RDZV_NEVER,
    };
    table_insert(&vouch->questions, &question->by_nonce, nonce);
    ask_again(-1, 0, question);
}

enum rdzv_status vouch_start_asking(struct vouch *vouch, struct relay *relay, const char *job,
                                    const struct rdzv_sockaddr *port, verdict_fn *on_verdict,
                                    void *context)
{
    *vouch = (struct vouch){.relay = relay, .on_verdict = on_verdict, .context = context};
    return mux_take_name(&relay->mux, job,
                         name_of((uint8_t[NAME_SIZE]){0}, port, rdzv_sockaddr_port(port)),
                         on_answer, vouch);
}

enum rdzv_status vouch_start_answering(struct vouch *vouch, struct relay *relay, const char *job,
                                       const struct rdzv_sockaddr *port)
{
    *vouch = (struct vouch){.relay = relay, .port = *port};
    if (!rdzv_address_source(port, &vouch->source))
        return rdzv_fail_errno("find this node's address towards %s",
                               rdzv_sockaddr_format((char[RDZV_ADDRESS_TEXT_MAX]){0}, port));
    return mux_take_name(&relay->mux, job, name_of((uint8_t[NAME_SIZE]){0}, &vouch->source, 0),
                         on_question, vouch);
}

void vouch_stop(struct vouch *vouch)
{
    struct table_link *next;

    for (struct table_link *link = table_walk(&vouch->questions, NULL); link; link = next) {
        next = table_walk(&vouch->questions, link);
        close(forget(container_of(link, struct question, by_nonce)).fd);
    }
    if (vouch->relay)
        mux_drop_name(&vouch->relay->mux);
    *vouch = (struct vouch){0};
}

/* SPDX-License-Identifier: MIT */
/*
 * The targets "native" and "torch": three peers and an admin talk to the daemon's channels and
 * core. Whatever state they bring about, its journal and its snapshot must load again.
 */
#include "daemon/core/job.h"
#include "daemon/proto/native.h"
#include "daemon/proto/torch.h"
#include "tests/fuzz/compose.h"
#include "tests/fuzz/peer.h"

enum {
    ADMIN = 3,
    PEERS
};

/* A step's action is one of these times PEERS, plus the number of the peer. */
enum action {
    SEND_REQUEST, /* An op, flags, an ack and the fields. For PyTorch, as SEND_BYTES. */
    SEND_BYTES,
    SEND_BYTES_FIRST, /* On a new connection, in place of the hello or PyTorch's greeting. */
    CUT,
    WAIT, /* The square of the first byte, in tens of milliseconds. */
    COMPACT,
    RESTART,
    ACTIONS
};

static void introduce(struct peer *peer)
{
    const uint8_t id[RDZV_CLIENT_ID_SIZE] = {peer->number};
    const struct rdzv_hello hello = {
        .client_id = {id, sizeof(id)},
        .connection = ++peer->connection,
        .job = rdzv_str(peer->number == ADMIN ? "" : DEFAULT_JOB),
        .host = rdzv_str("host"),
    };
    struct rdzv_buffer bytes = {0};

    if (peer->protocol == &native_protocol)
        rdzv_wire_request_encode(&bytes,
                                 &(struct rdzv_wire_request){.op = RDZV_OP_HELLO, .hello = hello});
    else
        rdzv_buffer_append(&bytes, TORCH_GREETING, TORCH_GREETING_SIZE);
    peer_feed(peer, rdzv_mem(bytes.data, bytes.size));
    rdzv_buffer_free(&bytes);
}

/* Builds the header here, since a mutation that changes a size seldom fixes the frame's too. */
static void feed_request(struct peer *peer, struct rdzv_bytes fields)
{
    uint8_t frame[RDZV_REQUEST_HEADER_SIZE + UINT8_MAX];

    rdzv_store_u16(frame + 4, take_byte(&fields));
    rdzv_store_u16(frame + 6, take_byte(&fields));
    rdzv_store_u64(frame + 8, ++peer->last_id);
    rdzv_store_u64(frame + 16, take_byte(&fields));
    rdzv_store_u32(frame, (uint32_t)(RDZV_REQUEST_HEADER_SIZE + fields.size));
    memcpy(frame + RDZV_REQUEST_HEADER_SIZE, fields.data, fields.size);
    peer_feed(peer, rdzv_mem(frame, RDZV_REQUEST_HEADER_SIZE + fields.size));
}

/* Mutations would never find a whole report, with its nested lists. */
static void feed_composed(struct peer *peer, struct rdzv_bytes choices)
{
    struct rdzv_buffer request = {0};

    compose_native(&request, ++peer->last_id, choices);
    peer_feed(peer, rdzv_mem(request.data, request.size));
    rdzv_buffer_free(&request);
}

static void speak(struct rig *rig, struct peer *peer, enum action action, struct rdzv_bytes bytes)
{
    struct job *job = job_find(rig->core, rdzv_str(DEFAULT_JOB));

    if (action == SEND_BYTES_FIRST) {
        peer_connect(peer, rig, job);
    } else if (!peer->connected) {
        peer_connect(peer, rig, job);
        introduce(peer);
    }
    if (action != SEND_REQUEST || peer->protocol != &native_protocol)
        peer_feed(peer, bytes);
    else if (op_is_about_reports(take_byte(&(struct rdzv_bytes){bytes.data, bytes.size})))
        feed_composed(peer, bytes);
    else
        feed_request(peer, bytes);
}

static void run_step(struct rig *rig, struct peer peers[PEERS], struct step step)
{
    struct peer *peer = &peers[step.action % PEERS];
    enum action action = step.action / PEERS % ACTIONS;
    uint64_t argument = action >= CUT ? take_byte(&step.bytes) : 0;

    if (action == CUT)
        peer_cut(peer, argument % 2);
    else if (action == WAIT)
        rig_advance(rig, argument * argument * 10);
    else if (action == COMPACT)
        rig_compact(rig);
    else if (action == RESTART)
        peers_restart(peers, PEERS, rig);
    else
        speak(rig, peer, action, step.bytes);
}

static void converse(struct rdzv_bytes input, const struct protocol *protocol)
{
    struct peer peers[PEERS];
    struct step step;
    struct rig rig;

    rig_init(&rig);
    for (int i = 0; i < PEERS; i++)
        peers[i] = (struct peer){.protocol = i == ADMIN ? &native_protocol : protocol,
                                 .number = (uint8_t)i};
    while (take_step(&input, &step)) {
        run_step(&rig, peers, step);
        for (int i = 0; i < PEERS; i++)
            peer_flush(&peers[i]);
    }
    peers_restart(peers, PEERS, &rig);
    rig_compact(&rig);
    peers_restart(peers, PEERS, &rig);
    rig_finish(&rig);
}

void fuzz_native(struct rdzv_bytes input)
{
    converse(input, &native_protocol);
}

void fuzz_torch(struct rdzv_bytes input)
{
    converse(input, &torch_protocol);
}

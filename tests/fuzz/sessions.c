/* SPDX-License-Identifier: MIT */
/*
 * The target "sessions": PyTorch's sessions, its connections that have none, native clients and
 * admins share a family of jobs. Their requests are well formed, so that they reach the rules for
 * runs and for child jobs. The journal and the snapshot must give the same state back.
 */
#include "daemon/core/client.h"
#include "daemon/core/job.h"
#include "daemon/proto/native.h"
#include "daemon/proto/torch.h"
#include "tests/fuzz/compose.h"
#include "tests/fuzz/peer.h"

enum {
    PEERS = 4
};

/* A step's action is one of these times PEERS, plus the number of the peer. */
enum action {
    SEND_REQUEST, /* See compose.h. A peer that has been cut resumes first. */
    SEND_NATIVE,  /* From a session too. */
    SEND_TORCH,   /* A TORCH frame from an ID of two bytes, and raw bytes. */
    BECOME,       /* A new client: its kind, its job, its pid and its credential. */
    CUT,
    WAIT, /* The square of the first byte, in tens of milliseconds. */
    COMPACT,
    RESTART,
    ACTIONS
};

enum kind {
    SESSION,
    NATIVE,
    SESSIONLESS,
    KINDS
};

/* Who a peer is, on all its connections. At first it is a session in the default job. */
struct persona {
    enum kind kind;
    uint8_t client;
    uint8_t job, pid, credential;
};

struct scene {
    struct rig rig;
    struct peer peers[PEERS];
    struct persona personas[PEERS];
    uint8_t last_client;
};

/* The cluster key, a local user, or the token of one of the jobs. */
static struct identity choose_identity(struct core *core, uint8_t choice)
{
    if (choice < 2)
        return choice == 0 ? (struct identity){ROLE_ADMIN, 0} : (struct identity){ROLE_USER, 7};

    const struct job *job = job_find(core, compose_job(choice - 2));
    return job ? (struct identity){ROLE_JOB, job->instance} : (struct identity){ROLE_ENDED_JOB, 1};
}

static void introduce(struct rig *rig, struct peer *peer, const struct persona *persona,
                      struct rdzv_buffer *out)
{
    struct rdzv_bytes name = compose_job(persona->job);
    struct job *job = job_find(rig->core, name);

    peer->protocol = persona->kind == SESSIONLESS ? &torch_protocol : &native_protocol;
    if (persona->kind == SESSIONLESS) {
        peer_connect(peer, rig, job ? job : job_find(rig->core, rdzv_str(DEFAULT_JOB)));
        rdzv_buffer_append(out, TORCH_GREETING, TORCH_GREETING_SIZE);
        compose_torch(out, rdzv_mem((uint8_t[]){TORCH_PING, persona->pid}, 2));
        return;
    }
    peer_connect(peer, rig, NULL);
    peer->channel.link.identity = choose_identity(rig->core, persona->credential);
    compose_hello(
        out, persona->client, persona->kind == SESSION ? RDZV_FLAG_TORCH : 0,
        (struct rdzv_hello){.connection = ++peer->connection, .job = name, .pid = persona->pid});
}

static void add_raw_torch_frame(struct rdzv_buffer *out, struct rdzv_bytes bytes)
{
    struct rdzv_wire_request frame = {.op = RDZV_OP_TORCH, .id = take_byte(&bytes)};

    frame.id |= (uint64_t)take_byte(&bytes) << TORCH_OPCODE_BITS;
    frame.value = bytes;
    rdzv_wire_request_encode(out, &frame);
}

static void speak(struct scene *scene, unsigned number, enum action action, struct rdzv_bytes bytes)
{
    struct peer *peer = &scene->peers[number];
    struct persona *persona = &scene->personas[number];
    struct rdzv_buffer out = {0};

    if (action == BECOME) {
        persona->client = ++scene->last_client;
        persona->kind = take_byte(&bytes) % KINDS;
        persona->job = take_byte(&bytes);
        persona->pid = take_byte(&bytes);
        persona->credential = take_byte(&bytes);
    }
    if (action == BECOME || !peer->connected)
        introduce(&scene->rig, peer, persona, &out);

    if (action == SEND_TORCH)
        add_raw_torch_frame(&out, bytes);
    else if (action == SEND_NATIVE || (action == SEND_REQUEST && persona->kind == NATIVE))
        compose_native(&out, ++peer->last_id, bytes);
    else if (action == SEND_REQUEST && persona->kind == SESSION)
        compose_torch_frame(&out, ++peer->last_id, bytes);
    else if (action == SEND_REQUEST)
        compose_torch(&out, bytes);
    peer_feed(peer, rdzv_mem(out.data, out.size));
    rdzv_buffer_free(&out);
}

static void run_step(struct scene *scene, struct step step)
{
    unsigned number = step.action % PEERS;
    enum action action = step.action / PEERS % ACTIONS;
    uint64_t argument = action >= CUT ? take_byte(&step.bytes) : 0;

    if (action == CUT)
        peer_cut(&scene->peers[number], argument % 2);
    else if (action == WAIT)
        rig_advance(&scene->rig, argument * argument * 10);
    else if (action == COMPACT)
        rig_compact(&scene->rig);
    else if (action == RESTART)
        peers_restart(scene->peers, PEERS, &scene->rig);
    else
        speak(scene, number, action, step.bytes);
}

/* The relay sends a wait again when it resumes, and expects an answer to all else that is held. */
static void check_waits(struct core *core)
{
    struct table_link *link;

    TABLE_FOREACH (link, &core->clients) {
        const struct client *client = container_of(link, struct client, by_id);

        require(!client->has_torch_keys || client->link || TAILQ_EMPTY(&client->waiters));
    }
}

void fuzz_sessions(struct rdzv_bytes input)
{
    struct scene scene = {0};
    struct step step;

    rig_init(&scene.rig);
    for (int i = 0; i < PEERS; i++) {
        scene.peers[i].number = (uint8_t)i;
        scene.personas[i].client = scene.personas[i].pid = ++scene.last_client;
    }
    while (take_step(&input, &step)) {
        run_step(&scene, step);
        for (int i = 0; i < PEERS; i++)
            peer_flush(&scene.peers[i]);
        check_waits(scene.rig.core);
    }
    peers_restart(scene.peers, PEERS, &scene.rig);
    rig_compact(&scene.rig);
    peers_restart(scene.peers, PEERS, &scene.rig);
    rig_finish(&scene.rig);
}

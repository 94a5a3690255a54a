/* SPDX-License-Identifier: MIT */
/*
 * The native protocol as structs and bytes; docs/protocol.md specifies it. Decoding is zero-copy:
 * the results point into the bytes that the decoder was given.
 */
#pragma once

#include <endian.h>
#include <rdzv/rdzv.h>

#include "common/buffer.h"
#include "common/text.h"

/* The two differ, so that an echo server cannot pass for a daemon. */
#define RDZV_CLIENT_MAGIC "RDZV?\n"
#define RDZV_DAEMON_MAGIC "RDZV!\n"

/* The names of rdzv-run's groups begin so. */
#define RDZV_LAUNCHERS_GROUP "rdzv-run"

/* The daemon's whole verdict on a job whose clients are connected, and in which it sees no wait. */
#define RDZV_NOTHING_WAITS "nothing waits in rdzv"

enum {
    RDZV_PROTOCOL_VERSION = 2,
    RDZV_MAGIC_SIZE = 6,
    RDZV_GREETING_SIZE = RDZV_MAGIC_SIZE + 2,
    RDZV_HELLO_MAX = 2048,
    RDZV_LABEL_MAX = 255,        /* Of a host, node, group or attempt name. */
    RDZV_REASON_MAX = 256,       /* Of a resignation or a refusal. */
    RDZV_TERMS_MAX = 4096,       /* Of an elastic join. */
    RDZV_RESULT_MAX = 16 * 1024, /* Of the end of an elastic group. */
    RDZV_COMMAND_MAX = 4096,     /* Of a launch. */
    RDZV_LAUNCH_RANKS_MAX = 4096,
    RDZV_OUTCOME_MESSAGE_MAX = 2048,
    RDZV_CLIENT_ID_SIZE = 16,
    RDZV_REQUEST_HEADER_SIZE = 24,
    RDZV_REPLY_HEADER_SIZE = 32,
};

/* In place of an item's length, marks a key that has no value. */
#define RDZV_ABSENT UINT32_MAX

enum rdzv_op {
    RDZV_OP_HELLO = 1,
    RDZV_OP_HEARTBEAT = 2,
    RDZV_OP_CANCEL = 3,
    RDZV_OP_BYE = 4,
    RDZV_OP_VIA_RELAY = 5, /* From a client to its relay, before HELLO. */
    RDZV_OP_TORCH = 6,     /* One of PyTorch's requests, in a session. */
    RDZV_OP_REPORT = 7,

    /* From a relay to the daemon. The ID is a stream's. */
    RDZV_OP_STREAM_OPEN = 8,
    RDZV_OP_STREAM_DATA = 9,
    RDZV_OP_STREAM_CREDIT = 10,
    RDZV_OP_STREAM_CLOSE = 11,
    RDZV_OP_RELAY_NAME = 12,
    RDZV_OP_RELAY_MESSAGE = 13,

    RDZV_OP_SET = 16,
    RDZV_OP_GET = 17,
    RDZV_OP_GET_WAIT = 18,
    RDZV_OP_ADD = 19,
    RDZV_OP_WAIT = 20,
    RDZV_OP_CHECK = 21,
    RDZV_OP_DELETE = 22,
    RDZV_OP_APPEND = 23,
    RDZV_OP_COMPARE_SET = 24,
    RDZV_OP_MULTI_GET = 25,
    RDZV_OP_MULTI_SET = 26,
    RDZV_OP_LIST_KEYS = 27,
    RDZV_OP_PUSH = 28,
    RDZV_OP_POP = 29,
    RDZV_OP_POP_WAIT = 30,
    RDZV_OP_QUEUE_LENGTH = 31,

    RDZV_OP_JOIN = 48,
    RDZV_OP_LEAVE = 49,
    RDZV_OP_BARRIER = 50,
    RDZV_OP_BROADCAST = 51,
    RDZV_OP_ALL_GATHER = 52,
    RDZV_OP_ALL_GATHERV = 53,
    RDZV_OP_SPLIT = 54,
    RDZV_OP_SHRINK = 55,
    RDZV_OP_GROUP_ABORT = 56,
    RDZV_OP_GATHERV = 57,
    RDZV_OP_PROBE_RANK = 58,
    RDZV_OP_JOIN_ELASTIC = 59,
    RDZV_OP_END_ELASTIC = 60,
    RDZV_OP_RESIGN = 61,
    RDZV_OP_REFUSE = 62,
    RDZV_OP_BROADCASTV = 63,
    RDZV_OP_LAUNCH = 64,
    RDZV_OP_OLD_RANKS = 65,

    RDZV_OP_STATUS = 80,
    RDZV_OP_JOB_LIST = 81,
    RDZV_OP_JOB_CREATE = 82,
    RDZV_OP_JOB_ENV = 83,
    RDZV_OP_JOB_SHOW = 84,
    RDZV_OP_JOB_ABORT = 85,
    RDZV_OP_JOB_RESET = 86,
    RDZV_OP_JOB_DESTROY = 87,
    RDZV_OP_JOB_OUTCOME = 88,
    RDZV_OP_JOB_PROBE = 89,
    RDZV_OP_JOB_REPORTS = 90,
    RDZV_OP_JOB_LOG = 91,

    RDZV_OP_END
};

enum rdzv_wire_request_flag {
    RDZV_FLAG_EXPECT_ABSENT = 1 << 0, /* COMPARE_SET */
    RDZV_FLAG_FORCE = 1 << 1,         /* JOB_RESET */
    RDZV_FLAG_PROBE = 1 << 2,         /* JOB_SHOW, JOB_PROBE */
    RDZV_FLAG_NETWORK = 1 << 3,       /* GROUP_ABORT */
    RDZV_FLAG_CONSEQUENCE = 1 << 4,   /* GROUP_ABORT */
    RDZV_FLAG_RELAY = 1 << 5,         /* HELLO */
    RDZV_FLAG_TORCH = 1 << 6,         /* HELLO */
    RDZV_FLAG_COUNTED = 1 << 7,       /* TORCH */
    RDZV_FLAG_STRICT = 1 << 8,        /* JOIN */
    RDZV_FLAG_SPARE = 1 << 9,         /* JOIN_ELASTIC */
    RDZV_FLAG_EXISTING_JOB = 1 << 10, /* HELLO */
    RDZV_FLAG_STACKS = 1 << 11,       /* REPORT, JOB_PROBE, JOB_REPORTS */
    RDZV_FLAG_ENDED = 1 << 12,        /* JOB_LOG */
};

enum rdzv_wire_reply_kind {
    RDZV_REPLY_ANSWER = 0, /* To the request of that ID. */
    RDZV_REPLY_HEARTBEAT = 1,
    RDZV_REPLY_PROBE = 2,
    RDZV_REPLY_GROUP_FAILED = 3,
    RDZV_REPLY_EXPELLED = 4,
    RDZV_REPLY_RELAYED = 5, /* From a relay to its client: whether it has reached the daemon. */

    /* From the daemon to a relay. The ID is a stream's. */
    RDZV_REPLY_STREAM_DATA = 8,
    RDZV_REPLY_STREAM_CREDIT = 9,
    RDZV_REPLY_STREAM_CLOSE = 10,
    RDZV_REPLY_STREAM_SHARED = 11, /* Like STREAM_DATA, with the body of the last SHARE. */
    RDZV_REPLY_SHARE = 12,
    RDZV_REPLY_RELAY_MESSAGE = 13,
};

/** The number of a probe: what the client is to send. */
enum rdzv_probe {
    RDZV_PROBE_HEARTBEAT,
    RDZV_PROBE_REPORT, /* A heartbeat and a report. */
    RDZV_PROBE_STACKS, /* The same, and the report has stacks. */
};

/* The bits of a COMPARE_SET answer's number. */
enum {
    RDZV_COMPARE_STORED = 1 << 0,
    RDZV_COMPARE_PRESENT = 1 << 1
};

/* A PROBE_RANK answer's number, unless it is the milliseconds since the rank was last heard. */
enum {
    RDZV_PROBED_DISCONNECTED = -1,
    RDZV_PROBED_LEFT = -2
};

/* A JOIN_ELASTIC answer's number. */
enum {
    RDZV_ELASTIC_JOINED = 0, /* The body is a membership. */
    RDZV_ELASTIC_ENDED = 1,  /* The body is the job's result. */
    RDZV_ELASTIC_FULL = 2
};

/** What a JOB_OUTCOME reports. These numbers are permanent. */
enum launch_outcome {
    LAUNCH_SUCCEEDED,
    LAUNCH_FAILED,
    LAUNCH_STOPPED,   /* By a signal. */
    LAUNCH_RESTARTED, /* An attempt failed, and the next begins. */
    LAUNCH_RESIZED,   /* Nodes came or went, and the next attempt begins. */
    LAUNCH_UNHEALTHY, /* A node failed its health check. */
    LAUNCH_OUTCOME_COUNT
};

/** Items that are already encoded, each as a u32 length and its bytes. */
struct rdzv_list {
    uint32_t count;
    struct rdzv_bytes encoded;
};

struct rdzv_hello {
    struct rdzv_bytes client_id;
    uint64_t connection; /* Counts the client's connections, so that a stale one is refused. */
    uint64_t instance;   /* From the first welcome; 0 until then. */
    uint64_t peer_timeout_ms;
    struct rdzv_bytes job;
    struct rdzv_bytes host;
    uint32_t pid;
};

struct rdzv_join {
    struct rdzv_bytes name;
    struct rdzv_bytes attempt;
    struct rdzv_bytes node;
    int32_t rank;
    uint32_t size;
    uint64_t peer_timeout_ms;
    uint64_t resume_grace_ms;
};

struct rdzv_elastic_join {
    struct rdzv_bytes name;
    struct rdzv_bytes attempt;
    struct rdzv_bytes node;
    uint32_t min, max;
    uint64_t last_call_ms;
    uint64_t timeout_ms;
};

struct rdzv_launch {
    uint32_t attempt, node, first_rank;
    struct rdzv_bytes pids; /* A u32 for each rank. */
    struct rdzv_bytes command;
};

/** Where the attempt of a JOB_OUTCOME failed first. */
struct rdzv_culprit {
    struct rdzv_bytes host; /* Empty if that is not known, and the rank then means nothing. */
    int32_t rank;           /* -1 for the host as a whole. */
};

/** Which fields an operation uses is in the table of wire.c. The rest are zero. */
struct rdzv_wire_request {
    uint16_t op;
    uint16_t flags;
    uint64_t id;
    uint64_t ack;

    uint64_t timeout_ms;
    uint64_t group;
    int64_t number;
    int64_t second_number;
    struct rdzv_bytes key;
    struct rdzv_bytes value;
    struct rdzv_bytes expected;
    struct rdzv_list items;
    union {
        struct rdzv_hello hello;
        struct rdzv_join join;
        struct rdzv_elastic_join elastic;
        struct rdzv_launch launch;
        struct rdzv_culprit culprit;
    };
};

struct rdzv_wire_reply {
    uint16_t kind;
    uint16_t status;
    uint64_t id;
    uint64_t serial; /* Not 0 if the daemon keeps this reply until it is acknowledged. */
    int64_t number;
    struct rdzv_bytes body; /* A failure, if the status is an error. */
};

/** The body of the answer to HELLO. */
struct rdzv_welcome {
    uint64_t instance;
    uint64_t peer_timeout_ms;
    uint64_t max_message;
    struct rdzv_list held; /* The IDs, 8 bytes each, of requests that must not be sent again. */
};

/** A rank's membership of a group: the body of the answer to JOIN, SPLIT and SHRINK. */
struct rdzv_membership {
    uint64_t group;      /* This member's handle. */
    uint64_t generation; /* The same on every rank. */
    uint32_t rank, size;
    uint32_t node, node_count;
    uint32_t local_rank, local_size;
};
enum {
    RDZV_MEMBERSHIP_SIZE = 40
};

enum rdzv_message_direction {
    RDZV_NO_MESSAGE,
    RDZV_MESSAGE_SEND,
    RDZV_MESSAGE_RECEIVE
};

/** The tagged message that a rank waits for. */
struct rdzv_message_wait {
    uint32_t direction;
    uint32_t peer;
    int32_t tag;
    uint64_t age_ms;
};

/** An item of a HEARTBEAT: how far one communicator has come. */
struct rdzv_progress {
    uint64_t group;
    uint64_t entered;  /* The number of the last call entered, from 1. */
    uint64_t finished; /* The number of the last call finished. */
    uint64_t age_ms;   /* Since that call was entered. */
    struct rdzv_bytes call;

    /* Version 1 of the protocol ends here. */
    uint64_t idle_ms; /* Since a call or a message was last seen to begin or end. */
    struct rdzv_message_wait message;
};

#define RDZV_DEFINE_INTEGER_CODEC(bits)                                   \
    static inline uint##bits##_t rdzv_load_u##bits(const void *from)      \
    {                                                                     \
        uint##bits##_t little;                                            \
        memcpy(&little, from, sizeof(little));                            \
        return le##bits##toh(little);                                     \
    }                                                                     \
    static inline void rdzv_store_u##bits(void *to, uint##bits##_t value) \
    {                                                                     \
        uint##bits##_t little = htole##bits(value);                       \
        memcpy(to, &little, sizeof(little));                              \
    }
RDZV_DEFINE_INTEGER_CODEC(16)
RDZV_DEFINE_INTEGER_CODEC(32)
RDZV_DEFINE_INTEGER_CODEC(64)

/** "set", "all-gather"; NULL if there is no such operation. */
const char *rdzv_op_name(unsigned op);

/** Whether the request begins with a timeout, and so may wait. */
bool rdzv_op_waits(unsigned op);

void rdzv_greeting_encode(uint8_t out[RDZV_GREETING_SIZE], const char *magic, uint16_t version);

/** Add an item to the encoding of a list. */
void rdzv_item_encode(struct rdzv_buffer *out, struct rdzv_bytes item);

/**
 * Take the first item off @p encoded. An absent item has NULL data.
 * @return false at the end, and at an item that is cut short.
 */
static inline bool rdzv_item_next(struct rdzv_bytes *encoded, struct rdzv_bytes *item)
{
    if (encoded->size < sizeof(uint32_t))
        return false;

    uint32_t length = rdzv_load_u32(encoded->data);
    const uint8_t *bytes = (const uint8_t *)encoded->data + sizeof(length);
    size_t left = encoded->size - sizeof(length);
    size_t size = length == RDZV_ABSENT ? 0 : length;
    if (size > left)
        return false;
    *item = rdzv_mem(length == RDZV_ABSENT ? NULL : bytes, size);
    *encoded = rdzv_mem(bytes + size, left - size);
    return true;
}

/** Append a whole frame. One of 4 GiB or more sets the buffer's failed flag. */
void rdzv_wire_request_encode(struct rdzv_buffer *out, const struct rdzv_wire_request *request);

/** Update an encoded request's ack, and its timeout if it has one, just before it is sent. */
void rdzv_wire_request_refresh(uint8_t *frame, uint64_t ack, uint64_t timeout_ms);

/** Decode only the header. */
void rdzv_wire_request_decode_header(const uint8_t frame[RDZV_REQUEST_HEADER_SIZE],
                                     struct rdzv_wire_request *out);

/** Decode a whole frame, of at least a header. The header's fields are set even on failure. */
enum rdzv_status rdzv_wire_request_decode(const uint8_t *frame, size_t size,
                                          struct rdzv_wire_request *out);

/** Encode the header, for a body of reply->body.size bytes that the caller sends after it. */
void rdzv_wire_reply_encode_header(uint8_t out[RDZV_REPLY_HEADER_SIZE],
                                   const struct rdzv_wire_reply *reply);

/** Decode a whole frame, of at least a header. */
void rdzv_wire_reply_decode(const uint8_t *frame, size_t size, struct rdzv_wire_reply *out);

/* For forward compatibility, these decoders ignore bytes past the fields that they know. */
void rdzv_welcome_encode(struct rdzv_buffer *out, const struct rdzv_welcome *welcome);
bool rdzv_welcome_decode(struct rdzv_bytes body, struct rdzv_welcome *out);
void rdzv_membership_encode(struct rdzv_buffer *out, const struct rdzv_membership *membership);
bool rdzv_membership_decode(struct rdzv_bytes body, struct rdzv_membership *out);
void rdzv_progress_encode(struct rdzv_buffer *out, const struct rdzv_progress *progress);
bool rdzv_progress_decode(struct rdzv_bytes item, struct rdzv_progress *out);

/** The body of an error: the message and, if the failure names a group, a NUL and the fields. */
void rdzv_failure_encode(struct rdzv_buffer *out, const struct rdzv_failure *failure);

/** Accepts any bytes: texts become printable, and fields that make no sense are left out. */
void rdzv_failure_decode(enum rdzv_status status, struct rdzv_bytes body, struct rdzv_failure *out);

/** Whether a group of this name is rdzv-run's or torchrun's. Its ranks are then nodes. */
static inline bool rdzv_is_launchers_group(struct rdzv_bytes name)
{
    return rdzv_starts_with(name, rdzv_str(RDZV_LAUNCHERS_GROUP)) ||
           rdzv_starts_with(name, rdzv_str("torchrun:"));
}

/** The message alone, which is all that version 1 of the protocol has. */
static inline struct rdzv_bytes rdzv_failure_message(struct rdzv_bytes body)
{
    return rdzv_mem(body.data, body.size ? strnlen(body.data, body.size) : 0);
}

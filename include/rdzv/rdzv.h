/* SPDX-License-Identifier: MIT */
/*
 * librdzv: keys, queues and groups, kept by an rdzv daemon.
 *
 * Errors. A call that can fail returns a status, and leaves the detail in rdzv_errmsg() and
 * rdzv_last_failure(). A pointer may be NULL only if its size or count is 0, or where a declaration
 * says so.
 *
 * Deadlines. Every call that talks to the daemon has one. Calls that wait for other processes take
 * it as an argument or an option; the others use the client's default.
 *
 * Broken connections. The client reconnects unaided, and the daemon applies each request exactly
 * once. Only if the deadline passes first does a write return RDZV_ERR_OUTCOME_UNKNOWN.
 *
 * Threads. Threads may share a client, and one that waits delays no other. One thread at a time
 * drives a group. Handles do not survive fork(): in the child, calls fail and freeing sends
 * nothing.
 *
 * Ownership. Arguments are borrowed until the call returns, unless a declaration says otherwise.
 *
 * Options. Later releases add fields at the end of an options struct. Start from its _INIT macro,
 * which records the struct's size in the first field and zeroes the rest.
 */
#ifndef RDZV_RDZV_H
#define RDZV_RDZV_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RDZV_API __attribute__((visibility("default")))

/** The numbers are permanent, and later releases may add to them. */
enum rdzv_status {
    RDZV_OK = 0,
    RDZV_ERR_INVALID = 1,          /**< A bad argument, option or variable. */
    RDZV_ERR_NOMEM = 2,            /**< Out of memory, here or in the daemon. */
    RDZV_ERR_TIMEOUT = 3,          /**< The deadline passed. */
    RDZV_ERR_CANCELLED = 4,        /**< This rank, or another in the same round, cancelled. */
    RDZV_ERR_NOT_FOUND = 5,        /**< No such key, item or job. */
    RDZV_ERR_UNREACHABLE = 6,      /**< No daemon answered before the deadline. */
    RDZV_ERR_PROTOCOL = 7,         /**< What answered is not an rdzv daemon. */
    RDZV_ERR_DENIED = 8,           /**< The credential does not allow it. */
    RDZV_ERR_PEER_LOST = 9,        /**< A rank that is needed has died or left. */
    RDZV_ERR_ABORTED = 10,         /**< The job or the group was aborted. */
    RDZV_ERR_LIMIT = 11,           /**< Past a limit of the daemon; nothing changed. */
    RDZV_ERR_CONFLICT = 12,        /**< Ranks disagree, or the name or rank is taken. */
    RDZV_ERR_NOT_A_NUMBER = 13,    /**< The value is not a counter, or the sum overflows. */
    RDZV_ERR_EXPIRED = 14,         /**< The daemon no longer knows this client. */
    RDZV_ERR_OUTCOME_UNKNOWN = 15, /**< A write was sent, and may or may not have been applied. */
    RDZV_ERR_UNSUPPORTED = 16,     /**< This build, daemon or machine cannot do it. */
    RDZV_ERR_SYSTEM = 17,          /**< A system call failed. */
    RDZV_ERR_GPU = 18,             /**< CUDA or NCCL reported an error. */
    RDZV_ERR_TOO_LONG = 19,        /**< A message is longer than the buffer posted for it. */
    RDZV_ERR_NETWORK = 20,         /**< Ranks are alive, but the network between them failed. */
};

/** Fixed text for @p status. Never NULL. */
RDZV_API const char *rdzv_strerror(enum rdzv_status status);

/** The detail of the calling thread's last failure. Valid until that thread's next rdzv call. */
RDZV_API const char *rdzv_errmsg(void);

/** The ranks from first to last, both included. */
struct rdzv_rank_range {
    int first, last;
};

/**
 * A failure in a group, as data. The texts are printable ASCII, escaped and cut short as in
 * messages. Later releases add fields at the end.
 */
struct rdzv_failure {
    enum rdzv_status status;
    char message[1024]; /**< As rdzv_errmsg(). */
    char group[160];    /**< The name of the group, in whose numbering the ranks are. */
    char attempt[160];  /**< Its attempt tag. It is empty if the daemon was not involved. */
    char reason[256];   /**< Why a rank was lost, aborted or refused a round; else empty. */

    /**
     * The ranks that were lost or missing, or that aborted, cancelled, refused or disagreed, in
     * ascending order. rank_count also counts those that did not fit, or that have no number yet.
     */
    int rank_count;
    int range_count;
    struct rdzv_rank_range ranges[64];

    /** The process of the lowest of them; or "", 0 and -1 for what is not known. */
    char host[160];
    int pid;
    int world_rank; /**< Its rank before any split or shrink, in the group "world" if it has one. */
};

/**
 * The calling thread's last failure, or NULL if that was not about the ranks of a group. Valid
 * until that thread's next rdzv call, and may be copied.
 */
RDZV_API const struct rdzv_failure *rdzv_last_failure(void);

/** The loaded library's version, such as "0.2.0". */
RDZV_API const char *rdzv_version(void);

/* Timeouts are milliseconds, or one of these. So 0 does wait: the shortest timeout is 1. */
#define RDZV_DEFAULT_TIMEOUT INT64_C(0)
#define RDZV_FOREVER INT64_C(-1)

/** Bytes that the caller lends. Keys and values may hold any bytes, and may be empty. */
struct rdzv_bytes {
    const void *data;
    size_t size;
};

static inline struct rdzv_bytes rdzv_mem(const void *data, size_t size)
{
    struct rdzv_bytes bytes = {data, size};
    return bytes;
}

static inline struct rdzv_bytes rdzv_str(const char *text)
{
    return rdzv_mem(text, strlen(text));
}

/**
 * Bytes that the library hands over. A NUL follows them, so text can be used as it is.
 * data is NULL only for a value that is absent, and after a failure.
 */
struct rdzv_value {
    char *data;
    size_t size;
};

/** Release a value's bytes, and leave it absent. Not for an array's values. Accepts NULL. */
RDZV_API void rdzv_value_free(struct rdzv_value *value);

/** Release an array that the library handed over, with all its values. Accepts NULL. */
RDZV_API void rdzv_values_free(struct rdzv_value *values);

enum rdzv_log_level {
    RDZV_LOG_ERROR = 1,
    RDZV_LOG_WARNING = 2,
    RDZV_LOG_INFO = 3,
    RDZV_LOG_DEBUG = 4,
};

/** Receives one line, without a newline, on any thread. It must not call rdzv. */
typedef void rdzv_log_fn(void *context, enum rdzv_log_level level, const char *line);

struct rdzv_client;
struct rdzv_group;

/** Start from RDZV_CLIENT_OPTIONS_INIT. A field left zero takes its variable, then its default. */
struct rdzv_client_options {
    size_t size;
    const char *endpoint;    /**< RDZV_ENDPOINT: HOST[:PORT], [IPv6]:PORT, unix:PATH; or A,B. */
    const char *job;         /**< RDZV_JOB, or the token's job, or "default". */
    int64_t timeout_ms;      /**< The default deadline: RDZV_TIMEOUT, or 5 minutes. */
    int64_t peer_timeout_ms; /**< Silence that loses us: RDZV_PEER_TIMEOUT, or the job's. */
    rdzv_log_fn *log;        /**< Gets every level. Without it, RDZV_LOG=LEVEL logs to stderr. */
    void *log_context;
    /**
     * The credential, as text or in a file: the first of token, token_file, RDZV_TOKEN and
     * RDZV_TOKEN_FILE. With one, TCP is TLS and never plain text. A Unix socket ignores it.
     */
    const char *token;
    const char *token_file;
    /**
     * RDZV_RELAY: this node's rdzv-relay, as unix:PATH, or "" for none. The client connects
     * directly if the relay is gone, or has another endpoint, job, token or user.
     */
    const char *relay;
};
#define RDZV_CLIENT_OPTIONS_INIT RDZV_OPTIONS_INIT_(rdzv_client_options)

#ifdef __cplusplus
#define RDZV_OPTIONS_INIT_(type)    \
    [] {                            \
        struct type zero_ = {};     \
        zero_.size = sizeof(zero_); \
        return zero_;               \
    }()
#else
#define RDZV_OPTIONS_INIT_(type)    \
    {                               \
        .size = sizeof(struct type) \
    }
#endif

/**
 * Create an unconnected client.
 * @param options Copied, strings too; NULL selects the defaults.
 * @param out     Receives the client, or NULL on failure. Release it with rdzv_client_free().
 */
RDZV_API enum rdzv_status rdzv_client_new(const struct rdzv_client_options *options,
                                          struct rdzv_client **out);

/**
 * Connect, waiting up to the default deadline for a daemon that has not started yet. This is
 * optional: any call connects, under its own deadline.
 */
RDZV_API enum rdzv_status rdzv_client_connect(struct rdzv_client *client);

/**
 * Make the client's current and later calls, collectives too, return RDZV_ERR_CANCELLED, until
 * rdzv_client_clear_cancel(). A request that finished first returns its result. Leaving, aborting
 * and freeing still work. Safe in a signal handler.
 */
RDZV_API void rdzv_client_cancel(struct rdzv_client *client);

/** Let calls run again after rdzv_client_cancel(). */
RDZV_API void rdzv_client_clear_cancel(struct rdzv_client *client);

/**
 * Says whether the thread's current call should end. It runs on that thread while the call waits,
 * at least every 50 ms and perhaps far more often. Once it has returned true, it must do so until
 * the call returns. It may call rdzv, on the same client too. But on a group or a communicator that
 * the waiting call uses, it may only abort or ask for the status, and not if that is being freed.
 * It must return: no longjmp(), exception or pthread_exit(). A child that it forks must not.
 */
typedef bool rdzv_interrupt_fn(void *context);

struct rdzv_interrupt {
    rdzv_interrupt_fn *check; /**< NULL for none. */
    void *context;
};

/**
 * Make the calling thread's calls interruptible, collectives too. A check that returns true acts
 * like rdzv_client_cancel() on the waiting call alone, which returns within about 0.1 s even if the
 * daemon does not answer. While the check runs, the thread has no interrupt.
 * @return The thread's previous interrupt.
 */
RDZV_API struct rdzv_interrupt rdzv_thread_set_interrupt(struct rdzv_interrupt interrupt);

/**
 * Disconnect and release the client. No call may be in progress. Groups that were not left are
 * released too, and their other ranks see a loss. Accepts NULL.
 */
RDZV_API void rdzv_client_free(struct rdzv_client *client);

/** Store a value, in place of any that the key holds. */
RDZV_API enum rdzv_status rdzv_set(struct rdzv_client *client, struct rdzv_bytes key,
                                   struct rdzv_bytes value);

/** Read a key, or return RDZV_ERR_NOT_FOUND. Release @p value with rdzv_value_free(). */
RDZV_API enum rdzv_status rdzv_get(struct rdzv_client *client, struct rdzv_bytes key,
                                   struct rdzv_value *value);

/**
 * Wait for a key and read it, in one step. Release @p value with rdzv_value_free().
 * @param group If not NULL, the wait fails as soon as that group loses a rank.
 */
RDZV_API enum rdzv_status rdzv_get_wait(struct rdzv_client *client, struct rdzv_bytes key,
                                        struct rdzv_group *group, int64_t timeout_ms,
                                        struct rdzv_value *value);

/**
 * Add to a counter, which is decimal text. An absent key counts as 0.
 * @param sum Receives the new value; may be NULL.
 */
RDZV_API enum rdzv_status rdzv_add(struct rdzv_client *client, struct rdzv_bytes key, int64_t delta,
                                   int64_t *sum);

/**
 * Wait until each key has been seen with a value, or as a queue with an item. A timeout names the
 * absent keys.
 * @param group If not NULL, the wait fails as soon as that group loses a rank.
 */
RDZV_API enum rdzv_status rdzv_wait(struct rdzv_client *client, const struct rdzv_bytes *keys,
                                    size_t count, struct rdzv_group *group, int64_t timeout_ms);

/** Find out whether rdzv_wait() on these keys would return at once. */
RDZV_API enum rdzv_status rdzv_check(struct rdzv_client *client, const struct rdzv_bytes *keys,
                                     size_t count, bool *all_present);

/** Remove a key, or return RDZV_ERR_NOT_FOUND. A queue of the same name stays. */
RDZV_API enum rdzv_status rdzv_delete(struct rdzv_client *client, struct rdzv_bytes key);

/** Extend a value, or create it. */
RDZV_API enum rdzv_status rdzv_append(struct rdzv_client *client, struct rdzv_bytes key,
                                      struct rdzv_bytes value);

/**
 * Store @p desired if the key holds @p expected. A mismatch is not an error.
 * @param expected NULL expects the key to be absent, which is not the same as empty.
 * @param stored   If not NULL, receives whether @p desired was stored.
 * @param current  If not NULL, receives what the key holds afterwards, which may be absent. Release
 *                 it with rdzv_value_free().
 */
RDZV_API enum rdzv_status rdzv_compare_set(struct rdzv_client *client, struct rdzv_bytes key,
                                           const struct rdzv_bytes *expected,
                                           struct rdzv_bytes desired, bool *stored,
                                           struct rdzv_value *current);

/**
 * Read several keys at one instant.
 * @param values Receives @p count values, some perhaps absent. Release with rdzv_values_free().
 */
RDZV_API enum rdzv_status rdzv_multi_get(struct rdzv_client *client, const struct rdzv_bytes *keys,
                                         size_t count, struct rdzv_value **values);

/** Set all of the keys, or none. */
RDZV_API enum rdzv_status rdzv_multi_set(struct rdzv_client *client, const struct rdzv_bytes *keys,
                                         const struct rdzv_bytes *values, size_t count);

/**
 * List the keys that begin with @p prefix, sorted. One that comes or goes meanwhile may be missed.
 * @param keys Release with rdzv_values_free().
 */
RDZV_API enum rdzv_status rdzv_list_keys(struct rdzv_client *client, struct rdzv_bytes prefix,
                                         struct rdzv_value **keys, size_t *count);

/** Add an item at the tail of a first-in, first-out queue. */
RDZV_API enum rdzv_status rdzv_push(struct rdzv_client *client, struct rdzv_bytes queue,
                                    struct rdzv_bytes item);

/** Take the oldest item, or return RDZV_ERR_NOT_FOUND. Release it with rdzv_value_free(). */
RDZV_API enum rdzv_status rdzv_pop(struct rdzv_client *client, struct rdzv_bytes queue,
                                   struct rdzv_value *item);

/** Wait for an item and take it, in one step. Arguments are as for rdzv_get_wait(). */
RDZV_API enum rdzv_status rdzv_pop_wait(struct rdzv_client *client, struct rdzv_bytes queue,
                                        struct rdzv_group *group, int64_t timeout_ms,
                                        struct rdzv_value *item);

/** Count a queue's items. One that was never pushed to has 0. */
RDZV_API enum rdzv_status rdzv_queue_length(struct rdzv_client *client, struct rdzv_bytes queue,
                                            size_t *length);

/** As a rank: let the daemon number the ranks, node by node. All of them must ask for that. */
#define RDZV_ANY_RANK (-1)

/** Start from RDZV_GROUP_OPTIONS_INIT. A field left zero takes its variable, then its default. */
struct rdzv_group_options {
    size_t size;             /**< Of this struct. The number of ranks is group_size. */
    const char *name;        /**< "world" by default. */
    const char *attempt;     /**< RDZV_ATTEMPT, or the launch's. Different tags never meet. */
    const char *node;        /**< RDZV_NODE, or this machine. Equal names make one node. */
    int rank;                /**< From 0, or RDZV_ANY_RANK. It needs group_size. */
    int group_size;          /**< 0 takes both rank and size from the launcher's variables. */
    int64_t timeout_ms;      /**< How long to wait for the others; the client's by default. */
    int64_t peer_timeout_ms; /**< Silence that loses this rank; the client's by default. */
    int64_t resume_grace_ms; /**< Time to reconnect after a close; the job's by default. */
};
#define RDZV_GROUP_OPTIONS_INIT RDZV_OPTIONS_INIT_(rdzv_group_options)

/**
 * Join a group, and wait until all its ranks have. A timeout names the missing ones.
 * @param options NULL selects the defaults.
 * @param out     Receives the group, or NULL on failure. Release it with rdzv_group_leave().
 */
RDZV_API enum rdzv_status rdzv_group_join(struct rdzv_client *client,
                                          const struct rdzv_group_options *options,
                                          struct rdzv_group **out);

/**
 * Leave cleanly, and release the group whatever the result. This harms nobody, unless a round or a
 * collective still needs this rank. A process that exits without leaving is lost. Accepts NULL.
 */
RDZV_API enum rdzv_status rdzv_group_leave(struct rdzv_group *group);

RDZV_API int rdzv_group_rank(const struct rdzv_group *group);
RDZV_API int rdzv_group_size(const struct rdzv_group *group);

/** Nodes are numbered in the order of their lowest ranks. */
RDZV_API int rdzv_group_node(const struct rdzv_group *group);
RDZV_API int rdzv_group_node_count(const struct rdzv_group *group);

/** This rank's place among the ranks of its node, in rank order. */
RDZV_API int rdzv_group_local_rank(const struct rdzv_group *group);
RDZV_API int rdzv_group_local_size(const struct rdzv_group *group);

/*
 * Rounds run in the daemon, and suit small values. Every rank makes the same calls in the same
 * order. The first timeout, cancellation or disagreement fails that round for all ranks, late ones
 * too, with one message; the group stays usable. A lost rank fails every later round as well. After
 * RDZV_ERR_OUTCOME_UNKNOWN this rank can enter no more rounds: shrink the group, or leave it.
 */

/** Wait until every rank has called this. */
RDZV_API enum rdzv_status rdzv_group_barrier(struct rdzv_group *group, int64_t timeout_ms);

/** Copy @p size bytes from the root's @p data to everybody's. */
RDZV_API enum rdzv_status rdzv_group_broadcast(struct rdzv_group *group, void *data, size_t size,
                                               int root, int64_t timeout_ms);

/**
 * Give every rank the root's value, whose size the others need not know.
 * @param value Read only on the root.
 * @param out   Receives the value, on the root too. Release it with rdzv_value_free().
 */
RDZV_API enum rdzv_status rdzv_group_broadcastv(struct rdzv_group *group, struct rdzv_bytes value,
                                                int root, int64_t timeout_ms,
                                                struct rdzv_value *out);

/** Collect @p size bytes from each rank into @p all, in rank order. */
RDZV_API enum rdzv_status rdzv_group_all_gather(struct rdzv_group *group, const void *mine,
                                                void *all, size_t size, int64_t timeout_ms);

/**
 * Collect a value of any size from each rank.
 * @param all Receives a value per rank, in rank order. Release with rdzv_values_free().
 */
RDZV_API enum rdzv_status rdzv_group_all_gatherv(struct rdzv_group *group, struct rdzv_bytes mine,
                                                 int64_t timeout_ms, struct rdzv_value **all);

/**
 * Collect a value of any size from each rank, on @p root alone. In a large group that costs the
 * daemon far less than an all-gather.
 * @param all On the root, receives a value per rank, in rank order. Release with
 *            rdzv_values_free(). Elsewhere it receives NULL, and may be NULL.
 */
RDZV_API enum rdzv_status rdzv_group_gatherv(struct rdzv_group *group, struct rdzv_bytes mine,
                                             int root, int64_t timeout_ms, struct rdzv_value **all);

/** As a colour: take part in the split, but join none of the new groups. */
#define RDZV_NO_COLOR (-1)

/**
 * A round that makes a new, independent group of each colour, ordered by key and then by old rank.
 * @param out Receives the new group, or NULL for RDZV_NO_COLOR. Release it with rdzv_group_leave().
 */
RDZV_API enum rdzv_status rdzv_group_split(struct rdzv_group *group, int color, int key,
                                           int64_t timeout_ms, struct rdzv_group **out);

/**
 * Carry on after a failure: wait until every rank has called this or is gone, and make a new group
 * of the survivors, in their old order. On a healthy group it first aborts it, so that the others
 * notice. The old group must still be left.
 * @param out Receives the new group, or NULL on failure. Release it with rdzv_group_leave().
 */
RDZV_API enum rdzv_status rdzv_group_shrink(struct rdzv_group *group, int64_t timeout_ms,
                                            struct rdzv_group **out);

/**
 * Find out which rank each rank had in the group that this one was shrunk or split from. In a group
 * that was joined, that is its own. This asks the daemon but is no round, so any thread may call,
 * also after the old group was left or this one has failed.
 * @param old_ranks Receives rdzv_group_size() numbers, in rank order.
 */
RDZV_API enum rdzv_status rdzv_group_old_ranks(struct rdzv_group *group, int *old_ranks);

/**
 * Fail the group for all its ranks, with RDZV_ERR_ABORTED. Any thread may call.
 * @param reason Shown in their messages; may be NULL.
 */
RDZV_API enum rdzv_status rdzv_group_abort(struct rdzv_group *group, const char *reason);

/** RDZV_OK, or the failure that the daemon has announced. Never blocks; any thread may call. */
RDZV_API enum rdzv_status rdzv_group_status(struct rdzv_group *group);

#ifdef __cplusplus
}
#endif

#endif

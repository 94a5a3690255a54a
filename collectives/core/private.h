/* SPDX-License-Identifier: MIT */
/*
 * What the Python package needs of librdzv-coll beyond the public header. These symbols are in the
 * version node RDZV_PRIVATE_COLL_2, and may change in any release.
 */
#pragma once

#include <rdzv/coll.h>

struct rdzv_window_ref;

/** rdzv_comm_new() on the GPU with this ordinal, whichever is the thread's current one. */
RDZV_API enum rdzv_status rdzv_comm_new_on(struct rdzv_group *group,
                                           const struct rdzv_comm_options *options, int device,
                                           struct rdzv_comm **out);

/**
 * Take part in the next collective only to fail it, as a bad argument does.
 * @param operation Its name in messages, such as "all-reduce".
 */
RDZV_API enum rdzv_status rdzv_comm_refuse(struct rdzv_comm *comm, const char *operation,
                                           const char *reason);

/**
 * rdzv_comm_free().
 * @param reason If not NULL, this rank has failed, and to the others it is lost for that reason.
 * @param in_use Set if a GPU or another rank may still use the buffers that calls were given.
 */
RDZV_API enum rdzv_status rdzv_comm_close(struct rdzv_comm *comm, const char *reason, bool *in_use);

/**
 * Follow the GPU's progress without waiting, to learn when buffers may be freed. If the last mark
 * has been passed, or there is none, put a new one behind the latest call and return true.
 * @param stream The stream of the latest call.
 */
RDZV_API bool rdzv_comm_advance_mark(struct rdzv_comm *comm, struct CUstream_st *stream);

/**
 * Keep this rank's part of an allocated window valid, with its contents, even after the window or
 * the communicator has been freed. It is then shared with nobody.
 * @param with_peers Keep the other ranks' parts too. Host memory only.
 * @param out        Release it with rdzv_window_unref().
 */
RDZV_API enum rdzv_status rdzv_window_ref(struct rdzv_comm *comm, const void *base, bool with_peers,
                                          struct rdzv_window_ref **out);

/** Any thread may call. On CUDA it may wait for the GPU, as cudaFree() does. Accepts NULL. */
RDZV_API void rdzv_window_unref(struct rdzv_window_ref *ref);

/* SPDX-License-Identifier: MIT */
/* Starts the libraries' own threads. */
#pragma once

#include <pthread.h>
#include <rdzv/rdzv.h>

/**
 * Start a thread with every signal blocked, so that the program's handlers never run on it.
 * Its stack has at least 8 MiB.
 * @param name At most 15 characters, for debuggers.
 */
enum rdzv_status rdzv_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                                   void *argument);

/** Initialise a condition variable whose timed waits use CLOCK_MONOTONIC. */
void rdzv_monotonic_cond_init(pthread_cond_t *condition);

/** Wait once on such a variable. Returns false if @p deadline_ms, of rdzv_now_ms(), has passed. */
bool rdzv_cond_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline_ms);

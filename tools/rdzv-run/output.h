/* SPDX-License-Identifier: MIT */
/*
 * The ranks' standard output and error in one attempt: where they go, and what they ended with. A
 * thread does the copying, so a slow reader puts backpressure on the ranks but never delays a
 * signal.
 */
#pragma once

#include "tools/rdzv-run/options.h"

enum {
    OUTPUT_LAST_LINES_SIZE = 4096
};

struct output;

struct output_attempt {
    const char *launch_id; /* The same on all nodes. */
    int number;            /* How many attempts came before. */
    int first_rank;        /* Of this node. */
    int world_size;
};

/** Before the nodes meet: create --log-dir, and fail if it cannot be written. */
enum rdzv_status output_check(const struct options *options);

/** Open the logs and captures of this node's ranks. Call output_free() whatever the result. */
enum rdzv_status output_new(const struct options *options, const struct output_attempt *attempt,
                            struct output **out);

/** In a rank, before exec: set up standard output and error. Allocates nothing, and sets errno. */
bool output_redirect(const struct output *output, int local_rank);

/** The rank's TORCHELASTIC_ERROR_FILE, or "". Allocates nothing; valid until output_free(). */
const char *output_error_file(const struct output *output, int local_rank);

/** The temporary folder that output_free() removes, or NULL. */
const char *output_scratch_folder(const struct output *output);

/** In the keeper, once the ranks have their copies: close every descriptor. */
void output_close_pipes(struct output *output);

/** In the launcher, once the keeper has its copies: start copying. */
enum rdzv_status output_start(struct output *output);

/**
 * Once the ranks are gone: copy what is left. Fails if output could not be written. It waits for a
 * slow reader for any time, except in a job that is told to stop: then the rest is dropped after a
 * second.
 * @param interrupt_fd Becomes readable when the job is told to stop, and is not read; or -1.
 * @param is_stopping  The job has been told so already.
 */
enum rdzv_status output_drain(struct output *output, int interrupt_fd, bool is_stopping);

/**
 * After the drain: the rdzv_now_ms() at which the Python traceback that the rank ended with began
 * to arrive, or the first of its chain. It is 0 if there is none near the end.
 */
uint64_t output_traceback_ms(struct output *output, int local_rank);

/**
 * After the drain: the traceback that the rank ended with, else the one in its error file, else the
 * last lines of its standard error. The text is valid UTF-8 and fits a screen. Its only control
 * characters are the newlines between its lines. It is empty if the rank said nothing.
 */
void output_last_lines(struct output *output, int local_rank, char *out, size_t size);

/** The file that keeps the rank's standard error, or "". Valid until output_free(). */
const char *output_stderr_log(const struct output *output, int local_rank);

/** Whether our standard output or error is a pipe that has lost its reader. */
bool output_reader_has_gone(void);

/** After output_start(), drain first. Accepts NULL. */
void output_free(struct output *output);

/* SPDX-License-Identifier: MIT */
/*
 * Connects each stream of each rank to where the plan sends it. A stream goes straight there if it
 * can. It gets a capture if it needs a prefix, has two destinations, or is standard error, whose
 * end we keep.
 */
#include "tools/rdzv-run/output.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/error.h"
#include "tools/rdzv-run/output/copier.h"
#include "tools/rdzv-run/output/error_file.h"
#include "tools/rdzv-run/output/folder.h"
#include "tools/rdzv-run/output/plan.h"

/* Indexes, where STREAM_OUT and STREAM_ERR are bits. */
enum {
    OUT,
    ERR,
};

/* A launch gets captures that no option asks for only where it will not miss what they cost. */
enum {
    /* A host has about 3,000 pseudo-terminals, and a user about 1,000 pipes of full size. */
    FEW_RANKS = 512,
    /* Our other descriptors, among them the ranks' connections to an embedded daemon. */
    DESCRIPTORS_FOR_RANK = 8,
    DESCRIPTORS_FOR_LAUNCHER = 64,
};

struct rank_output {
    struct stream_plan plans[STREAMS];
    char *logs[STREAMS]; /* Paths. Each is NULL unless it is in use, as is the next one. */
    char *error_file;
    bool has_one_capture; /* Standard output goes into the capture of standard error. */
};

struct output {
    const struct options *options;
    struct rank_output *ranks;
    struct folder folder;
    struct copier copier;
    struct logfile filtered[STREAMS];
    char *filtered_paths[STREAMS];
    bool streams_are_one;
    bool wants_tails; /* Standard error gets a capture even if no option needs one. */
};

static struct capture *capture_of(const struct output *output, int local_rank, int stream)
{
    return &output->copier.captures[(size_t)local_rank * STREAMS + (size_t)stream];
}

static bool can_spare_captures(int ranks)
{
    struct rlimit files;

    return ranks <= FEW_RANKS && getrlimit(RLIMIT_NOFILE, &files) == 0 &&
           files.rlim_cur >= (rlim_t)ranks * DESCRIPTORS_FOR_RANK + DESCRIPTORS_FOR_LAUNCHER;
}

/*
 * A shell, a pager or a curses program controls the terminal through its output, so it needs the
 * real one. With no other rank, its last lines stay on the screen anyway.
 */
static bool is_interactive(const struct output_attempt *attempt)
{
    return attempt->world_size == 1 && isatty(STDIN_FILENO) && isatty(STDERR_FILENO);
}

enum rdzv_status output_check(const struct options *options)
{
    if (!options->output.log_dir || plan_keeps_nothing(options))
        return RDZV_OK;
    return folder_check(options->output.log_dir);
}

static enum rdzv_status create_folder(struct output *output, const struct output_attempt *attempt)
{
    const struct options *options = output->options;
    bool has_logs = plan_has_logs(options);

    if (plan_keeps_nothing(options) || (!has_logs && !options->torch))
        return RDZV_OK;

    enum rdzv_status status = folder_create(&output->folder, options, attempt, has_logs);
    if (status == RDZV_OK || has_logs || options->output.log_dir)
        return status;
    /* The job can do without error files. */
    folder_close(&output->folder);
    return RDZV_OK;
}

static enum rdzv_status open_log(struct logfile *log, const char *path)
{
    log->path = path;
    log->fd = logfile_open(path);
    if (log->fd >= 0)
        return RDZV_OK;
    return rdzv_fail(RDZV_ERR_SYSTEM, "cannot create %s: %s; %s", path, strerror(errno),
                     errno == EMFILE ? "see ulimit -Hn" : "give another --log-dir");
}

static enum rdzv_status open_filtered_log(struct output *output, int stream, const char *filters)
{
    char *path;

    if (!filters || !output->folder.path[0])
        return RDZV_OK;
    if (asprintf(&path, "%s/filtered_std%s.log", output->folder.path,
                 stream == OUT ? "out" : "err") < 0)
        return rdzv_fail_nomem("the filters");
    output->filtered_paths[stream] = path;

    enum rdzv_status status = logfile_set_filter(&output->filtered[stream], filters);
    return status == RDZV_OK ? open_log(&output->filtered[stream], path) : status;
}

static enum rdzv_status plan_rank(struct output *output, int local_rank)
{
    static const char *const names[STREAMS] = {"stdout.log", "stderr.log"};
    struct rank_output *rank = &output->ranks[local_rank];

    rank->plans[OUT] = plan_stream(output->options, local_rank, STREAM_OUT);
    rank->plans[ERR] = plan_stream(output->options, local_rank, STREAM_ERR);
    for (int stream = 0; stream < STREAMS; stream++) {
        if (rank->plans[stream].is_logged &&
            !(rank->logs[stream] = folder_rank_file(&output->folder, local_rank, names[stream])))
            return rdzv_fail_nomem("the names of the logs");
    }
    if (output->options->torch && output->folder.path[0] &&
        !(rank->error_file = folder_rank_file(&output->folder, local_rank, "error.json")))
        return rdzv_fail_nomem("the names of the error files");
    return RDZV_OK;
}

static bool has_prefix(const struct output *output, struct stream_plan plan)
{
    return plan.is_teed || (plan.is_shown && output->options->output.label);
}

static bool needs_capture(const struct output *output, struct stream_plan plan)
{
    return has_prefix(output, plan) || (plan.is_shown && plan.is_logged);
}

static struct console *console_of(struct output *output, int stream)
{
    return &output->copier.consoles[output->streams_are_one ? ERR : stream];
}

/* A rank that would have had a terminal keeps one, or goes without a capture if it can. */
static bool open_capture(struct output *output, struct capture *capture, int stream,
                         struct stream_plan plan)
{
    const struct console *console = console_of(output, stream);

    if (!plan.is_shown || has_prefix(output, plan) || !console->is_terminal)
        return capture_open_pipe(capture);
    return (output->options->ranks <= FEW_RANKS && capture_open_terminal(capture, console->fd)) ||
           (needs_capture(output, plan) && capture_open_pipe(capture));
}

static enum rdzv_status connect_stream(struct output *output, const struct output_attempt *attempt,
                                       int local_rank, int stream)
{
    const struct rank_output *rank = &output->ranks[local_rank];
    struct capture *capture = capture_of(output, local_rank, stream);
    struct stream_plan plan = rank->plans[stream];

    if (!needs_capture(output, plan) && !(stream == ERR && output->wants_tails))
        return RDZV_OK;
    if (!open_capture(output, capture, stream, plan)) {
        if (!needs_capture(output, plan))
            return RDZV_OK;
        return rdzv_fail_errno("the output of %d ranks needs up to %d descriptors (see ulimit -Hn)",
                               output->options->ranks,
                               (plan.is_logged ? 6 : 4) * output->options->ranks);
    }
    if (plan.is_shown)
        capture->printer.console = console_of(output, stream);
    if (plan.is_teed && output->filtered[stream].fd >= 0)
        capture->filtered = &output->filtered[stream];
    if (has_prefix(output, plan) && !(capture->printer.prefix = plan_prefix(
                                          output->options, attempt, local_rank, plan.is_teed)))
        return rdzv_fail_nomem("the ranks' labels");
    if (stream == ERR && !(capture->tail = tail_new()))
        return rdzv_fail_nomem("the ranks' last lines");
    return plan.is_logged ? open_log(&capture->log, rank->logs[stream]) : RDZV_OK;
}

static enum rdzv_status connect_rank(struct output *output, const struct output_attempt *attempt,
                                     int local_rank)
{
    struct rank_output *rank = &output->ranks[local_rank];
    const struct printer *out = &capture_of(output, local_rank, OUT)->printer;
    const struct printer *err = &capture_of(output, local_rank, ERR)->printer;
    enum rdzv_status status = plan_rank(output, local_rank);

    for (int stream = 0; status == RDZV_OK && stream < STREAMS; stream++)
        status = connect_stream(output, attempt, local_rank, stream);

    /* Otherwise standard output would overtake standard error. */
    rank->has_one_capture = output->streams_are_one && rank->plans[OUT].is_shown && !out->console &&
                            err->console && !needs_capture(output, rank->plans[ERR]);
    /* Few programs fail for a diagnostic that they could not print, so neither do we. */
    console_of(output, OUT)->is_vital |= out->console || rank->has_one_capture;
    console_of(output, ERR)->is_vital |= err->prefix != NULL;
    return status;
}

enum rdzv_status output_new(const struct options *options, const struct output_attempt *attempt,
                            struct output **out)
{
    struct output *output = *out = calloc(1, sizeof(*output));

    if (!output)
        return rdzv_fail_nomem("the ranks' output");
    output->options = options;
    output->filtered[OUT].fd = output->filtered[ERR].fd = -1;
    output->streams_are_one = console_streams_are_one();
    output->wants_tails = !plan_keeps_nothing(options) && !is_interactive(attempt) &&
                          can_spare_captures(options->ranks);

    enum rdzv_status status = copier_init(&output->copier, (size_t)options->ranks * STREAMS);
    if (status != RDZV_OK)
        return status;
    output->ranks = calloc((size_t)options->ranks, sizeof(*output->ranks));
    if (!output->ranks)
        return rdzv_fail_nomem("the ranks' output");
    status = create_folder(output, attempt);
    if (status == RDZV_OK)
        status = open_filtered_log(output, OUT, options->output.stdout_filters);
    if (status == RDZV_OK)
        status = open_filtered_log(output, ERR, options->output.stderr_filters);
    for (int rank = 0; status == RDZV_OK && rank < options->ranks; rank++)
        status = connect_rank(output, attempt, rank);
    return status;
}

bool output_redirect(const struct output *output, int local_rank)
{
    const struct rank_output *rank = &output->ranks[local_rank];

    for (int stream = 0; stream < STREAMS; stream++) {
        int fd = capture_of(output, local_rank, rank->has_one_capture ? ERR : stream)->writer;

        if (fd < 0 && rank->plans[stream].is_shown)
            continue;
        if (fd < 0)
            fd = logfile_open(rank->logs[stream] ? rank->logs[stream] : "/dev/null");
        if (fd < 0 || dup2(fd, STDOUT_FILENO + stream) < 0)
            return false;
    }
    return true;
}

const char *output_error_file(const struct output *output, int local_rank)
{
    const char *path = output->ranks[local_rank].error_file;

    return path ? path : "";
}

const char *output_scratch_folder(const struct output *output)
{
    return output->folder.scratch[0] ? output->folder.scratch : NULL;
}

void output_close_pipes(struct output *output)
{
    copier_close(&output->copier);
    for (int stream = 0; stream < STREAMS; stream++) {
        if (output->filtered[stream].fd >= 0)
            close(output->filtered[stream].fd);
        output->filtered[stream].fd = -1;
    }
}

enum rdzv_status output_start(struct output *output)
{
    return copier_start(&output->copier);
}

enum rdzv_status output_drain(struct output *output, int interrupt_fd, bool is_stopping)
{
    copier_stop(&output->copier, interrupt_fd, is_stopping);
    if (output->copier.is_running)
        return rdzv_fail(RDZV_ERR_TIMEOUT, "some of the ranks' output was lost: a write hangs");
    for (int stream = 0; stream < STREAMS; stream++) {
        const struct console *console = &output->copier.consoles[stream];

        errno = console->error;
        if (console->error && console->is_vital)
            return rdzv_fail_errno("some of the ranks' output was lost");
    }
    return RDZV_OK;
}

static const struct tail *tail_of(const struct output *output, int local_rank)
{
    return output->copier.is_running ? NULL : capture_of(output, local_rank, ERR)->tail;
}

uint64_t output_traceback_ms(struct output *output, int local_rank)
{
    const struct tail *tail = tail_of(output, local_rank);

    return tail ? tail_traceback_ms(tail) : 0;
}

void output_last_lines(struct output *output, int local_rank, char *out, size_t size)
{
    const struct tail *tail = tail_of(output, local_rank);
    const char *error_file = output->ranks[local_rank].error_file;

    out[0] = '\0';
    /* The error file is on the file system that holds up the copier. */
    if (output->copier.is_running)
        return;
    if (error_file && !output_traceback_ms(output, local_rank) &&
        error_file_copy(error_file, out, size))
        return;
    if (tail)
        tail_copy(tail, out, size);
}

const char *output_stderr_log(const struct output *output, int local_rank)
{
    const char *path = output->ranks[local_rank].logs[ERR];

    return path ? path : "";
}

bool output_reader_has_gone(void)
{
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
        struct pollfd event = {.fd = fd};
        struct stat info;

        if (poll(&event, 1, 0) > 0 && fstat(fd, &info) == 0 &&
            (S_ISFIFO(info.st_mode) || S_ISSOCK(info.st_mode)))
            return true;
    }
    return false;
}

void output_free(struct output *output)
{
    if (!output)
        return;
    /* A thread that hangs in a write may yet wake up, and needs all of this then. */
    if (output->copier.is_running)
        return;
    output_close_pipes(output);
    copier_free(&output->copier);
    folder_close(&output->folder);
    for (int stream = 0; stream < STREAMS; stream++) {
        for (int rank = 0; output->ranks && rank < output->options->ranks; rank++)
            free(output->ranks[rank].logs[stream]);
        free(output->filtered_paths[stream]);
        rdzv_buffer_free(&output->filtered[stream].words);
    }
    for (int rank = 0; output->ranks && rank < output->options->ranks; rank++)
        free(output->ranks[rank].error_file);
    free(output->ranks);
    free(output);
}

/* SPDX-License-Identifier: MIT */
/* Reads the ranks' pipes, and writes labelled lines. */
#include "tools/rdzv-run/labels.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/buffer.h"
#include "common/error.h"
#include "common/thread.h"

enum {
    READ_SIZE = 64 * 1024,
    /* A longer line is broken, so that output without newlines cannot use up the memory. */
    LONGEST_LINE = 1024 * 1024,
};

struct stream {
    int reader, writer; /* The ends of its pipe; -1 once closed. */
    int destination;
    char label[16];
    struct rdzv_buffer unfinished; /* What follows the last newline. */
};

struct labels {
    struct stream *streams; /* Standard output and standard error of rank 0, then of rank 1... */
    struct pollfd *events;  /* One for each stream, and then one for ranks_gone. */
    size_t count;
    int ranks_gone; /* An eventfd. EOF is not enough: a rank may have passed its pipe on. */
    struct rdzv_buffer lines;
    int error;
    pthread_t thread;
    bool started;
};

static void close_once(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static bool write_blocking(int fd, const uint8_t *bytes, size_t size)
{
    while (size > 0) {
        ssize_t count = write(fd, bytes, size);

        if (count >= 0) {
            bytes += count;
            size -= (size_t)count;
        } else if (errno == EAGAIN) {
            /* Any process that shares the terminal or pipe can make it non-blocking. */
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            return false;
        }
    }
    return true;
}

/* If the reader of our output has gone, the ranks get SIGPIPE, as they would without --label. */
static void pass_on_broken_pipe(struct labels *labels, int destination)
{
    for (size_t i = 0; i < labels->count; i++) {
        if (labels->streams[i].destination == destination)
            close_once(&labels->streams[i].reader);
    }
}

static void flush(struct labels *labels, int destination)
{
    if (labels->lines.failed) {
        labels->error = ENOMEM;
        rdzv_buffer_free(&labels->lines);
    } else if (!write_blocking(destination, labels->lines.data, labels->lines.size)) {
        if (errno == EPIPE)
            pass_on_broken_pipe(labels, destination);
        else
            labels->error = errno;
    }
    labels->lines.size = 0;
}

static void end_line(struct labels *labels, struct stream *stream)
{
    struct rdzv_buffer *line = &stream->unfinished;

    /* Up to PIPE_BUF a write is atomic, so other writers to the same pipe split no line. */
    if (labels->lines.size + sizeof(stream->label) + line->size > PIPE_BUF)
        flush(labels, stream->destination);
    rdzv_buffer_append(&labels->lines, stream->label, strlen(stream->label));
    rdzv_buffer_append(&labels->lines, line->data, line->size);
    rdzv_buffer_append(&labels->lines, "\n", 1);
    line->size = 0;
    if (line->failed) {
        labels->error = ENOMEM;
        rdzv_buffer_free(line);
    }
}

static void take_bytes(struct labels *labels, struct stream *stream, const char *bytes, size_t size)
{
    const char *end = bytes + size, *newline;

    for (; (newline = memchr(bytes, '\n', (size_t)(end - bytes))); bytes = newline + 1) {
        rdzv_buffer_append(&stream->unfinished, bytes, (size_t)(newline - bytes));
        end_line(labels, stream);
    }
    rdzv_buffer_append(&stream->unfinished, bytes, (size_t)(end - bytes));
    if (stream->unfinished.size > LONGEST_LINE)
        end_line(labels, stream);
    flush(labels, stream->destination);
}

static void end_stream(struct labels *labels, struct stream *stream)
{
    if (stream->unfinished.size > 0)
        take_bytes(labels, stream, "\n", 1);
    close_once(&stream->reader);
}

/* Returns whether it copied anything. */
static bool copy_some(struct labels *labels, struct stream *stream)
{
    char bytes[READ_SIZE];
    ssize_t size = stream->reader < 0 ? 0 : read(stream->reader, bytes, sizeof(bytes));

    if (size > 0)
        take_bytes(labels, stream, bytes, (size_t)size);
    else if (size == 0 || errno != EAGAIN)
        end_stream(labels, stream);
    return size > 0;
}

static void *copy_output(void *argument)
{
    struct labels *labels = argument;
    struct pollfd *gone = &labels->events[labels->count];

    *gone = (struct pollfd){.fd = labels->ranks_gone, .events = POLLIN};
    while (!gone->revents) {
        for (size_t i = 0; i < labels->count; i++)
            labels->events[i] = (struct pollfd){.fd = labels->streams[i].reader, .events = POLLIN};
        poll(labels->events, labels->count + 1, -1);
        for (size_t i = 0; i < labels->count; i++) {
            if (labels->events[i].revents)
                copy_some(labels, &labels->streams[i]);
        }
    }
    for (size_t i = 0; i < labels->count; i++) {
        while (copy_some(labels, &labels->streams[i]))
            continue;
        end_stream(labels, &labels->streams[i]);
    }
    return NULL;
}

static bool add_stream(struct labels *labels, int rank, int world_size, int destination)
{
    int width = snprintf(NULL, 0, "%d", world_size - 1);
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;

    struct stream *stream = &labels->streams[labels->count++];
    *stream = (struct stream){.reader = ends[0], .writer = ends[1], .destination = destination};
    snprintf(stream->label, sizeof(stream->label), "[%*d] ", MIN(width, 10), rank);
    return fcntl(stream->reader, F_SETFL, O_NONBLOCK) == 0;
}

enum rdzv_status labels_new(int first_rank, int ranks, int world_size, struct labels **out)
{
    struct labels *labels = *out = calloc(1, sizeof(*labels));

    if (!labels)
        return rdzv_fail_nomem("the ranks' output");

    bool opened = (labels->ranks_gone = eventfd(0, EFD_CLOEXEC)) >= 0;
    labels->streams = calloc(2 * (size_t)ranks, sizeof(*labels->streams));
    labels->events = calloc(2 * (size_t)ranks + 1, sizeof(*labels->events));
    if (!labels->streams || !labels->events)
        return rdzv_fail_nomem("the ranks' output");
    for (int rank = first_rank; opened && rank < first_rank + ranks; rank++)
        opened = add_stream(labels, rank, world_size, STDOUT_FILENO) &&
                 add_stream(labels, rank, world_size, STDERR_FILENO);
    if (!opened)
        return rdzv_fail_errno("--label needs %d descriptors (see ulimit -Hn)", 4 * ranks);
    return RDZV_OK;
}

bool labels_redirect(const struct labels *labels, int rank)
{
    const struct stream *pair = &labels->streams[2 * (size_t)rank];

    return dup2(pair[0].writer, STDOUT_FILENO) >= 0 && dup2(pair[1].writer, STDERR_FILENO) >= 0;
}

void labels_close_pipes(struct labels *labels)
{
    for (size_t i = 0; i < labels->count; i++) {
        close_once(&labels->streams[i].reader);
        close_once(&labels->streams[i].writer);
    }
}

enum rdzv_status labels_start(struct labels *labels)
{
    for (size_t i = 0; i < labels->count; i++)
        close_once(&labels->streams[i].writer);

    enum rdzv_status status = rdzv_thread_start(&labels->thread, "labels", copy_output, labels);
    labels->started = status == RDZV_OK;
    return status;
}

enum rdzv_status labels_finish(struct labels *labels)
{
    if (!labels)
        return RDZV_OK;
    if (labels->started) {
        eventfd_write(labels->ranks_gone, 1);
        pthread_join(labels->thread, NULL);
    }

    int error = labels->error;
    labels_close_pipes(labels);
    close_once(&labels->ranks_gone);
    for (size_t i = 0; i < labels->count; i++)
        rdzv_buffer_free(&labels->streams[i].unfinished);
    rdzv_buffer_free(&labels->lines);
    free(labels->streams);
    free(labels->events);
    free(labels);
    errno = error;
    return error ? rdzv_fail_errno("some of the ranks' output was lost") : RDZV_OK;
}

/* SPDX-License-Identifier: MIT */
/*
 * Writes to a stream that other processes share. The writes block: O_NONBLOCK would affect those
 * processes too.
 */
#include "tools/rdzv-run/output/console.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    BATCH_MAX = 256 * 1024
};

void console_init(struct console *console, int fd)
{
    struct stat info;

    console->fd = fd;
    console->is_terminal = isatty(fd);
    console->is_pipe = fstat(fd, &info) == 0 && S_ISFIFO(info.st_mode);
}

bool console_streams_are_one(void)
{
    struct stat out, err;

    if (fstat(STDOUT_FILENO, &out) != 0 || fstat(STDERR_FILENO, &err) != 0)
        return false;
    /* There is no order to keep in /dev/null. */
    return out.st_dev == err.st_dev && out.st_ino == err.st_ino &&
           (!S_ISCHR(out.st_mode) || isatty(STDOUT_FILENO));
}

/* Up to PIPE_BUF a write is atomic, so other writers to the same pipe split no line. */
static size_t next_write_size(const struct console *console, const uint8_t *bytes, size_t size)
{
    const uint8_t *newline =
        console->is_pipe && size > PIPE_BUF ? memrchr(bytes, '\n', PIPE_BUF) : NULL;

    return newline ? (size_t)(newline - bytes) + 1 : size;
}

/* Returns 0 or an errno. */
static int write_batch(const struct console *console)
{
    const uint8_t *bytes = console->batch.data;
    size_t size = console->batch.size;

    while (size > 0 && !console->is_muted) {
        ssize_t count = write(console->fd, bytes, next_write_size(console, bytes, size));

        if (count >= 0) {
            bytes += count;
            size -= (size_t)count;
        } else if (errno == EAGAIN) {
            /* Any process that shares the terminal or pipe can make it non-blocking. */
            poll(&(struct pollfd){.fd = console->fd, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            return errno;
        }
    }
    return 0;
}

void console_flush(struct console *console)
{
    int error = console->batch.failed ? ENOMEM : write_batch(console);
    bool has_hung_up = console->is_terminal && error == EIO;

    if (error == EPIPE || error == ECONNRESET)
        console->reader_has_gone = true;
    else if (!console->error && !has_hung_up)
        console->error = error;
    if (console->batch.failed)
        rdzv_buffer_free(&console->batch);
    console->batch.size = 0;
}

void console_put(struct console *console, const void *bytes, size_t size)
{
    struct rdzv_buffer *batch = &console->batch;

    rdzv_buffer_append(batch, bytes, size);
    if (batch->size > BATCH_MAX && batch->data[batch->size - 1] == '\n')
        console_flush(console);
}

void console_free(struct console *console)
{
    rdzv_buffer_free(&console->batch);
}

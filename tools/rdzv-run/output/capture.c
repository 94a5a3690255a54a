/* SPDX-License-Identifier: MIT */
/* Opens a rank's capture, and hands out what is read from it. */
#include "tools/rdzv-run/output/capture.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/io.h"

enum {
    /* More than a pipe usually holds, so that a read ends where a write did. */
    READ_SIZE = 128 * 1024,
    /* While a terminal is busy, it passes writes on in pieces of any size. */
    LARGE_READ = 1024,
    BUSY_MS = 100,
    /* Enough to empty the largest pipe. A process that has left the job may write for ever. */
    LAST_READS = 16,
};

static void close_once(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

void capture_init(struct capture *capture)
{
    *capture =
        (struct capture){.reader = -1, .writer = -1, .printer.due_ms = RDZV_NEVER, .log.fd = -1};
}

static bool give_up_opening(struct capture *capture)
{
    int error = errno;

    close_once(&capture->reader);
    close_once(&capture->writer);
    errno = error;
    return false;
}

bool capture_open_pipe(struct capture *capture)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    capture->reader = ends[0];
    capture->writer = ends[1];
    return fcntl(capture->reader, F_SETFL, O_NONBLOCK) == 0 || give_up_opening(capture);
}

bool capture_open_terminal(struct capture *capture, int model)
{
    struct termios modes;
    char path[64];

    capture->reader = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK);
    if (capture->reader < 0 || unlockpt(capture->reader) != 0 ||
        ptsname_r(capture->reader, path, sizeof(path)) != 0 || tcgetattr(model, &modes) != 0 ||
        ioctl(model, TIOCGWINSZ, &capture->window) != 0)
        return give_up_opening(capture);

    /* The real terminal will process the output, which must not happen twice. */
    modes.c_oflag &= ~(tcflag_t)OPOST;
    capture->writer = open(path, O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (capture->writer < 0 || tcsetattr(capture->writer, TCSANOW, &modes) != 0 ||
        ioctl(capture->reader, TIOCSWINSZ, &capture->window) != 0)
        return give_up_opening(capture);
    capture->is_terminal = true;
    return true;
}

bool capture_resize(struct capture *capture)
{
    struct winsize window;

    if (!capture->is_terminal || capture->reader < 0 ||
        ioctl(capture->printer.console->fd, TIOCGWINSZ, &window) != 0 ||
        memcmp(&window, &capture->window, sizeof(window)) == 0)
        return false;
    capture->window = window;
    return ioctl(capture->reader, TIOCSWINSZ, &window) == 0;
}

static bool may_be_cut(struct capture *capture, size_t size)
{
    if (!capture->is_terminal)
        return size == READ_SIZE;

    uint64_t now_ms = rdzv_now_ms();
    if (size >= LARGE_READ)
        capture->busy_until_ms = now_ms + BUSY_MS;
    return now_ms < capture->busy_until_ms;
}

/* The console comes last, since it may block. */
static void hand_out(struct capture *capture, const char *bytes, size_t size)
{
    if (capture->tail)
        tail_take(capture->tail, bytes, size, rdzv_now_ms());
    if (capture->log.fd >= 0)
        logfile_write(&capture->log, bytes, size);
    if (capture->filtered)
        logfile_write_matches(capture->filtered, capture->printer.prefix, &capture->filtered_line,
                              bytes, size);
    if (capture->printer.console)
        printer_take(&capture->printer, bytes, size, may_be_cut(capture, size));
}

static void end_stream(struct capture *capture)
{
    close_once(&capture->reader);
    if (capture->tail)
        tail_finish(capture->tail, rdzv_now_ms());
    if (capture->filtered)
        logfile_write_matches(capture->filtered, capture->printer.prefix, &capture->filtered_line,
                              "\n", 1);
    if (capture->printer.console)
        printer_finish(&capture->printer);
}

bool capture_copy(struct capture *capture)
{
    char bytes[READ_SIZE];
    size_t size = 0;
    ssize_t count;

    /* A terminal gives 4 KiB at a time, and reports its end as EIO. */
    do {
        count = read(capture->reader, bytes + size, sizeof(bytes) - size);
        size += (size_t)MAX(count, 0);
    } while (capture->is_terminal && count > 0 && size < sizeof(bytes));

    if (size > 0)
        hand_out(capture, bytes, size);
    else if (count == 0 || !rdzv_should_retry())
        end_stream(capture);
    return size > 0;
}

void capture_finish(struct capture *capture)
{
    for (int i = 0; i < LAST_READS && capture->reader >= 0 && capture_copy(capture); i++)
        continue;
    if (capture->reader >= 0)
        end_stream(capture);
}

void capture_close_writer(struct capture *capture)
{
    close_once(&capture->writer);
}

void capture_close(struct capture *capture)
{
    close_once(&capture->reader);
    close_once(&capture->writer);
    close_once(&capture->log.fd);
}

void capture_free(struct capture *capture)
{
    capture_close(capture);
    printer_free(&capture->printer);
    rdzv_buffer_free(&capture->filtered_line);
    tail_free(capture->tail);
}

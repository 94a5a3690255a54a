/* SPDX-License-Identifier: MIT */
/* A pipe or pseudo-terminal that a rank writes to, and the places that its bytes are copied to. */
#pragma once

#include <sys/ioctl.h>

#include "tools/rdzv-run/output/logfile.h"
#include "tools/rdzv-run/output/printer.h"
#include "tools/rdzv-run/output/tail.h"

struct capture {
    int reader, writer; /* Each is -1 unless it is open. */
    bool is_terminal;
    struct winsize window;
    uint64_t busy_until_ms;

    struct printer printer;         /* Its console is NULL if the stream is not shown. */
    struct logfile log;             /* Closed if the stream is not logged. */
    const struct logfile *filtered; /* May be NULL. */
    struct rdzv_buffer filtered_line;
    struct tail *tail; /* Owned. May be NULL. */
};

/** Make a capture that is closed, and that leads nowhere. */
void capture_init(struct capture *capture);

/* Both set errno on failure. The pseudo-terminal is made to resemble the terminal @p model. */
bool capture_open_pipe(struct capture *capture);
bool capture_open_terminal(struct capture *capture, int model);

/** Give a pseudo-terminal the size of its console. Returns whether that was news. */
bool capture_resize(struct capture *capture);

/** Copy what can be read at once, and finish at the end of the stream. False if there was none. */
bool capture_copy(struct capture *capture);

/** Copy what has been written so far, and close the reader: a writer now gets SIGPIPE. */
void capture_finish(struct capture *capture);

void capture_close_writer(struct capture *capture);

/** Close every descriptor. Safe after fork. */
void capture_close(struct capture *capture);

void capture_free(struct capture *capture);

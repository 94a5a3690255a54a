/* SPDX-License-Identifier: MIT */
/* Our own standard output or error, as the copier writes to it. */
#pragma once

#include <stdatomic.h>

#include "common/buffer.h"

struct printer;

struct console {
    int fd;
    bool is_terminal, is_pipe;
    bool is_vital;        /* To lose what is written here is a failure. */
    bool reader_has_gone; /* A write has failed with EPIPE. */
    int error;            /* The first other errno that lost output, or 0. */
    atomic_bool is_muted; /* Output is dropped. Interrupt a blocked write after setting it. */

    const struct printer *unfinished; /* Whose line the cursor is on; NULL on a fresh line. */
    struct rdzv_buffer batch;
};

void console_init(struct console *console, int fd);

/** Whether our standard output and error lead to one place, where their order shows. */
bool console_streams_are_one(void);

/** Add to the batch, which may block to write it. */
void console_put(struct console *console, const void *bytes, size_t size);

/** Write the batch. It blocks for as long as the reader does, or until the console is muted. */
void console_flush(struct console *console);

void console_free(struct console *console);

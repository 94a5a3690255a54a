/* SPDX-License-Identifier: MIT */
/* The thread that copies from the captures. It owns them and the consoles while it runs. */
#pragma once

#include <pthread.h>

#include "tools/rdzv-run/output/capture.h"

enum {
    STREAMS = 2 /* Standard output, and then standard error. */
};

struct copier {
    struct capture *captures;
    size_t count;
    struct console consoles[STREAMS];

    struct pollfd *events; /* One for each capture, and then one for ranks_gone. */
    int ranks_gone;        /* An eventfd. EOF is not enough: a rank may have passed its pipe on. */
    int done;              /* An eventfd, which the thread writes to last. */
    pthread_t thread;
    bool is_running; /* Still true after copier_stop() if the thread had to be left behind. */
};

/** Make @p count closed captures. Call copier_free() whatever the result. */
enum rdzv_status copier_init(struct copier *copier, size_t count);

/** Close the captures' writers, and start the thread if any capture is open. */
enum rdzv_status copier_start(struct copier *copier);

/** Have the thread copy what is left, and wait for it. The parameters are output_drain()'s. */
void copier_stop(struct copier *copier, int interrupt_fd, bool is_stopping);

/** Close every descriptor. Safe after fork. */
void copier_close(struct copier *copier);

/** The thread must not be running. */
void copier_free(struct copier *copier);

/* SPDX-License-Identifier: MIT */
/*
 * The launcher's signals. While it has ranks it catches them, to pass them on. At any other time a
 * signal to stop ends it at once, and the others are ignored.
 */
#pragma once

#include <rdzv/rdzv.h>
#include <signal.h>

struct signals {
    int fd; /* Readable when a signal has come. */
    sigset_t mask_before;
};

struct received_signal {
    int number;
    bool stops;
    bool was_typed; /* The terminal signals the whole process group, so the ranks have it too. */
};

/**
 * Save the inherited settings, and make ours. Signals that came ignored, as under nohup, stay so.
 * @param more_stops Signals that stop the job, beyond SIGHUP, SIGINT, SIGQUIT and SIGTERM.
 */
void signals_override(const sigset_t *more_stops);

/** Put the settings back, between fork and exec. */
void signals_restore(void);

/** Call signals_release() whatever the result. */
enum rdzv_status signals_catch(struct signals *signals);

/** Returns false if no signal is waiting. */
bool signals_read(const struct signals *signals, struct received_signal *out);

void signals_watch_only_stops(const struct signals *signals);

/** Stop catching. Returns a signal to stop that had not been read, or 0. */
int signals_release(struct signals *signals);

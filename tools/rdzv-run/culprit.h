/* SPDX-License-Identifier: MIT */
/* Where an attempt failed first, for the daemon's history. */
#pragma once

#include <stdio.h>

/** All zeroes if that is not known. */
struct culprit {
    char host[160]; /* Escaped. */
    int rank;       /* -1 for the host as a whole. */
};

/** @p host may be NULL, if it is not known. */
static inline struct culprit culprit_at(const char *host, int rank)
{
    struct culprit culprit = {.rank = rank};

    snprintf(culprit.host, sizeof(culprit.host), "%.*s", (int)sizeof(culprit.host) - 1,
             host ? host : "");
    return culprit;
}

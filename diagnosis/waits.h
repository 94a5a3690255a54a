/* SPDX-License-Identifier: MIT */
/* The edges of the wait-for graph: for each group, who is in which call, and who keeps them. */
#pragma once

#include "diagnosis/rank_table.h"

enum wait_kind {
    WAIT_FOR_RANKS,
    WAIT_MISMATCH,    /* Its members are in different calls of one number. */
    WAIT_ALL_ENTERED, /* Nobody is known to be missing. */
};

/** Where a member stands, with regard to a wait's call. */
enum role {
    ROLE_WAITS,
    ROLE_DIFFERS,         /* It waits, but has called something else than the majority. */
    ROLE_WAITS_LATER,     /* It has finished the call, as a root can, and waits in a later one. */
    ROLE_HAS_NOT_ENTERED, /* By a current report. */
    ROLE_HAD_NOT_ENTERED, /* By an old one, so it may be inside by now. */
    ROLE_HAD_ENTERED,     /* But it may not be doing its part. */
    ROLE_UNKNOWN,
};

/** A member of the group in which ranks wait. */
struct participant {
    const struct source *source; /* NULL if nobody reports the rank. */
    struct process *process;     /* Likewise. */
    const struct call *call;     /* NULL if it has made none in the group. */
    uint32_t rank;               /* In the world. */
    enum role role;
    bool is_busy; /* It makes calls elsewhere, while another missing rank stands still. */
};

/** How surely the cause of a wait is known. */
enum certainty {
    CERTAINTY_NONE,
    CERTAINTY_BUSY,   /* A rank is missing, but on its way. */
    CERTAINTY_UNSEEN, /* Its calls are unknown. */
    CERTAINTY_INSIDE, /* It had entered, and does not answer properly. */
    CERTAINTY_CALL,   /* A call does not end, though nobody is missing from it. */
    CERTAINTY_LIKELY, /* It had not entered, and does not answer properly. */
    CERTAINTY_SURE,
    CERTAINTY_DEADLOCK, /* Of a mismatch or a cycle, which no rank can end by arriving. */
};

struct wait {
    enum wait_kind kind;
    const struct call *call; /* Of the rank that has waited longest, or of a mismatch's majority. */
    struct call *inferred_call; /* That call, if no rank has reported it. The wait owns it. */
    uint64_t waited_ms;
    bool is_alone;      /* Only one rank has entered the call. */
    bool has_all_ranks; /* The members are listed, so those that do not report are known too. */
    bool is_matched;    /* Of a message: its peer is in the send or the receive that matches it. */
    const struct process *unsure_peer; /* Of one that may be done: its peer, if that waits too. */
    struct participant *participants;  /* By rank, less those that are done with the group. */
    size_t participant_count;

    /* Filled in by graph_follow(). */
    enum certainty certainty;      /* Of the cause. */
    struct wait *end;              /* Where the cause is: here, further on, or in a cycle. */
    struct wait *next;             /* On the way there, or round the cycle. */
    const struct participant *via; /* Who is in the next wait; at the end, the first cause. */
    size_t depth;                  /* Steps to the end. */
    struct wait *caller;           /* The search's stack. */
    size_t cursor;
    bool is_in_cycle;

    /* Of an end: the one whose sentence covers it, which is itself if it has a sentence. */
    struct wait *headline;
};

struct waits {
    struct wait *items; /* They are in the storage. */
    size_t count;
    struct rdzv_buffer storage;
    const struct call *too_large; /* A call in a group that claims too many ranks, or NULL. */
};

/** Release @p out with waits_free(), whatever the result. Returns false if out of memory. */
bool waits_find(struct waits *out, struct rank_table *table);
void waits_free(struct waits *waits);

/** Add a wait from which nobody is missing yet. It moves at the next call. NULL if out of memory.
 */
struct wait *waits_add(struct waits *waits, const struct call *call, size_t participants_max);

static inline bool participant_waits(const struct participant *participant)
{
    return participant->role <= ROLE_WAITS_LATER;
}

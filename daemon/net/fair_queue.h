/* SPDX-License-Identifier: MIT */
/*
 * A queue that takes from its lanes in turn, and from each lane in order of arrival. With a lane
 * for each job, thousands of one job's connections cannot stand in front of another's.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

/* Lanes are found by hashing, so jobs come and go unannounced. Two that collide share a lane. */
enum {
    ROTA_LANES = 4096
};

/** All zeroes is a place that is in no queue. */
struct rota_place {
    TAILQ_ENTRY(rota_place) in_lane;
    struct lane *lane;
};

struct lane {
    TAILQ_HEAD(, rota_place) places;
    TAILQ_ENTRY(lane) in_list;
    uint64_t first_round; /* It sits out the rounds before this one. */
};

/** All zeroes is an empty queue, and only the lanes in use are ever written. */
struct rota {
    TAILQ_HEAD(lane_list, lane) lists[2]; /* Of this round and the next, by their parity. */
    uint64_t round;
    struct lane *last_taken;
    struct lane lanes[ROTA_LANES];
};

/** Queue @p place in the lane of @p hash. If it is queued already, it stays where it is. */
void rota_add(struct rota *rota, struct rota_place *place, uint64_t hash);

/** Harmless if @p place is not queued. */
void rota_remove(struct rota *rota, struct rota_place *place);

/** Remove and return the place whose turn it is, or NULL. */
struct rota_place *rota_take(struct rota *rota);

/** The lane last taken from sits out, until every other is empty or has had its share too. */
void rota_end_share(struct rota *rota);

/** The oldest place in the lane of @p hash, or NULL. */
static inline struct rota_place *rota_first(const struct rota *rota, uint64_t hash)
{
    return TAILQ_FIRST(&rota->lanes[hash % ROTA_LANES].places);
}

static inline bool rota_is_empty(const struct rota *rota)
{
    return TAILQ_EMPTY(&rota->lists[rota->round % 2]);
}

static inline bool rota_holds(const struct rota_place *place)
{
    return place->lane;
}

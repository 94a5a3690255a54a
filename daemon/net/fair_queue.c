/* SPDX-License-Identifier: MIT */
/* Round robin over the lanes that hold something and have not had their share of the round. */
#include "daemon/net/fair_queue.h"

#include "common/util.h"

static struct lane_list *list_of(struct rota *rota, const struct lane *lane)
{
    return &rota->lists[MAX(lane->first_round, rota->round) % 2];
}

static void line_up(struct rota *rota, struct lane *lane)
{
    struct lane_list *list = list_of(rota, lane);

    if (TAILQ_EMPTY(list))
        TAILQ_INIT(list);
    TAILQ_INSERT_TAIL(list, lane, in_list);
}

static void end_round_if_over(struct rota *rota)
{
    if (TAILQ_EMPTY(&rota->lists[rota->round % 2]))
        rota->round++;
}

void rota_add(struct rota *rota, struct rota_place *place, uint64_t hash)
{
    struct lane *lane = &rota->lanes[hash % ROTA_LANES];

    if (rota_holds(place))
        return;
    if (TAILQ_EMPTY(&lane->places)) {
        TAILQ_INIT(&lane->places);
        line_up(rota, lane);
    }
    TAILQ_INSERT_TAIL(&lane->places, place, in_lane);
    place->lane = lane;
}

void rota_remove(struct rota *rota, struct rota_place *place)
{
    struct lane *lane = place->lane;

    if (!lane)
        return;
    TAILQ_REMOVE(&lane->places, place, in_lane);
    place->lane = NULL;
    if (TAILQ_EMPTY(&lane->places)) {
        TAILQ_REMOVE(list_of(rota, lane), lane, in_list);
        end_round_if_over(rota);
    }
}

struct rota_place *rota_take(struct rota *rota)
{
    struct lane_list *list = &rota->lists[rota->round % 2];
    struct lane *lane = TAILQ_FIRST(list);

    if (!lane)
        return NULL;

    struct rota_place *place = TAILQ_FIRST(&lane->places);
    TAILQ_REMOVE(list, lane, in_list);
    TAILQ_INSERT_TAIL(list, lane, in_list);
    rota_remove(rota, place);
    rota->last_taken = lane;
    return place;
}

void rota_end_share(struct rota *rota)
{
    struct lane *lane = rota->last_taken;
    bool is_lined_up = !TAILQ_EMPTY(&lane->places);

    if (is_lined_up)
        TAILQ_REMOVE(list_of(rota, lane), lane, in_list);
    lane->first_round = rota->round + 1;
    if (is_lined_up)
        line_up(rota, lane);
    end_round_if_over(rota);
}

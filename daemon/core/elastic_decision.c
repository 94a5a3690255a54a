/* SPDX-License-Identifier: MIT */
/* Seals an elastic group's next generation, or sends its candidates away. */
#include "daemon/core/elastic_decision.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/units.h"
#include "daemon/core/failure.h"
#include "daemon/core/group_failure.h"
#include "daemon/core/job.h"
#include "daemon/core/round.h"
#include "daemon/core/waiter.h"

enum {
    NAMED_HOSTS_MAX = 4
};

const char *elastic_name_candidates(char out[CANDIDATES_TEXT_MAX], const struct elastic *elastic)
{
    const struct group *candidate = TAILQ_FIRST(&elastic->candidates);
    uint32_t named = 0;
    size_t length = 0;

    out[0] = '\0';
    for (; candidate && named < NAMED_HOSTS_MAX; candidate = TAILQ_NEXT(candidate, in_elastic))
        length += (size_t)snprintf(out + length, CANDIDATES_TEXT_MAX - length, "%s%.100s",
                                   named++ ? ", " : "", blob_text(candidate->members[0]->host));
    if (candidate)
        snprintf(out + length, CANDIDATES_TEXT_MAX - length, " and %u more",
                 elastic->candidate_count - named);
    return out;
}

bool elastic_has_doubtful_candidate(const struct elastic *elastic)
{
    const struct group *candidate = TAILQ_FIRST(&elastic->candidates);

    for (uint32_t i = 0; candidate && i < elastic->max; i++) {
        const struct client *client = candidate->members[0]->client;

        if (client->closed_by_peer || client->is_ending)
            return true;
        candidate = TAILQ_NEXT(candidate, in_elastic);
    }
    return false;
}

void elastic_fail(struct elastic *elastic, enum rdzv_status status, struct blob *message)
{
    struct group *next;

    failure_note(TAILQ_FIRST(&elastic->candidates), status, message);
    for (struct group *each = TAILQ_FIRST(&elastic->candidates); each; each = next) {
        next = TAILQ_NEXT(each, in_elastic);
        group_fail_quietly(each, status, message);
    }
}

static void fail_for_too_few(struct elastic *elastic)
{
    const struct group *first = TAILQ_FIRST(&elastic->candidates);
    struct rdzv_ranges missing = {.count = elastic->min - elastic->candidate_count};
    struct blob *message =
        failure_new(first, (struct blame){.ranks = &missing},
                    "join of group \"%s\": timed out after %s; %u came (%s), but at least %u are "
                    "needed",
                    GROUP_NAME(first), RDZV_DURATION(elastic->timeout_ms), elastic->candidate_count,
                    CANDIDATE_NAMES(elastic), elastic->min);

    elastic_fail(elastic, RDZV_ERR_TIMEOUT, message);
    blob_unref(message);
}

/* A member's world rank is its rank in the sealed group, which no shrink changes. */
static int compare_seniority(const void *left, const void *right)
{
    const struct member *a = *(struct member *const *)left, *b = *(struct member *const *)right;

    return a->world_rank < b->world_rank ? -1 : 1;
}

/* The members of the first @p size candidates, in the order of their new ranks. */
static struct member **choose(const struct elastic *elastic, uint32_t size)
{
    struct member **chosen = calloc(size, sizeof(struct member *));
    const struct group *candidate = TAILQ_FIRST(&elastic->candidates);

    if (!chosen)
        return NULL;
    for (uint32_t i = 0; i < size; i++, candidate = TAILQ_NEXT(candidate, in_elastic))
        chosen[i] = candidate->members[0];
    qsort(chosen, MIN(elastic->returned_count, size), sizeof(struct member *), compare_seniority);
    return chosen;
}

static struct group *build_generation(const struct elastic *elastic, struct member **chosen,
                                      uint32_t size)
{
    struct group *group =
        group_new(elastic->job, blob_bytes(elastic->name), blob_bytes(elastic->attempt), size);

    for (uint32_t rank = 0; group && rank < size; rank++) {
        struct member_origin origin = member_origin_of(chosen[rank]);

        origin.world_rank = (int32_t)rank;
        origin.world = 0;
        if (!group_add_member(group, rank, &origin)) {
            group_free(group);
            return NULL;
        }
    }
    return group;
}

/* False if out of memory, and nothing has changed then. */
static bool seal_generation(struct elastic *elastic)
{
    uint32_t size = MIN(elastic->candidate_count, elastic->max);
    struct member **chosen = choose(elastic, size);
    struct group *group = chosen ? build_generation(elastic, chosen, size) : NULL;

    if (!group) {
        free(chosen);
        return false;
    }
    for (uint32_t rank = 0; rank < size; rank++)
        round_enter(group->members[rank], chosen[rank]->waiter);
    failure_note_regrouping(group);
    group_seal(group);
    elastic_add(elastic, group);
    for (uint32_t rank = 0; rank < size; rank++)
        group_free(chosen[rank]->group);
    free(chosen);
    log_line(group->job->core->logger, RDZV_LOG_INFO,
             "job %s: group \"%s\" runs with %u of at most %u; spares: %u", group->job->name,
             GROUP_NAME(group), size, elastic->max, elastic->candidate_count);
    return true;
}

void elastic_decide(struct elastic *elastic)
{
    if (elastic->phase == ELASTIC_TOO_FEW)
        fail_for_too_few(elastic);
    else if (!seal_generation(elastic))
        elastic_fail(elastic, RDZV_ERR_NOMEM, NULL);
}

void elastic_answer_with_result(const struct elastic *elastic, struct waiter *waiter)
{
    waiter_reply(waiter, (struct reply){.number = RDZV_ELASTIC_ENDED, .body = elastic->result});
}

void elastic_end(struct elastic *elastic, struct blob *result)
{
    struct group *next;

    elastic->result = result;
    for (struct group *each = TAILQ_FIRST(&elastic->candidates); each; each = next) {
        next = TAILQ_NEXT(each, in_elastic);
        elastic_answer_with_result(elastic, each->members[0]->waiter);
        group_free(each);
    }
}

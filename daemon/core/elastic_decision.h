/* SPDX-License-Identifier: MIT */
/* The ways in which an elastic group's candidates get their answers. */
#pragma once

#include "daemon/core/elastic.h"

/** Whether the next generation would take in a candidate whose client has probably died. */
bool elastic_has_doubtful_candidate(const struct elastic *elastic);

/** The phase is due: seal the next generation, or fail candidates that are too few. */
void elastic_decide(struct elastic *elastic);

/** Fail all candidates, as one failure of the job. May free @p elastic. Borrows @p message. */
void elastic_fail(struct elastic *elastic, enum rdzv_status status, struct blob *message);

/** The running generation has ended the job. Takes over @p result, and gives it to the spares. */
void elastic_end(struct elastic *elastic, struct blob *result);

/** Answer a join with the result of a job that has ended. */
void elastic_answer_with_result(const struct elastic *elastic, struct waiter *waiter);

enum {
    CANDIDATES_TEXT_MAX = 512
};

/** "node1, node2, node3 and 5 more": the hosts of the candidates. Returns @p out. */
const char *elastic_name_candidates(char out[CANDIDATES_TEXT_MAX], const struct elastic *elastic);

#define CANDIDATE_NAMES(elastic) elastic_name_candidates((char[CANDIDATES_TEXT_MAX]){0}, elastic)

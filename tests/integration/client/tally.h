/* SPDX-License-Identifier: MIT */
/* Work for several ranks, in steps, that shows any write which was lost or applied twice. */
#pragma once

#include "tests/integration/client/fixture.h"

/** Add to the key "sum", append to a log, pass an item round a ring of queues, and meet. */
void tally_step(struct rdzv_client *client, struct rdzv_group *world, int step);

/** Require that no item is left for this rank, and release both handles. */
void tally_finish(struct rdzv_client *client, struct rdzv_group *world);

/** As one rank: connect, join, take @p steps, and finish. */
void tally_run(int rank, int size, int steps);

/** Require exactly what @p ranks leave behind after @p total steps between them. */
void assert_tally(struct rdzv_client *client, int ranks, int64_t total);

/** A rank's function, which takes steps until tally_stop(). */
void tally_until_stopped(int rank, int size);

/** Sleep briefly, and require that none of those ranks has ended. */
void tally_nap(struct ranks *ranks);

/** Wait for a whole step, so that the next fault finds the ranks working and not reconnecting. */
void tally_await_step(struct rdzv_client *client, struct ranks *ranks);

/** Stop and release the ranks, require what assert_tally() does, and return the total of steps. */
int64_t tally_stop(struct rdzv_client *client, struct ranks *ranks);

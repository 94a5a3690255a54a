/* SPDX-License-Identifier: MIT */
/*
 * Counts the primes below a million, batch by batch, with whichever ranks are alive. The ranks that
 * are named on the command line kill themselves on the way; kill -9 from outside does as well.
 */
#include <rdzv/coll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    BATCHES = 10,
    BATCH_SIZE = 100000,
};

/* All that the job needs to carry on. Every rank has a copy, so any of them may die. */
struct progress {
    int batches;
    int primes;
};

static void check(enum rdzv_status status)
{
    if (status == RDZV_OK)
        return;
    fprintf(stderr, "%s\n", rdzv_errmsg());
    exit(EXIT_FAILURE);
}

static bool is_prime(int number)
{
    for (int divisor = 2; divisor * divisor <= number; divisor++)
        if (number % divisor == 0)
            return false;
    return number >= 2;
}

/* Shares depend on the size of this communicator, so nothing of a dead rank's is left out. */
static enum rdzv_status run_batch(struct rdzv_comm *comm, struct progress *progress)
{
    int rank = rdzv_comm_rank(comm), size = rdzv_comm_size(comm), primes = 0;

    for (int i = BATCH_SIZE * rank / size; i < BATCH_SIZE * (rank + 1) / size; i++)
        primes += is_prime(progress->batches * BATCH_SIZE + i);

    enum rdzv_status status =
        rdzv_all_reduce(comm, &primes, &primes, 1, RDZV_INT32, RDZV_SUM, NULL);
    if (status == RDZV_OK)
        *progress = (struct progress){progress->batches + 1, progress->primes + primes};
    return status;
}

/* Works until the job is done, or until a rank is lost. */
static enum rdzv_status work(struct rdzv_group *group, struct progress *progress, int fatal_batch)
{
    struct rdzv_comm *comm = NULL;

    /* A death can fail a batch on some ranks and not on others, so all start from one's copy. */
    enum rdzv_status status =
        rdzv_group_broadcast(group, progress, sizeof(*progress), 0, RDZV_DEFAULT_TIMEOUT);
    if (status == RDZV_OK)
        status = rdzv_comm_new(group, NULL, &comm);
    while (status == RDZV_OK && progress->batches < BATCHES) {
        if (progress->batches == fatal_batch)
            raise(SIGKILL);
        status = run_batch(comm, progress);
    }
    if (status != RDZV_OK)
        fprintf(stderr, "%s\n", rdzv_errmsg());
    rdzv_comm_free(comm);
    return status;
}

int main(int argc, char **argv)
{
    struct progress progress = {0};
    struct rdzv_client *client;
    struct rdzv_group *group, *survivors;
    enum rdzv_status status;
    int fatal_batch = -1;

    check(rdzv_client_new(NULL, &client));
    check(rdzv_group_join(client, NULL, &group));
    for (int i = 1; i < argc; i++)
        if (strtol(argv[i], NULL, 10) == rdzv_group_rank(group))
            fatal_batch = 3 * i;

    while ((status = work(group, &progress, fatal_batch)) == RDZV_ERR_PEER_LOST) {
        check(rdzv_group_shrink(group, RDZV_DEFAULT_TIMEOUT, &survivors));
        rdzv_group_leave(group);
        group = survivors;
    }
    if (status != RDZV_OK)
        return EXIT_FAILURE;

    if (rdzv_group_rank(group) == 0)
        printf("%d ranks finished, and found %d primes\n", rdzv_group_size(group), progress.primes);
    check(rdzv_group_leave(group));
    rdzv_client_free(client);
    return EXIT_SUCCESS;
}

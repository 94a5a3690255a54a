/* SPDX-License-Identifier: MIT */
/*
 * A mixture-of-experts layer, with an expert on each rank. One all-to-allv dispatches the tokens to
 * their experts, and a second, with the sizes swapped, brings the results back to be combined.
 */
#include <rdzv/coll.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    TOKENS = 100, /* On each rank. */
    WIDTH = 64,   /* Of a token. */
    CHOICES = 2,  /* The experts that each token visits. */
    ROUTES = TOKENS * CHOICES,
    EXPERTS_MAX = 256,
};

struct token {
    float values[WIDTH];
};

/* One token's visit to one expert. */
struct route {
    int token;
    int expert;
    float weight;
};

static void check(enum rdzv_status status)
{
    if (status == RDZV_OK)
        return;
    fprintf(stderr, "%s\n", rdzv_errmsg());
    exit(EXIT_FAILURE);
}

/* Stands in for the model's gate. It favours the low experts, so that the load is uneven. */
static struct route gate(int rank, int token, int choice, int experts)
{
    int first = (token + rank) % experts * (token % 3) / 2;

    return (struct route){token, (first + choice) % experts, choice == 0 ? 0.75F : 0.25F};
}

/* Stands in for an expert's network. */
static float run_expert(int expert, float value)
{
    return value * (float)(expert + 1);
}

static int by_expert(const void *a, const void *b)
{
    return ((const struct route *)a)->expert - ((const struct route *)b)->expert;
}

/* @p outbox has room for ROUTES tokens, and @p inbox for those of all ranks. */
static void run_layer(struct rdzv_comm *comm, const struct token *input, struct token *output,
                      struct token *outbox, struct token *inbox)
{
    int rank = rdzv_comm_rank(comm), experts = rdzv_comm_size(comm);
    size_t outgoing[EXPERTS_MAX] = {0}, incoming[EXPERTS_MAX], arrived = 0;
    struct route routes[ROUTES];

    /* Lay the tokens out expert by expert. */
    for (int i = 0; i < ROUTES; i++)
        routes[i] = gate(rank, i / CHOICES, i % CHOICES, experts);
    qsort(routes, ROUTES, sizeof(*routes), by_expert);
    for (int i = 0; i < ROUTES; i++) {
        outbox[i] = input[routes[i].token];
        outgoing[routes[i].expert] += sizeof(struct token);
    }

    /* Dispatch. Only senders know the sizes, so those travel first. */
    check(rdzv_all_to_all(comm, outgoing, incoming, sizeof(size_t), NULL));
    check(rdzv_all_to_allv(comm, outbox, outgoing, NULL, inbox, incoming, NULL, NULL));

    for (int sender = 0; sender < experts; sender++)
        arrived += incoming[sender] / sizeof(struct token);
    for (size_t i = 0; i < arrived; i++)
        for (int j = 0; j < WIDTH; j++)
            inbox[i].values[j] = run_expert(rank, inbox[i].values[j]);
    printf("expert %d ran %zu tokens\n", rank, arrived);

    /* Combine. Each result comes back to the place that its token left. */
    check(rdzv_all_to_allv(comm, inbox, incoming, NULL, outbox, outgoing, NULL, NULL));
    memset(output, 0, TOKENS * sizeof(*output));
    for (int i = 0; i < ROUTES; i++)
        for (int j = 0; j < WIDTH; j++)
            output[routes[i].token].values[j] += routes[i].weight * outbox[i].values[j];
}

/* Compares the output with that of running every expert here. */
static int count_wrong(int rank, int experts, const struct token *input, const struct token *output)
{
    int wrong = 0;

    for (int i = 0; i < TOKENS; i++) {
        for (int j = 0; j < WIDTH; j++) {
            float expected = 0;

            for (int choice = 0; choice < CHOICES; choice++) {
                struct route route = gate(rank, i, choice, experts);

                expected += route.weight * run_expert(route.expert, input[i].values[j]);
            }
            wrong += output[i].values[j] != expected;
        }
    }
    return wrong;
}

int main(void)
{
    static struct token input[TOKENS], output[TOKENS];
    struct rdzv_client *client;
    struct rdzv_group *world;
    struct rdzv_comm *comm;
    void *outbox, *inbox;

    check(rdzv_client_new(NULL, &client));
    check(rdzv_group_join(client, NULL, &world));
    check(rdzv_comm_new(world, NULL, &comm));
    int rank = rdzv_comm_rank(comm), experts = rdzv_comm_size(comm);
    if (experts > EXPERTS_MAX) {
        fprintf(stderr, "%d ranks are too many: raise EXPERTS_MAX\n", experts);
        return EXIT_FAILURE;
    }

    /* Both are sent from, and the node's other ranks read a window directly. */
    check(rdzv_window_alloc(comm, sizeof(struct token) * ROUTES, &outbox));
    check(rdzv_window_alloc(comm, sizeof(struct token) * ROUTES * (size_t)experts, &inbox));

    /* Small whole numbers, so that no sum is rounded. */
    for (int i = 0; i < TOKENS; i++)
        for (int j = 0; j < WIDTH; j++)
            input[i].values[j] = (float)((rank * TOKENS + i + j) % 1000);
    run_layer(comm, input, output, outbox, inbox);
    int wrong = count_wrong(rank, experts, input, output);
    printf("rank %d has %d wrong values\n", rank, wrong);

    check(rdzv_comm_free(comm));
    check(rdzv_group_leave(world));
    rdzv_client_free(client);
    return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

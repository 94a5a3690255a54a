/* SPDX-License-Identifier: MIT */
/* Compares the ranks' call descriptors, and words the errors for those that differ. */
#include "collectives/node/agree.h"

#include <inttypes.h>
#include <stdio.h>

#include "collectives/core/backend.h"
#include "collectives/node/barrier.h"

enum rdzv_status rdzv_vote(struct rdzv_comm *comm, enum rdzv_status status)
{
    struct rdzv_call_desc *own = rdzv_next_desc(comm);

    own->status = (uint8_t)status;
    if (status != RDZV_OK)
        snprintf(own->body, RDZV_DESC_BODY_MIN, "%s", rdzv_errmsg());
    status = rdzv_node_barrier(comm);
    for (int local = 0; status == RDZV_OK && local < comm->local_size; local++) {
        const struct rdzv_call_desc *desc = rdzv_desc_of(comm, local);

        if (desc->status != RDZV_OK)
            return rdzv_fail(desc->status, "rank %d: %.*s", comm->locals[local].rank,
                             RDZV_DESC_BODY_MIN, desc->body);
    }
    return status;
}

static enum rdzv_status differ(const char *what, int a, const char *first, int b,
                               const char *second)
{
    return rdzv_fail(RDZV_ERR_CONFLICT, "ranks disagree on the %s: rank %d has %s, rank %d has %s",
                     what, a, first, b, second);
}

static enum rdzv_status numbers_differ(const char *what, int a, uint64_t first, int b,
                                       uint64_t second)
{
    return rdzv_fail(RDZV_ERR_CONFLICT,
                     "ranks disagree on the %s: rank %d has %" PRIu64 ", rank %d has %" PRIu64,
                     what, a, first, b, second);
}

enum rdzv_status rdzv_compare_signatures(int a, const struct rdzv_signature *x, int b,
                                         const struct rdzv_signature *y)
{
    if (x->op != y->op)
        return differ("operation", a, rdzv_patterns[x->op].name, b, rdzv_patterns[y->op].name);
    if (x->type != y->type)
        return differ("type", a, rdzv_type_name(x->type), b, rdzv_type_name(y->type));
    if (x->reduction != y->reduction)
        return differ("reduction", a, rdzv_reduction_name(x->reduction), b,
                      rdzv_reduction_name(y->reduction));
    if (x->count != y->count)
        return numbers_differ(rdzv_patterns[x->op].reduces ? "count" : "size", a, x->count, b,
                              y->count);
    if (x->root != y->root)
        return numbers_differ("root", a, (uint64_t)x->root, b, (uint64_t)y->root);
    if (x->transport != y->transport)
        return differ("transport", a, rdzv_transport_name(x->transport), b,
                      rdzv_transport_name(y->transport));
    if (x->subject != y->subject)
        return rdzv_fail(RDZV_ERR_CONFLICT, "ranks %d and %d disagree on the %s", a, b,
                         x->op == RDZV_COLL_PERMUTE ? "targets" : "window");
    return RDZV_OK;
}

enum rdzv_status rdzv_agree(struct rdzv_comm *comm, const struct rdzv_signature *signature,
                            enum rdzv_status status)
{
    rdzv_next_desc(comm)->signature = *signature;
    status = rdzv_vote(comm, status);
    for (int local = 1; local < comm->local_size && status == RDZV_OK; local++)
        status = rdzv_compare_signatures(comm->locals[0].rank, &rdzv_desc_of(comm, 0)->signature,
                                         comm->locals[local].rank,
                                         &rdzv_desc_of(comm, local)->signature);
    return status;
}

enum rdzv_status rdzv_agree_everywhere(struct rdzv_comm *comm,
                                       const struct rdzv_signature *signature,
                                       const struct rdzv_coll *call, enum rdzv_status status)
{
    /* The communicator makes its own windows before it has a network. */
    if (comm->host_net && comm->in_call)
        return comm->host_net->agree(comm, signature, call, status);
    return rdzv_agree(comm, signature, status);
}

enum rdzv_status rdzv_compare_sizes(int from, size_t sent, int to, size_t expected)
{
    if (sent == expected)
        return RDZV_OK;
    return rdzv_fail(
        RDZV_ERR_CONFLICT,
        "ranks disagree on a size: rank %d sends %zu bytes to rank %d, which expects %zu", from,
        sent, to, expected);
}

enum rdzv_status rdzv_check_part_sizes(const struct rdzv_comm *comm)
{
    enum rdzv_status status = RDZV_OK;

    for (int from = 0; from < comm->local_size; from++) {
        const struct rdzv_part_entry *sender = (const void *)rdzv_desc_of(comm, from)->body;

        for (int to = 0; to < comm->local_size && status == RDZV_OK; to++) {
            const struct rdzv_part_entry *receiver = (const void *)rdzv_desc_of(comm, to)->body;

            status = rdzv_compare_sizes(comm->locals[from].rank, sender[to].sent.size,
                                        comm->locals[to].rank, receiver[from].received);
        }
    }
    return status;
}

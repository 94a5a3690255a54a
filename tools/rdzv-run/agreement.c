/* SPDX-License-Identifier: MIT */
/*
 * After a success a barrier is enough. Otherwise the launchers shrink their group, to find out who
 * is left, and gather their outcomes in the new one.
 */
#include "tools/rdzv-run/agreement.h"

#include <stdio.h>

#include "common/ranges.h"
#include "tools/rdzv-run/report.h"

struct survivors {
    json_t *outcomes;
    struct rdzv_failure first; /* How the attempt's group failed. It is the same on all nodes. */
    bool we_were_lost, we_were_suspended;
};

static enum rdzv_status shrink(struct nodes *nodes, struct survivors *survivors)
{
    struct rdzv_group *smaller;
    enum rdzv_status status = rdzv_group_shrink(nodes->group, RDZV_FOREVER, &smaller);

    if (status != RDZV_OK)
        return status;
    if (survivors->first.status == RDZV_OK && rdzv_group_status(nodes->group) != RDZV_OK)
        survivors->first = *rdzv_thread_failure();
    rdzv_group_leave(nodes->group);
    nodes->group = smaller;
    return RDZV_OK;
}

/* Each further try is caused by a node that came or went meanwhile. */
static enum rdzv_status gather_from_survivors(struct nodes *nodes, const struct outcome *mine,
                                              struct survivors *survivors)
{
    enum rdzv_status status;

    while ((status = shrink(nodes, survivors)) == RDZV_OK) {
        json_decref(survivors->outcomes);
        status = nodes_gather(nodes, outcome_encode(mine, nodes->node, own_host_name()),
                              &survivors->outcomes);
        if (nodes->daemon_lost || (status != RDZV_ERR_PEER_LOST && status != RDZV_ERR_CANCELLED))
            break;
    }
    survivors->we_were_lost = status == RDZV_ERR_PEER_LOST || status == RDZV_ERR_EXPIRED;
    return status;
}

/* Only the culprit's last lines travel, since in a large job every node may have some. */
static struct outcome merge(struct nodes *nodes, const struct outcome *mine, const json_t *outcomes)
{
    int root;
    struct outcome merged = outcome_merge(outcomes, nodes_most_failures(nodes), &root);
    size_t size = sizeof(merged.last_lines);

    if (root < 0)
        return merged;
    memcpy(merged.last_lines, mine->last_lines, size);

    enum rdzv_status status =
        rdzv_group_broadcast(nodes->group, merged.last_lines, size, root, RDZV_FOREVER);
    if (status != RDZV_OK && rdzv_group_rank(nodes->group) != root)
        merged.last_lines[0] = '\0';
    merged.last_lines[size - 1] = '\0';
    return merged;
}

/*
 * The survivors keep their order, so the lost nodes are the gaps in the numbering. Returns the host
 * of the lowest, or NULL if there is none.
 */
static const char *name_lost_nodes(const struct nodes *nodes, const struct survivors *survivors)
{
    const struct rdzv_failure *first = &survivors->first;
    struct rdzv_ranges lost = {0};
    size_t next = 0;

    for (int node = 0; node < nodes->count; node++) {
        if (outcome_node(json_array_get(survivors->outcomes, next)) == node)
            next++;
        else
            rdzv_ranges_add(&lost, (uint32_t)node);
    }
    if (lost.count == 0)
        return NULL;

    /* The group remembers only its first failure, which may be an abort from before the loss. */
    const char *cause = first->status == RDZV_ERR_PEER_LOST && first->reason[0]
                            ? first->reason
                            : "its launcher died or fell silent";
    const char *list = rdzv_ranges_finish(&lost) + strlen("rank");
    const char *host = nodes_host(nodes, (int)lost.lowest);
    rdzv_set_errmsg("lost node%s (%s%s): %s", list, host, lost.count > 1 ? ", ..." : "", cause);
    return host;
}

static struct outcome blame_host(struct outcome outcome, const char *host)
{
    outcome.culprit = culprit_at(host, -1);
    return outcome;
}

/* The outcome may be the real error or an effect of the loss, so it is shown, but not last. */
static struct outcome replace_with_error(const struct outcome *outcome, enum next_step next)
{
    struct outcome error = outcome_of_error();

    if (outcome->blame >= BLAME_FIRST && outcome->message[0])
        report("%s", outcome->message);
    error.next = next;
    return error;
}

static struct outcome resize(const char *reason)
{
    struct outcome outcome = {.next = NEXT_RESIZE, .was_interrupted = true};

    snprintf(outcome.message, sizeof(outcome.message), "%s", reason);
    return outcome;
}

/* When a scheduler suspends a whole job, the daemon loses its nodes, yet all of them come back. */
static struct outcome after_loss(struct nodes *nodes, const struct outcome *outcome,
                                 const struct survivors *survivors)
{
    bool may_meet_again = survivors->we_were_suspended && outcome->next == NEXT_RESTART &&
                          nodes->restarts < nodes->options->max_restarts;
    struct outcome error = replace_with_error(outcome, may_meet_again ? NEXT_RESTART : NEXT_END);

    if (may_meet_again && !survivors->we_were_lost)
        rdzv_group_leave(nodes->group);
    if (may_meet_again)
        nodes_disconnect(nodes);
    return error;
}

static struct outcome decide_alone(struct nodes *nodes, const struct outcome *mine,
                                   const struct survivors *survivors)
{
    if (!survivors->we_were_lost)
        return replace_with_error(mine, NEXT_END);
    if (!nodes->options->is_elastic)
        return after_loss(nodes, mine, survivors);

    struct outcome outcome = mine->next == NEXT_RESTART ? resize(rdzv_errmsg()) : *mine;
    nodes_disconnect(nodes);
    return outcome;
}

static struct outcome decide_fixed(struct nodes *nodes, const struct outcome *merged,
                                   const struct survivors *survivors)
{
    const char *lost_host = name_lost_nodes(nodes, survivors);

    return lost_host ? blame_host(after_loss(nodes, merged, survivors), lost_host) : *merged;
}

static bool has_finished(const struct outcome *outcome)
{
    return outcome->status == 0 && !outcome->was_interrupted;
}

/* Ranks fail when their peers on another node go, so a change of nodes excuses any failure. */
static struct outcome decide_elastic(const struct nodes *nodes, struct outcome mine,
                                     struct outcome merged, const struct survivors *survivors)
{
    const char *leaver;
    int leavers = outcome_count_leavers(survivors->outcomes, &leaver);
    const char *lost_host = name_lost_nodes(nodes, survivors);

    if (!lost_host && has_finished(&merged)) {
        merged.next = NEXT_END;
    } else if (merged.next == NEXT_END && merged.status == 0) {
        /* Ranks that were told to stop may exit with 0, and yet their job is not done. */
        merged.status =
            merged.other_signal ? EXIT_SIGNAL_BASE + merged.other_signal : EXIT_LAUNCHER;
        snprintf(merged.message, sizeof(merged.message), "%s", leaver);
    }
    if (merged.next == NEXT_END)
        return merged;
    mine.others_go_on = leavers < rdzv_group_size(nodes->group);
    if (mine.next == NEXT_LEAVE)
        return mine;
    if (lost_host)
        return blame_host(resize(rdzv_errmsg()), lost_host);
    if (leavers > 0)
        return resize(leaver);
    if (survivors->first.status == RDZV_ERR_CANCELLED || merged.status == 0)
        return resize("another node has come");
    return merged;
}

static struct outcome decide(struct nodes *nodes, const struct outcome *mine)
{
    struct survivors survivors = {0};
    struct outcome outcome;
    enum rdzv_status status = gather_from_survivors(nodes, mine, &survivors);

    survivors.we_were_suspended = nodes_were_suspended(nodes);
    if (status != RDZV_OK) {
        nodes_explain(nodes, status);
        outcome = decide_alone(nodes, mine, &survivors);
    } else {
        outcome = merge(nodes, mine, survivors.outcomes);
        outcome = nodes->options->is_elastic ? decide_elastic(nodes, *mine, outcome, &survivors)
                                             : decide_fixed(nodes, &outcome, &survivors);
    }
    json_decref(survivors.outcomes);
    nodes->finished_among =
        !nodes->group && has_finished(mine) && !mine->tolerated ? nodes->count : 0;
    return outcome;
}

/* Returns false if the group fails first, as it does when any node's ranks do not finish. */
static bool finish_together(struct nodes *nodes, struct outcome *outcome)
{
    json_t *all;

    if (nodes->options->max_failures == 0) {
        if (rdzv_group_barrier(nodes->group, RDZV_FOREVER) != RDZV_OK)
            return false;
    } else {
        enum rdzv_status status =
            nodes_gather(nodes, outcome_encode(outcome, nodes->node, own_host_name()), &all);

        if (status == RDZV_OK)
            *outcome = merge(nodes, outcome, all);
        json_decref(all);
        if (status != RDZV_OK)
            return false;
    }
    if (outcome->status == 0 || outcome->next != NEXT_RESTART)
        outcome->next = NEXT_END;
    return true;
}

void agreement_reach(struct nodes *nodes, struct hang_monitor *watch, struct outcome *outcome)
{
    int stop_signal = outcome->stop_signal;

    if (!nodes->group) {
        hang_monitor_finish(watch, outcome);
        return;
    }
    nodes->is_stopping = stop_signal && !nodes->daemon_lost;
    nodes_limit_outage(nodes, false);
    /* The daemon would leave with this node. */
    if (outcome->next == NEXT_LEAVE && nodes->daemon->server)
        outcome->next = NEXT_END;

    /* The other nodes' ranks can still hang, and the watch's abort then ends this wait. */
    bool is_agreed = outcome->blame == BLAME_NONE && !outcome->was_interrupted &&
                     finish_together(nodes, outcome);
    hang_monitor_finish(watch, is_agreed ? NULL : outcome);
    if (!is_agreed)
        *outcome = decide(nodes, outcome);
    outcome->stop_signal = stop_signal;
}

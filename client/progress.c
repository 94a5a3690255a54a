/* SPDX-License-Identifier: MIT */
/* Samples the counters that communicators keep, so that their calls need no lock and no clock. */
#include "client/progress.h"

enum {
    SAMPLE_PERIOD_MS = RDZV_RUN_CLOCK_TICK_MS / 2
};

static uint64_t age_of(const _Atomic uint64_t *since_ms, uint64_t now)
{
    uint64_t since = atomic_load(since_ms);

    return now - MIN(now, since);
}

static struct rdzv_progress sample(struct rdzv_group *group, uint64_t now)
{
    const struct rdzv_call_counter *counter = &group->counter;
    struct rdzv_progress progress = {.group = group->membership.group};

    /* In this order, so that a call is never seen finished before it is seen entered. */
    progress.finished = atomic_load(&counter->finished);
    progress.entered = atomic_load(&counter->entered);
    progress.age_ms = age_of(&counter->entered_at_ms, now);

    const char *call = atomic_load(&counter->call);
    progress.call = rdzv_str(call ? call : "");

    progress.message.direction = atomic_load(&counter->message_direction);
    progress.message.peer = atomic_load(&counter->message_peer);
    progress.message.tag = atomic_load(&counter->message_tag);
    progress.message.age_ms = age_of(&counter->message_since_ms, now);

    uint64_t events = progress.entered + progress.finished + atomic_load(&counter->message_events);
    if (events != group->events_seen) {
        group->events_seen = events;
        group->active_at = now;
    }
    progress.idle_ms = now - MIN(now, group->active_at);
    return progress;
}

/* Tells one long call from the next. 0 if the rank is in none. */
static uint64_t long_call_of(const struct rdzv_group *group, const struct rdzv_progress *progress)
{
    bool is_long =
        (progress->entered > progress->finished && progress->age_ms >= RDZV_LONG_CALL_MS) ||
        (progress->message.direction != RDZV_NO_MESSAGE &&
         progress->message.age_ms >= RDZV_LONG_CALL_MS);

    return is_long ? group->events_seen : 0;
}

uint32_t rdzv_progress_list(struct rdzv_buffer *out, struct rdzv_client *client, uint64_t now)
{
    struct rdzv_group *group;
    uint32_t count = 0;

    client->session.listed_long_calls = 0;
    LIST_FOREACH (group, &client->groups, entry) {
        const struct rdzv_progress progress = sample(group, now);
        struct rdzv_buffer item = {0};

        if (group->events_seen == 0)
            continue;
        client->session.listed_long_calls += long_call_of(group, &progress);
        rdzv_progress_encode(&item, &progress);
        rdzv_item_encode(out, rdzv_mem(item.data, item.size));
        out->failed |= item.failed;
        rdzv_buffer_free(&item);
        count++;
    }
    return count;
}

bool rdzv_progress_has_news(struct rdzv_client *client, uint64_t now)
{
    struct rdzv_session *session = &client->session;
    struct rdzv_group *group;
    uint64_t long_calls = 0;

    if (now < session->sampled_at + SAMPLE_PERIOD_MS)
        return false;
    session->sampled_at = now;
    LIST_FOREACH (group, &client->groups, entry) {
        const struct rdzv_progress progress = sample(group, now);

        long_calls += long_call_of(group, &progress);
    }
    return long_calls != session->listed_long_calls;
}

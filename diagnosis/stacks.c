/* SPDX-License-Identifier: MIT */
/* Groups the ranks whose stacks have the same outline. docs/diagnosis.md describes the JSON. */
#include "diagnosis/stacks.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/ranges.h"
#include "common/text.h"
#include "common/util.h"
#include "diagnosis/outline.h"

/* The limits on groups hold for those of missing ranks and for the others, each. */
enum {
    JSON_GROUPS_MAX = 32,
    JSON_RANKS_MAX = 16384, /* Of one group. */
    TEXT_GROUPS_MAX = 6,
    DETAIL_LINES_MAX = 12, /* Which the groups that are shown in detail share. */
    RANGES_WIDTH = 24,
    LABEL_MAX = 256,
};

#define ESCAPED(bytes)                                              \
    rdzv_escape((char[RDZV_ESCAPED_SIZE(RDZV_REPORT_TEXT_MAX)]){0}, \
                RDZV_ESCAPED_SIZE(RDZV_REPORT_TEXT_MAX), bytes)

struct member {
    uint64_t key; /* Equal within a group. */
    const struct rank_stack *stack;
};

struct group {
    const struct member *members;
    size_t count;
};

static uint64_t hash_bytes(uint64_t hash, struct rdzv_bytes bytes)
{
    for (size_t i = 0; i < bytes.size; i++) /* FNV-1a */
        hash = (hash ^ ((const uint8_t *)bytes.data)[i]) * UINT64_C(0x100000001b3);
    return rdzv_mix(hash + bytes.size);
}

/* Short paths, because hosts may keep the same program in different folders. */
static uint64_t hash_outline(struct rdzv_list frames)
{
    struct outline outline;
    uint64_t hash = 1;

    outline_make(&outline, frames);
    for (size_t i = 0; i < outline.count; i++) {
        const struct rdzv_frame *frame = &outline.frames[i].frame;

        hash = hash_bytes(hash, outline.frames[i].source.short_path);
        hash = hash_bytes(hash, frame->function);
        hash = rdzv_mix(hash ^ ((uint64_t)frame->flags << 32 | frame->line));
    }
    return hash;
}

static int compare(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int compare_members(const void *left, const void *right)
{
    const struct member *a = left, *b = right;

    return a->key != b->key ? compare(a->key, b->key) : compare(a->stack->rank, b->stack->rank);
}

/* The missing ranks come last, where the eye is. Before that, the commonest come first. */
static int compare_groups(const void *left, const void *right)
{
    const struct group *a = left, *b = right;
    const struct rank_stack *first = a->members->stack, *second = b->members->stack;

    if (first->is_blamed != second->is_blamed)
        return compare(first->is_blamed, second->is_blamed);
    return a->count != b->count ? compare(b->count, a->count) : compare(first->rank, second->rank);
}

static size_t form_groups(const struct rank_stack *ranks, size_t count, struct member *members,
                          struct group *groups)
{
    size_t group_count = 0;
    uint64_t hash = 0;

    for (size_t i = 0; i < count; i++) {
        /* Most ranks have their neighbour's stack. */
        if (i == 0 || !rdzv_bytes_equal(ranks[i].frames.encoded, ranks[i - 1].frames.encoded))
            hash = hash_outline(ranks[i].frames);
        members[i].key = hash_bytes(rdzv_mix(hash + ranks[i].is_blamed), ranks[i].job);
        members[i].stack = &ranks[i];
    }
    qsort(members, count, sizeof(*members), compare_members);
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || members[i].key != members[i - 1].key)
            groups[group_count++] = (struct group){.members = &members[i]};
        groups[group_count - 1].count++;
    }
    qsort(groups, group_count, sizeof(*groups), compare_groups);
    return group_count;
}

/* Of too many groups, it keeps the commonest, and the rarest: one may be the odd one out. */
static bool is_kept(size_t index, size_t waiting, size_t count, size_t limit)
{
    size_t start = index < waiting ? 0 : waiting, end = index < waiting ? waiting : count;

    return index - start < limit - limit / 3 || end - index <= limit / 3;
}

/* Takes over both, and returns NULL if either is. */
static json_t *append(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static json_t *frames_json(struct rdzv_list frames)
{
    json_t *array = json_array();
    struct rdzv_frame frame;

    frames.encoded.size = MIN(frames.encoded.size, RDZV_REPORT_STACK_MAX);
    for (uint32_t i = 0; i < frames.count && rdzv_frame_next(&frames.encoded, &frame); i++) {
        array = append(array, json_pack("{ss sI ss sb}", "file", ESCAPED(frame.file), "line",
                                        (json_int_t)frame.line, "function", ESCAPED(frame.function),
                                        "worker", frame.flags & RDZV_FRAME_OF_WORKER ? 1 : 0));
    }
    return array;
}

static json_t *outline_json(const struct outline *outline)
{
    json_t *array = json_array();
    char text[OUTLINE_TEXT_MAX];

    for (size_t i = 0; i < outline->count; i++) {
        bool of_worker = outline->frames[i].frame.flags & RDZV_FRAME_OF_WORKER;

        outline_describe_frame(text, &outline->frames[i]);
        array = append(array, json_sprintf("%s%s", text, of_worker ? " (in a worker)" : ""));
    }
    return array;
}

static json_t *group_json(const struct group *group)
{
    const struct rank_stack *first = group->members->stack;
    char summary[OUTLINE_TEXT_MAX];
    json_t *ranks = json_array();
    struct outline outline;

    for (size_t i = 0; i < MIN(group->count, JSON_RANKS_MAX); i++)
        ranks = append(ranks, json_integer(group->members[i].stack->rank));
    outline_make(&outline, first->frames);
    outline_summarize(summary, &outline);
    return json_pack("{ss? sI so sb ss? so so}", "job",
                     first->job.size ? ESCAPED(first->job) : NULL, "rank_count",
                     (json_int_t)group->count, "ranks", ranks, "blamed", first->is_blamed,
                     "summary", outline.count ? summary : NULL, "outline", outline_json(&outline),
                     "frames", frames_json(first->frames));
}

static json_t *groups_json(const struct group *groups, size_t count)
{
    json_t *array = json_array();
    size_t waiting = 0, omitted = 0;

    while (waiting < count && !groups[waiting].members->stack->is_blamed)
        waiting++;
    for (size_t i = 0; i < count; i++) {
        if (is_kept(i, waiting, count, JSON_GROUPS_MAX))
            array = append(array, group_json(&groups[i]));
        else
            omitted += groups[i].count;
    }
    return json_pack("{so sI}", "groups", array, "ranks_omitted", (json_int_t)omitted);
}

json_t *stacks_group(const struct rank_stack *ranks, size_t count)
{
    struct member *members = calloc(count + 1, sizeof(*members));
    struct group *groups = calloc(count + 1, sizeof(*groups));
    json_t *stacks = NULL;

    if (members && groups)
        stacks = groups_json(groups, form_groups(ranks, count, members, groups));
    free(groups);
    free(members);
    return stacks;
}

struct entry {
    json_t *group;
    bool is_detailed;
    char label[LABEL_MAX];
};

struct screen {
    struct entry entries[2 * TEXT_GROUPS_MAX];
    size_t count, detailed;
    json_int_t omitted;
    int label_width;
};

static json_int_t rank_count(json_t *group)
{
    return json_integer_value(json_object_get(group, "rank_count"));
}

static bool is_blamed(json_t *group)
{
    return json_is_true(json_object_get(group, "blamed"));
}

static void choose_entries(struct screen *screen, json_t *groups)
{
    size_t count = json_array_size(groups), waiting = 0;

    while (waiting < count && !is_blamed(json_array_get(groups, waiting)))
        waiting++;
    for (size_t i = 0; i < count; i++) {
        json_t *group = json_array_get(groups, i);
        /* If nobody is blamed, the rarest stack is the odd one out. */
        bool is_detailed = i >= waiting || i + 1 == count;

        if (is_kept(i, waiting, count, TEXT_GROUPS_MAX)) {
            screen->entries[screen->count++] = (struct entry){group, is_detailed, ""};
            screen->detailed += is_detailed;
        } else {
            screen->omitted += rank_count(group);
        }
    }
}

static void write_label(struct entry *entry, bool is_commonest, bool names_job)
{
    const char *job = names_job ? json_string_value(json_object_get(entry->group, "job")) : NULL;
    json_int_t count = rank_count(entry->group), previous = -1;
    struct rdzv_ranges ranges = {0};
    char counted[32];
    json_t *rank;
    size_t i;

    json_array_foreach(json_object_get(entry->group, "ranks"), i, rank)
    {
        /* Programs that share a job have the same ranks. */
        if (json_integer_value(rank) > previous)
            rdzv_ranges_add(&ranges, (uint32_t)json_integer_value(rank));
        previous = json_integer_value(rank);
    }

    const char *who = rdzv_ranges_finish(&ranges);
    if (count > 1 && (is_commonest || ranges.count != count || strlen(who) > RANGES_WIDTH)) {
        snprintf(counted, sizeof(counted), "%lld ranks", (long long)count);
        who = counted;
    }
    snprintf(entry->label, sizeof(entry->label), "%.*s%s%.*s:", RDZV_NAME_MAX, job ? job : "",
             job ? ": " : "", RANGES_WIDTH, who);
}

static void write_labels(struct screen *screen)
{
    bool jobs_differ = false;

    for (size_t i = 1; i < screen->count; i++) {
        jobs_differ |= !json_equal(json_object_get(screen->entries[i].group, "job"),
                                   json_object_get(screen->entries[0].group, "job"));
    }
    for (size_t i = 0; i < screen->count; i++) {
        struct entry *entry = &screen->entries[i];

        write_label(entry, i == 0 && !is_blamed(entry->group), jobs_differ);
        screen->label_width = MAX(screen->label_width, (int)strlen(entry->label));
    }
}

/* Of groups with one summary, each needs a frame that sets it apart. Returns its index, or -1. */
static int find_difference(const struct screen *screen, json_t *group)
{
    json_t *outline = json_object_get(group, "outline");

    for (size_t other = 0; other < screen->count; other++) {
        json_t *theirs = screen->entries[other].group;

        if (!json_equal(json_object_get(theirs, "summary"), json_object_get(group, "summary")))
            continue;
        for (size_t i = 0; i < json_array_size(outline); i++) {
            if (!json_equal(json_array_get(outline, i),
                            json_array_get(json_object_get(theirs, "outline"), i)))
                return (int)i;
        }
    }
    return -1;
}

static void render_summary(struct rdzv_buffer *out, const struct screen *screen, json_t *group)
{
    const char *summary = json_string_value(json_object_get(group, "summary"));
    json_t *outline = json_object_get(group, "outline");
    int difference = find_difference(screen, group);
    bool is_caller = false;

    rdzv_buffer_printf(out, "%s", summary ? summary : "no Python stack could be read");
    for (int i = 0; summary && i <= difference; i++) {
        const char *frame = json_string_value(json_array_get(outline, (size_t)i));

        if (i == difference)
            rdzv_buffer_printf(out, ", %s %s", is_caller ? "from" : "inside", frame);
        is_caller |= rdzv_starts_with(rdzv_str(summary), rdzv_str(frame));
    }
}

static void render_entry(struct rdzv_buffer *out, const struct screen *screen,
                         const struct entry *entry)
{
    const char *summary = json_string_value(json_object_get(entry->group, "summary"));
    json_t *outline = json_object_get(entry->group, "outline");
    size_t room = entry->is_detailed ? DETAIL_LINES_MAX / screen->detailed : 1;

    /* With less room, an outline might end before the user's line. */
    if (!summary || room < 5) {
        rdzv_buffer_printf(out, "%-*s ", screen->label_width, entry->label);
        render_summary(out, screen, entry->group);
        rdzv_buffer_printf(out, "\n");
        return;
    }
    for (size_t i = 0; i < MIN(json_array_size(outline), room); i++) {
        rdzv_buffer_printf(out, "%-*s %s\n", screen->label_width, i == 0 ? entry->label : "",
                           json_string_value(json_array_get(outline, i)));
    }
}

bool stacks_are_known(json_t *stacks)
{
    json_t *groups = json_object_get(stacks, "groups");

    for (size_t i = 0; i < json_array_size(groups); i++) {
        if (json_is_string(json_object_get(json_array_get(groups, i), "summary")))
            return true;
    }
    return false;
}

void stacks_render(struct rdzv_buffer *out, json_t *stacks)
{
    struct screen screen = {.omitted =
                                json_integer_value(json_object_get(stacks, "ranks_omitted"))};

    choose_entries(&screen, json_object_get(stacks, "groups"));
    write_labels(&screen);
    for (size_t i = 0; i < screen.count; i++)
        render_entry(out, &screen, &screen.entries[i]);
    if (screen.omitted > 0) {
        rdzv_buffer_printf(out, "and %lld more %s at other lines\n", (long long)screen.omitted,
                           screen.omitted == 1 ? "rank" : "ranks");
    }
}

void stacks_describe_place(char out[RDZV_LABEL_MAX + 1], struct rdzv_list frames)
{
    struct outline outline;

    outline_make(&outline, frames);
    out[0] = '\0';
    if (outline.count > 0)
        outline_describe_frame(out, &outline.frames[outline.place]);
}

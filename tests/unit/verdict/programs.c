/* SPDX-License-Identifier: MIT */
/*
 * Random programs on a grid of tensor, data and pipeline parallelism. All ranks take the steps of
 * one list in its order, so a program cannot deadlock. In each tick, each rank may move once.
 */
#include "tests/lib/random.h"
#include "tests/unit/verdict/cases.h"

enum {
    AXES = 4, /* The last is the world. */
    GRID_MAX = 4 * 4 * 4,
    STEPS = 40,
    RUNS = 150,
    TICK_MS = 150,
    PATIENCE = 3, /* A rank that can move does so within this many ticks. */
};

enum kind {
    ALL_REDUCE,
    BROADCAST, /* Its root waits for nobody, and the others only for the root and their parent. */
    SEND,      /* From the first rank of each group to the second. */
    KINDS
};

struct step {
    enum kind kind;
    size_t axis;
};

/* It has entered the steps before `entered`, and finished those before `finished`. */
struct player {
    size_t entered, finished;
    uint64_t entered_ms[STEPS], moved_ms;
};

static const char *const axis_names[AXES] = {"tp", "dp", "pp", "world"};
static uint32_t sizes[AXES], strides[AXES];
static struct step steps[STEPS];
static struct player players[GRID_MAX];
static size_t queue_length; /* 1 if calls block, as with Gloo. More on a CUDA stream. */
static uint64_t now_ms, random_state;

static uint32_t below(uint32_t bound)
{
    return (uint32_t)random_below(&random_state, bound);
}

static uint32_t world_size(void)
{
    return sizes[AXES - 1];
}

static void make_program(void)
{
    sizes[AXES - 1] = strides[AXES - 1] = 1;
    for (size_t axis = 0; axis < AXES - 1; axis++) {
        strides[axis] = sizes[AXES - 1];
        sizes[axis] = 2 + below(3);
        sizes[AXES - 1] *= sizes[axis];
    }
    for (size_t i = 0; i < STEPS; i++)
        steps[i] = (struct step){below(KINDS), below(10) ? below(AXES - 1) : AXES - 1};
    steps[STEPS - 1] = (struct step){ALL_REDUCE, AXES - 1};
    queue_length = below(2) ? 1 : 2 + below(3);
    memset(players, 0, sizeof(players));
    now_ms = 0;
}

static uint32_t index_on(size_t axis, uint32_t number)
{
    return number / strides[axis] % sizes[axis];
}

static struct group group_on(size_t axis, uint32_t number)
{
    return GROUP(axis_names[axis], number - index_on(axis, number) * strides[axis],
                 (int32_t)strides[axis], sizes[axis]);
}

static uint32_t member_of(struct group group, uint32_t index)
{
    return group.members.first + index * (uint32_t)group.members.stride;
}

static bool needs(struct step step, uint32_t index, uint32_t other)
{
    if (step.kind == SEND)
        return index + other == 1;
    return step.kind == ALL_REDUCE || other < index;
}

/* A rank does its part in a call only when the calls before it have ended. */
static bool can_finish(uint32_t number)
{
    size_t at = players[number].finished;
    struct group group = group_on(steps[at].axis, number);

    for (uint32_t i = 0; i < group.members.count; i++) {
        const struct player *other = &players[member_of(group, i)];

        if (needs(steps[at], index_on(steps[at].axis, number), i) &&
            (other->entered <= at || other->finished < at))
            return false;
    }
    return true;
}

/* Returns whether the rank could move. It enters no step from @p limit on. */
static bool move(uint32_t number, size_t limit)
{
    struct player *player = &players[number];
    bool can_enter = player->entered < MIN(limit, player->finished + queue_length);

    if (!can_enter && !(player->finished < player->entered && can_finish(number)))
        return false;
    if (now_ms / TICK_MS % PATIENCE != 0 && below(2))
        return true;
    if (can_enter)
        player->entered_ms[player->entered++] = now_ms;
    else
        player->finished++;
    player->moved_ms = now_ms;
    return true;
}

static bool tick(uint32_t halted, size_t halted_at)
{
    bool can_move = false;

    now_ms += TICK_MS;
    for (uint32_t number = 0; number < world_size(); number++)
        can_move |= move(number, number == halted ? halted_at : STEPS);
    return can_move;
}

static void report_axis(uint32_t number, size_t axis)
{
    const struct player *player = &players[number];
    struct group group = group_on(axis, number);
    struct rdzv_call_report *call = enter(number, group, "", 0);
    uint32_t index = index_on(axis, number);
    bool has_message = false;

    call->finished = 0;
    for (size_t i = 0; i < player->entered; i++) {
        uint64_t waited_ms = now_ms - player->entered_ms[i];

        if (steps[i].axis != axis)
            continue;
        if (steps[i].kind != SEND) {
            if (call->entered++ == call->finished) {
                call->operation = rdzv_str(steps[i].kind == BROADCAST ? "broadcast" : "all_reduce");
                call->waited_ms = waited_ms;
            }
            call->finished += i < player->finished;
        } else if (i >= player->finished && index < 2 && !has_message) {
            message(number, group, index ? "receive" : "send", member_of(group, 1 - index))
                ->waited_ms = waited_ms;
            has_message = true;
        }
    }
}

static const char *take_snapshot(void)
{
    forget_reports();
    for (uint32_t number = 0; number < world_size(); number++) {
        rank(number)->rank.idle_ms = now_ms - players[number].moved_ms;
        for (size_t axis = 0; axis < AXES; axis++)
            report_axis(number, axis);
    }
    return judge();
}

/* Each rank that a line names with its host. */
static void assert_only_named(const char *lines, uint32_t halted)
{
    const char *name = formatted("(node%u, pid %u)", halted / 2, 100 + halted);

    for (const char *at = strstr(lines, "(node"); at; at = strstr(at + 1, "(node"))
        ck_assert_msg(strncmp(at, name, strlen(name)) == 0 ||
                          strstr(at, ") alone is in ") == strchr(at, ')'),
                      "rank %u is halted, but:\n%s", halted, lines);
}

START_TEST(exactly_the_halted_rank_is_blamed)
{
    random_state = random_seed();
    for (int run = 0; run < RUNS; run++) {
        make_program();

        uint32_t halted = below(world_size());
        size_t halted_at = below(STEPS);
        while (tick(halted, halted_at))
            continue;
        now_ms += 100 * (uint64_t)LONG_MS;

        const char *lines = take_snapshot();
        ck_assert_msg(strcmp(blamed(), formatted("%u", halted)) == 0, "rank %u is halted, but:\n%s",
                      halted, lines);
        ck_assert_uint_ge(verdict.hung_ms, 100 * (uint64_t)LONG_MS);
        ck_assert_uint_le(json_array_size(verdict.lines), 2);
        assert_only_named(lines, halted);

        shuffle_reports(&random_state);
        ck_assert_str_eq(judge(), lines);
    }
}
END_TEST

START_TEST(a_job_that_runs_has_no_hang)
{
    random_state = random_seed();
    for (int run = 0; run < RUNS / 5; run++) {
        make_program();
        while (tick(NOBODY, 0)) {
            if (below(8))
                continue;

            const char *lines = take_snapshot();
            ck_assert_msg(verdict.hung_ms < RDZV_LONG_CALL_MS, "hung for %d ms:\n%s",
                          (int)verdict.hung_ms, lines);
        }
    }
}
END_TEST

void add_program_tests(TCase *tcase)
{
    tcase_add_test(tcase, exactly_the_halted_rank_is_blamed);
    tcase_add_test(tcase, a_job_that_runs_has_no_hang);
}

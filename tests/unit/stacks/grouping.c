/* SPDX-License-Identifier: MIT */
/* What a user sees of made-up stacks, as text and as JSON. */
#include "diagnosis/stacks.h"
#include "tests/unit/stacks/cases.h"

#define PYTHON "/usr/lib/python3.13/"
#define PACKAGES "/venv/lib/python3.13/site-packages/"
#define FRAME(file, line, function)                 \
    {                                               \
        rdzv_str(file), rdzv_str(function), line, 0 \
    }
#define WORKER_FRAME(file, line, function)                             \
    {                                                                  \
        rdzv_str(file), rdzv_str(function), line, RDZV_FRAME_OF_WORKER \
    }
#define STACK(...) encode((struct rdzv_frame[]){__VA_ARGS__, {.line = 0}})

enum {
    RANKS_MAX = 16384
};

static struct rank_stack ranks[RANKS_MAX];
static struct rdzv_buffer encoded[RANKS_MAX], text;
static size_t rank_count, stack_count;
static json_t *json;

static struct rdzv_list encode(const struct rdzv_frame *frames)
{
    struct rdzv_buffer *out = &encoded[stack_count++];
    uint32_t count = 0;

    while (frames[count].line)
        rdzv_frame_encode(out, &frames[count++]);
    return (struct rdzv_list){.count = count, .encoded = rdzv_mem(out->data, out->size)};
}

static struct rank_stack *add_ranks(size_t count, struct rdzv_list frames)
{
    for (; count > 0; count--, rank_count++)
        ranks[rank_count] = (struct rank_stack){.rank = (uint32_t)rank_count, .frames = frames};
    return &ranks[rank_count - 1];
}

static const char *render(void)
{
    json = stacks_group(ranks, rank_count);
    ck_assert_ptr_nonnull(json);
    stacks_render(&text, json);
    return text.data ? (const char *)text.data : "";
}

static json_t *group_field(size_t index, const char *name)
{
    return json_object_get(json_array_get(json_object_get(json, "groups"), index), name);
}

static const char *place_of(struct rdzv_list frames)
{
    static char place[RDZV_LABEL_MAX + 1];

    stacks_describe_place(place, frames);
    return place;
}

START_TEST(the_many_get_a_line_and_the_missing_rank_more)
{
    struct rdzv_list waiting =
        STACK(FRAME(PACKAGES "torch/distributed/distributed_c10d.py", 2900, "all_reduce"),
              FRAME(PACKAGES "torch/distributed/c10d_logger.py", 81, "wrapper"),
              FRAME("/home/a/train.py", 88, "step"));

    add_ranks(311, waiting);
    add_ranks(
        1, STACK(FRAME("/home/a/data.py", 40, "load_batch"), FRAME("/home/a/train.py", 85, "step")))
        ->is_blamed = true;
    add_ranks(200, waiting);
    ck_assert_str_eq(render(), "511 ranks: train.py:88 in step\n"
                               "rank 311:  data.py:40 in load_batch\n"
                               "           train.py:85 in step\n");
    ck_assert_uint_eq(json_array_size(group_field(0, "ranks")), 511);
    ck_assert_uint_eq(json_array_size(group_field(0, "frames")), 3);
    ck_assert_str_eq(
        json_string_value(json_object_get(json_array_get(group_field(1, "frames"), 0), "file")),
        "/home/a/data.py");
}
END_TEST

START_TEST(libraries_tell_what_a_rank_does_and_do_not_hide_the_users_line)
{
    struct rdzv_list loading =
        STACK(WORKER_FRAME(PYTHON "threading.py", 359, "wait"),
              WORKER_FRAME(PYTHON "queue.py", 202, "get"),
              WORKER_FRAME("/src/data/__init__.py", 7, "__getitem__"),
              WORKER_FRAME(PACKAGES "torch/utils/data/_utils/fetch.py", 52, "fetch"),
              FRAME(PYTHON "selectors.py", 398, "select"),
              FRAME(PACKAGES "torch/utils/data/dataloader.py", 1293, "_try_get_data"),
              FRAME(PACKAGES "torch/utils/data/dataloader.py", 1453, "_get_data"),
              FRAME(PACKAGES "transformers/trainer.py", 5000, "get_batch_samples"),
              FRAME(PACKAGES "transformers/trainer.py", 2200, "train"),
              FRAME("train.py", 50, "<module>"), FRAME("<frozen runpy>", 88, "_run_code"));

    add_ranks(3, STACK(FRAME("/opt/pytorch/torch/autograd/graph.py", 829, "run_backward"),
                       FRAME("train.py", 50, "<module>")));
    add_ranks(1, loading)->is_blamed = true;
    ck_assert_str_eq(render(),
                     "3 ranks: train.py:50 in <module>, inside torch/autograd/graph.py:829 in "
                     "run_backward\n"
                     "rank 3:  queue.py:202 in get (in a worker)\n"
                     "         data/__init__.py:7 in __getitem__ (in a worker)\n"
                     "         torch/utils/data/dataloader.py:1293 in _try_get_data\n"
                     "         transformers/trainer.py:5000 in get_batch_samples\n"
                     "         train.py:50 in <module>\n");
    ck_assert_str_eq(place_of(loading), "data/__init__.py:7 in __getitem__");
}
END_TEST

START_TEST(an_installed_program_counts_as_the_users)
{
    ck_assert_str_eq(place_of(STACK(FRAME(PACKAGES "torch/serialization.py", 9, "save"),
                                    FRAME(PACKAGES "trainer/loop.py", 12, "fit"),
                                    FRAME("/venv/bin/trainer", 8, "<module>"))),
                     "trainer/loop.py:12 in fit");
    ck_assert_str_eq(place_of((struct rdzv_list){0}), "");
}
END_TEST

START_TEST(with_nobody_blamed_the_rarest_stack_is_detailed)
{
    add_ranks(
        1, STACK(FRAME("a.py", 2, "again"), FRAME("a.py", 2, "again"), FRAME("a.py", 9, "main")));
    add_ranks(3, STACK(FRAME("/host1/a.py", 5, "step"), FRAME("/host1/a.py", 8, "main")));
    add_ranks(3, STACK(FRAME("/host2/a.py", 5, "step"), FRAME("/host2/a.py", 8, "main")));
    add_ranks(2, (struct rdzv_list){0});
    ck_assert_str_eq(render(), "6 ranks:   a.py:5 in step\n"
                               "ranks 7-8: no Python stack could be read\n"
                               "rank 0:    a.py:2 in again\n"
                               "           a.py:9 in main\n");
}
END_TEST

START_TEST(groups_at_one_line_say_how_they_came_there)
{
    add_ranks(2, STACK(FRAME("a.py", 5, "step"), FRAME("a.py", 8, "main")));
    add_ranks(1, STACK(FRAME("a.py", 5, "step"), FRAME("a.py", 9, "main")));
    add_ranks(1, STACK(FRAME("a.py", 7, "main")))->is_blamed = true;
    ck_assert_str_eq(render(), "2 ranks: a.py:5 in step, from a.py:8 in main\n"
                               "rank 2:  a.py:5 in step, from a.py:9 in main\n"
                               "rank 3:  a.py:7 in main\n");
    ck_assert(stacks_are_known(json));
}
END_TEST

START_TEST(groups_at_one_line_say_which_collective_it_called)
{
    const char *c10d = PACKAGES "torch/distributed/distributed_c10d.py";

    add_ranks(2, STACK(FRAME(c10d, 1, "gather"), FRAME("a.py", 5, "step")));
    add_ranks(1, STACK(FRAME(c10d, 2, "reduce"), FRAME("a.py", 5, "step")));
    add_ranks(1, STACK(FRAME("a.py", 7, "main")))->is_blamed = true;
    assert_contains(
        render(),
        "rank 2:  a.py:5 in step, inside torch/distributed/distributed_c10d.py:2 in reduce\n");
}
END_TEST

START_TEST(jobs_are_named_where_they_differ)
{
    struct rdzv_list frames = STACK(FRAME("a.py", 5, "step"));

    add_ranks(1, frames);
    add_ranks(1, frames)->job = rdzv_str("train.2");
    ck_assert_str_eq(render(), "rank 0:          a.py:5 in step\n"
                               "train.2: rank 1: a.py:5 in step\n");
}
END_TEST

/* With 1, 2, 3 and very many missing ranks. */
static const size_t missing_every[] = {16384, 8192, 6000, 2};

START_TEST(ranks_that_all_differ_fit_a_screen)
{
    size_t lines = 0, listed = 0;

    for (uint32_t rank = 0; rank < RANKS_MAX; rank++) {
        struct rdzv_frame frames[21] = {0};

        for (uint32_t i = 0; i < 20; i++)
            frames[i] = (struct rdzv_frame)FRAME("a.py", rank + i + 1, "f");
        add_ranks(1, encode(frames))->is_blamed = rank % missing_every[_i] == 1;
    }
    for (const char *next = render(); *next; next++)
        lines += *next == '\n';
    ck_assert_uint_le(lines, 19);
    assert_contains((const char *)text.data, "\nrank 1:     a.py:2 in f\n");
    assert_contains((const char *)text.data, " more ranks at other lines\n");

    size_t groups = json_array_size(json_object_get(json, "groups"));
    ck_assert_uint_le(groups, 64);
    for (size_t i = 0; i < groups; i++)
        listed += (size_t)json_integer_value(group_field(i, "rank_count"));
    ck_assert_int_eq(json_integer_value(json_object_get(json, "ranks_omitted")),
                     RANKS_MAX - listed);
}
END_TEST

START_TEST(any_bytes_stay_text)
{
    char name[3000] = "";

    memset(name, '\x9b', sizeof(name) - 1);
    add_ranks(1, STACK(FRAME("\x1b[2J\n.py", 1, "\xff\"")))->job = rdzv_str("\a");
    add_ranks(1, STACK(FRAME(name, 1, name + 2500)));
    add_ranks(1, (struct rdzv_list){.count = 9, .encoded = rdzv_str("no frames")});
    for (const char *next = render(); *next; next++)
        ck_assert(*next == '\n' || (*next >= ' ' && *next <= '~'));
    assert_contains((const char *)text.data, "\\x07: rank 0: \\x1b[2J\\x0a.py:1 in \\xff\\\"\n");
    assert_contains((const char *)text.data, "no Python stack could be read");
    ck_assert_uint_lt(text.size, 300);
}
END_TEST

START_TEST(no_ranks_give_no_text)
{
    ck_assert_str_eq(render(), "");
    ck_assert(!stacks_are_known(json));
}
END_TEST

void add_grouping_tests(TCase *tcase)
{
    tcase_add_test(tcase, the_many_get_a_line_and_the_missing_rank_more);
    tcase_add_test(tcase, libraries_tell_what_a_rank_does_and_do_not_hide_the_users_line);
    tcase_add_test(tcase, an_installed_program_counts_as_the_users);
    tcase_add_test(tcase, with_nobody_blamed_the_rarest_stack_is_detailed);
    tcase_add_test(tcase, groups_at_one_line_say_how_they_came_there);
    tcase_add_test(tcase, groups_at_one_line_say_which_collective_it_called);
    tcase_add_test(tcase, jobs_are_named_where_they_differ);
    tcase_add_loop_test(tcase, ranks_that_all_differ_fit_a_screen, 0, ARRAY_SIZE(missing_every));
    tcase_add_test(tcase, any_bytes_stay_text);
    tcase_add_test(tcase, no_ranks_give_no_text);
}

/* SPDX-License-Identifier: MIT */
/* The elastic join through librdzv. The simulation tests its rules. */
#include "client/elastic.h"
#include "tests/integration/launches/cases.h"

struct launcher {
    struct rdzv_client *client;
    struct rdzv_elastic_options options;
    struct rdzv_group *group;
    struct rdzv_value result;
};

static struct launcher new_launcher(int min, int max)
{
    return (struct launcher){
        .client = connected_client(),
        .options = {.name = "nodes", .min = min, .max = max, .timeout_ms = RDZV_NEVER},
    };
}

static enum rdzv_status call_join(void *argument)
{
    struct launcher *launcher = argument;

    return rdzv_group_join_elastic(launcher->client, &launcher->options, launcher->group,
                                   &launcher->group, &launcher->result);
}

static void finish(struct launcher *launcher)
{
    assert_ok(rdzv_group_leave(launcher->group));
    rdzv_client_free(launcher->client);
}

START_TEST(a_group_grows_and_its_spare_gets_the_result)
{
    struct launcher first = new_launcher(1, 2), second = new_launcher(1, 2);
    struct launcher spare = new_launcher(1, 2);

    assert_ok(call_join(&first));
    ck_assert_int_eq(rdzv_group_size(first.group), 1);
    ck_assert_ptr_null(first.result.data);

    struct background *coming = background_start(call_join, &second);
    const struct rdzv_bytes key = rdzv_str("never");
    assert_fails(rdzv_wait(first.client, &key, 1, first.group, RDZV_FOREVER), RDZV_ERR_CANCELLED,
                 "has come to join it");
    assert_ok(call_join(&first));
    assert_ok(background_finish(coming));
    ck_assert_int_eq(rdzv_group_rank(first.group), 0);
    ck_assert_int_eq(rdzv_group_rank(second.group), 1);

    assert_fails(call_join(&spare), RDZV_ERR_GROUP_FULL, "has all its 2 members");
    spare.options.may_be_spare = true;
    coming = background_start(call_join, &spare);
    await_report("default", "waiting as a spare");
    assert_ok(rdzv_group_end_elastic(second.group, rdzv_str("exit 3")));
    assert_ok(background_finish(coming));
    ck_assert_ptr_null(spare.group);
    assert_value(&spare.result, "exit 3");
    finish(&first);
    finish(&second);
    finish(&spare);
}
END_TEST

START_TEST(a_join_that_fails_still_leaves_the_previous_group)
{
    struct launcher first = new_launcher(1, 1), second = new_launcher(1, 1);

    assert_ok(call_join(&first));
    first.options.terms = "others";
    assert_fails(call_join(&first), RDZV_ERR_CONFLICT, "1 to 1 members with \"others\"");
    ck_assert_ptr_null(first.group);
    /* The leave was sent before this, and one client's requests apply in order. */
    assert_ok(rdzv_set(first.client, rdzv_str("k"), rdzv_str("v")));
    assert_ok(call_join(&second));

    second.options.min = 2;
    assert_fails(call_join(&second), RDZV_ERR_INVALID, "the smallest size, 2");
    finish(&first);
    finish(&second);
}
END_TEST

START_TEST(a_strict_join_and_an_elastic_one_both_fail)
{
    struct launcher elastic = new_launcher(2, 3);
    struct rdzv_client *client = connected_client();
    struct rdzv_group_options options = RDZV_GROUP_OPTIONS_INIT;
    struct rdzv_group *group;
    struct background *waiting = background_start(call_join, &elastic);

    options.name = "nodes";
    options.attempt = "";
    options.group_size = 2;
    await_report("default", "for at least 1 more");
    assert_fails(rdzv_group_join_strictly(client, &options, &group), RDZV_ERR_CONFLICT,
                 "a fixed size of 2");
    assert_fails(background_finish(waiting), RDZV_ERR_CONFLICT, "2 to 3 members");
    finish(&elastic);
    rdzv_client_free(client);
}
END_TEST

void add_elastic_tests(Suite *suite)
{
    add_daemon_case(suite, "elastic",
                    TESTS(a_group_grows_and_its_spare_gets_the_result,
                          a_join_that_fails_still_leaves_the_previous_group,
                          a_strict_join_and_an_elastic_one_both_fail));
}

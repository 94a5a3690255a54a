/* SPDX-License-Identifier: MIT */
/* The sample "children" has child jobs, a PyTorch session and its run, old ranks and a history. */
#include "daemon/journal/blocks.h"
#include "tests/integration/durability/host.h"

#define ADDRESS_KEY "default_pg/0//cpu//0/0"
#define OTHER_KEY "default_pg/0//cpu//0/1"

enum {
    JOIN_ID = 1,
    SPLIT_ID,
    OLD_RANKS_ID,
    SET_ID = 1 << TORCH_OPCODE_BITS | TORCH_SET,
};

/* The split reverses the ranks. */
static void build_split(const char *job)
{
    int ranks[] = {enter_as(job, '0', 1, 0), enter_as(job, '1', 1, 0)};

    for (int i = 0; i < 2; i++) {
        const struct rdzv_join join = {.name = rdzv_str("world"),
                                       .node = rdzv_str("node"),
                                       .rank = i,
                                       .size = 2,
                                       .resume_grace_ms = RDZV_NEVER};

        raw_send_request(ranks[i],
                         REQUEST(JOIN, .id = JOIN_ID, .timeout_ms = RDZV_NEVER, .join = join));
    }
    for (int i = 0; i < 2; i++)
        raw_send_request(ranks[i], REQUEST(SPLIT, .id = SPLIT_ID, .timeout_ms = RDZV_NEVER,
                                           .group = raw_await_handle(ranks[i], JOIN_ID),
                                           .second_number = -i));
    raw_await_handle(ranks[0], SPLIT_ID);
}

static void verify_split(const char *job)
{
    int fd = enter_as(job, '0', 2, 0);

    raw_send_request(
        fd, REQUEST(OLD_RANKS, .id = OLD_RANKS_ID, .group = raw_await_handle(fd, SPLIT_ID)));

    struct rdzv_bytes ranks = raw_await_answer(fd, OLD_RANKS_ID, RDZV_OK).body;
    ck_assert_uint_eq(ranks.size, 8);
    ck_assert_mem_eq(ranks.data, "\1\0\0\0\0\0\0\0", 8);
}

static void publish_address(int session)
{
    struct rdzv_buffer set = {0};

    encode(&set, "bss", TORCH_SET, "/" ADDRESS_KEY, "address");
    raw_send_request(session, REQUEST(TORCH, .id = SET_ID, .value = {set.data, set.size}));
    rdzv_buffer_free(&set);
    raw_await_answer(session, SET_ID, RDZV_OK);
}

static void verify_session(const char *job)
{
    int session = enter_as(job, 't', 2, RDZV_FLAG_TORCH);

    raw_await_answer(session, SET_ID, RDZV_OK);
    /* The rank's end is that of its run, so the next run deletes its keys and no others. */
    raw_send_request(session, REQUEST(BYE, .id = 0));
    raw_await_close(session);
    ck_assert_str_eq(CLI(0, "-j", job, "keys"), ADDRESS_KEY "\n" OTHER_KEY "\nkept\n");
    publish_address(enter_as(job, 'u', 1, RDZV_FLAG_TORCH));
    ck_assert_str_eq(CLI(0, "-j", job, "keys"), ADDRESS_KEY "\nkept\n");
}

static void build(const char *job)
{
    const char *child = formatted("%s.1", job), *gone = formatted("%s-gone", job);

    CLI(0, "job", "create", job);
    CLI(0, "job", "create", job, "--child");
    CLI(0, "job", "create", job, "--child");
    CLI(0, "job", "destroy", formatted("%s.2", job));
    CLI(0, "job", "create", gone);
    CLI(0, "job", "abort", gone, "a reason");
    CLI(0, "job", "destroy", gone);
    build_split(job);
    publish_address(enter_as(child, 't', 1, RDZV_FLAG_TORCH));
    CLI(0, "-j", child, "set", OTHER_KEY, "address");
    CLI(0, "-j", child, "set", "kept", "yes");
}

static void verify(const char *job)
{
    const char *child = formatted("%s.1", job);

    assert_contains(CLI(0, "--json", "job", "show", child), formatted("\"parent\": \"%s\"", job));
    ck_assert_str_eq(variable_in(CLI(0, "job", "create", job, "--child"), "RDZV_JOB"),
                     formatted("%s.3", job));
    assert_contains(CLI(0, "job", "log", formatted("%s-gone", job)), "a reason");
    verify_split(job);
    verify_session(child);
}

START_TEST(a_journal_with_children_opens)
{
    write_sample_journal(build, "children");
    crash_and_restart();
    verify("snapshot");
    verify("commands");
}
END_TEST

START_TEST(the_children_of_each_format_load)
{
    install_journal(sample(_i + 2, "children"));
    boot(NULL);
    verify("snapshot");
    verify("commands");
}
END_TEST

void add_children_tests(Suite *suite)
{
    add_test(suite, a_journal_with_children_opens, 1);
    add_test(suite, the_children_of_each_format_load, FORMAT_VERSION - 1);
}

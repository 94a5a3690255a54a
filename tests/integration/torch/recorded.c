/* SPDX-License-Identifier: MIT */
/*
 * Replays exchanges that were recorded from PyTorch's own server. A scenario has a job to itself
 * and "conns" connections, which greet first unless it is "raw". A step names a connection, and
 * "send" or "recv" with bytes in hexadecimal, or "close" (by the client) or "eof" (by the server).
 * No other byte may arrive. In an "unordered" scenario, replies list keys in any order.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/wire.h"
#include "tests/integration/torch/fixture.h"

enum {
    CONNECTIONS_MAX = 8,
    STEP_BYTES_MAX = 512,
    QUIET_MS = 30,
};

struct replay {
    const json_t *scenario;
    const char *name;
    bool byte_by_byte;
    int count;
    int fds[CONNECTIONS_MAX]; /* -1 once closed. */
};

static size_t from_hex(const char *hex, uint8_t out[STEP_BYTES_MAX])
{
    size_t size = strlen(hex) / 2;

    ck_assert_uint_le(size, STEP_BYTES_MAX);
    for (size_t i = 0; i < size; i++)
        out[i] = (uint8_t)strtol((char[]){hex[2 * i], hex[2 * i + 1], '\0'}, NULL, 16);
    return size;
}

static void assert_quiet(const struct replay *replay, const char *where)
{
    char byte;

    for (int i = 0; i < replay->count; i++) {
        ck_assert_msg(replay->fds[i] < 0 ||
                          (recv(replay->fds[i], &byte, 1, MSG_DONTWAIT) < 0 && errno == EAGAIN),
                      "%s: a byte or a close that was not recorded, on connection %d", where, i);
    }
}

static void send_step(const struct replay *replay, int fd, const uint8_t *bytes, size_t size)
{
    size_t piece = replay->byte_by_byte ? 1 : size;

    for (size_t done = 0; done < size; done += piece) {
        send_bytes(fd, bytes + done, piece);
        settle();
    }
}

/* The recorded keys differ, so a list of the same size that holds each of them is a reordering. */
static void expect_key_list(const char *where, int fd, const uint8_t *bytes, size_t size)
{
    uint8_t got[STEP_BYTES_MAX];

    expect_bytes(where, fd, bytes, 8);
    ck_assert(receive_bytes(fd, got, size - 8));
    for (size_t at = 8, length; at < size; at += length) {
        length = 8 + rdzv_load_u64(bytes + at);
        ck_assert_msg(memmem(got, size - 8, bytes + at, length), "%s: a key is missing", where);
    }
}

static void run_step(struct replay *replay, const json_t *step, const char *where)
{
    const char *kind = json_string_value(json_object_get(replay->scenario, "kind"));
    const char *action = json_string_value(json_array_get(step, 1));
    const char *hex = json_string_value(json_array_get(step, 2));
    int *fd = &replay->fds[json_integer_value(json_array_get(step, 0))];
    uint8_t bytes[STEP_BYTES_MAX];
    size_t size = from_hex(hex ? hex : "", bytes);

    if (strcmp(action, "send") == 0) {
        assert_quiet(replay, where);
        send_step(replay, *fd, bytes, size);
    } else if (strcmp(action, "recv") == 0 && strcmp(kind, "unordered") == 0) {
        expect_key_list(where, *fd, bytes, size);
    } else if (strcmp(action, "recv") == 0) {
        expect_bytes(where, *fd, bytes, size);
    } else if (strcmp(action, "eof") == 0) {
        expect_close(where, *fd);
        *fd = -1;
    } else {
        ck_assert_str_eq(action, "close");
        assert_quiet(replay, where);
        close(*fd);
        *fd = -1;
        settle();
    }
}

static void run_scenario(struct replay *replay)
{
    const json_t *steps = json_object_get(replay->scenario, "steps");
    bool raw = json_is_true(json_object_get(replay->scenario, "raw"));

    replay->name = json_string_value(json_object_get(replay->scenario, "name"));
    replay->count = (int)json_integer_value(json_object_get(replay->scenario, "conns"));
    ck_assert_int_le(replay->count, CONNECTIONS_MAX);
    ck_assert_uint_gt(json_array_size(steps), 0);

    /* It sends a wait and its cancel together. A relay answers the cancel before the wake comes. */
    if (is_relayed && strcmp(replay->name, "cancel_after_wake") == 0) {
        replay->count = 0;
        return;
    }

    int port = create_job(replay->name);
    for (int i = 0; i < replay->count; i++)
        replay->fds[i] = raw ? dial(port) : greet(port);
    for (size_t i = 0; i < json_array_size(steps); i++)
        run_step(replay, json_array_get(steps, i), formatted("%s, step %zu", replay->name, i));
}

/* A relay's next port ends the connections of this one. */
static void end_scenario(struct replay *replay)
{
    settle();
    assert_quiet(replay, replay->name);
    while (replay->count > 0) {
        if (replay->fds[--replay->count] >= 0)
            close(replay->fds[replay->count]);
    }
}

static void replay_all(bool byte_by_byte)
{
    const char *path = source_path("tests/integration/torch/recorded-exchanges.json");
    json_t *file = json_load_file(path, 0, NULL);
    const json_t *scenarios = json_object_get(file, "scenarios");
    size_t count = json_array_size(scenarios);

    ck_assert_msg(count > 0, "no scenario in %s", path);
    struct replay *replays = calloc(count, sizeof(*replays));

    start(NULL);
    for (size_t i = 0; i < count; i++) {
        replays[i] =
            (struct replay){.scenario = json_array_get(scenarios, i), .byte_by_byte = byte_by_byte};
        run_scenario(&replays[i]);
        if (is_relayed)
            end_scenario(&replays[i]);
    }
    /* One pause for all connections catches bytes that a timer might send late. */
    usleep(QUIET_MS * 1000);
    for (size_t i = 0; i < count; i++)
        assert_quiet(&replays[i], replays[i].name);
    stop();
    free(replays);
    json_decref(file);
}

START_TEST(every_recorded_exchange_matches)
{
    replay_all(false);
}
END_TEST

START_TEST(they_match_when_sent_one_byte_at_a_time)
{
    replay_all(true);
}
END_TEST

void add_recorded_tests(TCase *tcase)
{
    tcase_add_test(tcase, every_recorded_exchange_matches);
    tcase_add_test(tcase, they_match_when_sent_one_byte_at_a_time);
}

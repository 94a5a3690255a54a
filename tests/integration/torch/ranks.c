/* SPDX-License-Identifier: MIT */
/* The exchanges with which a process group begins. */
#include "tests/integration/torch/ranks.h"

#include <stdio.h>
#include <sys/socket.h>

#include "tests/lib/suite.h"

int job_port;
int ranks[2];

int open_store(uint32_t pid)
{
    uint8_t ping[5] = {TORCH_PING};
    int fd = dial(job_port);

    rdzv_store_u32(ping + 1, pid);
    send_bytes(fd, TORCH_GREETING, TORCH_GREETING_SIZE);
    send_bytes(fd, ping, sizeof(ping));
    EXPECT_BYTES(fd, ping + 1, sizeof(ping) - 1);
    return fd;
}

int open_rank(uint32_t pid)
{
    uint8_t count[8];
    int fd = open_store(pid);

    SAY(fd, "bsn", TORCH_ADD, "init/", 1);
    ck_assert(receive_bytes(fd, count, sizeof(count)));
    return fd;
}

void leave(int fd)
{
    ck_assert_int_eq(shutdown(fd, SHUT_WR), 0);
    EXPECT_CLOSE(fd);
}

void set_key(const char *where, int fd, const char *key, const char *value)
{
    SAY(fd, "bss", TORCH_SET, key, value);
    expect_nothing(where, fd);
}

/* A relay answers the cancel itself, so the ping first gives the wait its time to be answered. */
void expect_value(const char *where, int fd, const char *key, const char *value)
{
    struct rdzv_buffer reply = {0};

    SAY(fd, "bnsbbbbb", TORCH_WAIT, 1, key, TORCH_PING, 'p', 'i', 'n', 'g');
    expect_bytes(where, fd, value ? "\0pin" : "ping", 4);
    SAY(fd, "bbs", TORCH_CANCEL_WAIT, TORCH_GET, key);
    if (value)
        encode(&reply, "b", 'g');
    encode(&reply, "bs", TORCH_CANCELLED_BYTE, value ? value : "");
    expect_bytes(where, fd, reply.data, reply.size);
    rdzv_buffer_free(&reply);
}

void form_group(void)
{
    for (int rank = 0; rank < 2; rank++) {
        ranks[rank] = open_rank(100 + rank);
        SET(ranks[rank], rank ? GLOO_1 : GLOO_0, "old");
    }
    SET(ranks[0], SEED, "old");
}

void set_many(int fd)
{
    struct rdzv_buffer request = {0};
    char key[64];

    encode(&request, "bn", TORCH_MULTI_SET, MANY_KEYS);
    for (int i = 0; i < MANY_KEYS; i++) {
        snprintf(key, sizeof(key), i % 2 ? "/default_pg/%d" : "/mine/%d", i);
        encode(&request, "ss", key, "old");
    }
    send_bytes(fd, request.data, request.size);
    rdzv_buffer_free(&request);
    EXPECT_NOTHING(fd);
}

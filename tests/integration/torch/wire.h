/* SPDX-License-Identifier: MIT */
/* A minimal client of PyTorch's protocol. */
#pragma once

#include "common/buffer.h"
#include "daemon/proto/torch.h"
#include "tests/lib/files.h"

/** Connect from a loopback address, and send nothing. Returns -1 if nothing listens. */
int dial_from(const char *source, int port);
int dial(int port);
int dial_between(const char *source, const char *destination, int port);

/** Connect and greet, as PyTorch does. */
int greet(int port);

/**
 * Append fields, one for each letter of @p format: b for a byte, n for a number of 64 bits (both
 * from an int), and s for a string behind its length.
 */
void encode(struct rdzv_buffer *out, const char *format, ...);

/** Send or require such fields. */
#define SAY(fd, ...) EXCHANGE(send_bytes, fd, __VA_ARGS__)
#define EXPECT(fd, ...) EXCHANGE(EXPECT_BYTES, fd, __VA_ARGS__)
#define EXCHANGE(action, fd, ...)               \
    do {                                        \
        struct rdzv_buffer fields_ = {0};       \
        encode(&fields_, __VA_ARGS__);          \
        action(fd, fields_.data, fields_.size); \
        rdzv_buffer_free(&fields_);             \
    } while (0)

/** Does not fail if the daemon has closed the connection. */
void send_bytes(int fd, const void *bytes, size_t size);

/** Returns false if the connection closed first. */
bool receive_bytes(int fd, void *bytes, size_t size);

#define EXPECT_BYTES(fd, bytes, size) expect_bytes(HERE, fd, bytes, size)
void expect_bytes(const char *where, int fd, const void *bytes, size_t size);

/** Require that the daemon closes the connection, with no byte first. Closes it here too. */
#define EXPECT_CLOSE(fd) expect_close(HERE, fd)
void expect_close(const char *where, int fd);

/** Require that the connection is still served, and that no reply was pending on it. */
#define EXPECT_NOTHING(fd) expect_nothing(HERE, fd)
void expect_nothing(const char *where, int fd);

#define HERE formatted("%s:%d", __FILE__, __LINE__)
